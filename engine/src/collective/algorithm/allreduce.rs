//! Reductions whose result goes to everyone. All members get the same bits: either one of them computes
//! each element, or all compute it from the same operands in the same order.

use super::allgather::allgather;
use super::broadcast::broadcast;
use super::reduce::{operands, reduce};
use super::reduce_scatter::{pass_sums_round, reduce_scatter, ring_window};
use super::{distances, longest};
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
        Algorithm::Rabenseifner => in_cube(p, team, input, output, rabenseifner),
        _ => in_cube(p, team, input, output, doubling),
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

/// A member's view of a hypercube: its partner along each axis, and the buffers that it works in.
struct Cube<'a> {
    team: &'a Team,
    partners: Vec<usize>,
    /// What has been reduced so far.
    sum: Span,
    stage: Span,
    output: Span,
}

impl Cube<'_> {
    /// Trades `given` for the partner's values of the part `kept`, and reduces that part in rank order.
    fn trade(&mut self, p: &mut Planner, partner: usize, given: Part, kept: Part) {
        let theirs = self.stage.first(kept.len());
        p.send(self.team, partner, self.sum.part(given));
        p.receive(self.team, partner, theirs);
        p.wait();
        let mine = self.sum.part(kept.clone());
        let (left, right) = if partner < self.team.me { (theirs, mine) } else { (mine, theirs) };
        p.reduce(left, right, self.output.part(kept));
        self.sum = self.output;
    }
}

type Part = std::ops::Range<usize>;

/// Runs `algorithm` on a power of two of the members. The first few pair up, and one of each pair sits out.
fn in_cube(p: &mut Planner, team: &Team, input: Span, output: Span, algorithm: fn(&mut Planner, &mut Cube)) {
    let corners = 1 << team.size().ilog2();
    let pairs = team.size() - corners;
    let paired = team.me < 2 * pairs;
    if paired && team.me % 2 == 1 {
        p.send(team, team.me - 1, input);
        p.wait();
        p.receive(team, team.me - 1, output);
        return p.wait();
    }
    let corner = if paired { team.me / 2 } else { team.me - pairs };
    let partners = distances(2, corners).map(|axis| corner ^ axis).map(|other| other + other.min(pairs));
    let mut cube =
        Cube { team, partners: partners.collect(), sum: input, stage: p.scratch(input.len), output };
    if paired {
        cube.trade(p, team.me + 1, 0..0, 0..input.len);
    }
    algorithm(p, &mut cube);
    if paired {
        p.send(team, team.me + 1, output);
        p.wait();
    }
}

/// Partners trade whole vectors along each axis.
fn doubling(p: &mut Planner, cube: &mut Cube) {
    for partner in cube.partners.clone() {
        cube.trade(p, partner, 0..cube.output.len, 0..cube.output.len);
    }
}

/// Partners halve the part that each reduces along each axis, then retrace their steps with the results.
fn rabenseifner(p: &mut Planner, cube: &mut Cube) {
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
}
