//! Finds out whether a peer still runs, where no launcher would say.

use super::Paths;
use super::note::Note;
use super::peer::Stage;
use crate::Rank;

impl Paths {
    /// Connects to a peer without anything to send it.
    pub(crate) fn call(&mut self, rank: Rank) {
        self.want(rank);
        self.tend(rank);
    }

    /// Whether a connection stands, so that the peer says goodbye before it leaves.
    pub(crate) fn has_answered(&mut self, rank: Rank) -> bool {
        let peer = self.peers.get(rank);
        peer.inflow.stamp.is_some() || peer.heard_bye
    }

    pub(crate) fn has_left(&mut self, rank: Rank) -> bool {
        self.peers.get(rank).heard_bye
    }

    /// Sends something over a standing connection, since only a sender learns that it is broken.
    pub(crate) fn remind_of_life(&mut self, rank: Rank) {
        let peer = self.peers.get(rank);
        if peer.stage == Stage::Up && !peer.heard_bye && peer.queue.is_empty() {
            peer.say(Note::Ask);
            self.tend(rank);
        }
    }
}
