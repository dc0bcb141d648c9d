//! Makes a fabric of any library that delivers datagrams reliably, in order or not, and may read and write
//! remote memory. libfabric and uDAPL are such carriers.

mod clock;
mod exposures;
mod interface;
mod link;
mod links;
mod meeting;
mod outlet;
mod reorder;
mod slots;

use std::os::fd::RawFd;
use std::ptr::NonNull;

use self::clock::Clock;
use self::exposures::Exposures;
pub use self::interface::*;
use self::links::Links;
use self::meeting::Door;
use self::outlet::{Copying, Holding, Outlet};
pub use self::slots::{SLOT, Slots};
use crate::greeting::{self, Name};
use crate::{
    Access, Fabric, Fault, Footprint, Grain, Job, Limits, Post, Rank, Region, Sink, Transfer, registration,
};

/// A copy costs less than a handshake and a registration until a message is several packets long.
const EAGER: usize = 32 << 10;
/// Where there are no reads, waiting for the receive saves no copy on the way.
const EAGER_WITHOUT_READS: usize = 64 << 10;
const SHORTEST_PACKET: usize = 2 << 10;

/// How many polls pass between looks at the clock while nothing waits.
const POLLS_PER_LOOK: u32 = 1024;

/// So many sends leave at once, even where the library needs polls to get on with more.
const FEW: usize = 8;

/// In ticks: how long a closing rank waits for a word that may never come.
const GRACE: u32 = 50;
/// How long the carrier may keep the memory of a severed connection, before it is made to let go.
const ORPHANHOOD: u32 = 50;

/// What one peer costs above the carrier, not counting datagrams that came early.
pub const PER_PEER: usize = size_of::<link::Link>() + 2 * size_of::<Door>();

pub fn open<C: Carrier>(job: &Job, carrier: C) -> Result<Box<dyn Fabric>, String> {
    let profile = carrier.profile();
    let door = Door::of(profile).ok_or("its addresses are too long")?;
    if link::longest_packet(&door, &door) < SHORTEST_PACKET {
        return Err(format!("its messages hold only {} bytes", profile.datagram));
    }
    let mut fabric = Carried {
        clock: Clock::new(carrier.descriptor().is_some()),
        exposures: Exposures::new(),
        links: Links::new(Outlet::new(job, carrier, door)),
        notices: Vec::new(),
        polls: 0,
        has_moved: false,
        is_unattended: false,
        orphan_ticks: 0,
        fault: None,
    };
    fabric.links.outlet.grow().map_err(|error| registration::explain(&error))?;
    Ok(Box::new(fabric))
}

struct Carried<C: Carrier> {
    exposures: Exposures<C>,
    links: Links<C>,
    notices: Vec<Notice>,
    clock: Clock,
    polls: u32,
    /// Since the last look at the clock.
    has_moved: bool,
    /// Work had to wait or is plenty, so the program may be gone before the carrier has finished it.
    is_unattended: bool,
    orphan_ticks: u32,
    /// Once set, the carrier has halted.
    fault: Option<Fault>,
}

impl<C: Carrier> Carried<C> {
    fn carrier(&mut self) -> &mut C {
        &mut self.links.outlet.carrier
    }

    fn halt(&mut self) {
        self.notices.clear();
        self.carrier().halt();
        self.exposures = Exposures::new();
        self.carrier().halt();
    }

    #[cold]
    fn fail(&mut self, why: &str) {
        self.fault = Some(Fault::Broken(format!("{}: {why}", self.carrier().profile().name)));
        self.halt();
        self.links.end_all();
    }

    /// Sees to it that what has had to wait goes even if the program makes no further call.
    fn attend_soon(&mut self) {
        if !(self.links.behind.is_empty() && self.notices.is_empty())
            || self.links.has_reports()
            || self.fault.is_some()
        {
            self.has_moved = true;
            self.links.outlet.job.alarm.within(clock::SOON);
        }
    }

    /// For a link on which a packet has begun to wait. A carrier that refused it may only want a poll.
    #[inline(never)]
    fn follow_up(&mut self, peer: Rank) {
        let Some((link, outlet)) = self.links.get(peer).filter(|(link, _)| link.is_behind()) else { return };
        if link.has_backlog() {
            match outlet.carrier.poll(&mut self.notices) {
                Ok(()) => self.links.catch_up(peer),
                Err(why) => self.fail(&why),
            }
        } else {
            self.links.list(peer);
        }
        self.attend_soon();
    }

