//! Carries the proof's waves between the ranks themselves, where there is no `mpiexec` to do it.
//!
//! They go down and up a tree. `MPI_Finalize` meets over the same one, so they need no connection that the job
//! would not have made, and none is first made to a rank that has left.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use weft_fabrics::{Network, PACKET_HEADER};
use weft_watch::{Ask, Finding, Judge, Sum, decode, encode};

use crate::protocol::wire::{self, Header};
use crate::runtime::Bell;
use crate::{Buffer, Engine, Envelope, Lane, Mode, Rank, Request, Result};

const FANOUT: usize = 16;
/// Every fabric takes a packet of this many bytes and a header.
const PIECE: usize = 1024 - PACKET_HEADER;
/// That of a collective call, on no communicator.
pub(super) const LEAVING: u64 = u64::MAX;

static HAS_MAIL: AtomicBool = AtomicBool::new(false);

/// Whether a packet has come since the last call. It takes no lock.
pub(super) fn has_mail() -> bool {
    HAS_MAIL.swap(false, SeqCst)
}

/// A rank's place in a tree that joins the ranks of each node, and the first ranks of all nodes.
pub(super) struct Family {
    parent: Option<Rank>,
    children: Vec<Rank>,
}

impl Family {
    pub fn new(rank: Rank, size: u32, node_of: impl Fn(Rank) -> Rank) -> Self {
        let mut family = Self { parent: None, children: Vec::new() };
        let mates = Vec::from_iter((0..size).filter(|&other| node_of(other) == node_of(rank)));
        for heap in [mates, Vec::from_iter((0..size).filter(|&other| node_of(other) == other))] {
            if let Ok(place) = heap.binary_search(&rank) {
                family.parent = family.parent.or(place.checked_sub(1).map(|before| heap[before / FANOUT]));
                family.children.extend(heap.iter().skip(place * FANOUT + 1).take(FANOUT));
            }
        }
        family
    }

    pub fn of(engine: &Engine) -> Self {
        Self::new(engine.rank(), engine.size(), |rank| engine.node_of(rank))
    }
}

/// Returns once every rank has called it. No call of the program's can be taken for it.
pub(crate) fn meet_to_leave(engine: &Engine) -> Result<()> {
    let Family { parent, children } = Family::of(engine);
    let from = |rank: Rank| Envelope { context: LEAVING, source: rank as i32, tag: 0 };
    let finish =
        |requests: Result<Vec<_>>| requests?.into_iter().try_for_each(|it| engine.wait(it).ok().map(drop));
    let hear = |ranks: &[Rank]| {
        finish(ranks.iter().map(|&it| engine.lock().irecv(from(it), Buffer::EMPTY)).collect())
    };
    let tell = |ranks: &[Rank]| {
        let send = |&rank| engine.lock().isend(rank, from(engine.rank()), Buffer::EMPTY, Mode::Ready);
        finish(ranks.iter().map(send).collect())
    };
    hear(&children)?;
    tell(parent.as_slice())?;
    hear(parent.as_slice())?;
    tell(&children)
}

/// The proof's packets that a lane has received.
#[derive(Default)]
pub(crate) struct Mailbox {
    packets: Vec<(Rank, Vec<u8>)>,
    /// How many of them count in `own`.
    weighed: usize,
    /// What the proof has added to the lane's tally.
    pub(super) own: [u64; 2],
    pub(super) bell: Option<Arc<Bell>>,
}

impl Mailbox {
    #[cold]
    pub fn deliver(&mut self, peer: Rank, packet: &[u8]) {
        self.packets.push((peer, packet.into()));
        HAS_MAIL.store(true, SeqCst);
        self.bell.as_ref().inspect(|bell| bell.ring());
    }

    pub(super) fn weigh(&mut self, network: &Network) {
        for (peer, packet) in &self.packets[std::mem::replace(&mut self.weighed, self.packets.len())..] {
            self.own[1] += network.weight(*peer, packet.len());
        }
    }
}

