//! What a program can do with a request once it has one.

use super::Lane;
use crate::diagnose::hang::{Note, note};
use crate::request::{Rare, State};
use crate::{Buffer, Class, Envelope, Error, Request, Result, Status};

/// Starts one round of a persistent request.
pub type Starter = Box<dyn FnMut(&mut Lane) -> Result<Request> + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Pending,
    /// Reaping gives the status. So it does for a bad handle, whose status is an error.
    Done,
    /// A persistent request that is not started, or another lane's request.
    Inactive,
}

/// A message that a matched probe has set aside. Its bits are as many as a request's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Message(Request);

impl Message {
    /// What a probe of [`crate::PROC_NULL`] finds.
    pub const NO_PROCESS: Self = Self(Request::SENT);

    pub fn to_bits(self) -> u32 {
        self.0.to_bits()
    }

    pub fn from_bits(bits: u32) -> Self {
        Self(Request::from_bits(bits))
    }

    pub(crate) fn request(self) -> Request {
        self.0
    }
}

const NO_ENVELOPE: Envelope = Envelope { context: 0, source: 0, tag: 0 };

impl Lane {
    /// Returns the status of a request that is not pending, and frees it unless it is persistent.
    #[inline(always)]
    pub fn reap(&mut self, request: Request) -> Option<Status> {
        self.reap_for::<false>(request)
    }

    /// [`Lane::reap`], for a thread that `WAITS` until this request is done, or for one that does not.
    #[inline(always)]
    pub(crate) fn reap_for<const WAITS: bool>(&mut self, request: Request) -> Option<Status> {
        if request == Request::SENT {
            return Some(Status::EMPTY);
        }
        match self.protocol.requests.find(request) {
            Some(slot) if !slot.has_extra => {
                (slot.state == State::Done).then_some((slot.envelope, slot.span.len)).map(
                    #[inline(always)]
                    |(envelope, len)| {
                        self.protocol.requests.release(request.index());
                        Status::of(envelope, len)
                    },
                )
            }
            _ => self.reap_with_care(request, WAITS),
        }
    }

    #[inline(never)]
    fn reap_with_care(&mut self, request: Request, waits: bool) -> Option<Status> {
        (!self.protocol.requests.is_foreign(request)).then_some(())?;
        let Some(status) = self.peek(request) else {
            if waits {
                self.take_errand(request);
            }
            return None;
        };
        match self.resolve(request) {
            Ok(Some(done)) if done != Request::SENT => self.protocol.requests.release(done.index()),
            _ => {}
        }
        if status.persistent {
            *self.persistent(request).ok()?.1 = None;
        }
        Some(status)
    }

    /// The request that does the work: the active round of a persistent one, else the request itself.
    fn resolve(&mut self, request: Request) -> Result<Option<Request>> {
        match self.protocol.requests.state(request)? {
            State::Persistent => Ok(*self.persistent(request)?.1),
            State::Message => Err(Error::new(Class::Request, "the handle is a message, not a request")),
            _ => Ok(Some(request)),
        }
    }

    pub fn phase(&mut self, request: Request) -> Phase {
        match self.resolve(request) {
            Ok(None) => Phase::Inactive,
            Ok(Some(working)) if self.protocol.requests.slot(working.index()).state != State::Done => {
                note(|| Note::Request(working.to_bits()));
                Phase::Pending
            }
            Err(_) if self.protocol.requests.is_foreign(request) => Phase::Inactive,
            _ => Phase::Done,
        }
    }

    /// Returns the status of a request that is not pending, and leaves the request as it is.
    pub fn peek(&mut self, request: Request) -> Option<Status> {
        let working = match self.resolve(request) {
            Ok(working) => working,
            Err(error) => return Some(Status::failed(error)),
        };
        let requests = &mut self.protocol.requests;
        let status = match working {
            None => Status::EMPTY,
            Some(working) if requests.slot(working.index()).state == State::Done => {
                requests.status(working.index())
            }
            Some(working) => {
                note(|| Note::Request(working.to_bits()));
                return None;
            }
        };
        Some(Status { persistent: working != Some(request), ..status })
    }

    /// A request that is done already.
    pub fn finished(&mut self, status: Status) -> Result<Request> {
        let request = self.protocol.requests.create(State::Done, NO_ENVELOPE, Buffer::EMPTY)?;
        self.protocol.requests.complete_with(request.index(), status);
        Ok(request)
    }