    fn needs_clock(&self) -> bool {
        !self.links.behind.is_empty() || self.is_unattended || self.links.orphans > 0 || self.links.is_closing
    }

    fn look_at_clock(&mut self, wants_alarm: bool) {
        let alarm = wants_alarm.then_some(&*self.links.outlet.job.alarm);
        if !self.clock.look(std::mem::take(&mut self.has_moved), alarm) {
            return;
        }
        self.links.tick();
        self.orphan_ticks = if self.links.orphans > 0 { self.orphan_ticks + 1 } else { 0 };
        if self.orphan_ticks > ORPHANHOOD && self.orphans_are_in_the_way() {
            self.fail("transfers on a broken connection do not end");
        }
    }

    /// A few sends may linger, but a copy holds the user's memory.
    fn orphans_are_in_the_way(&mut self) -> bool {
        let posted = &self.links.outlet.posted;
        let copies = posted.iter().filter(|(_, (_, holding))| matches!(holding, Holding::Copy(_)));
        let owners = Vec::from_iter(copies.map(|(_, (owner, _))| *owner));
        self.links.orphans > self.links.outlet.carrier.profile().depth / 2
            || owners.iter().any(|owner| {
                self.links.get(owner.peer).is_none_or(|(link, _)| link.meeting.attempt != owner.attempt)
            })
    }

    /// # Safety
    /// As for [`Fabric::read`].
    unsafe fn copy(&mut self, peer: Rank, transfer: Transfer, is_read: bool) -> Post {
        if transfer.len == 0 {
            return Post::Done;
        }
        let Some((link, outlet)) = self.links.get(peer) else { return Post::Retry };
        let can = link.longest_copy > 0 && (is_read || outlet.carrier.profile().writes);
        // SAFETY: the caller's promise.
        let Some(local) = unsafe { self.exposures.span(transfer) }.filter(|_| can) else {
            return Post::Refused;
        };
        let remote = Region { address: transfer.remote.address + transfer.offset as u64, ..transfer.remote };
        if !link.queue_copy(Copying { is_read, local, remote, token: transfer.token }) {
            return Post::Retry;
        }
        self.links.catch_up(peer);
        self.attend_soon();
        Post::Posted
    }
}

impl<C: Carrier> Fabric for Carried<C> {
    fn card(&self) -> Vec<u8> {
        greeting::write_card(&self.links.outlet.job, &[self.links.outlet.door])
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<Limits, Fault> {
        let Outlet { job, door: ours, .. } = &self.links.outlet;
        let (name, doors) = greeting::read_card::<Door>(job, peer, card)?;
        let (theirs, packet) = (doors[0], link::longest_packet(ours, &doors[0]));
        if !ours.matches(&theirs) || packet < SHORTEST_PACKET {
            let (own, ours, theirs) = (Name::of(job), ours.kind(), theirs.kind());
            let theirs = if ours == theirs { "another kind of address" } else { &theirs };
            return Err(Fault::Broken(format!("{own} has {ours}, but {name} has {theirs}")));
        }
        let eager = if ours.longest_copy.min(theirs.longest_copy) > 0 { EAGER } else { EAGER_WITHOUT_READS };
        if self.fault.is_none() {
            self.links.introduce(peer, theirs);
        }
        Ok(Limits { packet, eager, stream: usize::MAX, slice: packet })
    }

    fn dial(&mut self, peer: Rank) {
        self.links.dial(peer);
        self.attend_soon();
    }

    fn sever(&mut self, peer: Rank) {
        if self.fault.is_none() {
            self.links.sever(peer);
            self.attend_soon();
        }
    }

    fn footprint(&self) -> Footprint {
        self.links.outlet.carrier.profile().footprint
    }

    fn describe(&self) -> Vec<String> {
        let (carrier, door) = (&self.links.outlet.carrier, &self.links.outlet.door);
        let copies = match (door.longest_copy >> 10, carrier.profile().writes) {
            (0, _) => "no RDMA".into(),
            (most, false) => format!("RDMA reads of up to {most} KiB"),
            (most, true) => format!("RDMA reads and writes of up to {most} KiB"),
        };
        let waiting = if carrier.descriptor().is_some() { "" } else { ", waiters wake on a timer" };
        vec![
            format!("{}: sends of up to {} bytes, {copies}{waiting}", carrier.profile().name, door.datagram),
            self.exposures.describe(),
        ]
    }

    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        let (link, outlet) = self.links.get(peer)?;
        link.reserve(outlet, len)
    }

