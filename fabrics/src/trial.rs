//! Tries the path from one host to another, as a job's ranks would use it, and times it.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use bytemuck::{Pod, Zeroable};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::open::{new_secret, parse_choice};
use crate::paths::{Paths, World};
use crate::{
    Access, Alarm, Fabric, Fault, Job, Label, Limits, Post, Rank, Region, Secret, Sink, Token, Transfer,
};

const SPIN: Duration = Duration::from_micros(100);
/// More than any network's largest frame.
const LARGE: usize = 64 << 10;
const BLOCK: usize = 1 << 20;
/// Bursts start at one block, for the sake of slow paths, and double up to this many.
const MOST_BLOCKS: usize = 16;
/// Each figure is the best of at least so many tries, over at least so long.
const LATENCY_TRIES: (u32, Duration) = (5, Duration::from_millis(20));
const BANDWIDTH_TRIES: (u32, Duration) = (2, Duration::from_millis(80));
/// A path that has taken this long has been measured well enough.
const LONG_ENOUGH: Duration = Duration::from_millis(300);

/// What a host's fabric has to offer.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub enum Offer {
    /// With a description of its first device.
    Open(String),
    Absent(String),
    Unusable(String),
}

/// What the dialling end is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Step {
    Reaching,
    SendingLargePackets,
    Timing,
}

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Speed {
    pub fabric: String,
    /// Half of a round trip, in seconds.
    pub latency: f64,
    /// The dialling end had to wait for a CPU, so the latency says little about the path.
    pub crowded: bool,
    /// In bytes a second.
    pub bandwidth: f64,
    /// Why a better fabric was passed over.
    pub detour: Option<String>,
}

/// What both ends are told.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Terms {
    secret: Secret,
    /// The one that dials comes first.
    hosts: [String; 2],
    /// In the form of `WEFT_FABRICS`.
    fabrics: String,
}

impl Terms {
    pub fn new(hosts: [String; 2], fabrics: &[&str]) -> Result<Self, Fault> {
        Ok(Self { secret: new_secret()?, hosts, fabrics: fabrics.join(",") })
    }
}

fn job(rank: Rank, secret: Secret, host: &str) -> Result<Job, Fault> {
    let alarm = Alarm::new().map_err(|error| Fault::Broken(format!("cannot make a timer: {error}")))?;
    let named = weft_settings::FABRICS.get().is_some_and(|list| !list.starts_with('^'));
    Ok(Job { rank, size: 2, secret, host: host.into(), alarm: alarm.into(), named })
}

/// The network fabrics that a rank on this host would try, best first.
pub fn offers(host: &str) -> Result<Vec<(String, Offer)>, Fault> {
    let job = job(0, new_secret()?, host)?;
    let chosen = parse_choice(weft_settings::FABRICS.get().as_deref())?;
    let offer = |opened: Result<Box<dyn Fabric>, Fault>| match opened {
        Ok(fabric) => Offer::Open(fabric.describe().into_iter().next().unwrap_or_default()),
        Err(Fault::Absent(why)) if !job.named => Offer::Absent(why),
        Err(fault) => Offer::Unusable(fault.to_string()),
    };
    Ok(chosen.into_iter().filter_map(|(name, open)| Some((name.into(), offer(open?(&job))))).collect())
}

/// The other end, as [`Paths`] asks after it.
struct Partner {
    cards: Vec<Vec<u8>>,
    hosts: [String; 2],
    began: Instant,
    alarm: Arc<Alarm>,
    warnings: std::sync::mpsc::Sender<String>,
}

impl World for Partner {
    fn cards(&mut self, _peer: Rank) -> Result<Vec<Option<Vec<u8>>>, Fault> {
        Ok(self.cards.iter().cloned().map(Some).collect())
    }

    fn name(&mut self, rank: Rank) -> String {
        self.hosts[rank as usize].clone()
    }

    fn warn(&mut self, _topic: &str, text: &str) {
        _ = self.warnings.send(text.into());
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn wake_within(&self, delay: Duration) {
        self.alarm.within(delay);
    }
}

/// How each packet starts. The answering end only ever sends `ECHO`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    kind: u64,
    region: Region,
}

/// Asks for an echo once all before it has arrived.
const ECHO: u64 = 0;
const FILLER: u64 = 1;
/// Asks for a block to be read from the region.
const FETCH: u64 = 2;
/// In place of an echo: a block could not be read.
const REFUSAL: u64 = 3;

struct Inbox {
    headings: Vec<Heading>,
    /// It is never freed, as a device may use it until the process ends.
    block: NonNull<[u8]>,
    posts: u64,
    refused: bool,
}

