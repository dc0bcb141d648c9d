//! The eager and rendezvous protocols, with flow control. No I/O and no clock.
//!
//! A short message is one packet. A longer one is announced, and its bytes either follow at once, if the
//! receiver has given credit, or wait until a receive asks for them. The receiver then chooses how much it
//! reads itself, and pulls the rest, which the sender writes or sends in packets.

mod absorb;
mod arrive;
mod cancel;
mod flow;
pub mod gauges;
mod marked;
mod peer;
mod pieces;
mod receive;
mod send;
mod windows;
pub(crate) mod wire;

use std::collections::BTreeSet;

use slab::Slab;
use weft_fabrics::{Fault, Network, Rank, Region};

pub(crate) use self::marked::Marking;
use self::peer::Flow;
pub(crate) use self::peer::{Outgoing, Peers};
use self::pieces::Pieces;
pub(crate) use self::pieces::Source;
pub(crate) use self::wire::TINY_MESSAGE;
use crate::Envelope;
use crate::diagnose::check::{Checker, Mark};
use crate::diagnose::hang::Mailbox;
use crate::matching::{Posted, Unexpected};
use crate::request::Requests;
use crate::rma::Windows;

/// When a send may complete.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Mode {
    /// Once its buffer is free again, which may be before or after it is matched.
    #[default]
    Standard,
    /// Only once it is matched.
    Synchronous,
    /// At once, from the room given to [`crate::Engine::attach`].
    Buffered,
    /// Like `Standard`, but its receive is posted already or is certain to come.
    Ready,
}

pub(crate) struct Protocol {
    pub requests: Requests,
    pub peers: Peers,
    posted: Posted,
    unexpected: Unexpected,
    /// The length and key of each waiting offer that may be absorbed.
    absorbable: BTreeSet<(usize, usize)>,
    /// The memory that absorbed messages take.
    absorbed: usize,
    /// The room for buffered sends, and how much of it they take.
    pub buffer_room: usize,
    pub buffered: usize,
    /// Flows that a fabric is moving, by token.
    in_flight: Slab<(Rank, Flow)>,
    pieces: Pieces,
    /// Regions to conceal before the call that finished with them returns.
    retired: Vec<(Rank, Region)>,
    pub sent_since_poll: bool,
    pub fault: Option<Fault>,
    /// Made with the first window.
    pub windows: Option<Box<Windows>>,
    pub mailbox: Mailbox,
    pub checker: Option<Box<Checker>>,
    /// That of the send which the checker is starting, or zero.
    mark: Mark,
}

impl Protocol {
    pub fn new(peers: Peers) -> Self {
        Self {
            requests: Requests::new(),
            peers,
            posted: Posted::new(),
            unexpected: Unexpected::default(),
            absorbable: BTreeSet::new(),
            absorbed: 0,
            buffer_room: 0,
            buffered: 0,
            in_flight: Slab::new(),
            pieces: Pieces::default(),
            retired: Vec::new(),
            sent_since_poll: false,
            fault: None,
            windows: None,
            mailbox: Mailbox::default(),
            checker: None,
            mark: 0,
        }
    }

    /// Whether anything waits to be posted to a fabric.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        !self.peers.busy.is_empty()
    }

    /// Whether a fabric has yet to take or finish something.
    pub fn is_under_way(&self) -> bool {
        self.has_backlog() || !self.in_flight.is_empty()
    }

    /// The messages that wait for a receive, and their senders.
    pub fn unreceived(&self) -> impl Iterator<Item = (Envelope, Rank)> {
        self.unexpected.iter().map(|arrival| (arrival.envelope, arrival.peer))
    }

    /// Posts what is queued, as far as the fabrics take it. Returns whether anything went.
    #[inline(always)]
    pub fn flush(&mut self, network: &mut Network) -> bool {
        self.has_backlog() && self.flush_backlog(network)
    }

    #[inline(never)]
    fn flush_backlog(&mut self, network: &mut Network) -> bool {
        let mut moved = false;
        for index in 0..self.peers.busy.len() {
            moved |= self.serve(network, self.peers.busy[index]);
        }
        self.tidy(network);
        moved
    }

    /// Drops what is kept about peers that will not be heard from again.
    pub fn forget(&mut self, peers: std::ops::Range<Rank>) {
        self.absorbable.retain(|&(_, key)| !peers.contains(&self.unexpected.get(key).peer));
        self.retired.retain(|(peer, _)| !peers.contains(peer));
        self.peers.forget(peers);
    }

    fn tidy(&mut self, network: &mut Network) {
        self.peers.prune();
        while let Some((peer, region)) = self.retired.pop() {
            network.fabric(peer).conceal(region);
        }
    }

    fn serve(&mut self, network: &mut Network, peer: Rank) -> bool {
        let limits = match self.peers.connect(network, peer) {
            Ok(limits) => limits,
            Err(fault) => {
                self.fault.get_or_insert(fault);
                return false;
            }
        };
        let posted = self.post_replies(network, peer) | self.post_outgoing(network, peer, limits);
        let flowed = self.post_flows(network, peer, limits);
        if flowed {
            // A flow that ends leaves a reply, which the peer is waiting for.
            self.post_replies(network, peer);
        }
        posted | flowed
    }

    /// Ends the exposure of a request's buffer, if there is one.
    fn retire(&mut self, index: u32) {
        let transit = self.requests.transit(index);
        for region in transit.region.take().into_iter().chain(self.pieces.remove(index)) {
            self.peers.engage(transit.peer);
            self.retired.push((transit.peer, region));
        }
    }
}
