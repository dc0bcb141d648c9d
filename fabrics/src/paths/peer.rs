//! What is known of one peer: the ways to it, how far its connection has come, and its traffic.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::Duration;

use super::journal::Journal;
use super::note::Note;
use crate::{Limits, Rank};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Link {
    #[default]
    Closed,
    Dialling,
    /// Still dialling, after some time with no answer.
    Silent,
    Open,
}

/// One fabric, as a way to the peer.
#[derive(Default)]
pub struct Way {
    /// `None` until the peer's card is read, and if it rules the fabric out.
    pub limits: Option<Limits>,
    pub link: Link,
    pub abandoned: bool,
    /// What has gone wrong since traffic last flowed, or rules the fabric out.
    pub trouble: Option<String>,
}

/// A wait for the current way to open.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Search {
    pub after_break: bool,
    /// When later ways began to be tried too.
    pub doubted: Option<Duration>,
    /// When to settle for a later way that has opened.
    pub deadline: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Stage {
    #[default]
    Idle,
    /// Waits for another connection to close.
    Queued,
    Seeking(Search),
    Up,
    /// Has proposed to close the connection.
    Parking,
    /// Has agreed to close it, and will once the answer has had time to arrive.
    Parked(Option<Duration>),
    /// No way is left, since the time given.
    Lost(Duration),
}

/// The peer's traffic to this rank.
#[derive(Default)]
pub struct Inflow {
    /// The fabric whose packets and streams need only be counted.
    pub express: Option<u8>,
    /// The stamp on the peer's good regions, once it has started on the current connection.
    pub stamp: Option<u8>,
    pub delivered: u64,
    /// What has been delivered since the last acknowledgement, by weight.
    pub due: usize,
    pub asked: bool,
    /// How many positions are yet to come that were delivered over an earlier connection.
    pub repeats: u64,
    /// The note that says what the next packet is.
    pub heading: Option<Note>,
    pub parts: Vec<u8>,
}

impl Inflow {
    #[inline(always)]
    pub fn count(&mut self, positions: usize, weight: usize) {
        self.delivered += positions as u64;
        self.due += positions * weight;
    }
}

#[derive(Default)]
pub struct Peer {
    /// Packets up to this length go straight to the fabric. Zero unless all before them have.
    pub express: usize,
    pub current: usize,
    /// An acknowledgement of this much goes along with other traffic.
    pub ack_in_passing: usize,
    /// What had been delivered from the peer when a stream was last posted to it.
    pub heard_at_stream: Option<u64>,
    pub journal: Journal,
    pub inflow: Inflow,
    /// The position that has been posted or queued, while `express` is zero.
    pub sent: u64,
    /// Notes, and the packets that they head.
    pub queue: VecDeque<Vec<u8>>,
    pub stage: Stage,
    pub ways: Box<[Way]>,
    pub introduced: bool,
    /// Counts connections, so that a region exposed for one is not used over another.
    pub serial: u8,
    /// Breaks in a row with nothing acknowledged between them.
    pub strikes: u8,
    /// A stall that the current fabric has just reported, and when it last did.
    pub stall: Option<String>,
    pub last_stall: Option<Duration>,
    /// Whether the traffic has lost a connection since it last flowed.
    pub broken: bool,
    /// The fabric whose limits the caller knows.
    pub announced: usize,
    /// Streams, reads and writes that a fabric has not finished.
    pub posts: usize,
    /// The end of the journal when an acknowledgement was last asked for.
    pub asked_at: u64,
    /// When to send something again, to find out whether an awaited answer can still come.
    pub reminder: Option<Duration>,
    pub said_bye: bool,
    pub heard_bye: bool,
    /// The traffic both ways, and when it was first seen to stand there.
    pub last_seen: (u64, Duration),
    /// What the peer adds to the totals of its [`super::Paths`].
    pub counted: Totals,
    pub restless: bool,
    pub in_rotation: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub connections: usize,
    /// The connections that are being closed.
    pub parting: usize,
    pub journal_memory: usize,
}

impl Peer {
    /// Three bits of fabric and five of serial.
    pub fn stamp(&self) -> u8 {
        self.serial << 3 | self.current as u8
    }