impl Sink for Inbox {
    fn packet(&mut self, _peer: Rank, bytes: &[u8]) -> bool {
        let heading = bytes.get(..size_of::<Heading>()).map(bytemuck::pod_read_unaligned::<Heading>);
        self.headings.extend(heading.filter(|heading| heading.kind != FILLER));
        true
    }

    fn piece(&mut self, _peer: Rank, _label: Label, _bytes: &[u8]) {}

    fn landing(&mut self, _peer: Rank, label: Label) -> Option<NonNull<[u8]>> {
        let rest = BLOCK - label.offset as usize % BLOCK;
        Some(NonNull::slice_from_raw_parts(self.block.cast(), rest))
    }

    fn landed(&mut self, _peer: Rank, _label: Label, _len: usize) {}

    fn completed(&mut self, _token: Token) {
        self.posts -= 1;
    }

    fn failed(&mut self, token: Token) {
        self.completed(token);
        self.refused = true;
    }
}

/// One end of a trial. It never closes, so it is for a process that does nothing else.
pub struct End {
    paths: Paths,
    peer: Rank,
    alarm: Arc<Alarm>,
    inbox: Inbox,
    warnings: std::sync::mpsc::Receiver<String>,
    /// Set once the path has been proved. Any news of it after that is a failure.
    proved: bool,
}

