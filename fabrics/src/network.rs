//! All of a rank's fabrics, and which of them leads to each peer.

use std::os::fd::RawFd;
use std::ptr::NonNull;

use crate::bridge::{Bridge, Bridges};
use crate::loopback::Loopback;
use crate::paths::Paths;
use crate::shm::Shm;
use crate::{Fabric, Fault, Limits, Rank, Sink};

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Unknown,
    Loopback,
    Shm,
    Paths,
    Bridge,
}

/// Shared memory is called directly, so that its paths inline. The network fabrics stand behind [`Paths`].
pub struct Network {
    pub(crate) shm: Option<Shm>,
    pub(crate) paths: Option<Box<Paths>>,
    /// How many of the network fabrics are preferred to shared memory.
    pub(crate) before_shm: usize,
    pub bridges: Bridges,
    loopback: Loopback,
    /// For the job's ranks, and then for the processes of other jobs.
    routes: Vec<Route>,
    rank: Rank,
    size: u32,
}

impl Network {
    /// A network that reaches only the rank itself, so far.
    pub(crate) fn new(rank: Rank, size: u32) -> Self {
        let routes = vec![Route::Unknown; size as usize];
        Self {
            shm: None,
            paths: None,
            before_shm: 0,
            bridges: Bridges::default(),
            loopback: Loopback::new(rank),
            routes,
            rank,
            size,
        }
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// Takes a bridge into use. Its peers get numbers that no other has had.
    pub fn add_bridge(&mut self, bridge: Bridge) -> Result<&mut Bridge, Fault> {
        let bridge = self.bridges.add(bridge, self.routes.len() as Rank)?;
        self.routes.resize(bridge.peers().end as usize, Route::Unknown);
        Ok(bridge)
    }

    /// The names of the open fabrics, best first.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let others = || self.paths.iter().flat_map(|paths| paths.names());
        let shm = self.shm.as_ref().map(|_| "shm");
        others().take(self.before_shm).chain(shm).chain(others().skip(self.before_shm))
    }

