//! InfiniBand and RoCE: a reliable connection for each pair of ranks that talk. `docs/fabrics.md` gives the
//! protocol.

mod address;
mod arrivals;
mod choice;
mod completions;
mod connections;
mod copies;
mod exposures;
mod library;
mod link;
mod links;
mod meeting;
mod memory;
mod port;
mod queue_pair;
mod rail;
mod receives;
mod ring;
mod sends;
mod transfers;
mod tuning;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use self::address::{Door, Pairing};
use self::exposures::Exposures;
use self::library::Library;
use self::link::Need;
use self::links::Links;
use self::meeting::Porch;
use self::queue_pair::QueuePair;
use self::rail::{RAILS, Rail};
use self::transfers::Transfers;
pub use self::tuning::Tuning;
use self::work::{LinkId, Work};
use crate::greeting;
use crate::parcel::Pace;
use crate::watcher::Watcher;
use crate::{
    Access, Event, Fabric, Fault, Footprint, Grain, Job, Limits, PACKET_HEADER, Post, Rank, Region, Sink,
    Transfer, registration, vendor,
};

const PACKET: usize = (8 << 10) + PACKET_HEADER;
/// Up to the eager limit, copying at both ends takes less time than asking the receiver first.
pub const LIMITS: Limits = Limits { packet: PACKET, eager: 16 << 10, stream: usize::MAX, slice: PACKET };

/// How many polls pass between reads of the device's events, which take a system call.
const POLLS_PER_CHECK: u32 = 4096;

pub fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    open_with(job, &Tuning::from_settings().map_err(Fault::Broken)?)
}

pub fn open_with(job: &Job, tuning: &Tuning) -> Result<Box<dyn Fabric>, Fault> {
    let (library, ports) = vendor::keeping_signal_handlers(|| {
        Library::get().and_then(|library| Ok((library, choice::ports(library, tuning, job.rank)?)))
    })?;
    registration::raise_locked_limit();
    let watcher = Watcher::new().map_err(|error| Fault::Broken(format!("cannot watch a device: {error}")))?;
    let mut rails = Vec::<Rail>::new();
    let (mut porches, mut reasons, mut in_order) = (Vec::new(), Vec::new(), true);
    for port in ports {
        // Half of a transfer on a slower port would take longer than all of it on the first.
        let is_alike = |first: &Rail| {
            first.port.megabits == port.megabits && first.port.address.may_reach(&port.address)
        };
        if rails.len() == RAILS || !rails.first().is_none_or(is_alike) {
            continue;
        }
        let name = port.name.clone();
        let opened = Rail::new(library, port, &watcher).and_then(|rail| {
            // Some adapters have no reliable connections. That must show while another fabric can be chosen.
            in_order &= QueuePair::reliable(&rail)?.places_in_order(&rail);
            porches.push(Porch::new(&rail)?);
            rails.push(rail);
            Ok(())
        });
        reasons.extend(
            opened
                .err()
                .map(|error| format!("{name}: cannot make its queues: {}", registration::explain(&error))),
        );
    }
    if rails.is_empty() {
        return Err(Fault::Broken(reasons.join("; ")));
    }
    Ok(Box::new(Verbs {
        links: Links::default(),
        most_links: usize::MAX,
        exposures: Exposures::default(),
        porches,
        rails,
        watcher,
        job: job.clone(),
        doors: BTreeMap::new(),
        broken: BTreeMap::new(),
        serial: Work::FIRST_SERIAL,
        meeting: BTreeSet::new(),
        unanswered: BTreeSet::new(),
        next_greeting: None,
        listed: Vec::new(),
        polled: Vec::new(),
        has_rings: tuning.rings.unwrap_or(in_order),
        transfers: Transfers::default(),
        events: Vec::new(),
        polls: 0,
        sleeps: 0,
    }))
}

/// What a rank with two ports holds at most, whatever the size of its job.
pub fn footprint(_job_size: u32) -> Footprint {
    footprint_of(RAILS)
}