impl End {
    /// Opens the fabrics. `exchange` takes this end's cards to the other, and returns that one's.
    pub fn open(
        terms: &Terms,
        dials: bool,
        exchange: impl FnOnce(Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, Fault>,
    ) -> Result<Self, Fault> {
        let rank = Rank::from(!dials);
        let job = job(rank, terms.secret, &terms.hosts[rank as usize])?;
        let chosen = parse_choice(Some(&terms.fabrics))?.into_iter();
        let fabrics: Vec<_> = chosen
            .filter_map(|(name, open)| Some(open?(&job).map(|fabric| (name, fabric))))
            .collect::<Result<_, _>>()?;
        let cards = exchange(fabrics.iter().map(|(_, fabric)| fabric.card()).collect())?;
        let (sender, warnings) = std::sync::mpsc::channel();
        let (hosts, alarm) = (terms.hosts.clone(), job.alarm.clone());
        let partner = Partner { cards, hosts, began: Instant::now(), alarm, warnings: sender };
        let block = NonNull::from(vec![1; BLOCK].leak());
        Ok(Self {
            paths: Paths::new(rank, 2, fabrics, Box::new(partner)),
            peer: 1 - rank,
            alarm: job.alarm,
            inbox: Inbox { headings: Vec::new(), block, posts: 0, refused: false },
            warnings,
            proved: false,
        })
    }

    /// Dials, and sends. `begins` hears of each step after the first.
    pub fn lead(mut self, mut begins: impl FnMut(Step)) -> Result<Speed, Fault> {
        self.paths.connect(self.peer, &[])?;
        self.round_trip()?;
        let limits = self.paths.connect(self.peer, &[])?;
        let detour = self.warnings.try_recv().ok();
        self.proved = true;
        let (began, queued) = (Instant::now(), time_without_cpu());
        let latency = least_time(LATENCY_TRIES, |_| self.round_trip().map(|_| 2))?;
        let crowded = time_without_cpu().saturating_sub(queued) > began.elapsed() / 10;

        begins(Step::SendingLargePackets);
        self.fill(LARGE, limits)?;
        self.round_trip()?;

        begins(Step::Timing);
        // SAFETY: the block is never freed.
        let mut source = unsafe { self.paths.expose(self.peer, self.inbox.block, Access::Source) };
        let per_byte = least_time(BANDWIDTH_TRIES, |tries| {
            let blocks = 2usize.saturating_pow(tries).min(MOST_BLOCKS);
            self.burst(blocks, &mut source, limits).map(|()| blocks * BLOCK)
        })?;
        let fabric = self.paths.name_of_way(self.peer).into();
        Ok(Speed { fabric, latency, crowded, bandwidth: per_byte.recip(), detour })
    }

    /// Answers until the path fails.
    pub fn follow(mut self) -> Result<std::convert::Infallible, Fault> {
        let target = std::cell::OnceCell::new();
        self.paths.connect(self.peer, &[])?;
        loop {
            self.wait(|end| (!end.inbox.headings.is_empty()).then_some(()))?;
            for Heading { kind, region: remote } in std::mem::take(&mut self.inbox.headings) {
                if kind == ECHO {
                    self.wait(|end| (end.inbox.posts == 0).then_some(()))?;
                    let kind = if std::mem::take(&mut self.inbox.refused) { REFUSAL } else { ECHO };
                    self.send(kind, Region::default(), 0)?;
                    continue;
                }
                // SAFETY: the block is never freed.
                let expose = || unsafe { self.paths.expose(self.peer, self.inbox.block, Access::Target) };
                let read = target.get_or_init(expose).map(|local| {
                    let transfer = Transfer { local, remote, offset: 0, len: BLOCK, token: 0 };
                    // SAFETY: the transfer is of the whole block, which stays exposed.
                    self.post(|end| unsafe { end.paths.read(end.peer, transfer) })
                });
                self.inbox.refused |= read.transpose()? != Some(true);
            }
        }
    }

    /// Moves some blocks in the best way that the fabric has, and waits until they are in.
    fn burst(&mut self, blocks: usize, source: &mut Option<Region>, limits: Limits) -> Result<(), Fault> {
        for _ in 0..blocks {
            let label = Label { flow: 0, offset: 0 };
            // SAFETY: nothing writes the dialling end's block, and it is never freed.
            let stream = |end: &mut Self| unsafe { end.paths.stream(end.peer, label, end.inbox.block, 0) };
            match *source {
                Some(region) => self.send(FETCH, region, 0)?,
                None if limits.stream <= BLOCK && self.post(stream)? => {}
                None => self.fill(BLOCK, limits)?,
            }
        }
        if self.round_trip()? == REFUSAL && source.take().is_some() {
            return self.burst(blocks, source, limits);
        }
        Ok(())
    }

    fn fill(&mut self, len: usize, limits: Limits) -> Result<(), Fault> {
        (0..len.div_ceil(limits.packet)).try_for_each(|_| self.send(FILLER, Region::default(), limits.packet))
    }

    /// Returns the kind of the answer.
    fn round_trip(&mut self) -> Result<u64, Fault> {
        self.send(ECHO, Region::default(), 0)?;
        self.wait(|end| Some(end.inbox.headings.pop()?.kind))
    }

    /// Sends a packet of at least `len` bytes.
    fn send(&mut self, kind: u64, region: Region, len: usize) -> Result<(), Fault> {
        let len = len.max(size_of::<Heading>());
        let slot = self.wait(|end| end.paths.reserve(end.peer, len))?;
        // SAFETY: the slot has `len` bytes, aligned to 8.
        unsafe {
            slot.write_bytes(0, len);
            slot.cast().write(Heading { kind, region });
        }
        self.paths.commit(self.peer, len, kind != ECHO && kind != REFUSAL);
        Ok(())
    }

    /// Says whether the fabric took the post.
    fn post(&mut self, mut post: impl FnMut(&mut Self) -> Post) -> Result<bool, Fault> {
        let outcome = self.wait(|end| Some(post(end)).filter(|&outcome| outcome != Post::Retry))?;
        self.inbox.posts += u64::from(outcome == Post::Posted);
        Ok(outcome != Post::Refused)
    }

    fn wait<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> Result<T, Fault> {
        let mut idle_since = None;
        loop {
            if let Some(warning) = self.proved.then(|| self.warnings.try_recv().ok()).flatten() {
                return Err(Fault::Broken(warning));
            }
            if let Some(value) = ready(self) {
                return Ok(value);
            }
            if self.paths.deliver(&mut self.inbox)? {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() > SPIN && self.paths.arm() {
                self.sleep();
            }
        }
    }

    fn sleep(&self) {
        // SAFETY: the fabrics keep their descriptors open.
        let fabrics = self.paths.descriptors().map(|raw| unsafe { BorrowedFd::borrow_raw(raw) });
        let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
        let mut watched = Vec::from_iter(fabrics.chain([self.alarm.as_fd()]).map(watch));
        // A post that had to be retried may have become possible with no event.
        _ = rustix::event::poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 }));
        self.alarm.take();
    }
}

/// The fewest seconds that `work` took for each of the units that it reports. Whatever else the hosts are
/// doing can only add to that.
fn least_time(
    (fewest, shortest): (u32, Duration),
    mut work: impl FnMut(u32) -> Result<usize, Fault>,
) -> Result<f64, Fault> {
    let (began, mut least, mut tries) = (Instant::now(), f64::INFINITY, 0);
    while tries == 0 || began.elapsed() < if tries < fewest { LONG_ENOUGH } else { shortest } {
        let start = Instant::now();
        let units = work(tries)?;
        (least, tries) = (least.min(start.elapsed().as_secs_f64() / units as f64), tries + 1);
    }
    Ok(least)
}

/// How long this thread has been ready to run while something else did.
fn time_without_cpu() -> Duration {
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(counts.split(' ').nth(1).and_then(|count| count.parse().ok()).unwrap_or(0))
}
