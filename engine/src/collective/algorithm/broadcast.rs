//! Broadcasts.

use super::tree::Tree;
use super::{allgather, scatter};
use crate::collective::planner::Planner;
use crate::collective::schedule::{Readers, Span};
use crate::collective::shape::Operation;
use crate::collective::table::{Algorithm, HANDFUL};
use crate::collective::team::Team;

pub fn broadcast(p: &mut Planner, team: &Team, data: Span, root: usize) {
    if team.size() == 1 {
        return;
    }
    match p.choose(Operation::Broadcast, team, data.len) {
        Algorithm::SharedTree => shared_tree(p, team, data, root),
        Algorithm::TwoLevel => {
            let (node, (leader, leaders)) = (p.node.clone(), p.layout.leaders(root));
            if let Some(leaders) = leaders {
                broadcast(p, &leaders, data, p.layout.node_of(root));
            }
            broadcast(p, &node, data, leader);
        }
        Algorithm::Split => {
            // Scatter, then allgather: no link carries the data more than twice.
            let blocks = data.split(team.size(), 1);
            scatter::direct(p, team, &blocks, blocks[team.me], root);
            allgather::ring(p, team, &blocks, Some(root));
        }
        _ => tree(p, team, data, root),
    }
}

fn tree(p: &mut Planner, team: &Team, data: Span, root: usize) {
    let tree = Tree::for_messages(team, root, data.len);
    if let Some(parent) = tree.parent() {
        p.receive(team, parent, data);
        p.wait();
    }
    for child in tree.children().iter().rev() {
        p.send(team, child.member, data);
    }
    p.wait();
}

/// Each post is read by a handful of children, who pass it on if they have children of their own.
fn shared_tree(p: &mut Planner, team: &Team, data: Span, root: usize) {
    let (size, place) = (team.size(), team.before(root));
    let first_child = place * HANDFUL + 1;
    let children = size.saturating_sub(first_child).min(HANDFUL);
    for round in p.rounds(data.len) {
        if place > 0 {
            p.copy(round.by((root + (place - 1) / HANDFUL) % size), round.of(data));
        }
        if children > 0 {
            p.post(round.number, round.of(data), Readers::new((root + first_child) % size, 1, children));
        }
    }
}
