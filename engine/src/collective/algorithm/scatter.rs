//! Scatters. Only the root has `blocks`.

use super::exchange::{exchange, with_others};
use super::tree::Tree;
use crate::collective::planner::Planner;
use crate::collective::schedule::Span;
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

/// Scatters blocks of `block` bytes each.
pub fn scatter(p: &mut Planner, team: &Team, blocks: &[Span], mine: Span, block: usize, root: usize) {
    match p.choose(Operation::Scatter, team, block) {
        Algorithm::SharedFlat => shared(p, team, blocks, mine, root),
        Algorithm::Tree => tree(p, team, blocks, mine, block, root),
        _ => direct(p, team, blocks, mine, root),
    }
}

/// Only the root knows the sizes, which leaves nothing to choose by.
pub fn uneven(p: &mut Planner, team: &Team, blocks: &[Span], mine: Span, root: usize) {
    (if team.reach.has_boards() { shared } else { direct })(p, team, blocks, mine, root);
}

/// The root sends to everyone. Blocks may be uneven.
pub fn direct(p: &mut Planner, team: &Team, blocks: &[Span], mine: Span, root: usize) {
    if team.me == root {
        team.others().for_each(|member| p.send(team, member, blocks[member]));
        p.copy(blocks[root], mine);
    } else {
        p.receive(team, root, mine);
    }
    p.wait();
}

/// Each member gets the blocks of its subtree in one message.
fn tree(p: &mut Planner, team: &Team, blocks: &[Span], mine: Span, block: usize, root: usize) {
    let tree = Tree::for_messages(team, root, block);
    let subtree = p.scratch(tree.weight() * block);
    if let Some(parent) = tree.parent() {
        p.receive(team, parent, subtree);
        p.wait();
    } else {
        for place in 0..team.size() {
            p.copy(blocks[tree.member(place)], subtree.part(place * block..(place + 1) * block));
        }
    }
    for child in tree.children().iter().rev() {
        p.send(team, child.member, subtree.part(child.places.start * block..child.places.end * block));
    }
    p.copy(if team.me == root { blocks[root] } else { subtree.first(block) }, mine);
    p.wait();
}

/// The root posts for everyone.
fn shared(p: &mut Planner, team: &Team, blocks: &[Span], mine: Span, root: usize) {
    if team.me == root {
        exchange(p, &with_others(team, blocks), &[], Some((blocks[root], mine)));
    } else {
        exchange(p, &[], &[(team.rank(root), mine)], None);
    }
}
