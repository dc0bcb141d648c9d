//! Shared memory between the ranks of a node.

mod cache;
mod direct;
mod doorbell;
mod file;
pub mod heap;
mod life;
mod link;
mod node;
mod pool;
mod ring;
mod segment;
mod sync;
mod tray;
mod watch;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Release;

pub use self::cache::relax;
use self::direct::Direct;
pub(crate) use self::direct::PRIVATE;
use self::doorbell::Doorbell;
use self::link::{Attention, Draft, Link};
pub use self::node::{Gathering, Node};
use self::pool::{BLOCK_BYTES, LONGEST_EAGER, LONGEST_PACKET, Pool};
use self::ring::{CELL_BYTES, End};
use self::segment::Segment;
use self::tray::Trays;
use crate::fork::Private;
use crate::{Access, Fabric, Fault, Job, Limits, Post, Rank, Region, Sink, Transfer};

/// The longest packet that shares a cache line with its ready flag.
pub const TINY_PACKET: usize = CELL_BYTES;

const LIMITS: Limits =
    Limits { packet: LONGEST_PACKET, eager: LONGEST_EAGER, stream: usize::MAX, slice: 16 << 10 };

pub struct Shm {
    /// By rank, made on first use.
    links: Vec<Option<Box<Link>>>,
    /// The ranks whose rings are polled.
    polled: Vec<Rank>,
    polls: u32,
    doorbell: NonNull<Doorbell>,
    pool: Pool,
    pool_start: usize,
    trays: Trays,
    /// The ranks that may hold blocks of the pool.
    holders: Vec<Rank>,
    /// Peers whose memory has been mapped by name. They need no link, which would cost a ring for each pair.
    viewed: BTreeMap<Rank, Direct>,
    /// The ranks whose reading would let a refused packet through, since the last poll.
    awaited: Vec<Rank>,
    fault: Option<Fault>,
    member: usize,
    members: Vec<Rank>,
    /// Readable when a peer has woken this rank.
    waker: Private<UnixDatagram>,
    job: Job,
    _nonce: Box<u64>,
    segment: Segment,
}

// SAFETY: the pointers lead into the segment, which moves with them.
unsafe impl Send for Shm {}

impl Shm {
    pub fn open(job: &Job, node: &Node) -> io::Result<Self> {
        let shm = Self::without_heap(job, node)?;
        if node.lane == 0 {
            heap::attach(shm.segment.file.clone(), shm.member);
        }
        Ok(shm)
    }

    /// Leaves the process's heap where it is.
    pub(crate) fn without_heap(job: &Job, node: &Node) -> io::Result<Self> {
        let member = node.members.binary_search(&job.rank).expect("a rank signs its node's roster");
        let segment = Segment::map(node)?;
        let waker = UnixDatagram::bind_addr(&node::socket_name(job, &job.rank.to_string())?)?;
        waker.set_nonblocking(true)?;
        let nonce = Box::new(getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?);
        let mailbox = segment.mailbox(member);
        mailbox.nonce.store(*nonce, Release);
        mailbox.nonce_address.store((&raw const *nonce).expose_provenance() as u64, Release);
        if node.lane == 0 {
            segment.file.claim(member);
        }
        Ok(Self {
            links: Vec::from_iter((0..job.size).map(|_| None)),
            polled: Vec::new(),
            polls: 0,
            doorbell: NonNull::from(&mailbox.doorbell),
            pool: Pool::new(),
            pool_start: segment.pool_offset(member),
            trays: Trays::new(node.members.len()),
            holders: Vec::new(),
            viewed: BTreeMap::new(),
            awaited: Vec::new(),
            fault: None,
            member,
            members: node.members.clone(),
            waker: Private::new(waker),
            job: job.clone(),
            _nonce: nonce,
            segment,
        })
    }