fn footprint_of(rails: usize) -> Footprint {
    const BUDGET: usize = 17 << 20;
    /// The sizes of entries on a ConnectX adapter, and a generous figure for the kernel's part of a queue.
    const SEND_ENTRY: usize = 256 + 16;
    const OTHER_ENTRY: usize = 64;
    const KERNEL: usize = 4 << 10;
    let queue_pair = queue_pair::DEPTH * SEND_ENTRY + KERNEL;
    let slots = (rail::RECEIVES + rail::SEND_SLOTS + 1) * memory::SLOT;
    let entries = (rail::SENDS + rail::RECEIVES).next_power_of_two() + rail::RECEIVES.next_power_of_two();
    let shared =
        rails * (slots + ring::RINGS * ring::RING_BYTES + entries * OTHER_ENTRY + 2 * KERNEL + queue_pair);
    let per_connection = rails * (queue_pair + size_of::<link::Link>());
    Footprint { shared, per_connection, connections: (BUDGET - shared) / per_connection }
}

/// The first fields are dropped in order, each before those that it was made from.
struct Verbs {
    links: Links,
    most_links: usize,
    exposures: Exposures,
    porches: Vec<Porch>,
    rails: Vec<Rail>,
    watcher: Watcher,
    job: Job,
    doors: BTreeMap<Rank, Vec<Door>>,
    /// The ports on which a connection to a peer last broke.
    broken: BTreeMap<Rank, Pairing>,
    /// Of the last connection made.
    serial: u32,
    /// Links that may be due a greeting now, those that are due one later, and when the first of those is.
    meeting: BTreeSet<LinkId>,
    unanswered: BTreeSet<LinkId>,
    next_greeting: Option<Instant>,
    /// Links that hold a parcel, wait for room, or have failed.
    listed: Vec<LinkId>,
    /// Links that have a ring.
    polled: Vec<LinkId>,
    has_rings: bool,
    transfers: Transfers,
    /// Not yet reported.
    events: Vec<(Rank, Event)>,
    polls: u32,
    sleeps: u32,
}

impl Verbs {
    /// Posts what a link has waiting, and lists it if some must wait on.
    fn catch_up(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        link.catch_up(&mut self.rails[link.rail()]);
        if let Some(error) = link.sends.failure.take() {
            self.lose(id, format!("cannot post: {error}"));
        } else if link.is_behind() {
            self.list(id);
        }
    }

    fn catch_up_listed(&mut self) {
        let count = self.listed.len();
        for index in 0..count {
            let id = self.listed[index];
            self.links.get(id).into_iter().for_each(|link| link.listed = false);
            self.catch_up(id);
        }
        self.listed.drain(..count);
    }

    #[inline(never)]
    fn list(&mut self, id: LinkId) {
        if self.links.get(id).is_some_and(|link| !std::mem::replace(&mut link.listed, true)) {
            self.listed.push(id);
        }
    }

    /// Lists a link for the next poll, and sees to it that one comes.
    #[inline(never)]
    fn attend_soon(&mut self, id: LinkId) {
        self.list(id);
        self.job.alarm.within(Pace::LONGEST_HOLD);
    }

    #[inline(always)]
    fn has_news(&self) -> bool {
        !self.events.is_empty() || !self.transfers.failed.is_empty()
    }

    /// Reports events and failed transfers. Returns whether there were any.
    #[inline(always)]
    fn tell(&mut self, sink: &mut dyn Sink) -> bool {
        let has_news = self.has_news();
        if has_news {
            self.transfers.failed.drain(..).for_each(|token| sink.failed(token));
            self.events.drain(..).for_each(|(peer, event)| sink.event(peer, event));
        }
        has_news
    }

    #[inline(never)]
    fn check(&mut self) -> Result<(), Fault> {
        self.check_events();
        self.withdraw_idle_rings();
        self.exposures.cache.tidy();
        let failure = |rail: &Rail| Some(format!("{}: {}", rail.port.name, rail.failure.as_ref()?));
        let failures: Option<Vec<_>> = self.rails.iter().map(failure).collect();
        failures.map_or(Ok(()), |all| Err(Fault::Broken(all.join("; "))))
    }
}

