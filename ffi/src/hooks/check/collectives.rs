//! Collective calls. A body runs twice: first only to describe the call to the checker.

use super::Body;
use crate::abi::Abi;
use crate::calls::collectives::Form;
use crate::data::BlockTypes;
use crate::hooks::{Argument, Call};
use crate::{Calls, Take, datatypes, requests};
use std::cell::Cell;
use std::ffi::c_int;
use weft::Collective;
use weft::diagnose::check::{Check, Site};
use weft_datatype::Datatype;

pub(super) fn run<A: Abi>(check: &Check, site: Site, call: &Call<A>, body: Body) -> Option<c_int> {
    let (arguments, entered) = (Vec::from_iter(call.arguments()), Cell::new(None));
    let types = |is_sent, index| datatype(&arguments, is_sent, index);
    describe(
        call,
        Form::Described(&|it: &Collective| entered.set(Some(check.enter_collective(site, it, &types)))),
    );
    let entered = entered.take()?;
    let Some(Argument::NewRequest(place)) = arguments.last() else {
        return Some(check.run_collective(entered, body));
    };
    let code = body();
    if code == A::SUCCESS {
        _ = requests::get::<A>(place.get()).map(|request| check.track_collective(entered, request));
    }
    Some(code)
}

/// Runs the body in this form, if its arguments are good.
fn describe<A: Abi>(call: &Call<A>, form: Form) -> Option<()> {
    use Argument::*;
    let comm = call.arguments().find_map(|it| if let Comm(comm) = it { Some(comm) } else { None })?;
    let root = call
        .arguments()
        .find_map(|it| if let Root(root) = it { Take::<A>::root(root, comm).ok() } else { None });
    let mut arguments = call.arguments();
    let begun = match (call.function.body, arguments.next()?, arguments.next()) {
        ("barrier", ..) => Calls::<A>::barrier(comm, form),
        ("bcast", Broadcast(data), _) => Calls::bcast(data, root?, comm, form),
        ("gather", Sent(from), Some(Received(to))) => Calls::gather(from, to, root?, comm, form),
        ("gatherv", Sent(from), Some(ReceivedBlocks(to))) => Calls::gatherv(from, to, root?, comm, form),
        ("scatter", Sent(from), Some(Received(to))) => Calls::scatter(from, to, root?, comm, form),
        ("scatterv", SentBlocks(from), Some(Received(to))) => Calls::scatterv(from, to, root?, comm, form),
        ("allgather", Sent(from), Some(Received(to))) => Calls::allgather(from, to, comm, form),
        ("allgatherv", Sent(from), Some(ReceivedBlocks(to))) => Calls::allgatherv(from, to, comm, form),
        ("alltoall", Sent(from), Some(Received(to))) => Calls::alltoall(from, to, comm, form),
        ("alltoallv", SentBlocks(from), Some(ReceivedBlocks(to))) => Calls::alltoallv(from, to, comm, form),
        ("reduce", Operands(operands), _) => Calls::reduce(operands, root?, comm, form),
        ("allreduce", Operands(operands), _) => Calls::allreduce(operands, comm, form),
        ("scan", Operands(operands), _) => Calls::scan(operands, comm, form),
        ("exscan", Operands(operands), _) => Calls::exscan(operands, comm, form),
        ("reduce_scatter_block", Operands(operands), _) => Calls::reduce_scatter_block(operands, comm, form),
        ("reduce_scatter", Shares(operands, counts), _) => {
            Calls::reduce_scatter((operands, counts), comm, form)
        }
        ("neighbor_allgather", Sent(from), Some(Received(to))) => {
            Calls::neighbor_allgather(from, to, comm, form)
        }
        ("neighbor_allgatherv", Sent(from), Some(ReceivedBlocks(to))) => {
            Calls::neighbor_allgatherv(from, to, comm, form)
        }
        ("neighbor_alltoall", Sent(from), Some(Received(to))) => {
            Calls::neighbor_alltoall(from, to, comm, form)
        }
        ("neighbor_alltoallv", SentBlocks(from), Some(ReceivedBlocks(to))) => {
            Calls::neighbor_alltoallv(from, to, comm, form)
        }
        _ => return None,
    };
    begun.ok().map(drop)
}

/// That of a block which the call has been seen to use.
fn datatype<A: Abi>(arguments: &[Argument<A>], is_sent: bool, index: usize) -> Option<&'static Datatype> {
    let handle = arguments.iter().find_map(|argument| match (argument, is_sent) {
        (Argument::Sent(side), true) | (Argument::Received(side), false) | (Argument::Broadcast(side), _) => {
            Some(side.datatype)
        }
        (Argument::Operands(operands) | Argument::Shares(operands, _), _) => Some(operands.send.datatype),
        (Argument::SentBlocks(blocks), true) | (Argument::ReceivedBlocks(blocks), false) => {
            match &blocks.types {
                BlockTypes::Same(datatype) => Some(*datatype),
                BlockTypes::Each(datatypes) => Some(datatypes.get(index)),
            }
        }
        _ => None,
    });
    datatypes::get::<A>(handle?).ok()
}
