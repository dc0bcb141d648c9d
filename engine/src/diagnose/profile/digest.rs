//! The counts of some consecutive ranks. It grows with the ranks, never with their pairs.

use std::cmp::Reverse;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use super::tally::{Amount, Item, Kind, Tally, Totals};
use crate::{Engine, Rank};

/// The maps have at most this many rows, so in a larger job each stands for a block of ranks.
const MOST_BLOCKS: u32 = 128;
/// How many of a rank's peers are kept by name.
const MOST_PEERS: usize = 16;

pub fn block_of(size: u32) -> u32 {
    size.div_ceil(MOST_BLOCKS)
}

#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Record {
    pub host: String,
    pub nanoseconds: u64,
    pub threads: u32,
    /// These three have the largest first.
    pub calls: Vec<(String, Amount)>,
    pub sent_to: Vec<(Rank, Amount)>,
    pub waited_for: Vec<(Rank, Amount)>,
    /// For all its peers, in nanoseconds.
    pub waited: u64,
}

#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Digest {
    pub ranks: Vec<Record>,
    /// By the blocks of the sender and the receiver.
    pub traffic: Totals<[u32; 2]>,
    /// By the blocks of the rank that waited and the one that it waited for.
    pub waiting: Totals<[u32; 2]>,
    /// By the rank that was waited for.
    pub blame: Totals<Rank>,
    /// By the class of the size.
    pub messages: Totals<u8>,
    pub collectives: Totals<u8>,
    pub communicators: Totals<Kind>,
    /// The traffic on each fabric, and how many of the ranks' peers it leads to.
    pub fabrics: Totals<String>,
    pub links: Totals<String>,
}

/// The fabric of any lane's path to a peer, if there is one.
fn fabric_to(engine: &Engine, peer: Rank) -> Option<&'static str> {
    engine.lanes().find_map(|lane| lane.lock().network.name_of_route(peer))
}

impl Digest {
    pub fn of_rank(
        engine: &Engine,
        tally: Tally,
        functions: &[&str],
        elapsed: Duration,
        threads: u32,
    ) -> Self {
        let (rank, size) = (engine.rank(), engine.size());
        // A collective may have used the node's board, or gone by way of other ranks.
        let carrier = |peer| match fabric_to(engine, peer) {
            _ if peer == rank => "within a rank",
            Some(fabric) => fabric,
            None if engine.node_of(peer) == engine.node_of(rank) => "shm",
            None => "by way of other ranks",
        };
        let mut digest = Self::new(rank, size, tally, functions, carrier);
        let links = (0..size).filter(|&peer| peer != rank).filter_map(|peer| fabric_to(engine, peer));
        digest.links.extend(links.map(|fabric| (fabric.into(), Amount::of_bytes(0))));
        let record = &mut digest.ranks[0];
        (record.host, record.nanoseconds, record.threads) =
            (engine.host().into(), elapsed.as_nanos() as u64, threads);
        digest
    }

    pub fn new<'a>(
        rank: Rank,
        size: u32,
        tally: Tally,
        functions: &[&str],
        carrier: impl Fn(Rank) -> &'a str,
    ) -> Self {
        let mut digest = Self { communicators: tally.communicators, ..Self::default() };
        let mut record = Record::default();
        let blocks = |ranks: [Rank; 2]| ranks.map(|rank| rank / block_of(size));
        for (item, amount) in tally.items {
            match item {
                Item::Call(function) => record.calls.push((functions[function].into(), amount)),
                Item::Message(class) => digest.messages.add(class, amount),
                Item::Collective(class) => digest.collectives.add(class, amount),
                Item::SentTo(peer) | Item::TakenFrom(peer) if peer >= size => {
                    digest.fabrics.add("to other jobs".into(), amount);
                }
                Item::SentTo(peer) => {
                    digest.fabrics.add(carrier(peer).into(), amount);
                    digest.traffic.add(blocks([rank, peer]), amount);
                    record.sent_to.push((peer, amount));
                }
                Item::TakenFrom(peer) => {
                    digest.fabrics.add(carrier(peer).into(), amount);
                    digest.traffic.add(blocks([peer, rank]), amount);
                }
                Item::WaitedFor(peer) if peer >= size || peer == rank => {}
                Item::WaitedFor(peer) => {
                    digest.waiting.add(blocks([rank, peer]), amount);
                    digest.blame.add(peer, amount);
                    record.waited += amount.nanoseconds;
                    record.waited_for.push((peer, amount));
                }
            }
        }
        record.calls.sort_by_key(|(_, amount)| Reverse(amount.nanoseconds));
        for peers in [&mut record.sent_to, &mut record.waited_for] {
            peers.sort_by_key(|&(peer, amount)| (Reverse((amount.nanoseconds, amount.bytes)), peer));
            peers.truncate(MOST_PEERS);
        }
        digest.ranks.push(record);
        digest
    }

    /// Takes in the ranks that come next.
    pub fn append(&mut self, other: Self) {
        self.ranks.extend(other.ranks);
        self.traffic.extend(other.traffic.0);
        self.waiting.extend(other.waiting.0);
        self.blame.extend(other.blame.0);
        self.messages.extend(other.messages.0);
        self.collectives.extend(other.collectives.0);
        other
            .communicators
            .0
            .into_iter()
            .for_each(|(kind, amount)| self.communicators.add_kind(kind, amount));
        self.fabrics.extend(other.fabrics.0);
        self.links.extend(other.links.0);
    }
}
