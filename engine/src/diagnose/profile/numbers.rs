//! A job's digest in the form of its JSON file, which `docs/profiling.md` describes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use miniserde::Serialize;
use miniserde::json::Number::{self, F64, U64};

use super::digest::{Digest, Record, block_of};
use super::tally::{Amount, Totals};

/// A rank stands out if its delay is this share of the run,
const NOTABLE_SHARE: f64 = 0.1;
/// and at least this many seconds.
const NOTABLE_TIME: f64 = 0.01;

/// Long tables leave out the names of their columns.
type Rows = Vec<Vec<Number>>;

#[derive(Serialize)]
pub struct Numbers {
    /// The format's version. It comes first, since the file is known by it.
    weft_profile: u32,
    version: &'static str,
    command: Vec<String>,
    started: u64,
    pub straggler: Option<usize>,
    /// The costliest first.
    pub calls: Vec<Call>,
    communicators: Vec<Communicator>,
    fabrics: Vec<Fabric>,
    message_sizes: Rows,
    collective_sizes: Rows,
    block: u32,
    traffic: Rows,
    waiting: Rows,
    pub ranks: Vec<Rank>,
}

#[derive(Serialize)]
pub struct Call {
    pub name: String,
    pub count: u64,
    pub seconds: f64,
    bytes: u64,
    most_seconds: f64,
    most_rank: usize,
}

#[derive(Serialize)]
struct Communicator {
    name: String,
    size: u32,
    count: u64,
    seconds: f64,
}

#[derive(Serialize)]
struct Fabric {
    name: String,
    links: u64,
    count: u64,
    bytes: u64,
}

#[derive(Serialize)]
pub struct Rank {
    pub host: String,
    pub seconds: f64,
    pub in_mpi: f64,
    threads: u32,
    waited: f64,
    kept_waiting: f64,
    pub delay: f64,
    calls: Rows,
    sent_to: Rows,
    waited_for: Rows,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn list<T, U>(items: impl IntoIterator<Item = T>, each: impl FnMut(T) -> U) -> Vec<U> {
    items.into_iter().map(each).collect()
}

fn calls(ranks: &[Record]) -> Vec<Call> {
    // The sum, and the most time on one rank with that rank.
    let mut by_name: BTreeMap<&str, (Amount, (u64, usize))> = BTreeMap::new();
    for (rank, record) in ranks.iter().enumerate() {
        for (name, amount) in &record.calls {
            let (sum, most) = by_name.entry(name).or_default();
            *sum += *amount;
            *most = (amount.nanoseconds, rank).max(*most);
        }
    }
    let mut calls = Vec::from_iter(by_name);
    calls.sort_by_key(|(_, (sum, _))| Reverse(sum.nanoseconds));
    list(calls, |(name, (Amount { count, bytes, nanoseconds }, (most, most_rank)))| Call {
        name: name.into(),
        count,
        seconds: seconds(nanoseconds),
        bytes,
        most_seconds: seconds(most),
        most_rank,
    })
}

/// For each rank, how long those that waited for it waited in all, as a mean weighted by their waits for it.
/// A rank that only passes a delay on has waited as long as that itself.
fn waits_of_victims(ranks: &[Record]) -> Vec<f64> {
    let mut sums = vec![(0.0, f64::MIN_POSITIVE); ranks.len()];
    for victim in ranks {
        for &(peer, amount) in &victim.waited_for {
            let ((sum, weights), weight) = (&mut sums[peer as usize], seconds(amount.nanoseconds));
            (*sum, *weights) = (*sum + weight * seconds(victim.waited), *weights + weight);
        }
    }
    list(sums, |(sum, weights)| sum / weights)
}

fn straggler(ranks: &[Rank]) -> Option<usize> {
    let (number, rank) =
        ranks.iter().enumerate().max_by(|one, other| one.1.delay.total_cmp(&other.1.delay))?;
    (rank.delay >= (NOTABLE_SHARE * rank.seconds).max(NOTABLE_TIME)).then_some(number)
}

impl Numbers {
    pub fn new(digest: Digest, command: Vec<String>, started: SystemTime) -> Self {
        let Digest { ranks, traffic, waiting, blame, messages, collectives, communicators, fabrics, links } =
            digest;
        let (calls, victims) = (calls(&ranks), waits_of_victims(&ranks));
        let places = BTreeMap::from_iter(calls.iter().map(|call| &call.name).zip(0..));
        let ranks = list(ranks.into_iter().zip(0..), |(record, rank)| Rank {
            seconds: seconds(record.nanoseconds),
            in_mpi: seconds(record.calls.iter().map(|(_, amount)| amount.nanoseconds).sum()),
            threads: record.threads,
            waited: seconds(record.waited),
            kept_waiting: seconds(blame.get(&rank).nanoseconds),
            delay: seconds(
                ((victims[rank as usize] * 1e9) as u64)
                    .saturating_sub(record.waited)
                    .min(blame.get(&rank).nanoseconds),
            ),
            calls: list(record.calls, |(name, it)| {
                vec![U64(places[&name]), U64(it.count), F64(seconds(it.nanoseconds)), U64(it.bytes)]
            }),
            sent_to: list(record.sent_to, |(peer, it)| vec![U64(peer.into()), U64(it.count), U64(it.bytes)]),
            waited_for: list(record.waited_for, |(peer, it)| {
                vec![U64(peer.into()), F64(seconds(it.nanoseconds))]
            }),
            host: record.host,
        });
        let sizes = |classes: Totals<u8>| {
            list(classes.0, |(class, it)| {
                vec![U64((1u128 << class >> 1) as u64), U64(it.count), U64(it.bytes)]
            })
        };
        Self {
            weft_profile: 1,
            version: env!("CARGO_PKG_VERSION"),
            command,
            started: started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            straggler: straggler(&ranks),
            calls,
            communicators: list(communicators.0, |((name, size), it)| Communicator {
                name,
                size,
                count: it.count,
                seconds: seconds(it.nanoseconds),
            }),
            fabrics: list(BTreeSet::from_iter(fabrics.0.keys().chain(links.0.keys())), |name| {
                let Amount { count, bytes, .. } = fabrics.get(name);
                Fabric { name: name.clone(), links: links.get(name).count, count, bytes }
            }),
            message_sizes: sizes(messages),
            collective_sizes: sizes(collectives),
            block: block_of(ranks.len() as u32),
            traffic: list(traffic.0, |([from, to], it)| {
                vec![U64(from.into()), U64(to.into()), U64(it.count), U64(it.bytes)]
            }),
            waiting: list(waiting.0, |([waiter, peer], it)| {
                vec![U64(waiter.into()), U64(peer.into()), F64(seconds(it.nanoseconds))]
            }),
            ranks,
        }
    }

    /// Keeps, of each rank, so many of its peers and of its costliest calls, and its part in the job's costliest.
    pub fn abridge(&mut self, most: usize, of_the_job: u64) {
        for rank in &mut self.ranks {
            let is_of_the_job = |row: &Vec<Number>| matches!(row[0], U64(place) if place < of_the_job);
            let rest = rank.calls.split_off(most.min(rank.calls.len()));
            rank.calls.extend(rest.into_iter().filter(is_of_the_job));
            rank.sent_to.truncate(most);
            rank.waited_for.truncate(most);
        }
    }
}

impl Rank {
    /// The times of threads add up, so they can exceed the run's.
    pub fn capacity(&self) -> f64 {
        self.seconds.max(self.in_mpi).max(1e-9)
    }
}
