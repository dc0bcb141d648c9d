//! One matching domain with its fabrics: everything that one lock guards. It never blocks, and has no I/O
//! or clock of its own, so thousands can be stepped in one thread.

mod handles;
mod task;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ptr::NonNull;

use weft_fabrics::{Network, Rank};

pub use self::handles::{Message, Phase, Starter};
use self::task::Running;
pub use self::task::{Step, Task};
use crate::protocol::{Peers, Protocol};
use crate::{Buffer, Envelope, Mode, Request, Result, Status};

pub struct Lane {
    pub(crate) network: Network,
    pub(crate) protocol: Protocol,
    tasks: VecDeque<Running>,
    /// Tasks that wait for a thread of the program's to run user code for them.
    pub(crate) callbacks: VecDeque<Running>,
    /// Set when something has happened that a waiter may care about.
    pub(crate) news: bool,
    /// Set when something has moved that need not have sent or received. `steps` counts how often it was seen.
    pub(crate) stepped: bool,
    pub(crate) steps: u64,
    /// How many requests from [`Lane::open_request`] are pending.
    pub(crate) open_requests: usize,
    express_turn: u8,
}

impl Lane {
    pub fn new(network: Network) -> Self {
        Self::with_peers(Peers::new(network.size()), network)
    }

    fn with_peers(peers: Peers, network: Network) -> Self {
        Self {
            protocol: Protocol::new(peers),
            network,
            tasks: VecDeque::new(),
            callbacks: VecDeque::new(),
            news: false,
            stepped: false,
            steps: 0,
            open_requests: 0,
            express_turn: 0,
        }
    }

    pub fn network(&mut self) -> &mut Network {
        &mut self.network
    }

    /// Sends a short message in one packet, if that can be done at once.
    #[inline(always)]
    pub fn send_now(&mut self, peer: Rank, envelope: Envelope, buffer: &Buffer) -> bool {
        self.protocol.send_now::<false>(&mut self.network, peer, envelope, buffer)
    }

    /// Starts a send to the world rank `peer`.
    #[inline(always)]
    pub fn isend(&mut self, peer: Rank, envelope: Envelope, buffer: Buffer, mode: Mode) -> Result<Request> {
        if matches!(mode, Mode::Standard | Mode::Ready) && self.send_now(peer, envelope, &buffer) {
            return Ok(Request::SENT);
        }
        self.protocol.start_send(&mut self.network, peer, envelope, buffer, mode)
    }

    /// Starts a standard send of a copy of `buffer`, which is free again at once.
    pub fn isend_copy(&mut self, peer: Rank, envelope: Envelope, buffer: &Buffer) -> Result<Request> {
        if self.send_now(peer, envelope, buffer) {
            return Ok(Request::SENT);
        }
        self.protocol.start_copy(&mut self.network, peer, envelope, buffer, Mode::Standard, false)
    }

    #[inline(always)]
    pub fn irecv(&mut self, wanted: Envelope, buffer: Buffer) -> Result<Request> {
        self.protocol.start_receive(&mut self.network, wanted, buffer)
    }

    /// Receives a short message from the node peer `peer` without a request, if it is next in line within
    /// `spins` looks. Otherwise nothing has happened.
    #[inline(always)]
    pub fn recv_now<const TINY: bool>(
        &mut self,
        peer: Rank,
        wanted: Envelope,
        buffer: &Buffer,
        spins: u32,
    ) -> Option<Status> {
        self.may_hurry().then_some(())?;
        self.protocol.receive_now::<TINY>(&mut self.network, peer, wanted, buffer, spins)
    }

    /// Whether a blocking call may attend to its own peers alone for a moment. That must not hold up other
    /// work, so now and then the answer is no.
    #[inline(always)]
    pub(crate) fn may_hurry(&mut self) -> bool {
        self.express_turn = self.express_turn.wrapping_add(1);
        self.express_turn != 0 && !self.protocol.has_backlog() && self.tasks.is_empty()
    }

    /// Moves everything that can move. Returns whether anything did.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        self.protocol.sent_since_poll = false;
        let mut moved = match self.network.poll(&mut self.protocol) {
            Ok(moved) => moved,
            Err(fault) => {
                self.protocol.fault.get_or_insert(fault);
                false
            }
        };
        moved |= self.protocol.flush(&mut self.network);
        moved |= self.advance_windows();
        if !self.tasks.is_empty() {
            moved |= self.advance_tasks();
        }
        self.news |= moved;
        moved
    }

    /// Tells a waiting thread that its own work has advanced, so that it goes on spinning.
    #[inline(always)]
    pub fn moved(&mut self) {
        (self.news, self.stepped) = (true, true);
    }

    /// Allocates zeroed memory that node peers can map by the offset returned. It lasts until
    /// [`crate::Engine::release`].
    pub fn allocate_shared(&mut self, len: usize) -> Option<(NonNull<u8>, u64)> {
        weft_fabrics::shm::heap::allocate_shared(len).ok()
    }

    pub fn map_shared(&mut self, peer: Rank, offset: u64, len: usize) -> Option<NonNull<u8>> {
        self.network.map_shared(peer, offset, len)
    }

    /// Wakes a node peer, if it sleeps, after a store that it may be waiting for. No fence is needed.
    #[inline(always)]
    pub fn nudge(&mut self, peer: Rank) {
        self.network.nudge(peer);
    }
}
