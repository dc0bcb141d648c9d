//! Gathers. Only the root has `blocks`.

use super::tree::Tree;
use crate::collective::planner::Planner;
use crate::collective::schedule::{Readers, Span};
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

/// Gathers blocks of `block` bytes each.
pub fn gather(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span], block: usize, root: usize) {
    match p.choose(Operation::Gather, team, block) {
        Algorithm::SharedFlat => shared(p, team, mine, blocks, block, root),
        Algorithm::Tree => tree(p, team, mine, blocks, block, root),
        _ => direct(p, team, mine, blocks, root),
    }
}

/// Everyone sends to the root. Blocks may be uneven.
pub fn direct(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span], root: usize) {
    if team.me == root {
        team.others().for_each(|member| p.receive(team, member, blocks[member]));
        p.copy(mine, blocks[root]);
    } else {
        p.send(team, root, mine);
    }
    p.wait();
}

/// Each member passes up the blocks of its subtree in one message.
fn tree(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span], block: usize, root: usize) {
    let tree = Tree::for_messages(team, root, block);
    let subtree = p.scratch(tree.weight() * block);
    for child in tree.children() {
        p.receive(team, child.member, subtree.part(child.places.start * block..child.places.end * block));
    }
    p.wait();
    if let Some(parent) = tree.parent() {
        p.copy(mine, subtree.first(block));
        p.send(team, parent, subtree);
        return p.wait();
    }
    p.copy(mine, blocks[root]);
    for place in 1..team.size() {
        p.copy(subtree.part(place * block..(place + 1) * block), blocks[tree.member(place)]);
    }
}

/// Everyone posts for the root.
fn shared(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span], block: usize, root: usize) {
    let rounds = p.rounds(block, 1);
    if team.me != root {
        return rounds.iter().for_each(|round| p.post(round.number, round.of(mine), Readers::one(root)));
    }
    p.copy(mine, blocks[root]);
    for round in rounds {
        team.others().for_each(|member| p.copy(round.by(member), round.of(blocks[member])));
    }
}
