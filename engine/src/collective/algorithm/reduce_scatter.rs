//! Reductions of which each member gets one block.
//!
//! In place, the output lies over the first blocks. Every algorithm here reads a window of all the blocks
//! before it writes that window of the output, which is therefore never ahead of the reading.

use super::cube::in_cube;
use super::{STAGE, longest, reduce, scatter, total};
use crate::collective::board::ring_bytes;
use crate::collective::planner::{Planner, Round};
use crate::collective::schedule::{Readers, Span};
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

/// Up to this many bytes, posting the whole vector is quicker than leaving out the own block.
const WHOLE_POST: usize = 8 << 10;

/// `blocks` are consecutive parts of one vector.
pub fn reduce_scatter(p: &mut Planner, team: &Team, blocks: &[Span], output: Span) {
    if team.size() == 1 {
        return p.copy(blocks[0], output);
    }
    match p.choose(Operation::ReduceScatter, team, total(blocks) / team.size()) {
        Algorithm::SharedFlat => shared_flat(p, team, blocks, output),
        Algorithm::SharedRing => shared_ring(p, team, blocks, output),
        Algorithm::Tree => {
            let vector = Span { len: total(blocks), ..blocks[0] };
            let sum = p.scratch(if team.me == 0 { vector.len } else { 0 });
            reduce::reduce_without_splitting(p, team, vector, sum, 0);
            hand_out(p, team, sum, blocks, output);
        }
        Algorithm::Halving => halving(p, team, blocks, output),
        _ => pairwise(p, team, blocks, output),
    }
}

/// Scatters member 0's `sum`, in blocks as long as those of `like`.
pub fn hand_out(p: &mut Planner, team: &Team, sum: Span, like: &[Span], output: Span) {
    let blocks = sum.cut(like.iter().map(|block| block.len));
    if like.iter().all(|block| block.len == output.len) {
        scatter::scatter(p, team, &blocks, output, output.len, 0);
    } else {
        scatter::direct(p, team, &blocks, output, 0);
    }
}

/// Partners halve the blocks that each reduces along each axis, the longest first. That mixes the operands' order.
fn halving(p: &mut Planner, team: &Team, blocks: &[Span], output: Span) {
    let vector = Span { len: total(blocks), ..blocks[0] };
    let start = |member: usize| blocks.get(member).map_or(vector.len, |block| block.offset - vector.offset);
    let sums = p.scratch(vector.len);
    in_cube(p, team, vector, sums, output, |p, cube| {
        for (axis, partner) in cube.partners.clone().into_iter().enumerate().rev() {
            let half = |corner: usize| {
                let first = corner >> axis << axis;
                start(cube.member(first))..start(cube.member(first + (1 << axis)))
            };
            let (given, kept) = (half(cube.corner ^ (1 << axis)), half(cube.corner));
            cube.trade(p, partner, given, kept);
        }
        let block = |member| sums.part(start(member)..start(member + 1));
        p.copy(block(team.me), output);
        block(team.me + 1)
    });
}

/// Everyone sends each block straight to its owner. They arrive from ever lower members, wrapping round,
/// so two sums that grow leftwards keep the order.
fn pairwise(p: &mut Planner, team: &Team, blocks: &[Span], output: Span) {
    let width = output.len.min(STAGE.max(p.unit));
    let [stage, lower, upper] = [(); 3].map(|()| p.scratch(width));
    for window in p.windows(longest(blocks), STAGE) {
        let mine = blocks[team.me].part(window.clone());
        let [stage, lower, upper] = [stage, lower, upper].map(|span| span.first(mine.len));
        let mut sums = vec![mine];
        for distance in 1..team.size() {
            let (to, from) = (team.after(distance), team.before(distance));
            let starts_upper = from == team.size() - 1;
            p.send(team, to, blocks[to].part(window.clone()));
            p.receive(team, from, if starts_upper { upper } else { stage });
            p.wait();
            if starts_upper {
                sums.push(upper);
            } else if from > team.me {
                p.reduce(stage, upper, upper);
            } else {
                p.reduce(stage, sums[0], lower);
                sums[0] = lower;
            }
        }
        p.fold(&sums, output.part(window));
    }
}

/// Everyone posts a cell for everyone else, and reduces its own cells straight from the posts.
fn shared_flat(p: &mut Planner, team: &Team, blocks: &[Span], output: Span) {
    let vector = Span { len: total(blocks), ..blocks[0] };
    if team.size() > 2 && vector.len <= WHOLE_POST {
        let (round, mine) = (p.round(), blocks[team.me]);
        p.post(round, vector, team.all_others());
        let theirs =
            |member| Span { offset: mine.offset - vector.offset, ..Span::post(member, round, mine.len) };
        let operand = |member| if member == team.me { mine } else { theirs(member) };
        return p.fold(&Vec::from_iter((0..team.size()).map(operand)), output);
    }
    let rounds = p.mutual_rounds(longest(blocks), team.size() - 1);
    p.pipeline(
        &rounds,
        |p, round| post_cells(p, team, round, blocks),
        |p, round| {
            let mine = round.of(blocks[team.me]);
            let operand = |member| if member == team.me { mine } else { cell(team, round, member, mine.len) };
            p.fold(&(0..team.size()).map(operand).collect::<Vec<_>>(), round.of(output));
        },
    );
}

/// Posts the round's window of each other member's block, in cells of one width.
fn post_cells(p: &mut Planner, team: &Team, round: &Round, blocks: &[Span]) {
    if team.size() == 2 {
        return p.post(round.number, round.of(blocks[team.after(1)]), team.all_others());
    }
    p.compose(round.number, round.len() * (team.size() - 1), team.all_others(), |p, draft| {
        for (index, member) in (0..team.size()).filter(|&member| member != team.me).enumerate() {
            p.copy(round.of(blocks[member]), draft.part(index * round.len()..draft.len));
        }
    });
}

/// The first `len` bytes of this member's cell among those that `writer` posts.
fn cell(team: &Team, round: &Round, writer: usize, len: usize) -> Span {
    let index = team.me - usize::from(team.me > writer);
    Span { offset: index * round.len(), len, ..round.by(writer) }
}

/// Every input is read once, and each sum ends at its owner.
fn shared_ring(p: &mut Planner, team: &Team, blocks: &[Span], output: Span) {
    for window in p.windows(longest(blocks), ring_window(team)) {
        let parts = Vec::from_iter(blocks.iter().map(|block| block.part(window.clone())));
        let round = pass_sums_round(p, team, &parts, team.all_others());
        let mine = parts[team.me];
        p.fold(&[Span::post(team.after(1), round, mine.len), mine], output.part(window));
    }
}

/// The most of a block that goes round the ring at once.
pub fn ring_window(team: &Team) -> usize {
    ring_bytes(team.size()) / 8
}

/// Each member posts its part of the block before its own, and the others add theirs to that post in turn.
/// Returns the round of those posts, once the next member's lacks only this member's part.
pub fn pass_sums_round(p: &mut Planner, team: &Team, parts: &[Span], readers: Readers) -> u32 {
    let first = p.take_rounds(team.size() - 1);
    p.post(first, parts[team.before(1)], readers);
    for step in 1..team.size() - 1 {
        let mine = parts[team.before(step + 1)];
        let sum = Span::post(team.before(step), first, mine.len);
        p.reduce(sum, mine, sum);
        p.announce(first + step as u32, Readers::one(team.after(1)));
        p.await_post(Span::post(team.before(1), first + step as u32, 0));
    }
    first
}
