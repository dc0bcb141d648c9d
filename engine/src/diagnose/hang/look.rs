//! Whether a lane is still, and how far it has come.

use weft_watch::Queues;

use crate::request::State;
use crate::{Lane, Rank};

/// A lane that stays busy for this many polls is not still.
const MOST_POLLS: usize = 16;

/// All of a lane that the proof compares.
#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Standing {
    /// Changes with whatever the lane does that is not sending or receiving.
    pub steps: u64,
    /// What it has sent and received, less the proof's own packets.
    pub tally: [u64; 2],
}

impl Standing {
    pub fn add(self, other: Self) -> Self {
        let tally = [0, 1].map(|way| self.tally[way].wrapping_add(other.tally[way]));
        Self { steps: self.steps + other.steps, tally }
    }
}

impl Lane {
    /// Does all that the lane could do by itself. `None` if more may follow without a packet's coming.
    pub(super) fn standing(&mut self, ranks: Rank) -> Option<Standing> {
        (0..MOST_POLLS).find(|_| !(self.protocol.absorb(usize::MAX) | self.progress()))?;
        let is_busy = self.protocol.is_under_way()
            || self.protocol.windows.as_ref().is_some_and(|windows| windows.are_under_way())
            || self.open_requests > 0
            || !self.callbacks.is_empty();
        self.protocol.mailbox.weigh(&self.network);
        let (tally, own) = (self.network.tally(ranks), self.protocol.mailbox.own);
        self.steps += u64::from(std::mem::take(&mut self.stepped));
        (!is_busy).then(|| Standing {
            steps: self.steps,
            tally: [0, 1].map(|way| tally[way].wrapping_sub(own[way])),
        })
    }

    pub(super) fn count_queues(&self, queues: &mut Queues) {
        let requests = &self.protocol.requests;
        for index in requests.indexes() {
            match requests.slots[index as usize].state {
                State::Posted => queues.posted += 1,
                State::Queued | State::Announced | State::Sending => queues.sending += 1,
                _ => {}
            }
        }
        queues.unexpected += self.protocol.unreceived().count() as u32;
    }
}
