//! What a rank keeps about each peer that it has talked to.

use std::collections::VecDeque;

use weft_fabrics::{Fault, Limits, Network, PACKET_HEADER, Rank, Region};

use super::Source;
use super::wire::{self, Header, Pull};
use crate::{Envelope, Request};

/// What holding any message costs beyond its bytes.
pub const OVERHEAD: usize = 192;
/// No peer has more credit, so no eager message is longer.
pub const MOST_CREDIT: usize = 16 << 20;

/// A range of a message on its way between two requests.
#[derive(Clone, Copy)]
pub struct Flow {
    pub way: Way,
    /// The index of the request on this rank.
    pub local: u32,
    /// The handle of the request on the peer, or [`wire::EAGER_FLOW`].
    pub remote: u32,
    pub offset: usize,
    pub end: usize,
}

#[derive(Clone, Copy)]
pub enum Way {
    Packets,
    /// Straight to the peer's target.
    Write(Region),
    /// Straight from the peer's source.
    Read(Region),
    /// Run by run, to or from the peer's region, which starts at the message's byte `from`.
    Gather {
        remote: Region,
        from: usize,
    },
    Scatter {
        remote: Region,
        from: usize,
    },
    /// Run by run, each pulled into this rank's region.
    Invite,
    /// Run by run, each exposed for the peer to read.
    Lend,
}

/// Work whose order decides how messages match.
#[derive(Clone, Copy)]
pub enum Outgoing {
    Message(u32),
    /// The bytes of the eager message announced just before.
    Body(Flow),
    Cancel(Request, Envelope),
    /// This many bytes of the checker's.
    Note(usize),
}

/// Answers to the peer, which may overtake everything else.
#[derive(Clone, Copy)]
pub enum Reply {
    Note(Header),
    Pull(Pull),
    /// A receive has matched an offer, and must choose how to get the bytes.
    Accept {
        receive: u32,
        send: Request,
        source: Source,
    },
}

#[derive(Default)]
pub struct Peer {
    /// Messages shorter than this may leave at once in one packet. Zero while others are queued.
    pub express: usize,
    /// How many bytes of eager messages the peer has room for.
    pub credit: usize,
    /// How much more credit the peer's messages may free before it is told.
    unreported: usize,
    /// The receive that takes the peer's current eager message.
    pub inflow: Option<Request>,
    pub limits: Option<Limits>,
    pub outgoing: VecDeque<Outgoing>,
    pub replies: VecDeque<Reply>,
    pub flows: VecDeque<Flow>,
    listed: bool,
}

impl Peer {
    #[inline(always)]
    pub fn has_credit_for(&self, len: usize) -> bool {
        len + OVERHEAD <= self.credit
    }

    /// Takes the credit for an eager message that has left.
    #[inline(always)]
    pub fn charge(&mut self, len: usize) {
        self.credit -= len + OVERHEAD;
    }

    /// Counts freed credit if the peer need not be told of it yet, and says whether that is so.
    #[inline(always)]
    fn withholds(&mut self, freed: usize) -> bool {
        self.unreported.checked_sub(freed).map(|left| self.unreported = left).is_some()
    }

    fn has_work(&self) -> bool {
        !(self.outgoing.is_empty() && self.replies.is_empty() && self.flows.is_empty())
    }
}

/// The longest message that goes in one packet. Announcing it costs more than two or three slices gain.
pub fn longest_single(limits: Limits) -> usize {
    (limits.packet - PACKET_HEADER)
        .min(limits.slice.saturating_mul(3))
        .min(limits.stream - 1)
        .min(limits.eager)
}

pub struct Peers {
    by_rank: Vec<Option<Box<Peer>>>,
    /// The peers that have work queued.
    pub busy: Vec<Rank>,
    /// The credit that each peer starts with. It shrinks as the job grows, to bound a receiver's memory.
    window: usize,
}

impl Peers {
    pub fn new(size: u32) -> Self {
        let window = ((32 << 20) / size as usize).clamp(32 << 10, MOST_CREDIT);
        Self::with_window(size, window)
    }

    pub fn with_window(size: u32, window: usize) -> Self {
        Self { by_rank: Vec::from_iter((0..size).map(|_| None)), busy: Vec::new(), window }
    }

    /// Makes room for the peer numbers below `end`.
    pub fn grow(&mut self, end: Rank) {
        self.by_rank.resize_with(end as usize, || None);
    }

    pub fn forget(&mut self, peers: std::ops::Range<Rank>) {
        self.busy.retain(|peer| !peers.contains(peer));
        self.by_rank[peers.start as usize..peers.end as usize].fill_with(|| None);
    }

    /// The peer, if a message of `len` bytes may leave for it at once in one packet.
    #[inline(always)]
    pub fn if_express(&mut self, rank: Rank, len: usize) -> Option<&mut Peer> {
        self.if_met(rank).filter(|peer| len < peer.express && peer.has_credit_for(len))
    }

    #[inline(always)]
    fn if_met(&mut self, rank: Rank) -> Option<&mut Peer> {
        self.by_rank.get_mut(rank as usize)?.as_deref_mut()
    }

    #[inline(always)]
    pub fn get(&mut self, rank: Rank) -> &mut Peer {
        #[cold]
        fn meet(credit: usize) -> Box<Peer> {
            Box::new(Peer { credit, unreported: credit / 4, ..Peer::default() })
        }
        self.by_rank[rank as usize].get_or_insert_with(|| meet(self.window))
    }

    /// The peer, listed as having work, for the caller to queue that work.
    pub fn engage(&mut self, rank: Rank) -> &mut Peer {
        if !std::mem::replace(&mut self.get(rank).listed, true) {
            self.busy.push(rank);
        }
        self.get(rank)
    }

    pub fn reply(&mut self, rank: Rank, reply: Reply) {
        self.engage(rank).replies.push_back(reply);
    }

    pub fn enqueue(&mut self, rank: Rank, outgoing: Outgoing) {
        let peer = self.engage(rank);
        peer.express = 0;
        peer.outgoing.push_back(outgoing);
    }

    /// Takes the peers with nothing left to do off the list.
    pub fn prune(&mut self) {
        self.busy.retain(|&rank| {
            self.by_rank[rank as usize].as_mut().is_some_and(|peer| {
                peer.listed = peer.has_work();
                peer.listed
            })
        });
    }

    /// Frees the credit of an eager message that no longer takes room here.
    #[inline(always)]
    pub fn refund(&mut self, rank: Rank, len: usize) {
        let freed = len + OVERHEAD;
        if !self.if_met(rank).is_some_and(|peer| peer.withholds(freed)) {
            self.send_credit(rank, freed);
        }
    }

    /// Meets the peer if it is new, and tells it of all that has been freed if that is due.
    #[cold]
    fn send_credit(&mut self, rank: Rank, freed: usize) {
        let (batch, peer) = (self.window / 4, self.get(rank));
        if !peer.withholds(freed) {
            let owed = batch - std::mem::replace(&mut peer.unreported, batch) + freed;
            self.reply(rank, Reply::Note(Header::new(wire::CREDIT, Request::SENT, owed)));
        }
    }

    /// The limits of the path to a peer, which is chosen on first use.
    #[inline]
    pub fn connect(&mut self, network: &mut Network, rank: Rank) -> Result<Limits, Fault> {
        if let Some(limits) = self.get(rank).limits {
            return Ok(limits);
        }
        let limits = network.connect(rank)?;
        let limits = Limits { eager: limits.eager.min(self.window / 2), ..limits };
        Ok(*self.get(rank).limits.insert(limits))
    }
}
