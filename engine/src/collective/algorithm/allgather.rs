//! Allgathers, of even or uneven blocks.

use super::broadcast::broadcast;
use super::{distances, gather, longest, total};
use crate::collective::planner::Planner;
use crate::collective::schedule::Span;
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

pub fn allgather(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span]) {
    if team.size() == 1 {
        return p.copy(mine, blocks[0]);
    }
    match p.choose(Operation::Allgather, team, total(blocks) / team.size()) {
        Algorithm::SharedFlat => shared(p, team, mine, blocks),
        Algorithm::TwoLevel => two_level(p, team, mine, blocks),
        Algorithm::Bruck => bruck(p, team, mine, blocks),
        Algorithm::Ring => {
            p.copy(mine, blocks[team.me]);
            ring(p, team, blocks, None);
        }
        _ => {
            team.others().for_each(|member| p.send(team, member, mine));
            team.others().for_each(|member| p.receive(team, member, blocks[member]));
            p.copy(mine, blocks[team.me]);
            p.wait();
        }
    }
}

/// Each member passes on the block that it got last. `source` has them all, and is sent none.
pub fn ring(p: &mut Planner, team: &Team, blocks: &[Span], source: Option<usize>) {
    for step in 0..team.size() - 1 {
        if source != Some(team.after(1)) {
            p.send(team, team.after(1), blocks[team.before(step)]);
        }
        if source != Some(team.me) {
            p.receive(team, team.before(1), blocks[team.before(step + 1)]);
        }
        p.wait();
    }
}

/// Each member doubles the run of blocks that starts with its own.
fn bruck(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span]) {
    let size = team.size();
    let run = p.scratch(total(blocks));
    let staged = run.cut((0..size).map(|distance| blocks[team.after(distance)].len));
    let start = |index: usize| staged.get(index).map_or(run.len, |block| block.offset - run.offset);
    p.copy(mine, staged[0]);
    for distance in distances(2, size) {
        let count = distance.min(size - distance);
        p.send(team, team.before(distance), run.first(start(count)));
        p.receive(team, team.after(distance), run.part(start(distance)..start(distance + count)));
        p.wait();
    }
    p.copy(mine, blocks[team.me]);
    (1..size).for_each(|distance| p.copy(staged[distance], blocks[team.after(distance)]));
}

/// Leaders gather their nodes' blocks, trade them, and broadcast the whole.
fn two_level(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span]) {
    let layout = p.layout;
    let (node, (leader, leaders)) = (p.node.clone(), layout.leaders(0));
    let mut members: Vec<_> = (0..team.size()).collect();
    members.sort_by_key(|&member| layout.node_of(member));
    let by_node: Vec<_> = members.chunk_by(|&a, &b| layout.node_of(a) == layout.node_of(b)).collect();
    let lengths = |members: &[usize]| members.iter().map(|&member| blocks[member].len).collect::<Vec<_>>();

    let whole = p.scratch(total(blocks));
    let nodes = whole.cut(by_node.iter().map(|members| lengths(members).iter().sum()));
    let home = layout.node_of(team.me);
    gather::direct(p, &node, mine, &nodes[home].cut(lengths(by_node[home])), leader);
    if let Some(leaders) = leaders {
        allgather(p, &leaders, nodes[home], &nodes);
    }
    broadcast(p, &node, whole, leader);
    for (&member, staged) in members.iter().zip(whole.cut(lengths(&members))) {
        p.copy(staged, blocks[member]);
    }
}

/// Everyone posts once and reads all.
fn shared(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span]) {
    let rounds = p.mutual_rounds(longest(blocks), 1);
    p.pipeline(
        &rounds,
        |p, round| {
            if round.of(mine).len > 0 {
                p.post(round.number, round.of(mine), team.all_others());
                p.copy(round.of(mine), round.of(blocks[team.me]));
            }
        },
        |p, round| {
            for member in team.others().filter(|&member| round.of(blocks[member]).len > 0) {
                let to = round.of(blocks[member]);
                p.copy(round.by(member).first(to.len), to);
            }
        },
    );
}