    #[inline(always)]
    fn doorbell(&self) -> &Doorbell {
        // SAFETY: it is in the segment, which `self` owns.
        unsafe { self.doorbell.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn is_linked(&self, peer: Rank) -> bool {
        matches!(self.links.get(peer as usize), Some(Some(_)))
    }

    pub(crate) fn tallies(&self) -> impl Iterator<Item = [u64; 2]> {
        self.links.iter().flatten().map(|link| link.end.tally())
    }

    pub(crate) fn has_tray(&self) -> bool {
        self.trays.has_any()
    }

    fn link(&mut self, peer: Rank) -> Result<&mut Link, Fault> {
        if !self.is_linked(peer) {
            let elsewhere = |_| Fault::Absent("it shares no memory with this rank".into());
            let member = self.members.binary_search(&peer).map_err(elsewhere)?;
            // SAFETY: each of the two ranks makes one link, which the segment outlives.
            let rings =
                unsafe { (self.segment.ring(self.member, member), self.segment.ring(member, self.member)) };
            self.links[peer as usize] = Some(Box::new(Link {
                end: End::new(rings.0.map_err(shortage)?, rings.1.map_err(shortage)?, self.member < member),
                blocks: self.segment.blocks(),
                draft: Draft::Pool(0),
                open_tray: None,
                rank: peer,
                member,
                holds: Default::default(),
                listed: false,
                attention: Attention::Idle,
                read_at_sweep: 0,
                direct: Direct::new(member),
            }));
        }
        Ok(linked(&mut self.links, peer))
    }

    /// See [`crate::Network::send_tiny`].
    #[inline(always)]
    pub(crate) fn send_tiny(&mut self, peer: Rank, len: usize, fill: impl FnOnce(NonNull<u8>)) -> bool {
        assert!(len <= TINY_PACKET);
        let Some(Some(link)) = self.links.get_mut(peer as usize) else { return false };
        let Some(cell) = link.end.reserve_known() else { return false };
        fill(cell);
        link.end.claim_ahead();
        if !link.end.publish(len) {
            self.ring_doorbell(peer);
        }
        true
    }

    /// Puts another of this member's trays into use, if it has one left.
    #[cold]
    fn issue_tray(&mut self) {
        self.trays.unissued -= 1;
        let offset = self.segment.tray_offset(self.member, self.trays.unissued);
        // Without memory for a tray there is still the pool, which reports a shortage.
        if self.segment.provide(offset, BLOCK_BYTES).is_ok() {
            self.trays.keep(offset, false);
        }
    }

    /// Finds the pool another block for a packet to `peer`.
    #[cold]
    fn turn_pool(&mut self, peer: Rank) -> bool {
        let link = linked(&mut self.links, peer);
        if link.holds.is_at_share() || self.pool.needs_reclaim() {
            link.reclaim(&mut self.pool);
        }
        if link.holds.is_at_share() {
            self.await_reader(peer);
            return false;
        }
        if self.pool.needs_reclaim() {
            self.holders.retain(|&holder| {
                let link = linked(&mut self.links, holder);
                link.reclaim(&mut self.pool);
                link.listed = !link.holds.is_empty();
                link.listed
            });
        }
        let turned = self.pool.turn(|offset| self.segment.populate(self.pool_start + offset, BLOCK_BYTES));
        let turned = turned.unwrap_or_else(|error| {
            self.fault = Some(shortage(error));
            false
        });
        if !turned {
            (0..self.holders.len()).for_each(|index| self.await_reader(self.holders[index]));
        }
        turned
    }

    /// Offers `take` the next packet from `peer`, and consumes it if `take` accepts. `None` means that
    /// there is no packet yet.
    #[inline(always)]
    pub(crate) fn take_next<const TINY: bool>(
        &mut self,
        peer: Rank,
        spins: u32,
        take: impl FnOnce(&[u8]) -> bool,
    ) -> Option<bool> {
        let link = self.links.get_mut(peer as usize)?.as_deref_mut()?;
        let mut looks = 0;
        let packet = loop {
            if let Some(packet) = link.end.peek() {
                break packet;
            }
            if looks == spins {
                return None;
            }
            relax(looks);
            looks += 1;
        };
        let taken = (!TINY || packet.size <= CELL_BYTES) && take(link.bytes(packet));
        if taken {
            link.advance(packet, &mut self.trays);
            if link.take_starved() {
                self.wake(peer);
            }
        }
        Some(taken)
    }

    /// Maps shared memory that `peer` allocated, for as long as this fabric lives.
    pub(crate) fn map(&mut self, peer: Rank, offset: u64, len: usize) -> Option<NonNull<u8>> {
        let member = self.members.binary_search(&peer).ok()?;
        self.viewed.entry(peer).or_insert_with(|| Direct::new(member)).map(&self.segment, offset, len)
    }

    /// # Safety
    /// As for [`Fabric::read`].
    unsafe fn copy(&mut self, peer: Rank, transfer: Transfer, local: Access) -> Post {
        // SAFETY: promised by the caller.
        let copied = unsafe { linked(&mut self.links, peer).direct.copy(&self.segment, transfer, local) };
        if copied { Post::Done } else { Post::Refused }
    }
}

#[inline(always)]
fn linked(links: &mut [Option<Box<Link>>], peer: Rank) -> &mut Link {
    links[peer as usize].as_deref_mut().expect("a peer is connected before it is used")
}

fn shortage(error: io::Error) -> Fault {
    Fault::Broken(format!("cannot get shared memory: {error}"))
}

impl Fabric for Shm {
    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, peer: Rank, _card: &[u8]) -> Result<Limits, Fault> {
        self.link(peer).map(|_| LIMITS)
    }

    #[inline(always)]
    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        assert!(len <= LONGEST_PACKET);
        loop {
            let link = linked(&mut self.links, peer);
            let Some(cell) = link.end.reserve() else {
                self.await_reader(peer);
                return None;
            };
            if len <= CELL_BYTES {
                return Some(cell);
            }
            let offset = if let Some(room) =
                link.open_tray.map_or_else(|| self.trays.take(), Some).filter(|room| room.fits(len))
            {
                link.draft = Draft::Tray(room);
                room.at
            } else if link.open_tray.is_none() && self.trays.unissued > 0 {
                self.issue_tray();
                continue;
            } else if let Some(offset) = self.pool.take(len, &mut link.holds, link.end.after_next()) {
                if !std::mem::replace(&mut link.listed, true) {
                    self.holders.push(peer);
                }
                link.draft = Draft::Pool(self.pool_start + offset);
                self.pool_start + offset
            } else if self.turn_pool(peer) {
                continue;
            } else {
                return None;
            };
            // SAFETY: pools and trays lie inside the blocks.
            return Some(unsafe { link.blocks.cast().add(offset) });
        }
    }

