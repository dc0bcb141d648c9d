//! All of a rank's fabrics, and which of them leads to each peer.

use std::os::fd::RawFd;
use std::ptr::NonNull;

use crate::loopback::Loopback;
use crate::shm::Shm;
use crate::{Fabric, Fault, Limits, Rank, Sink};

/// Fetches the cards that a peer published: for each of this rank's other fabrics, if it has that one too.
pub(crate) type CardSource = Box<dyn FnMut(Rank) -> Result<Vec<Option<Vec<u8>>>, Fault> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Unknown,
    Loopback,
    Shm,
    Other(u8),
}

/// Shared memory is called directly, so that its paths inline; the rest go through the trait.
pub struct Network {
    pub(crate) shm: Option<Shm>,
    pub(crate) others: Vec<Box<dyn Fabric>>,
    /// The fabrics to try, best first, by name.
    pub(crate) order: Vec<(&'static str, Route)>,
    pub(crate) cards: CardSource,
    loopback: Loopback,
    routes: Vec<Route>,
    rank: Rank,
}

impl Network {
    /// A network that reaches only the rank itself, so far.
    pub(crate) fn new(rank: Rank, size: u32) -> Self {
        Self {
            shm: None,
            others: Vec::new(),
            order: Vec::new(),
            cards: Box::new(|_| Ok(vec![Some(Vec::new())])),
            loopback: Loopback::new(rank),
            routes: vec![Route::Unknown; size as usize],
            rank,
        }
    }

    pub(crate) fn add(&mut self, name: &'static str, fabric: Box<dyn Fabric>) {
        self.order.push((name, Route::Other(self.others.len() as u8)));
        self.others.push(fabric);
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.routes.len() as u32
    }

    /// The names of the open fabrics, best first.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.order.iter().map(|&(name, _)| name)
    }

    /// Chooses the path to `peer`. Call it once, before any other use of that peer.
    pub fn connect(&mut self, peer: Rank) -> Result<Limits, Fault> {
        if peer == self.rank {
            self.routes[peer as usize] = Route::Loopback;
            return self.loopback.connect(peer, &[]);
        }
        let mut cards = None;
        let mut reasons = Vec::new();
        for (name, route) in self.order.clone() {
            let card = match route {
                Route::Other(index) => {
                    let cards = match &cards {
                        Some(fetched) => fetched,
                        None => cards.insert((self.cards)(peer)?),
                    };
                    cards[usize::from(index)]
                        .clone()
                        .ok_or_else(|| Fault::Absent("it is not open there".into()))
                }
                _ => Ok(Vec::new()),
            };
            self.routes[peer as usize] = route;
            match card.and_then(|card| self.fabric(peer).connect(peer, &card)) {
                Ok(limits) => {
                    self.fabric(peer).dial(peer);
                    return Ok(limits);
                }
                // The peer cannot know of this failure, and would go on using shared memory.
                Err(fault @ Fault::Broken(_)) if route == Route::Shm => return Err(fault),
                Err(fault) => reasons.push(format!("{name}: {fault}")),
            }
        }
        self.routes[peer as usize] = Route::Unknown;
        Err(Fault::Broken(format!(
            "no fabric reaches rank {peer} ({}); check WEFT_FABRICS",
            reasons.join("; ")
        )))
    }

    /// The fabric that leads to a connected peer.
    #[inline]
    pub fn fabric(&mut self, peer: Rank) -> &mut dyn Fabric {
        match (self.routes[peer as usize], &mut self.shm) {
            (Route::Other(index), _) => &mut *self.others[usize::from(index)],
            (Route::Shm, Some(shm)) => shm,
            (Route::Loopback, _) => &mut self.loopback,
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
        let fabric = self.fabric(peer);
        let Some(slot) = fabric.reserve(peer, len) else { return false };
        fill(slot);
        fabric.commit(peer, len, more);
        true
    }

    /// Like [`Network::send`], but only to a node peer, and for at most [`crate::shm::TINY_PACKET`] bytes.
    /// `fill` may still decline.
    #[inline(always)]
    pub fn send_tiny(&mut self, peer: Rank, len: usize, fill: impl FnOnce(NonNull<u8>) -> bool) -> bool {
        self.shm.as_mut().is_some_and(|shm| shm.send_tiny(peer, len, fill))
    }

    /// Looks up to `spins` times for the next packet from one node peer, ahead of any poll, and consumes
    /// it if `take` accepts it. Returns whether it did.
    #[inline(always)]
    pub fn take_next(&mut self, peer: Rank, spins: u32, take: impl FnOnce(&[u8]) -> bool) -> bool {
        self.shm.as_mut().and_then(|shm| shm.take_next(peer, spins, take)) == Some(true)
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
        for fabric in &mut self.others {
            moved |= fabric.poll(sink)?;
        }
        Ok(moved)
    }

    fn all(&mut self) -> impl Iterator<Item = &mut dyn Fabric> {
        let shm = self.shm.iter_mut().map(|shm| shm as &mut dyn Fabric);
        let others = self.others.iter_mut().map(|fabric| &mut **fabric as &mut dyn Fabric);
        shm.chain(others).chain([&mut self.loopback as &mut dyn Fabric])
    }

    /// Arms every fabric. Returns `false` if one has work already.
    pub fn arm(&mut self) -> bool {
        self.all().all(|fabric| fabric.arm())
    }

    pub fn descriptors(&mut self) -> Vec<RawFd> {
        self.all().filter_map(|fabric| fabric.descriptor()).collect()
    }

    /// Steps every fabric towards closing. Returns whether all are closed.
    pub fn close(&mut self) -> bool {
        self.all().map(|fabric| fabric.close()).filter(|closed| !closed).count() == 0
    }

    /// Whether `peer` can map `memory`, and so copy from it in one step.
    #[inline]
    pub fn can_map(&self, peer: Rank, memory: NonNull<[u8]>) -> bool {
        self.shm.as_ref().is_some_and(|shm| shm.is_linked(peer)) && crate::shm::heap::locate(memory).is_some()
    }

    /// Maps memory that a node peer got from [`crate::shm::heap::allocate_shared`].
    pub fn map_shared(&mut self, peer: Rank, offset: u64, len: usize) -> Option<NonNull<u8>> {
        self.shm.as_mut()?.map(peer, offset, len)
    }

    /// Wakes a node peer, if it sleeps, after a write to shared memory that it may be waiting for.
    #[inline]
    pub fn nudge(&mut self, peer: Rank) {
        if let Some(shm) = &mut self.shm {
            shm.wake(peer);
        }
    }
}
