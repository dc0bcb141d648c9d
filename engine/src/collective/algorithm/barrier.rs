//! Barriers.

use super::broadcast::broadcast;
use super::distances;
use crate::collective::planner::Planner;
use crate::collective::schedule::{Readers, Span};
use crate::collective::shape::Operation;
use crate::collective::table::{Algorithm, HANDFUL};
use crate::collective::team::Team;

pub fn barrier(p: &mut Planner, team: &Team) {
    match p.choose(Operation::Barrier, team, 0) {
        Algorithm::SharedFlat => shared(p, team),
        Algorithm::TwoLevel => {
            let (node, (leader, leaders)) = (p.node.clone(), p.layout.leaders(0));
            barrier(p, &node);
            if let Some(leaders) = leaders {
                barrier(p, &leaders);
            }
            let_go(p, &node, leader);
        }
        _ => dissemination(p, team),
    }
}

/// Holds the team until its leader arrives.
pub fn let_go(p: &mut Planner, team: &Team, leader: usize) {
    let token = p.scratch(1);
    broadcast(p, team, token, leader);
}

/// Each round doubles the number of members that each has heard from.
fn dissemination(p: &mut Planner, team: &Team) {
    for distance in distances(2, team.size()) {
        p.signal(team, team.after(distance), team.before(distance));
        p.wait();
    }
}

/// Dissemination on the boards, a handful at a time: one round for a small node, two for 256 ranks.
fn shared(p: &mut Planner, team: &Team) {
    for distance in distances(HANDFUL, team.size()) {
        let count = team.size().div_ceil(distance).min(HANDFUL) - 1;
        let round = p.round();
        p.announce(round, Readers::new(team.after(distance), distance, count));
        for step in 1..=count {
            p.await_post(Span::post(team.before(step * distance), round, 0));
        }
    }
}
