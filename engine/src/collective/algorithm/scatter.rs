//! Scatters. Only the root has `blocks`.

use super::tree::Tree;
use crate::collective::planner::{Planner, Round};
use crate::collective::schedule::Span;
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

/// Scatters blocks of `block` bytes each.
pub fn scatter(p: &mut Planner, team: &Team, blocks: &[Span], mine: Span, block: usize, root: usize) {
    match p.choose(Operation::Scatter, team, block) {
        Algorithm::SharedFlat if team.size() > 1 => shared(p, team, blocks, mine, block, root),
        Algorithm::Tree => tree(p, team, blocks, mine, block, root),
        _ => direct(p, team, blocks, mine, root),
    }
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

/// The root posts a cell for everyone.
fn shared(p: &mut Planner, team: &Team, blocks: &[Span], mine: Span, block: usize, root: usize) {
    for round in p.rounds(block, team.size() - 1) {
        if team.me == root {
            post_cells(p, team, &round, blocks);
        } else {
            p.copy(cell(team, &round, root, round.len()), round.of(mine));
        }
    }
    if team.me == root {
        p.copy(blocks[root], mine);
    }
}

/// Posts the round's window of each other member's block, in cells of one width.
pub fn post_cells(p: &mut Planner, team: &Team, round: &Round, blocks: &[Span]) {
    p.compose(round.number, round.len() * (team.size() - 1), team.all_others(), |p, draft| {
        for (index, member) in (0..team.size()).filter(|&member| member != team.me).enumerate() {
            p.copy(round.of(blocks[member]), draft.part(index * round.len()..draft.len));
        }
    });
}

/// The first `len` bytes of this member's cell among those that `writer` posts.
pub fn cell(team: &Team, round: &Round, writer: usize, len: usize) -> Span {
    let index = team.me - usize::from(team.me > writer);
    Span { offset: index * round.len(), len, ..round.by(writer) }
}
