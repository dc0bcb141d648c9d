//! Shared memory between the ranks of a node.

mod direct;
mod doorbell;
mod file;
pub mod heap;
mod link;
mod node;
mod pool;
mod ring;
mod segment;
mod sync;
mod watch;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Release;

use self::direct::{Direct, PRIVATE};
use self::doorbell::Doorbell;
use self::link::{Attention, Link};
pub use self::node::{Gathering, Node};
use self::pool::{BLOCK_BYTES, LONGEST_PACKET, Pool};
use self::ring::{CELL_BYTES, Consumer, Producer};
use self::segment::Segment;
use crate::fork::Private;
use crate::{Access, Fabric, Fault, Job, Limits, Post, Rank, Region, Sink, Transfer};

const LIMITS: Limits = Limits { packet: LONGEST_PACKET, eager: 16 << 10, stream: usize::MAX, slice: 4 << 10 };

pub struct Shm {
    /// By rank, made on first use.
    links: Vec<Option<Box<Link>>>,
    /// The ranks whose rings are polled.
    polled: Vec<Rank>,
    polls: u32,
    doorbell: NonNull<Doorbell>,
    pool: Pool,
    pool_base: NonNull<u8>,
    /// The ranks that may hold blocks of the pool.
    holders: Vec<Rank>,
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
        let member = node.members.binary_search(&job.rank).expect("a rank signs its node's roster");
        let segment = Segment::map(node)?;
        let waker = UnixDatagram::bind_addr(&node::socket_name(job, &job.rank.to_string())?)?;
        waker.set_nonblocking(true)?;
        let nonce = Box::new(getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?);
        let mailbox = segment.mailbox(member);
        mailbox.nonce.store(*nonce, Release);
        mailbox.nonce_address.store((&raw const *nonce).expose_provenance() as u64, Release);
        segment.file.claim(member);
        heap::attach(segment.file.clone(), member);
        Ok(Self {
            links: Vec::from_iter((0..job.size).map(|_| None)),
            polled: Vec::new(),
            polls: 0,
            doorbell: NonNull::from(&mailbox.doorbell),
            pool: Pool::new(),
            pool_base: segment.at(segment.pool_offset(member)),
            holders: Vec::new(),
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

    fn link(&mut self, peer: Rank) -> Result<&mut Link, Fault> {
        if !self.is_linked(peer) {
            let elsewhere = |_| Fault::Absent("it shares no memory with this rank".into());
            let member = self.members.binary_search(&peer).map_err(elsewhere)?;
            // SAFETY: each of the two ranks makes one link, which the segment outlives.
            let rings =
                unsafe { (self.segment.ring(self.member, member), self.segment.ring(member, self.member)) };
            self.links[peer as usize] = Some(Box::new(Link {
                out: Producer::new(rings.0.map_err(shortage)?),
                inn: Consumer::new(rings.1.map_err(shortage)?),
                pool: self.segment.at(self.segment.pool_offset(member)),
                rank: peer,
                member,
                holds: Default::default(),
                listed: false,
                attention: Attention::Idle,
                position_at_sweep: 0,
                direct: Direct::new(member),
            }));
        }
        Ok(linked(&mut self.links, peer))
    }

    /// Sends a packet that `fill` writes. Returns `false` if there is no room yet.
    #[inline(always)]
    pub(crate) fn send(&mut self, peer: Rank, len: usize, fill: impl FnOnce(NonNull<u8>)) -> bool {
        let link = linked(&mut self.links, peer);
        if len <= CELL_BYTES
            && let Some(cell) = link.out.reserve()
        {
            fill(cell);
            if !link.out.publish(len as u32) {
                self.ring_doorbell(peer);
            }
            return true;
        }
        let Some(slot) = self.reserve(peer, len) else { return false };
        fill(slot);
        self.commit(peer, len, false);
        true
    }

    /// Finds the pool another block for a packet to `peer`.
    #[cold]
    fn turn_pool(&mut self, peer: Rank) -> bool {
        let link = linked(&mut self.links, peer);
        if link.holds.is_at_share() || !self.pool.has_free_block() {
            link.reclaim(&mut self.pool);
        }
        if link.holds.is_at_share() {
            self.await_reader(peer);
            return false;
        }
        if !self.pool.has_free_block() {
            self.holders.retain(|&holder| {
                let link = linked(&mut self.links, holder);
                link.reclaim(&mut self.pool);
                link.listed = !link.holds.is_empty();
                link.listed
            });
        }
        let start = self.segment.pool_offset(self.member);
        let turned = self.pool.turn(|offset| self.segment.provide(start + offset, BLOCK_BYTES));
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
    pub(crate) fn take_next(
        &mut self,
        peer: Rank,
        spins: u32,
        take: impl FnOnce(&[u8]) -> bool,
    ) -> Option<bool> {
        let link = self.links.get_mut(peer as usize)?.as_deref_mut()?;
        let taken = take((0..=spins).find_map(|_| link.peek())?);
        if taken {
            link.inn.advance();
            if link.take_starved() {
                self.wake(peer);
            }
        }
        Some(taken)
    }

    /// Maps shared memory that `peer` allocated, for as long as this fabric lives.
    pub(crate) fn map(&mut self, peer: Rank, offset: u64, len: usize) -> Option<NonNull<u8>> {
        self.link(peer).ok()?;
        linked(&mut self.links, peer).direct.map(&self.segment, offset, len)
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

    #[inline]
    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        loop {
            let link = linked(&mut self.links, peer);
            let Some(cell) = link.out.reserve() else {
                self.await_reader(peer);
                return None;
            };
            if len <= CELL_BYTES {
                return Some(cell);
            }
            if let Some(offset) = self.pool.take(len, &mut link.holds, link.out.position().wrapping_add(1)) {
                if !std::mem::replace(&mut link.listed, true) {
                    self.holders.push(peer);
                }
                // SAFETY: the cell is reserved, and the pool keeps its offsets inside its memory.
                unsafe {
                    cell.cast().write(offset as u32);
                    return Some(self.pool_base.add(offset));
                }
            }
            assert!(len <= LONGEST_PACKET);
            if !self.turn_pool(peer) {
                return None;
            }
        }
    }

    #[inline]
    fn commit(&mut self, peer: Rank, len: usize, _more: bool) {
        if !linked(&mut self.links, peer).out.publish(len as u32) {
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