    /// Where a packet goes, if it can go from there straight to the fabric.
    #[inline(always)]
    pub fn express_slot(&mut self, len: usize) -> Option<NonNull<u8>> {
        if len <= self.express { self.journal.slot(len) } else { None }
    }

    pub fn has_started(&self) -> bool {
        matches!(self.stage, Stage::Up | Stage::Parking | Stage::Parked(_))
    }

    /// Asks for a connection, unless there is one or a search for one.
    pub fn seek(&mut self) {
        if matches!(self.stage, Stage::Idle | Stage::Queued | Stage::Lost(_)) {
            self.stage = Stage::Seeking(Search::default());
        }
    }

    /// Forgets all that belongs to the current connection.
    pub fn hang_up(&mut self, next: Stage) {
        self.stage = next;
        self.serial = self.serial.wrapping_add(1);
        (self.express, self.said_bye, self.reminder, self.asked_at) = (0, false, None, 0);
        (self.stall, self.last_stall) = (None, None);
        self.queue.clear();
        self.inflow = Inflow { delivered: self.inflow.delivered, ..Inflow::default() };
    }

    /// Sends all that follows through the queue or from the journal.
    pub fn leave_express(&mut self) {
        if std::mem::take(&mut self.express) > 0 {
            self.sent = self.journal.end();
        }
    }

    pub fn say(&mut self, note: Note) {
        self.leave_express();
        self.queue.push_back(note.encode());
    }

    /// The position to acknowledge, which the caller then does.
    pub fn receipt(&mut self) -> u64 {
        (self.inflow.due, self.inflow.asked) = (0, false);
        self.inflow.delivered
    }

    pub fn is_caught_up(&self) -> bool {
        self.express > 0 || self.queue.is_empty() && self.sent == self.journal.end()
    }

    /// Asks for an acknowledgement of all that has been sent, unless one is on its way. Says whether it did.
    pub fn ask(&mut self) -> bool {
        let needed = self.asked_at <= self.journal.start() && !self.journal.is_empty();
        if needed {
            self.asked_at = self.journal.end();
            self.say(Note::Ask);
        }
        needed
    }

    fn totals(&self) -> Totals {
        let is_open = self.ways[self.current].link == Link::Open;
        Totals {
            connections: (is_open || matches!(self.stage, Stage::Seeking(_))).into(),
            parting: matches!(self.stage, Stage::Parking | Stage::Parked(_)).into(),
            journal_memory: self.journal.memory(),
        }
    }
}

pub struct Peers {
    by_rank: Vec<Option<Box<Peer>>>,
    ways: usize,
    /// The ranks that have a record.
    pub known: Vec<Rank>,
    /// The ranks that the next poll attends to.
    pub restless: Vec<Rank>,
    pub totals: Totals,
}

impl Peers {
    pub fn new(size: u32, ways: usize) -> Self {
        let by_rank = Vec::from_iter((0..size).map(|_| None));
        Self { by_rank, ways, known: Vec::new(), restless: Vec::new(), totals: Totals::default() }
    }

    #[inline(always)]
    pub fn get(&mut self, rank: Rank) -> &mut Peer {
        #[cold]
        fn meet(rank: Rank, ways: usize, known: &mut Vec<Rank>) -> Box<Peer> {
            known.push(rank);
            Box::new(Peer { ways: (0..ways).map(|_| Way::default()).collect(), ..Peer::default() })
        }
        self.by_rank[rank as usize].get_or_insert_with(|| meet(rank, self.ways, &mut self.known))
    }

    #[inline(always)]
    pub fn if_known(&mut self, rank: Rank) -> Option<&mut Peer> {
        self.by_rank.get_mut(rank as usize)?.as_deref_mut()
    }

    /// The peer, listed for the next poll.
    pub fn stir(&mut self, rank: Rank) -> &mut Peer {
        if !std::mem::replace(&mut self.get(rank).restless, true) {
            self.restless.push(rank);
        }
        self.get(rank)
    }

    pub fn recount(&mut self, rank: Rank) {
        let peer = self.get(rank);
        let new = peer.totals();
        let (old, sum) = (std::mem::replace(&mut peer.counted, new), &mut self.totals);
        sum.connections = sum.connections + new.connections - old.connections;
        sum.parting = sum.parting + new.parting - old.parting;
        sum.journal_memory = sum.journal_memory + new.journal_memory - old.journal_memory;
    }
}
