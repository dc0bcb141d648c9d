//! What a rank counts while it runs. It grows with the functions, peers and communicators that are used.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashMap;

use crate::{Comm, Rank};

/// A call that is shorter than this has not waited for anyone, in nanoseconds.
const SHORTEST_WAIT: u64 = 5_000;
/// Of a communicator's collectives, at most one in this many has yet to be compared.
const UNCOMPARED_SHARE: usize = 16;
const LARGEST_BATCH: usize = 256;
/// A program may give each passing communicator a new name.
const MOST_NAMES: usize = 64;
const OTHER_NAMES: &str = "(other names)";

/// A number of calls or messages, with their bytes and their time.
#[derive(Debug, Default, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Amount {
    pub count: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

impl Amount {
    pub fn of_bytes(bytes: u64) -> Self {
        Self { count: 1, bytes, nanoseconds: 0 }
    }

    pub fn of_time(nanoseconds: u64) -> Self {
        Self { count: 1, bytes: 0, nanoseconds }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.nanoseconds += other.nanoseconds;
    }
}

/// Communicators are told apart by their names and sizes.
pub type Kind = (String, u32);

/// What is counted by a key that means the same on every rank.
#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Totals<K: Ord>(pub BTreeMap<K, Amount>);

impl<K: Ord> Totals<K> {
    pub fn get(&self, key: &K) -> Amount {
        self.0.get(key).copied().unwrap_or_default()
    }

    pub fn add(&mut self, key: K, amount: Amount) {
        *self.0.entry(key).or_default() += amount;
    }
}

impl<K: Ord> Extend<(K, Amount)> for Totals<K> {
    fn extend<I: IntoIterator<Item = (K, Amount)>>(&mut self, amounts: I) {
        amounts.into_iter().for_each(|(key, amount)| self.add(key, amount));
    }
}

impl Totals<Kind> {
    pub fn add_kind(&mut self, kind: Kind, amount: Amount) {
        let has_room = self.0.len() < MOST_NAMES || kind.0.is_empty() || self.0.contains_key(&kind);
        self.add(if has_room { kind } else { (OTHER_NAMES.into(), kind.1) }, amount);
    }
}

/// What [`Tally`] counts, each under a key of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Item {
    Call(usize),
    SentTo(Rank),
    /// What this rank took from a peer that did not count it.
    TakenFrom(Rank),
    WaitedFor(Rank),
    /// With the class of its size.
    Message(u8),
    Collective(u8),
}

/// Class N has the sizes from 2^(N-1) to below 2^N.
fn size_class(bytes: u64) -> u8 {
    (u64::BITS - bytes.leading_zeros()) as u8
}

struct Live {
    kind: Kind,
    amount: Amount,
    /// Whether all its ranks are in this job, and so compare their times too.
    is_ours: bool,
    meetings: usize,
    uncompared: Vec<u64>,
}

/// Peers are ranks of the world.
#[derive(Default)]
pub struct Tally {
    pub(super) items: HashMap<Item, Amount>,
    /// By context.
    live: HashMap<u64, Live>,
    pub(super) communicators: Totals<Kind>,
}

impl Tally {
    #[inline]
    fn add(&mut self, item: Item, amount: Amount) {
        *self.items.entry(item).or_default() += amount;
    }

    #[inline]
    pub fn call(&mut self, function: usize, nanoseconds: u64, bytes: u64) {
        self.add(Item::Call(function), Amount { count: 1, bytes, nanoseconds });
    }

    #[inline]
    pub fn sent(&mut self, peer: Rank, bytes: u64) {
        self.add(Item::SentTo(peer), Amount::of_bytes(bytes));
    }

    #[inline]
    pub fn took(&mut self, peer: Rank, bytes: u64) {
        self.add(Item::TakenFrom(peer), Amount::of_bytes(bytes));
    }

    #[inline]
    pub fn message_of(&mut self, bytes: u64) {
        self.add(Item::Message(size_class(bytes)), Amount::of_bytes(bytes));
    }

    #[inline]
    pub fn collective_of(&mut self, bytes: u64) {
        self.add(Item::Collective(size_class(bytes)), Amount::of_bytes(bytes));
    }

    #[inline]
    pub fn waited(&mut self, peer: Rank, nanoseconds: u64) {
        if nanoseconds >= SHORTEST_WAIT {
            self.add(Item::WaitedFor(peer), Amount::of_time(nanoseconds));
        }
    }

    /// Counts a call on a communicator. `name` is asked the first time.
    #[inline]
    pub fn used(&mut self, comm: &Comm, name: impl FnOnce() -> String, nanoseconds: u64) {
        let meet = || Live {
            kind: (name(), comm.size() as u32),
            amount: Amount::default(),
            is_ours: !comm.is_inter() && comm.group().world_ranks().all(|rank| rank < comm.engine().size()),
            meetings: 0,
            uncompared: Vec::new(),
        };
        self.live.entry(comm.context()).or_insert_with(meet).amount += Amount::of_time(nanoseconds);
    }

    /// Adds a wait for a request to its communicator's time.
    pub fn prolong(&mut self, context: u64, nanoseconds: u64) {
        self.live.entry(context).and_modify(|live| live.amount.nanoseconds += nanoseconds);
    }

    pub fn rename(&mut self, context: u64, name: String) {
        self.live.entry(context).and_modify(|live| live.kind.0 = name);
    }

    pub fn retire(&mut self, context: u64) {
        if let Some(live) = self.live.remove(&context) {
            self.communicators.add_kind(live.kind, live.amount);
        }
    }

    /// Returns a batch of times, at the same calls on each rank of a communicator that has been [`Tally::used`].
    pub(super) fn add_meeting(&mut self, comm: &Comm, nanoseconds: u64) -> Option<Vec<u64>> {
        let live = self.live.get_mut(&comm.context()).filter(|live| live.is_ours && comm.size() > 1)?;
        live.meetings += 1;
        live.uncompared.push(nanoseconds);
        let batch = (live.meetings / UNCOMPARED_SHARE).min(LARGEST_BATCH);
        (live.uncompared.len() >= batch).then(|| std::mem::take(&mut live.uncompared))
    }

    pub(super) fn sum(tallies: impl Iterator<Item = Self>) -> Self {
        let mut sum = Self::default();
        for tally in tallies {
            tally.items.into_iter().for_each(|(item, amount)| sum.add(item, amount));
            let live = tally.live.into_values().map(|live| (live.kind, live.amount));
            for (kind, amount) in live.chain(tally.communicators.0) {
                sum.communicators.add_kind(kind, amount);
            }
        }
        sum
    }
}