    #[inline(always)]
    fn commit(&mut self, peer: Rank, len: usize, more: bool) {
        if !linked(&mut self.links, peer).publish(len, more) {
            self.ring_doorbell(peer);
        }
    }

    unsafe fn expose(&mut self, _peer: Rank, memory: NonNull<[u8]>, _access: Access) -> Option<Region> {
        let address = memory.cast::<u8>().expose_provenance().get() as u64;
        Some(Region { address, key: heap::locate(memory).unwrap_or(PRIVATE) })
    }

    fn plan(&mut self, peer: Rank, source: Region, target: Region, len: usize) -> Option<usize> {
        linked(&mut self.links, peer).direct.plan(&self.segment, source, target, len)
    }

    unsafe fn read(&mut self, peer: Rank, transfer: Transfer) -> Post {
        // SAFETY: promised by the caller.
        unsafe { self.copy(peer, transfer, Access::Target) }
    }

    unsafe fn write(&mut self, peer: Rank, transfer: Transfer) -> Post {
        // SAFETY: promised by the caller.
        unsafe { self.copy(peer, transfer, Access::Source) }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        let moved = self.deliver(sink);
        self.take_fault().map_or(Ok(moved), Err)
    }

    fn arm(&mut self) -> bool {
        self.prepare_to_sleep()
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.waker.as_raw_fd())
    }

    fn close(&mut self) -> bool {
        // The file outlives this process for as long as a peer holds it.
        true
    }
}