    fn commit(&mut self, peer: Rank, len: usize, _more: bool) {
        let (link, outlet) = self.links.get(peer).expect("a packet was reserved");
        match link.commit(outlet, len, self.polls) {
            Ok(false) => {}
            Ok(true) if link.is_listed => {}
            Ok(true) => self.follow_up(peer),
            Err(why) => {
                self.links.break_off(peer, &why);
                self.attend_soon();
            }
        }
    }

    fn leaves_slots_intact(&self) -> bool {
        true
    }

    unsafe fn expose(&mut self, peer: Rank, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        self.grain(peer)?;
        // SAFETY: the caller's promise is the same.
        unsafe { self.exposures.add(&mut self.links.outlet.carrier, memory, access) }
    }

    fn grain(&mut self, peer: Rank) -> Option<Grain> {
        let Outlet { door, carrier, .. } = &self.links.outlet;
        let has_reads = self.links.door(peer)?.longest_copy.min(door.longest_copy) > 0;
        has_reads.then_some(Grain { writes: carrier.profile().writes, ..Grain::RDMA })
    }

    fn conceal(&mut self, region: Region) {
        self.exposures.remove(region);
    }

    unsafe fn read(&mut self, peer: Rank, transfer: Transfer) -> Post {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(peer, transfer, true) }
    }

    unsafe fn write(&mut self, peer: Rank, transfer: Transfer) -> Post {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(peer, transfer, false) }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        self.polls = self.polls.wrapping_add(1);
        self.exposures.tidy();
        let before = self.links.outlet.posted.len();
        let was_behind = !self.links.behind.is_empty();
        if was_behind {
            self.links.catch_up_with_all();
        }
        let mut moved = self.links.outlet.posted.len() != before;
        if self.fault.is_none()
            && let Err(why) = self.links.outlet.carrier.poll(&mut self.notices)
        {
            self.fail(&why);
        }
        if !self.notices.is_empty() {
            moved = true;
            self.notices.drain(..).for_each(|notice| self.links.handle(notice, sink));
            self.links.catch_up_with_all();
        }
        self.has_moved |= moved;
        self.is_unattended = (self.is_unattended || was_behind || self.links.outlet.posted.len() > FEW)
            && self.links.outlet.carrier.profile().needs_polling
            && !self.links.outlet.posted.is_empty();
        let needs_clock = self.needs_clock();
        if (needs_clock || self.polls.is_multiple_of(POLLS_PER_LOOK)) && self.fault.is_none() {
            self.look_at_clock(needs_clock);
        }
        if self.links.has_reports() {
            moved = true;
            self.links.report(sink);
        }
        self.fault.clone().map_or(Ok(moved), Err)
    }

    fn arm(&mut self) -> bool {
        if self.fault.is_some() {
            return !self.links.has_reports();
        }
        let is_armed = match self.links.outlet.carrier.arm(&mut self.notices) {
            Ok(is_armed) => is_armed,
            Err(why) => {
                self.fail(&why);
                return false;
            }
        };
        let carrier = &self.links.outlet.carrier;
        let may_be_read = carrier.profile().needs_polling && !self.exposures.is_empty();
        let is_busy = may_be_read || !self.links.outlet.posted.is_empty();
        if is_busy || self.needs_clock() || carrier.descriptor().is_none() {
            self.look_at_clock(true);
        }
        is_armed && self.notices.is_empty() && !self.links.has_reports() && self.fault.is_none()
    }

    fn descriptor(&self) -> Option<RawFd> {
        self.links.outlet.carrier.descriptor()
    }

    fn close(&mut self) -> bool {
        if !self.links.is_closing {
            self.clock.quiet_ticks = 0;
        }
        self.links.close(self.clock.quiet_ticks > GRACE)
    }
}

impl<C: Carrier> Drop for Carried<C> {
    fn drop(&mut self) {
        self.halt();
    }
}