impl Fabric for Verbs {
    fn card(&self) -> Vec<u8> {
        greeting::write_card(&self.job, &self.own_doors())
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<Limits, Fault> {
        let (name, mut doors) = greeting::read_card::<Door>(&self.job, peer, card)?;
        doors.truncate(RAILS);
        if Pairing::all(&self.own_doors(), &doors).is_empty() {
            let own = greeting::Name::of(&self.job);
            let [ours, theirs] = [self.porches[0].door, doors[0]].map(|door| door.address.network_name());
            return Err(Fault::Broken(format!("{own} has {ours}, but {name} has {theirs}")));
        }
        self.doors.insert(peer, doors);
        Ok(LIMITS)
    }

    fn dial(&mut self, peer: Rank) {
        self.dial_main(peer);
        if self.has_news() {
            self.job.alarm.within(Duration::ZERO);
        }
    }

    fn sever(&mut self, peer: Rank) {
        self.end_all(peer);
        self.events.retain(|&(other, _)| other != peer);
    }

    fn footprint(&self) -> Footprint {
        footprint_of(self.rails.len())
    }

    fn limit_callers(&mut self, most: usize) {
        self.most_links = most.saturating_mul(self.rails.len());
    }

    fn describe(&self) -> Vec<String> {
        let rings = format!("polled rings: {}", if self.has_rings { "on" } else { "off" });
        self.rails
            .iter()
            .map(|rail| rail.port.describe())
            .chain([rings, self.exposures.cache.describe()])
            .collect()
    }

    #[inline]
    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        assert!(len <= PACKET);
        let link = self.links.get(LinkId::main(peer))?;
        link.reserve(&mut self.rails[link.rail()], len)
    }

    #[inline]
    fn commit(&mut self, peer: Rank, len: usize, more: bool) {
        let id = LinkId::main(peer);
        let link = self.links.get(id).expect("a packet was reserved");
        // SAFETY: the trait's caller has reserved and written these bytes.
        match unsafe { link.commit(&mut self.rails[link.rail()], len, more, self.polls) } {
            Need::Nothing => {}
            Need::NextPoll => self.list(id),
            Need::PollSoon => self.attend_soon(id),
        }
    }

    unsafe fn send_in_place(&mut self, peer: Rank, packet: NonNull<[u8]>, more: bool) -> bool {
        let id = LinkId::main(peer);
        // SAFETY: the caller's promise is the same.
        unsafe {
            let link = if more { None } else { self.links.get(id) };
            match link.and_then(|link| link.post_in_place(&mut self.rails[link.rail()], packet, self.polls)) {
                Some(true) => {}
                Some(false) => self.attend_soon(id),
                None => return self.send_copy(peer, packet.as_ref(), more),
            }
        }
        true
    }

    fn leaves_slots_intact(&self) -> bool {
        true
    }

    unsafe fn expose(&mut self, _peer: Rank, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.exposures.add(&self.rails, memory, access) }
    }

    fn grain(&mut self, _peer: Rank) -> Option<Grain> {
        Some(Grain::RDMA)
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
        if !self.listed.is_empty() {
            self.catch_up_listed();
        }
        let mut moved = self.poll_rings(sink);
        for rail in 0..self.rails.len() {
            moved |= self.poll_rail(rail, sink);
        }
        if moved && !self.listed.is_empty() {
            self.catch_up_listed();
        }
        if !self.meeting.is_empty() || self.next_greeting.is_some() {
            self.greet();
        }
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            self.check()?;
        }
        Ok(self.tell(sink) | moved)
    }

    fn arm(&mut self) -> bool {
        self.catch_up_listed();
        let is_sound = self.check().is_ok();
        if !is_sound {
            // The next poll checks again, and reports it.
            self.polls = u32::MAX;
        }
        let mut is_idle = self.withdraw_rings();
        for rail in 0..self.rails.len() {
            if let Err(error) = self.rails[rail].completions.notify() {
                self.lose_rail(rail, error);
            }
            self.rails[rail].completions.take();
            is_idle &= self.rails[rail].completions.taken.is_empty();
        }
        is_sound && is_idle && !self.has_news()
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.watcher.as_fd().as_raw_fd())
    }

    fn close(&mut self) -> bool {
        let mut closed = true;
        for id in self.links.ids().into_iter().filter(|id| !id.is_extra()) {
            closed &= self.links.get(id).is_none_or(|link| link.close());
            self.catch_up(id);
        }
        if !closed {
            self.job.alarm.within(link::GOODBYE_EVERY);
        }
        closed && self.transfers.is_empty()
    }
}
