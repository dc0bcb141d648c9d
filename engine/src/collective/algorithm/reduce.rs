//! Reductions to a root. Only the root has an `output`.

use super::gather;
use super::reduce_scatter::reduce_scatter;
use super::tree::Tree;
use crate::collective::planner::{Planner, Round};
use crate::collective::schedule::{Readers, Span};
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

/// The radix of a reduction's tree on the boards.
const FAN_IN: usize = 8;

pub fn reduce(p: &mut Planner, team: &Team, input: Span, output: Span, root: usize) {
    run(p, p.choose(Operation::Reduce, team, input.len), team, input, output, root);
}

/// For a reduce-scatter to call, which a split reduction would call in turn.
pub fn reduce_without_splitting(p: &mut Planner, team: &Team, input: Span, output: Span, root: usize) {
    let algorithm = match p.choose(Operation::Reduce, team, input.len) {
        Algorithm::Split => Algorithm::Tree,
        other => other,
    };
    run(p, algorithm, team, input, output, root);
}

fn run(p: &mut Planner, algorithm: Algorithm, team: &Team, input: Span, output: Span, root: usize) {
    if team.size() == 1 {
        return p.copy(input, output);
    }
    match algorithm {
        Algorithm::SharedFlat => shared_flat(p, team, input, output, root),
        Algorithm::SharedTree => shared_tree(p, team, input, output, root),
        Algorithm::SharedChain => shared_chain(p, team, input, output, root),
        Algorithm::TwoLevel => {
            let (node, (leader, leaders)) = (p.node.clone(), p.layout.leaders(root));
            let partial = if team.me == root || leaders.is_none() { output } else { p.scratch(input.len) };
            reduce(p, &node, input, partial, leader);
            if let Some(leaders) = leaders {
                reduce(p, &leaders, partial, output, p.layout.node_of(root));
            }
        }
        Algorithm::Split => {
            // Reduce-scatter, then gather: everyone does an equal part of the arithmetic.
            let (inputs, outputs) = (input.split(team.size(), p.unit), output.split(team.size(), p.unit));
            let mine = if team.me == root { outputs[root] } else { p.scratch(inputs[team.me].len) };
            reduce_scatter(p, team, &inputs, mine);
            gather::direct(p, team, mine, &outputs, root);
        }
        _ => tree(p, team, input, output, root),
    }
}

/// Where a tree must be rooted: only one that starts at member 0 keeps the members in order.
fn top(p: &Planner, root: usize) -> usize {
    if p.commutative { root } else { 0 }
}

fn tree(p: &mut Planner, team: &Team, input: Span, output: Span, root: usize) {
    let top = top(p, root);
    let tree = Tree::for_messages(team, top, input.len);
    let levels = tree.levels();
    let stages: Vec<_> = levels.first().into_iter().flatten().map(|_| p.scratch(input.len)).collect();
    let target = if team.me == root || levels.is_empty() { output } else { p.scratch(input.len) };
    let mut sum = input;
    for level in levels {
        level.iter().zip(&stages).for_each(|(child, &stage)| p.receive(team, child.member, stage));
        p.wait();
        for &stage in &stages[..level.len()] {
            p.reduce(sum, stage, target);
            sum = target;
        }
    }
    if let Some(next) = tree.parent().or((top != root).then_some(root)) {
        p.send(team, next, sum);
        p.wait();
    }
    if team.me == root && top != root {
        p.receive(team, top, output);
        p.wait();
    }
}

/// The round's window from each of the first `count` members, in order; this member's is `mine`.
pub fn operands(team: &Team, round: &Round, mine: Span, count: usize) -> Vec<Span> {
    (0..count).map(|member| if member == team.me { round.of(mine) } else { round.by(member) }).collect()
}

/// Everyone posts, and the root reduces straight from the posts.
fn shared_flat(p: &mut Planner, team: &Team, input: Span, output: Span, root: usize) {
    for round in p.rounds(input.len) {
        if team.me == root {
            p.fold(&operands(team, &round, input, team.size()), round.of(output));
        } else {
            p.post(round.number, round.of(input), Readers::one(root));
        }
    }
}

/// Reduces into a post for `next`, or into the output if there is no one next.
fn relay(p: &mut Planner, round: &Round, operands: &[Span], next: Option<usize>, output: Span) {
    match next {
        Some(next) => p.post_sum(round.number, operands, Readers::one(next)),
        None => p.fold(operands, round.of(output)),
    }
}

fn shared_tree(p: &mut Planner, team: &Team, input: Span, output: Span, root: usize) {
    let top = top(p, root);
    let tree = Tree::new(team, top, FAN_IN);
    let (children, next) = (tree.children(), tree.parent().or((top != root).then_some(root)));
    for round in p.rounds(input.len) {
        let posts = children.iter().map(|child| round.by(child.member));
        let operands: Vec<_> = std::iter::once(round.of(input)).chain(posts).collect();
        relay(p, &round, &operands, next, output);
        if team.me == root && top != root {
            p.copy(round.by(top), round.of(output));
        }
    }
}

/// The member after the root posts its input, and the others add theirs to it in turn: one pass each.
fn shared_chain(p: &mut Planner, team: &Team, input: Span, output: Span, root: usize) {
    let first = (root + 1) % team.size();
    for round in p.rounds(input.len) {
        let (sum, mine) = (round.by(first), round.of(input));
        if team.me == first {
            p.post(round.number, mine, team.all_others());
            continue;
        }
        p.await_post(round.by(team.before(1)).first(0));
        if team.me == root {
            p.fold(&[sum, mine], round.of(output));
        } else {
            p.reduce(sum, mine, sum);
            p.announce(round.number, Readers::one(team.after(1)));
        }
    }
}