    /// The fabric that leads to another rank of the job, if the two have talked.
    pub fn name_of_route(&mut self, peer: Rank) -> Option<&'static str> {
        match self.routes[peer as usize] {
            Route::Shm => Some("shm"),
            Route::Paths => Some(self.paths.as_mut()?.name_of_way(peer)),
            _ => None,
        }
    }

    /// Chooses the path to `peer`. Call it before any other use of that peer, and again only after
    /// [`Sink::rerouted`].
    pub fn connect(&mut self, peer: Rank) -> Result<Limits, Fault> {
        let (route, limits) = self.choose(peer)?;
        self.routes[peer as usize] = route;
        Ok(limits)
    }

    fn choose(&mut self, peer: Rank) -> Result<(Route, Limits), Fault> {
        if peer == self.rank {
            return Ok((Route::Loopback, self.loopback.connect(peer, &[])?));
        }
        if peer >= self.size {
            let gone = || Fault::Broken("a message is for a job that is no longer connected".into());
            return Ok((Route::Bridge, self.bridges.to(peer).ok_or_else(gone)?.connect(peer, &[])?));
        }
        let mut prefers_paths = self.routes[peer as usize] == Route::Paths;
        if let Some(paths) = self.paths.as_mut().filter(|_| self.before_shm > 0) {
            prefers_paths |= paths.best_way(peer)?.is_some_and(|place| place < self.before_shm);
        }
        match self.shm.as_mut().filter(|_| !prefers_paths).map(|shm| shm.connect(peer, &[])) {
            None | Some(Err(Fault::Absent(_))) => {}
            // The peer cannot know of a failure here, and would go on using shared memory.
            Some(limits) => return Ok((Route::Shm, limits?)),
        }
        let Some(paths) = &mut self.paths else {
            let why = "it is on another node, and no network fabric is open here; check WEFT_FABRICS";
            return Err(Fault::Broken(format!("no fabric reaches rank {peer}: {why}")));
        };
        Ok((Route::Paths, paths.connect(peer, &[])?))
    }

    /// The fabric that leads to a connected peer.
    #[inline]
    pub fn fabric(&mut self, peer: Rank) -> &mut dyn Fabric {
        match (self.routes[peer as usize], &mut self.shm, &mut self.paths) {
            (Route::Paths, _, Some(paths)) => &mut **paths,
            (Route::Shm, Some(shm), _) => shm,
            (Route::Loopback, ..) => &mut self.loopback,
            (Route::Bridge, ..) => self.bridges.to(peer).expect("a bridge outlasts its peers' work"),
            _ => unreachable!("a peer is connected before it is used"),
        }
    }

    /// Sends a packet of `len` bytes, which `fill` writes in place. Returns `false` if it must be retried.
    #[inline(always)]
    pub fn send(&mut self, peer: Rank, len: usize, more: bool, fill: impl FnOnce(NonNull<u8>)) -> bool {
        if let Some(shm) = &mut self.shm
            && shm.is_linked(peer)
        {
            let Some(slot) = shm.reserve(peer, len) else { return false };
            fill(slot);
            shm.commit(peer, len, more);
            return true;
        }
        let Some(slot) = self.reserve(peer, len) else { return false };
        fill(slot);
        self.commit(peer, len, more);
        true
    }

    /// Like [`Network::send`], but only to a node peer, and for at most [`crate::shm::TINY_PACKET`] bytes.
    #[inline(always)]
    pub fn send_tiny(&mut self, peer: Rank, len: usize, fill: impl FnOnce(NonNull<u8>)) -> bool {
        self.shm.as_mut().is_some_and(|shm| shm.send_tiny(peer, len, fill))
    }

    /// Like [`Network::send`], but only over a network fabric, and with no effort to make room.
    #[inline(always)]
    pub fn send_off_node(&mut self, peer: Rank, len: usize, fill: impl FnOnce(NonNull<u8>)) -> bool {
        let Some(paths) = &mut self.paths else { return false };
        paths.send_now(peer, len, fill)
    }

    #[inline(never)]
    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        match (self.routes[peer as usize], &mut self.paths) {
            (Route::Paths, Some(paths)) => paths.slot(peer, len),
            _ => self.fabric(peer).reserve(peer, len),
        }
    }

    #[inline(never)]
    fn commit(&mut self, peer: Rank, len: usize, more: bool) {
        match (self.routes[peer as usize], &mut self.paths) {
            (Route::Paths, Some(paths)) => paths.send(peer, len, more),
            _ => self.fabric(peer).commit(peer, len, more),
        }
    }

    /// Looks up to `spins` times for the next packet from one node peer, ahead of any poll, and consumes
    /// it if `take` accepts it. Returns whether it did. With `TINY`, it takes only a packet of one cache line.
    #[inline(always)]
    pub fn take_next<const TINY: bool>(
        &mut self,
        peer: Rank,
        spins: u32,
        take: impl FnOnce(&[u8]) -> bool,
    ) -> bool {
        self.shm.as_mut().and_then(|shm| shm.take_next::<TINY>(peer, spins, take)) == Some(true)
    }

    /// Polls every fabric. Returns whether anything moved.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<bool, Fault> {
        let mut moved = false;
        if let Some(shm) = &mut self.shm {
            moved = shm.deliver(sink);
            if let Some(fault) = shm.take_fault() {
                return Err(fault);
            }
        }
        if !self.loopback.is_empty() {
            moved |= self.loopback.poll(sink)?;
        }
        if let Some(paths) = &mut self.paths {
            moved |= paths.deliver(sink)?;
        }
        if !self.bridges.is_empty() {
            moved |= self.bridges.deliver(sink)?;
        }
        Ok(moved)
    }

    fn all(&mut self) -> impl Iterator<Item = &mut dyn Fabric> {
        let shm = self.shm.iter_mut().map(|shm| shm as &mut dyn Fabric);
        let paths = self.paths.iter_mut().map(|paths| &mut **paths as &mut dyn Fabric);
        shm.chain(paths).chain([&mut self.loopback as &mut dyn Fabric])
    }

    /// Arms every fabric. Returns `false` if one has work already.
    pub fn arm(&mut self) -> bool {
        self.all().all(|fabric| fabric.arm()) && self.bridges.arm()
    }

    pub fn descriptors(&mut self) -> Vec<RawFd> {
        let shm = self.shm.as_ref().and_then(Fabric::descriptor);
        let paths = self.paths.iter().flat_map(|paths| paths.descriptors());
        shm.into_iter().chain(paths).chain(self.bridges.descriptor()).collect()
    }

    /// Steps every fabric towards closing. Returns whether all are closed.
    pub fn close(&mut self) -> bool {
        self.bridges.retire_all();
        self.all().map(|fabric| fabric.close()).filter(|closed| !closed).count() == 0
            && self.bridges.is_empty()
    }

    /// The path's `limits` as they bear on one message, which lies in `memory` if it is one run.
    #[inline]
    pub fn limits_for(
        &self,
        peer: Rank,
        limits: Limits,
        memory: Option<NonNull<[u8]>>,
        in_burst: bool,
    ) -> Limits {
        let can_map = |memory| self.is_on_node(peer) && crate::shm::heap::locate(memory).is_some();
        match memory {
            // The peer copies it in one step, which beats copying it twice at once.
            Some(memory) if memory.len() > limits.slice && can_map(memory) => Limits { eager: 0, ..limits },
            // Within a burst, the two ends are both busy without any cutting.
            _ if in_burst => Limits { slice: limits.packet, ..limits },
            _ => limits,
        }
    }

    /// Whether packets to a connected peer go through shared memory.
    #[inline(always)]
    pub fn is_on_node(&self, peer: Rank) -> bool {
        self.shm.as_ref().is_some_and(|shm| shm.is_linked(peer))
    }

    /// Waits between two polls that found nothing. A poll of a network takes long enough by itself.
    #[inline(always)]
    pub fn relax(&self, polls: u32) {
        if self.paths.is_none() {
            crate::shm::relax(polls);
        }
    }

    /// Whether the next long packet to `peer` will be written to memory that another core read last.
    #[inline]
    pub fn lends_cold_slot(&self, peer: Rank) -> bool {
        self.shm.as_ref().is_some_and(|shm| shm.is_linked(peer) && !shm.has_tray())
    }

    /// Maps memory that a node peer got from [`crate::shm::heap::allocate_shared`].
    pub fn map_shared(&mut self, peer: Rank, offset: u64, len: usize) -> Option<NonNull<u8>> {
        self.shm.as_mut()?.map(peer, offset, len)
    }

    /// A word that is zero while a node peer needs no [`Network::nudge`]. It lasts as long as the network.
    pub fn sleep_flag(&self, peer: Rank) -> Option<NonNull<std::sync::atomic::AtomicU32>> {
        self.shm.as_ref()?.sleep_flag(peer)
    }

    /// Wakes a node peer, if it sleeps, after a write to shared memory that it may be waiting for.
    #[inline]
    pub fn nudge(&mut self, peer: Rank) {
        if let Some(shm) = &mut self.shm {
            shm.wake(peer);
        }
    }
}