pub(super) struct Relay {
    family: Family,
    /// Only the root has one.
    judge: Option<Judge>,
    /// The wave under way here, and the answers to it so far with their number.
    ask: Ask,
    sum: Sum,
    answers: usize,
    /// Pieces of letters, each with whether it is a last one.
    outbox: VecDeque<(Rank, Vec<u8>, bool)>,
    unfinished: HashMap<Rank, Vec<u8>>,
    pub finding: Option<Finding>,
}

impl Relay {
    pub fn new(family: Family, size: u32) -> Self {
        let judge = family.parent.is_none().then(|| Judge::new(size));
        let (sum, outbox, unfinished) = Default::default();
        Self { family, judge, ask: Ask::FIRST, sum, answers: 0, outbox, unfinished, finding: None }
    }

    /// Connects to a parent on another node now. A first call to one that a debugger has stopped would time out.
    pub fn greet(&mut self, is_far: impl Fn(Rank) -> bool) {
        self.outbox.extend(self.family.parent.filter(|&it| is_far(it)).map(|it| (it, Vec::new(), false)));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.judge.as_ref()?.deadline()
    }

    pub fn has_backlog(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Takes this rank's own answer. Only now do its children hear of the wave, so a busy job is not troubled.
    pub fn answer(&mut self, own: Sum, now: Instant) {
        if self.ask != Ask::FIRST {
            let letter = encode(&self.ask);
            self.family.children.clone().into_iter().for_each(|child| self.post(child, &letter));
        }
        self.add(own, now);
    }

    fn add(&mut self, part: Sum, now: Instant) {
        self.sum.add(part);
        self.answers += 1;
        if self.answers > self.family.children.len() {
            let sum = std::mem::take(&mut self.sum);
            self.answers = 0;
            if let Some(parent) = self.family.parent {
                self.post(parent, &encode(&sum));
            } else if let Some(judge) = &mut self.judge {
                self.finding = judge.hear(sum, now);
            }
        }
    }

    fn post(&mut self, peer: Rank, letter: &[u8]) {
        let (pieces, count) = (letter.chunks(PIECE), letter.len().div_ceil(PIECE));
        self.outbox.extend((1..).zip(pieces).map(|(number, piece)| (peer, piece.into(), number == count)));
    }

    /// Takes in what has come and sends what it can. Returns a new question for this rank.
    pub fn exchange(&mut self, lane: &mut Lane, now: Instant) -> Option<Ask> {
        let mailbox = &mut lane.protocol.mailbox;
        mailbox.weigh(&lane.network);
        mailbox.weighed = 0;
        let mut asked = None;
        for (peer, packet) in std::mem::take(&mut mailbox.packets) {
            let Some((Header { amount: is_last, .. }, piece)) = wire::parse(&packet) else { continue };
            self.unfinished.entry(peer).or_default().extend(piece);
            match (is_last != 0).then(|| self.unfinished.remove(&peer)).flatten() {
                Some(letter) if Some(peer) == self.family.parent => asked = decode(&letter),
                Some(letter) => decode(&letter).into_iter().for_each(|part| self.add(part, now)),
                None => {}
            }
        }
        while self.outbox.front().is_some_and(|(peer, piece, is_last)| send(lane, *peer, piece, *is_last)) {
            self.outbox.pop_front();
        }
        asked.or_else(|| self.judge.as_mut()?.due(now)).inspect(|&ask| self.ask = ask)
    }
}

fn send(lane: &mut Lane, peer: Rank, piece: &[u8], is_last: bool) -> bool {
    let Lane { protocol, network, .. } = lane;
    // SAFETY: the bytes are copied before this returns.
    let (bytes, header) =
        (unsafe { Buffer::reading(piece) }, Header::new(wire::WAVE, Request::SENT, is_last.into()));
    let is_sent = protocol.peers.connect(network, peer).is_ok()
        && wire::send_with(network, peer, header, (bytes.view(), 0, piece.len()), false);
    if is_sent {
        protocol.mailbox.own[0] += network.weight(peer, PACKET_HEADER + piece.len());
    }
    is_sent
}
