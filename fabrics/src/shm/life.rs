//! Finds out whether a node peer still runs, where no launcher would say.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::Shm;
use crate::Rank;

impl Shm {
    /// Says that this process's end, from now on, is no failure.
    pub(crate) fn leave(&self) {
        self.segment.mailbox(self.member).has_left.store(true, Release);
    }

    pub(crate) fn has_left(&self, peer: Rank) -> bool {
        self.members
            .binary_search(&peer)
            .is_ok_and(|member| self.segment.mailbox(member).has_left.load(Acquire))
    }

    /// The kernel frees a process's lock on the file when it ends.
    pub(crate) fn has_died(&self, peer: Rank) -> bool {
        self.members.binary_search(&peer).is_ok_and(|member| self.segment.file.is_unclaimed(member))
            && !self.has_left(peer)
    }
}
