//! Collectives between the two groups of an intercommunicator. Each group's member 0 speaks for it.

use super::Spans;
use super::barrier::{barrier, let_go};
use super::broadcast::broadcast;
use super::reduce::reduce;
use super::reduce_scatter::hand_out;
use crate::Ranks;
use crate::collective::planner::Planner;
use crate::collective::schedule::Span;
use crate::collective::shape::{Operation, Root, Shape};
use crate::collective::team::{Reach, Team};

pub(super) fn plan(p: &mut Planner, shape: &Shape, spans: &Spans, remote: &Ranks) {
    let local = &p.everyone();
    let remote = &Team { ranks: remote.clone(), me: 0, reach: Reach::Messages };
    let Spans { input, output, .. } = *spans;
    let leads = local.me == 0;
    p.agree_on(if shape.operation == Operation::Broadcast { output.len } else { input.len });
    match (shape.operation, shape.root) {
        (Operation::Barrier, _) => {
            barrier(p, local);
            if leads {
                p.signal(remote, 0, 0);
                p.wait();
            }
            let_go(p, local, 0);
        }
        (Operation::Allreduce, _) => {
            trade_sums(p, local, remote, input, output);
            broadcast(p, local, output, 0);
        }
        (Operation::ReduceScatter, _) => {
            let theirs = p.scratch(if leads { input.len } else { 0 });
            trade_sums(p, local, remote, input, theirs);
            hand_out(p, local, theirs, &spans.shares(local.size(), shape), output);
        }
        (Operation::Allgather, _) => {
            exchange(p, local, remote, &vec![input; remote.size()], &spans.outputs(remote.size()));
        }
        (Operation::Alltoall | Operation::Alltoallv, _) => {
            exchange(p, local, remote, &spans.inputs(remote.size()), &spans.outputs(remote.size()));
        }
        (_, Root::Idle) => {}
        (Operation::Broadcast, Root::Here) => p.send(remote, 0, output),
        (Operation::Broadcast, Root::Rank(root)) => {
            if leads {
                p.receive(remote, root as usize, output);
                p.wait();
            }
            broadcast(p, local, output, 0);
        }
        (Operation::Reduce, Root::Here) => p.receive(remote, 0, output),
        (Operation::Reduce, Root::Rank(root)) => {
            let sum = sum_at_leader(p, local, input);
            p.send(remote, root as usize, sum);
        }
        (Operation::Gather | Operation::Gatherv, Root::Here) => {
            exchange(p, local, remote, &[], &spans.outputs(remote.size()));
        }
        (Operation::Gather | Operation::Gatherv, Root::Rank(root)) => p.send(remote, root as usize, input),
        (Operation::Scatter | Operation::Scatterv, Root::Here) => {
            exchange(p, local, remote, &spans.inputs(remote.size()), &[]);
        }
        (Operation::Scatter | Operation::Scatterv, Root::Rank(root)) => {
            p.receive(remote, root as usize, output)
        }
        (
            Operation::Scan
            | Operation::Exscan
            | Operation::NeighbourAllgather
            | Operation::NeighbourAlltoall,
            _,
        ) => {
            unreachable!("refused when the call is described")
        }
    }
}

/// The span is empty at every other member.
fn sum_at_leader(p: &mut Planner, local: &Team, input: Span) -> Span {
    let sum = p.scratch(if local.me == 0 { input.len } else { 0 });
    reduce(p, local, input, sum, 0);
    sum
}

/// Leaves the other group's sum at this one's leader.
fn trade_sums(p: &mut Planner, local: &Team, remote: &Team, input: Span, theirs: Span) {
    let ours = sum_at_leader(p, local, input);
    if local.me == 0 {
        p.send(remote, 0, ours);
        p.receive(remote, 0, theirs);
        p.wait();
    }
}

/// Each list has a block for every remote member, or none. Members start at different peers.
fn exchange(p: &mut Planner, local: &Team, remote: &Team, inputs: &[Span], outputs: &[Span]) {
    let rotated = |count: usize| (0..count).map(move |index| (index + local.me) % count);
    rotated(inputs.len()).for_each(|member| p.send(remote, member, inputs[member]));
    rotated(outputs.len()).for_each(|member| p.receive(remote, member, outputs[member]));
}
