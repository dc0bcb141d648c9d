//! Keeps the number of connections under a cap, by closing idle ones with the peer's consent.

use std::time::Duration;

use super::Paths;
use super::note::Note;
use super::peer::Stage;
use crate::Rank;

/// How long a connection must have carried nothing to be closed.
const IDLE: Duration = Duration::from_millis(1);
/// How long the end that agrees keeps the connection, for its answer to cross it.
const LINGER: Duration = Duration::from_millis(20);
/// If no connection closes for this long, one more is allowed, since their peers may be stopped.
const STALL: Duration = Duration::from_millis(100);
/// How many connections one poll considers.
const STEPS: usize = 32;

impl Paths {
    /// Asks for a connection to `rank`, as soon as the cap allows.
    pub(super) fn want(&mut self, rank: Rank) {
        let is_room = self.waiting.is_empty() && self.peers.totals.connections < self.cap;
        let peer = self.peers.get(rank);
        match peer.stage {
            _ if peer.heard_bye => {}
            Stage::Idle if is_room => peer.seek(),
            Stage::Idle => {
                peer.stage = Stage::Queued;
                if self.waiting.is_empty() {
                    self.last_admission = self.world.now();
                }
                self.waiting.push_back(rank);
                self.has_chores = true;
            }
            Stage::Parked(_) => {
                self.part(rank);
                self.want(rank);
            }
            _ => {}
        }
    }

    /// Closes an agreed connection when its time has come. Returns that time, until then.
    pub(super) fn linger(&mut self, rank: Rank, until: Option<Duration>) -> Option<Duration> {
        let now = self.world.now();
        let until = until.unwrap_or(now + LINGER);
        if now < until {
            self.peers.get(rank).stage = Stage::Parked(Some(until));
            return Some(until);
        }
        self.part(rank);
        None
    }

    fn part(&mut self, rank: Rank) {
        self.sever(rank, 0..self.carriers.len());
        self.peers.get(rank).hang_up(Stage::Idle);
        self.peers.recount(rank);
    }

    pub(super) fn is_crowded(&self) -> bool {
        !self.waiting.is_empty() || self.peers.totals.connections > self.cap
    }

    /// Lets waiting peers in, and asks idle ones to make room.
    pub(super) fn make_room(&mut self) {
        let now = self.world.now();
        while (self.peers.totals.connections < self.cap || now >= self.last_admission + STALL)
            && let Some(rank) = self.waiting.pop_front()
        {
            if self.peers.get(rank).stage == Stage::Queued {
                self.last_admission = now;
                self.peers.get(rank).seek();
                self.tend(rank);
            }
        }
        for _ in 0..STEPS.min(self.rotation.len()) {
            let totals = self.peers.totals;
            if totals.connections - totals.parting + self.waiting.len() <= self.cap {
                break;
            }
            self.consider_next(now);
        }
        self.world.wake_within(LINGER);
    }

    fn consider_next(&mut self, now: Duration) {
        let Some(rank) = self.rotation.pop_front() else { return };
        let peer = self.peers.get(rank);
        peer.in_rotation = peer.has_started();
        self.rotation.extend(peer.in_rotation.then_some(rank));
        let traffic = peer.journal.end() + peer.inflow.delivered;
        if traffic != peer.last_seen.0 {
            peer.last_seen = (traffic, now);
        }
        let settled = peer.express > 0 && peer.posts == 0 && peer.inflow.stamp.is_some();
        if settled && now >= peer.last_seen.1 + IDLE {
            let position = peer.receipt();
            peer.say(Note::Park(position));
            (peer.stage, peer.last_seen.1) = (Stage::Parking, now);
            self.tend(rank);
        }
    }
}
