//! What travels with a request: its name in the completion queue, and a message's immediate data.

use crate::Rank;

/// A request's name. It says the kind of request, because a failed completion does not.
#[derive(Clone, Copy)]
pub enum Work {
    /// Into this slot of the shared receive queue.
    Receive(u32),
    /// A datagram, from this send slot.
    Greeting(u32),
    /// On the connection to this rank.
    Send(Rank),
}

impl From<Work> for u64 {
    #[inline]
    fn from(work: Work) -> Self {
        let (kind, value) = match work {
            Work::Receive(slot) => (0, slot),
            Work::Greeting(slot) => (1, slot),
            Work::Send(peer) => (2, peer),
        };
        kind << 32 | Self::from(value)
    }
}

impl From<u64> for Work {
    #[inline]
    fn from(id: u64) -> Self {
        match id >> 32 {
            0 => Self::Receive(id as u32),
            1 => Self::Greeting(id as u32),
            _ => Self::Send(id as u32),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Packet,
    /// Nothing but credits. Like a goodbye, it costs none.
    Credits,
    Goodbye,
}

/// The immediate data of every message on a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub from: Rank,
    /// How many more packets the receiver may send.
    pub credits: u32,
    pub kind: Kind,
}

impl Stamp {
    /// The largest job whose ranks fit.
    pub const RANKS: u32 = 1 << 23;
    pub const MOST_CREDITS: u32 = (1 << 7) - 1;

    #[inline]
    pub fn to_wire(self) -> u32 {
        (self.from << 9 | self.credits << 2 | self.kind as u32).to_be()
    }

    #[inline]
    pub fn from_wire(wire: u32) -> Self {
        let bits = u32::from_be(wire);
        let kind = match bits & 3 {
            0 => Kind::Packet,
            1 => Kind::Credits,
            _ => Kind::Goodbye,
        };
        Self { from: bits >> 9, credits: bits >> 2 & Self::MOST_CREDITS, kind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_holds_the_largest_of_each_field() {
        for kind in [Kind::Packet, Kind::Credits, Kind::Goodbye] {
            for (from, credits) in [(Stamp::RANKS - 1, 0), (0, Stamp::MOST_CREDITS)] {
                let stamp = Stamp { from, credits, kind };
                assert_eq!(Stamp::from_wire(stamp.to_wire()), stamp);
            }
        }
    }
}