    /// A request that is pending until [`Lane::close_request`].
    pub fn open_request(&mut self) -> Result<Request> {
        self.protocol
            .requests
            .create(State::Task, NO_ENVELOPE, Buffer::EMPTY)
            .inspect(|_| self.open_requests += 1)
    }

    /// Completes a request from [`Lane::open_request`], once.
    pub fn close_request(&mut self, request: Request) {
        self.protocol.requests.complete_with(request.index(), Status::EMPTY);
        self.open_requests -= 1;
        self.moved();
    }

    /// Makes an inactive persistent request.
    pub fn persist(&mut self, context: u64, start: Starter) -> Result<Request> {
        let envelope = Envelope { context, ..NO_ENVELOPE };
        let request = self.protocol.requests.create(State::Persistent, envelope, Buffer::EMPTY)?;
        let rare = Rare::Persistent { start: Some(start), active: None };
        self.protocol.requests.extra(request.index()).rare = Some(Box::new(rare));
        Ok(request)
    }

    fn persistent(&mut self, request: Request) -> Result<(&mut Option<Starter>, &mut Option<Request>)> {
        if self.protocol.requests.state(request)? == State::Persistent
            && let Some(Rare::Persistent { start, active }) =
                self.protocol.requests.extra(request.index()).rare.as_deref_mut()
        {
            return Ok((start, active));
        }
        Err(Error::new(Class::Request, "the request is not persistent"))
    }

    pub fn start(&mut self, request: Request) -> Result<()> {
        let (start, active) = self.persistent(request)?;
        let running = || Error::new(Class::Request, "the request is still active; wait for it first");
        let mut start = start.take_if(|_| active.is_none()).ok_or_else(running)?;
        let round = start(self);
        let (place, active) = self.persistent(request)?;
        *place = Some(start);
        *active = Some(round?);
        Ok(())
    }

    /// Asks for a request to be cancelled. It must still be waited for.
    pub fn cancel(&mut self, request: Request) -> Result<()> {
        let inactive = || Error::new(Class::Request, "the persistent request is not active");
        let working = self.resolve(request)?.ok_or_else(inactive)?;
        self.protocol.cancel(working);
        self.protocol.flush(&mut self.network);
        self.news = true;
        Ok(())
    }

    /// Cancels a request only if it is a receive that nothing has matched.
    pub(crate) fn abandon_receive(&mut self, request: Request) {
        if self.protocol.requests.state(request) == Ok(State::Posted) {
            self.protocol.cancel(request);
        }
    }

    /// Gives a request up. An operation under way still finishes.
    pub fn free(&mut self, request: Request) -> Result<()> {
        let working = self.resolve(request)?;
        let requests = &mut self.protocol.requests;
        if working != Some(request) {
            requests.release(request.index());
        }
        match working {
            None | Some(Request::SENT) => {}
            Some(done) if requests.slot(done.index()).state == State::Done => requests.release(done.index()),
            Some(pending) => requests.extra(pending.index()).detached = true,
        }
        Ok(())
    }

    /// Describes the message that a receive for `wanted` would get now.
    pub fn probe(&mut self, wanted: Envelope) -> Option<Status> {
        self.look_for(wanted).map(|(_, status)| status)
    }

    fn look_for(&mut self, wanted @ Envelope { context, source, tag }: Envelope) -> Option<(usize, Status)> {
        note(|| Note::Probe { context, source, tag });
        self.protocol.probe(wanted)
    }

    /// Sets that message aside, so that only [`Lane::receive_message`] can get it.
    pub fn claim(&mut self, wanted: Envelope) -> Option<Result<(Message, Status)>> {
        let (key, status) = self.look_for(wanted)?;
        Some(self.protocol.requests.create(State::Message, wanted, Buffer::EMPTY).map(|request| {
            let arrival = self.protocol.claim(key);
            self.protocol.requests.extra(request.index()).rare = Some(Box::new(Rare::Message(arrival)));
            (Message(request), status)
        }))
    }

    pub fn receive_message(&mut self, message: Message, buffer: Buffer) -> Result<Request> {
        if message == Message::NO_PROCESS {
            return self.finished(Status::NO_PROCESS);
        }
        let requests = &mut self.protocol.requests;
        if requests.state(message.0) == Ok(State::Message)
            && let Some(Rare::Message(arrival)) =
                requests.extra(message.0.index()).rare.take().map(|rare| *rare)
        {
            return Ok(self.protocol.receive_arrival(&mut self.network, message.0, arrival, buffer));
        }
        Err(Error::new(Class::Request, "the message does not exist, or has been received"))
    }
}
