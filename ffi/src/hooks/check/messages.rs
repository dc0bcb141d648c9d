//! Point-to-point calls, which the checker makes in place of their bodies.

use super::roles::{Form, Shape};
use crate::abi::Abi;
use crate::data::Side;
use crate::failure::{Failure, finish};
use crate::hooks::{Argument, Call};
use crate::{Calls, datatypes, requests};
use std::ffi::c_int;
use weft::Mode;
use weft::diagnose::check::{Check, Data, Incoming, Outgoing, Site, Transfer};

#[inline(always)]
fn data<A: Abi>(side: &Side<A>) -> Option<Data<'static>> {
    Some(Data { buffer: side.buffer().ok()?, datatype: datatypes::get::<A>(side.datatype).ok()? })
}

#[inline(always)]
pub(super) fn send<A: Abi>(check: &Check, site: Site, call: &Call<A>, mode: Mode) -> Option<c_int> {
    let (side, dest, tag, comm) = call.as_send()?;
    // Another thread may free the communicator during the call.
    let handle = A::from_int(comm.handle);
    let sent = check.send(site, Outgoing { data: data(&side)?, comm, dest, tag, mode });
    Some(finish::<A>(sent.map_err(Failure::from), &call.function.name, Some(handle)))
}

#[inline(always)]
pub(super) fn receive<A: Abi>(check: &Check, site: Site, call: &Call<A>) -> Option<c_int> {
    let ((side, source, tag, comm), status) = call.as_receive()?;
    let handle = A::from_int(comm.handle);
    let received = check.receive(site, Incoming { data: data(&side)?, comm, source, tag });
    let outcome = received.map_err(Failure::from).and_then(|received| status.report(received));
    Some(finish::<A>(outcome, &call.function.name, Some(handle)))
}

#[inline(never)]
pub(super) fn transfer<A: Abi>(
    check: &Check,
    site: Site,
    call: &Call<A>,
    shape: Shape,
    form: Form,
) -> Option<c_int> {
    let (mut sent, mut received, mut dest, mut source, mut tags) = (None, None, None, None, [None; 2]);
    let (mut comm, mut message, mut status, mut request) = (None, None, None, None);
    for argument in call.arguments() {
        match argument {
            Argument::Sent(side) => sent = Some(side),
            Argument::Received(side) => received = Some(side),
            Argument::Dest(rank) => dest = Some(rank),
            Argument::Source(rank) => source = Some(rank),
            // A tag follows the rank that it belongs to.
            Argument::Tag(tag) => _ = tags[usize::from(source.is_some())].get_or_insert(tag),
            Argument::Comm(it) => comm = Some(it),
            Argument::Message(place) => message = Some(place),
            Argument::Statuses(it) => status = Some(it),
            Argument::NewRequest(place) => request = Some(place),
            _ => {}
        }
    }
    let outgoing = |side: &Option<Side<A>>, mode| {
        Some(Outgoing { data: data(side.as_ref()?)?, comm: comm?, dest: dest?, tag: tags[0]?, mode })
    };
    let incoming =
        || Some(Incoming { data: data(received.as_ref()?)?, comm: comm?, source: source?, tag: tags[1]? });
    let transfer = match shape {
        Shape::Send(mode) => Transfer::Send(outgoing(&sent, mode)?),
        Shape::Receive => Transfer::Receive(incoming()?),
        Shape::Claimed => {
            Transfer::Claimed(data(received.as_ref()?)?, Calls::<A>::message(message.as_ref()?.get()).ok()?)
        }
        Shape::Exchange => Transfer::Exchange(outgoing(&sent, Mode::Standard)?, incoming()?),
        Shape::Replace => Transfer::Replace(outgoing(&received, Mode::Standard)?, incoming()?),
    };
    let handle = comm.map(|comm| A::from_int(comm.handle));
    let began = |error: Option<weft::Error>| match (error, &message) {
        (Some(error), Some(place)) => Err(requests::blame(place.get(), error, None)),
        (Some(error), None) => Err(error.into()),
        (None, place) => {
            place.iter().for_each(|place| place.set(A::MESSAGE_NULL));
            Ok(())
        }
    };
    let outcome = if form == Form::Blocking {
        let (place, status) = (status?, check.run(site, transfer));
        began(status.clone().err()).and_then(|()| place.report(status?))
    } else {
        let (place, request) = (
            request?,
            match (form, transfer) {
                (Form::Persistent, Transfer::Send(outgoing)) => check.send_init(site, outgoing),
                (Form::Persistent, Transfer::Receive(incoming)) => check.receive_init(site, incoming),
                (_, transfer) => check.start_transfer(site, transfer),
            },
        );
        began(request.map(|request| place.set(requests::handle(request))).err())
    };
    Some(finish::<A>(outcome, &call.function.name, handle))
}
