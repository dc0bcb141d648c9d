//! Gathers. Only the root has `blocks`.

use super::exchange::{exchange, with_others};
use super::tree::Tree;
use crate::collective::planner::Planner;
use crate::collective::schedule::Span;
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

/// Gathers blocks of `block` bytes each.
pub fn gather(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span], block: usize, root: usize) {
    match p.choose(Operation::Gather, team, block) {
        Algorithm::SharedFlat => shared(p, team, mine, blocks, root),
        Algorithm::Tree => tree(p, team, mine, blocks, block, root),
        _ => direct(p, team, mine, blocks, root),
    }
}

/// Only the root knows the sizes, which leaves nothing to choose by.
pub fn uneven(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span], root: usize) {
    (if team.reach.has_boards() { shared } else { direct })(p, team, mine, blocks, root);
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
fn shared(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span], root: usize) {
    if team.me == root {
        exchange(p, &[], &with_others(team, blocks), Some((mine, blocks[root])));
    } else {
        exchange(p, &[(team.rank(root), mine)], &[], None);
    }
}
