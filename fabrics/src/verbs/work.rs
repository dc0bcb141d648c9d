//! The names of connections, and of requests in the completion queue.

use crate::Rank;

/// A peer, and which of the two connections to it. The main one carries all packets; the extra one, on
/// other ports, takes half of each long transfer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u32);

impl LinkId {
    #[inline(always)]
    pub fn new(peer: Rank, is_extra: bool) -> Self {
        Self(peer << 1 | u32::from(is_extra))
    }

    #[inline(always)]
    pub fn main(peer: Rank) -> Self {
        Self::new(peer, false)
    }

    #[inline(always)]
    pub fn peer(self) -> Rank {
        self.0 >> 1
    }

    #[inline(always)]
    pub fn is_extra(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A request's name. It says the kind of request, because a failed completion does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Into this slot of the shared receive queue.
    Receive(u32),
    /// A datagram, from this send slot.
    Greeting(u32),
    /// On a connection, whose serial number tells it from the earlier ones of that name.
    Send(LinkId, u32),
}

impl Work {
    pub const FIRST_SERIAL: u32 = 2;
}

impl From<Work> for u64 {
    #[inline(always)]
    fn from(work: Work) -> Self {
        let (kind, value) = match work {
            Work::Receive(slot) => (0, slot),
            Work::Greeting(slot) => (1, slot),
            Work::Send(LinkId(id), serial) => (serial, id),
        };
        Self::from(kind) << 32 | Self::from(value)
    }
}

impl From<u64> for Work {
    #[inline(always)]
    fn from(id: u64) -> Self {
        match (id >> 32) as u32 {
            0 => Self::Receive(id as u32),
            1 => Self::Greeting(id as u32),
            serial => Self::Send(LinkId(id as u32), serial),
        }
    }
}
