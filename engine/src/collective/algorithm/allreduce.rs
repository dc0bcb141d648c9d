//! Reductions whose result goes to everyone. All members get the same bits: either one of them computes
//! each element, or all compute it from the same operands in the same order.

use super::allgather::allgather;
use super::broadcast::broadcast;
use super::cube::{Cube, in_cube};
use super::longest;
use super::reduce::{operands, reduce};
use super::reduce_scatter::{pass_sums_round, reduce_scatter, ring_window};
use crate::collective::planner::Planner;
use crate::collective::schedule::{Readers, Span};
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

pub fn allreduce(p: &mut Planner, team: &Team, input: Span, output: Span) {
    if team.size() == 1 {
        return p.copy(input, output);
    }
    match p.choose(Operation::Allreduce, team, input.len) {
        Algorithm::SharedFlat => shared(p, team, input, output),
        Algorithm::SharedRing => shared_ring(p, team, input, output),
        Algorithm::TwoLevel => {
            let (node, (leader, leaders)) = (p.node.clone(), p.layout.leaders(0));
            reduce(p, &node, input, output, leader);
            if let Some(leaders) = leaders {
                allreduce(p, &leaders, output, output);
            }
            broadcast(p, &node, output, leader);
        }
        Algorithm::Tree => {
            reduce(p, team, input, output, 0);
            broadcast(p, team, output, 0);
        }
        Algorithm::Split => {
            let outputs = output.split(team.size(), p.unit);
            reduce_scatter(p, team, &input.split(team.size(), p.unit), outputs[team.me]);
            allgather(p, team, outputs[team.me], &outputs);
        }
        Algorithm::Rabenseifner => in_cube(p, team, input, output, output, rabenseifner),
        _ => in_cube(p, team, input, output, output, doubling),
    }
}

/// Everyone posts once and reduces all.
fn shared(p: &mut Planner, team: &Team, input: Span, output: Span) {
    let rounds = p.mutual_rounds(input.len, 1);
    p.pipeline(
        &rounds,
        |p, round| p.post(round.number, round.of(input), team.all_others()),
        |p, round| p.fold(&operands(team, round, input, team.size()), round.of(output)),
    );
}

/// Each block's sum is made in one post, from which everyone copies it.
fn shared_ring(p: &mut Planner, team: &Team, input: Span, output: Span) {
    let (inputs, outputs) = (input.split(team.size(), p.unit), output.split(team.size(), p.unit));
    for window in p.windows(longest(&inputs), ring_window(team)) {
        let parts = Vec::from_iter(inputs.iter().map(|block| block.part(window.clone())));
        let first = pass_sums_round(p, team, &parts, Readers::new(0, 1, team.size()));
        let sum = |owner: usize| Span::post((owner + 1) % team.size(), first, parts[owner].len);
        p.reduce(sum(team.me), parts[team.me], sum(team.me));
        let last = p.round();
        p.announce(last, team.all_others());
        for owner in (0..team.size()).map(|distance| team.before(distance)) {
            if owner != team.me {
                p.await_post(Span::post(owner, last, 0));
            }
            p.copy(sum(owner), outputs[owner].part(window.clone()));
        }
    }
}

/// Partners trade whole vectors along each axis.
fn doubling(p: &mut Planner, cube: &mut Cube) -> Span {
    for partner in cube.partners.clone() {
        cube.trade(p, partner, 0..cube.output.len, 0..cube.output.len);
    }
    cube.output
}

/// Partners halve the part that each reduces along each axis, then retrace their steps with the results.
fn rabenseifner(p: &mut Planner, cube: &mut Cube) -> Span {
    let mut part = 0..cube.output.len;
    let mut halvings = Vec::new();
    for partner in cube.partners.clone() {
        let middle = part.start + part.len() / p.unit / 2 * p.unit;
        let (low, high) = (part.start..middle, middle..part.end);
        let (given, kept) = if partner < cube.team.me { (low, high) } else { (high, low) };
        cube.trade(p, partner, given.clone(), kept.clone());
        part = kept.clone();
        halvings.push((partner, given, kept));
    }
    for (partner, given, kept) in halvings.into_iter().rev() {
        p.send(cube.team, partner, cube.output.part(kept));
        p.receive(cube.team, partner, cube.output.part(given));
        p.wait();
    }
    cube.output
}
