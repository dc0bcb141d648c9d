//! All-to-all exchanges.

use super::exchange::{exchange, limits, with_others};
use super::{STAGE, distances, longest};
use crate::collective::planner::Planner;
use crate::collective::schedule::Span;
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

/// How many peers a direct exchange has under way at once.
const BATCH: usize = 32;

/// Uneven blocks leave nothing to choose by, since no rank knows the others' sizes.
pub fn alltoall(p: &mut Planner, team: &Team, inputs: &[Span], outputs: &[Span], even: bool, in_place: bool) {
    let algorithm = match team.reach.has_boards() {
        _ if even && team.size() > 1 => p.choose(Operation::Alltoall, team, outputs[0].len),
        true => Algorithm::SharedFlat,
        false => Algorithm::Direct,
    };
    match algorithm {
        Algorithm::SharedFlat if !in_place || (even && outputs[0].len <= limits(team.size()).1) => {
            let own = (inputs[team.me], outputs[team.me]);
            exchange(p, &with_others(team, inputs), &with_others(team, outputs), Some(own));
        }
        Algorithm::Bruck => bruck(p, team, inputs, outputs),
        _ if in_place => swap(p, team, outputs),
        Algorithm::Pairwise => shifted(p, team, inputs, outputs, 1),
        _ => shifted(p, team, inputs, outputs, BATCH),
    }
}

/// Sends to the member some distance after, receiving from the one as far before, `batch` distances at once.
fn shifted(p: &mut Planner, team: &Team, inputs: &[Span], outputs: &[Span], batch: usize) {
    for first in (1..team.size()).step_by(batch) {
        p.wait();
        let batch = first..team.size().min(first + batch);
        batch.clone().map(|distance| team.after(distance)).for_each(|to| p.send(team, to, inputs[to]));
        batch.map(|distance| team.before(distance)).for_each(|from| p.receive(team, from, outputs[from]));
    }
    p.copy(inputs[team.me], outputs[team.me]);
    p.wait();
}

/// In round `k`, members whose numbers add up to `k` swap blocks through scratch memory.
fn swap(p: &mut Planner, team: &Team, blocks: &[Span]) {
    let stage = p.scratch(longest(blocks).min(STAGE));
    let partners = (0..team.size()).map(|round| (round + team.size() - team.me) % team.size());
    for partner in partners.filter(|&partner| partner != team.me) {
        for window in p.windows(blocks[partner].len, STAGE) {
            let part = blocks[partner].part(window);
            p.copy(part, stage);
            p.send(team, partner, stage.first(part.len));
            p.receive(team, partner, part);
            p.wait();
        }
    }
}

/// Each block hops by the powers of two that make up its distance.
fn bruck(p: &mut Planner, team: &Team, inputs: &[Span], outputs: &[Span]) {
    let (size, block) = (team.size(), outputs[0].len);
    let held = p.scratch(size * block).split(size, 1);
    let (leaving, arriving) = (p.scratch(size / 2 * block), p.scratch(size / 2 * block));
    (0..size).for_each(|distance| p.copy(inputs[team.after(distance)], held[distance]));
    for hop in distances(2, size) {
        let moving: Vec<_> = (0..size).filter(|distance| distance & hop != 0).collect();
        let cell = |stage: Span, index: usize| stage.part(index * block..(index + 1) * block);
        moving.iter().enumerate().for_each(|(index, &distance)| p.copy(held[distance], cell(leaving, index)));
        p.send(team, team.after(hop), leaving.first(moving.len() * block));
        p.receive(team, team.before(hop), arriving.first(moving.len() * block));
        p.wait();
        moving
            .iter()
            .enumerate()
            .for_each(|(index, &distance)| p.copy(cell(arriving, index), held[distance]));
    }
    (0..size).for_each(|distance| p.copy(held[distance], outputs[team.before(distance)]));
}
