//! Fabrics that lead to processes of other jobs.
//!
//! A bridge is a whole [`Network`] of its own, which the processes that meet open together as if they were a
//! job. Its members from other jobs get peer numbers past the job's ranks. Those of this job keep their
//! ranks and their fabrics, so nothing within a job changes.

mod open;
mod renumbered;

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;

pub use self::open::{Introduction, Plan};
use crate::watcher::{NOTHING, Watcher};
use crate::{Alarm, Fabric, Fault, Network, Rank, Secret, Sink};

/// How often a rank makes sure that other jobs are alive. No launcher need know of both.
const ROUND: Duration = Duration::from_secs(1);
/// How many node peers one round looks at.
const LOOKS: usize = 16;
const POLLS_PER_CLOCK: u32 = 256;

/// Tells a job from all others.
pub type JobId = u64;

pub struct Bridge {
    network: Network,
    members: Arc<[Introduction]>,
    /// The members from other jobs, whose peer numbers run from `first` up.
    strangers: Vec<Rank>,
    first: Rank,
    /// For each member, its peer number.
    numbers: Vec<Rank>,
    /// The member that [`Network::fabric`] was last asked for.
    addressed: Rank,
    /// The strangers in shared memory, and the next to look at.
    neighbours: Vec<Rank>,
    hand: usize,
    /// A member of each other job that has no neighbour here.
    sentries: Vec<Rank>,
    alarm: Arc<Alarm>,
    next_round: Instant,
    polls: u32,
    closing: bool,
    fault: Option<Fault>,
}

impl Bridge {
    /// For each member, the number by which this rank addresses it.
    pub fn numbers(&self) -> &[Rank] {
        &self.numbers
    }

    /// The numbers of the members from other jobs.
    pub fn peers(&self) -> Range<Rank> {
        self.first..self.first + self.strangers.len() as Rank
    }

    /// The names of its open fabrics, best first.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.network.names()
    }

    /// Whether the death of any other job would now be noticed.
    pub fn is_guarded(&mut self) -> bool {
        let paths = &mut self.network.paths;
        self.sentries.iter().all(|&member| paths.as_mut().is_some_and(|paths| paths.has_answered(member)))
    }

    /// Whether a peer is known to have closed its end.
    pub fn has_left(&mut self, peer: Rank) -> bool {
        let member = self.member(peer);
        self.network.shm.as_ref().is_some_and(|shm| shm.has_left(member))
            || self.network.paths.as_mut().is_some_and(|paths| paths.has_left(member))
    }

    /// Stops delivering. Later polls see that what was sent arrives, and then drop the bridge.
    pub fn retire(&mut self) {
        self.closing = true;
        if let Some(shm) = &self.network.shm {
            shm.leave();
        }
    }

    fn member(&self, peer: Rank) -> Rank {
        self.strangers[(peer - self.first) as usize]
    }

    fn do_round(&mut self) {
        let now = Instant::now();
        if now >= self.next_round && !self.closing {
            self.next_round = now + ROUND;
            for _ in 0..LOOKS.min(self.neighbours.len()) {
                self.hand = (self.hand + 1) % self.neighbours.len();
                let member = self.neighbours[self.hand];
                if self.network.shm.as_ref().is_some_and(|shm| shm.has_died(member)) {
                    let who = &self.members[member as usize];
                    self.fault = Some(Fault::Broken(format!("{who} has ended while still connected")));
                }
            }
            if let Some(paths) = &mut self.network.paths {
                self.sentries.iter().for_each(|&member| paths.remind_of_life(member));
            }
        }
        self.alarm.within(if self.closing { ROUND / 100 } else { self.next_round - now });
    }
}

/// A rank's bridges, in the order of their peers' numbers.
#[derive(Default)]
pub struct Bridges {
    list: Vec<Bridge>,
    /// Stands for the descriptors of them all, so that sleepers need not learn of each.
    watcher: Option<Watcher>,
    job: JobId,
}

impl Bridges {
    pub(crate) fn new(secret: &Secret) -> io::Result<Self> {
        let job =
            u64::from_ne_bytes(bytemuck::pod_read_unaligned(&blake3::derive_key("job id", secret)[..8]));
        Ok(Self { list: Vec::new(), watcher: Some(Watcher::new()?), job })
    }

    pub fn job(&self) -> JobId {
        self.job
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// The bridge to `peer`, unless it has been retired.
    pub fn to(&mut self, peer: Rank) -> Option<&mut Bridge> {
        let place = self.list.partition_point(|bridge| bridge.peers().end <= peer);
        let bridge = self.list.get_mut(place).filter(|bridge| bridge.first <= peer && !bridge.closing)?;
        bridge.addressed = bridge.member(peer);
        Some(bridge)
    }

    /// This rank's place among the members of the bridge to `peer`, and the peer's. Both ends know these.
    #[cold]
    pub fn places(&mut self, peer: Rank) -> Option<(Rank, Rank)> {
        self.to(peer).map(|bridge| (bridge.network.rank(), bridge.addressed))
    }

    /// Takes a bridge into use, and numbers its strangers from `first` up.
    pub(crate) fn add(&mut self, mut bridge: Bridge, first: Rank) -> Result<&mut Bridge, Fault> {
        bridge.first = first;
        for (&member, number) in bridge.strangers.iter().zip(first..) {
            bridge.numbers[member as usize] = number;
        }
        self.watch(&mut bridge, NOTHING, EventFlags::IN)
            .map_err(|error| Fault::Broken(format!("cannot watch another job's connections: {error}")))?;
        if let Some(paths) = &mut bridge.network.paths {
            bridge.sentries.iter().for_each(|&member| paths.call(member));
        }
        self.list.push(bridge);
        Ok(self.list.last_mut().expect("it was just added"))
    }

    fn watch(&self, bridge: &mut Bridge, from: EventFlags, to: EventFlags) -> io::Result<()> {
        let watcher = self.watcher.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: a fabric keeps its descriptor open for its whole life.
        let change = |descriptor| watcher.change(unsafe { BorrowedFd::borrow_raw(descriptor) }, 0, from, to);
        Ok(bridge.network.descriptors().into_iter().try_for_each(change)?)
    }

    pub(crate) fn descriptor(&self) -> Option<RawFd> {
        self.watcher.as_ref().map(|watcher| watcher.as_fd().as_raw_fd())
    }

    #[inline(never)]
    pub(crate) fn deliver(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        let mut moved = false;
        for place in (0..self.list.len()).rev() {
            let bridge = &mut self.list[place];
            moved |= bridge.poll(sink)?;
            if bridge.closing && bridge.close() {
                let mut closed = self.list.remove(place);
                // Closing its descriptors does the same, unless a forked child holds them.
                _ = self.watch(&mut closed, EventFlags::IN, NOTHING);
                moved = true;
            }
        }
        Ok(moved)
    }

    pub(crate) fn arm(&mut self) -> bool {
        self.list.iter_mut().all(Fabric::arm)
    }

    pub(crate) fn retire_all(&mut self) {
        self.list.iter_mut().for_each(Bridge::retire);
    }

    /// Whether any has been retired and is not yet closed.
    pub fn are_closing(&self) -> bool {
        self.list.iter().any(|bridge| bridge.closing)
    }
}
