//! Sends, receives and probes. The engine checks ranks and tags, on a path that good ones never take.

use crate::argument::Place;
use crate::failure::Outcome;
use crate::registry::refuse;
use crate::status::Statuses;
use crate::{Abi, Calls, requests, runtime};
use weft::{Buffer, Class, Comm, Message, Mode, Request, Status};

/// The blocking, nonblocking and persistent sends of one mode.
macro_rules! sends {
    ($mode:ident: $blocking:ident $nonblocking:ident $persistent:ident) => {
        #[inline(always)]
        pub fn $blocking(data: Buffer, dest: i32, tag: i32, comm: &Comm) -> Outcome {
            Ok(comm.send(data, dest, tag, Mode::$mode)?)
        }

        #[inline(always)]
        pub fn $nonblocking(data: Buffer, dest: i32, tag: i32, comm: &Comm) -> Outcome<i32> {
            Ok(requests::handle(comm.isend(data, dest, tag, Mode::$mode)?))
        }

        pub fn $persistent(data: Buffer, dest: i32, tag: i32, comm: &Comm) -> Outcome<i32> {
            Ok(requests::handle(comm.send_init(data, dest, tag, Mode::$mode)?))
        }
    };
}

impl<A: Abi> Calls<A> {
    sends!(Standard: send isend send_init);
    sends!(Synchronous: ssend issend ssend_init);
    sends!(Buffered: bsend ibsend bsend_init);
    sends!(Ready: rsend irsend rsend_init);

    #[inline(always)]
    pub fn recv(data: Buffer, source: i32, tag: i32, comm: &Comm, status: Statuses<A>) -> Outcome {
        status.report(comm.recv(data, source, tag)?)
    }

    #[inline(always)]
    pub fn irecv(data: Buffer, source: i32, tag: i32, comm: &Comm) -> Outcome<i32> {
        Ok(requests::handle(comm.irecv(data, source, tag)?))
    }

    pub fn recv_init(data: Buffer, source: i32, tag: i32, comm: &Comm) -> Outcome<i32> {
        Ok(requests::handle(comm.recv_init(data, source, tag)?))
    }

    pub fn sendrecv(
        out: Buffer,
        dest: i32,
        out_tag: i32,
        into: Buffer,
        source: i32,
        tag: i32,
        comm: &Comm,
        status: Statuses<A>,
    ) -> Outcome {
        status.report(comm.sendrecv((out, dest, out_tag), (into, source, tag))?)
    }

    pub fn isendrecv(
        out: Buffer,
        dest: i32,
        out_tag: i32,
        into: Buffer,
        source: i32,
        tag: i32,
        comm: &Comm,
    ) -> Outcome<i32> {
        Ok(requests::handle(comm.isendrecv((out, dest, out_tag), (into, source, tag))?))
    }

    pub fn sendrecv_replace(
        data: Buffer,
        dest: i32,
        out_tag: i32,
        source: i32,
        tag: i32,
        comm: &Comm,
        status: Statuses<A>,
    ) -> Outcome {
        status.report(runtime::engine()?.wait(comm.isendrecv_replace(
            data,
            (dest, out_tag),
            (source, tag),
        )?))
    }

    pub fn isendrecv_replace(
        data: Buffer,
        dest: i32,
        out_tag: i32,
        source: i32,
        tag: i32,
        comm: &Comm,
    ) -> Outcome<i32> {
        Ok(requests::handle(comm.isendrecv_replace(data, (dest, out_tag), (source, tag))?))
    }

    pub fn probe(source: i32, tag: i32, comm: &Comm, status: Statuses<A>) -> Outcome {
        // Another thread may free the communicator during the wait.
        status.report(comm.clone().probe(source, tag)?)
    }

    pub fn iprobe(source: i32, tag: i32, comm: &Comm, status: Statuses<A>) -> Outcome<bool> {
        Ok(comm.iprobe(source, tag)?.map(|found| status.report(found)).transpose()?.is_some())
    }

    pub fn mprobe(source: i32, tag: i32, comm: &Comm, status: Statuses<A>) -> Outcome<i32> {
        Self::claimed(comm.clone().mprobe(source, tag)?, status)
    }

    pub fn improbe(source: i32, tag: i32, comm: &Comm, status: Statuses<A>) -> Outcome<(bool, i32)> {
        let message = comm.improbe(source, tag)?.map(|found| Self::claimed(found, status)).transpose()?;
        Ok((message.is_some(), message.unwrap_or(A::MESSAGE_NULL)))
    }

    fn claimed((message, found): (Message, Status), status: Statuses<A>) -> Outcome<i32> {
        status.report(found)?;
        Ok(if message == Message::NO_PROCESS {
            A::MESSAGE_NO_PROC
        } else {
            requests::handle_from_bits(message.to_bits())
        })
    }

    pub fn mrecv(data: Buffer, message: Place<A>, status: Statuses<A>) -> Outcome {
        status.report(runtime::engine()?.wait(Self::receive_claimed(data, message)?))
    }

    pub fn imrecv(data: Buffer, message: Place<A>) -> Outcome<i32> {
        Self::receive_claimed(data, message).map(requests::handle)
    }

    pub(crate) fn message(handle: crate::Arg<i32>) -> Outcome<Message> {
        Ok(match requests::bits_of(handle.value) {
            _ if handle.value == A::MESSAGE_NO_PROC => Message::NO_PROCESS,
            Some(bits) if bits != Message::NO_PROCESS.to_bits() => Message::from_bits(bits),
            _ => return Err(refuse(handle, A::MESSAGE_NULL, Class::Request, "message")),
        })
    }

    fn receive_claimed(data: Buffer, place: Place<A>) -> Outcome<Request> {
        let (handle, message) = (place.get(), Self::message(place.get())?);
        let request =
            runtime::engine()?.imrecv(message, data).map_err(|error| requests::blame(handle, error, None))?;
        place.set(A::MESSAGE_NULL);
        Ok(request)
    }
}
