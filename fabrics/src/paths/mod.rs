//! All network fabrics as one: chooses a path to each peer, moves to another when it breaks, and closes
//! idle ones. `docs/wire-protocol.md` describes what the two ends say.
//!
//! Everything sent stays in a journal until the peer has delivered it. Each connection begins by naming a
//! position in that journal, and the receiver drops what it has had. So a connection may be cut at any
//! moment, by either end, and nothing is lost, doubled or reordered.

mod choose;
mod direct;
mod hear;
mod journal;
mod life;
mod note;
mod park;
mod peer;
mod posts;
mod send;

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::time::Duration;

use self::hear::Ear;
pub(crate) use self::journal::span;
use self::note::Note;
use self::peer::{Link, Peers, Stage};
use self::posts::Posts;
use crate::{Event, Fabric, Fault, Rank, Sink};

/// A receiver acknowledges unasked when this much has come.
const ACK_EVERY: usize = 256 << 10;
/// Packets count for more than streamed bytes, because the sender holds a copy of them.
const PACKET_WEIGHT: usize = 2;
/// How soon a post that a fabric has no room for is tried again, if the program makes no further call.
const RETRY: Duration = Duration::from_millis(10);
/// How often a rank that awaits an answer sends something, since only a sender learns of a broken path.
const REMINDER: Duration = Duration::from_secs(1);
/// A fabric that has only stood by is polled once in this many polls, and after a sleep.
const STANDBY_POLLS: u8 = 16;

/// What lies outside the fabrics: the launcher and the clock.
pub trait World: Send {
    /// For each of this rank's fabrics, the card that `peer` has published, if it has that fabric too.
    fn cards(&mut self, peer: Rank) -> Result<Vec<Option<Vec<u8>>>, Fault>;
    /// A rank and its host, as messages name them.
    fn name(&mut self, rank: Rank) -> String;
    fn warn(&mut self, topic: &str, text: &str);
    fn now(&self) -> Duration;
    fn wake_within(&self, delay: Duration);
}

struct Carrier {
    name: &'static str,
    fabric: Box<dyn Fabric>,
    /// Why the whole fabric has stopped working.
    fault: Option<Fault>,
    warned: bool,
    /// It is not the best, and has neither dialled nor been called.
    stands_by: bool,
    leaves_slots_intact: bool,
    cap: usize,
}

pub struct Paths {
    peers: Peers,
    /// Best first.
    carriers: Vec<Carrier>,
    posts: Posts,
    draft: Option<send::Draft>,
    rank: Rank,
    world: Box<dyn World>,
    /// The next poll has work that no fabric knows of.
    has_chores: bool,
    /// How many polls pass before the next that takes in every fabric.
    brief_polls: u8,
    /// How long a host may be silent.
    timeout: Duration,
    rerouted: Vec<Rank>,
    /// The lowest cap on connections among the fabrics that have been used.
    cap: usize,
    /// Peers that wait for room under the cap, and when one last got it.
    waiting: VecDeque<Rank>,
    last_admission: Duration,
    /// Connected peers, in the order in which they are considered for closing.
    rotation: VecDeque<Rank>,
    /// The last of the known peers whose journal was looked at for memory.
    thrift_hand: usize,
    closing: bool,
    /// Every peer has what it needs, and the fabrics are closing.
    left: bool,
    fault: Option<Fault>,
}

impl Paths {
    pub fn new(
        rank: Rank,
        size: u32,
        fabrics: Vec<(&'static str, Box<dyn Fabric>)>,
        world: Box<dyn World>,
    ) -> Self {
        assert!(fabrics.len() <= 8, "a stamp has three bits for the fabric");
        let cap = weft_settings::CONNECTIONS.get().map(|cap| cap.max(1) as usize);
        let carrier = |(place, (name, mut fabric)): (usize, (_, Box<dyn Fabric>))| {
            let mut footprint = fabric.footprint();
            footprint.connections = cap.unwrap_or(footprint.connections);
            fabric.limit_callers(footprint.most_connections());
            let leaves_slots_intact = fabric.leaves_slots_intact();
            Carrier {
                name,
                fabric,
                fault: None,
                warned: false,
                stands_by: place > 0,
                leaves_slots_intact,
                cap: footprint.connections,
            }
        };
        Self {
            peers: Peers::new(size, fabrics.len()),
            carriers: fabrics.into_iter().enumerate().map(carrier).collect(),
            posts: Posts::default(),
            draft: None,
            rank,
            world,
            has_chores: false,
            brief_polls: 0,
            timeout: weft_settings::HOST_TIMEOUT.get(),
            rerouted: Vec::new(),
            cap: usize::MAX,
            waiting: VecDeque::new(),
            last_admission: Duration::ZERO,
            rotation: VecDeque::new(),
            thrift_hand: 0,
            closing: false,
            left: false,
            fault: None,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.carriers.iter().map(|carrier| carrier.name)
    }

    /// The fabric that leads to a peer, or would be tried first.
    pub fn name_of_way(&mut self, rank: Rank) -> &'static str {
        self.carriers[self.peers.get(rank).current].name
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.carriers.iter().filter_map(|carrier| carrier.fabric.descriptor())
    }

    /// For each peer below `ranks`, the positions sent to it and delivered from it.
    pub(crate) fn tallies(&mut self, ranks: Rank) -> impl Iterator<Item = [u64; 2]> {
        (0..ranks)
            .filter_map(|rank| self.peers.if_known(rank).map(|it| [it.journal.end(), it.inflow.delivered]))
    }

    /// The place of the best fabric that may still reach the peer.
    pub fn best_way(&mut self, rank: Rank) -> Result<Option<usize>, Fault> {
        self.introduce(rank)?;
        let current = self.peers.get(rank).current;
        Ok(self.usable(rank, current))
    }

    /// Polls every fabric. Returns whether anything moved.
    #[inline(never)]
    pub fn deliver(&mut self, sink: &mut (impl Sink + ?Sized)) -> Result<bool, Fault> {
        let mut moved = false;
        let is_brief = self.brief_polls > 0;
        self.brief_polls = if is_brief { self.brief_polls } else { STANDBY_POLLS } - 1;
        for fabric in 0..self.carriers.len() {
            let carrier = &mut self.carriers[fabric];
            if is_brief && carrier.stands_by {
                continue;
            }
            let (peers, posts, fault) = (&mut self.peers, &mut self.posts, &mut self.fault);
            match carrier.fabric.poll(&mut Ear { fabric, peers, posts, fault, sink, offered: 0 }) {
                Ok(true) => (moved, carrier.stands_by) = (true, false),
                Ok(false) => {}
                Err(fault) => self.lose_fabric(fabric, fault),
            }
        }
        if self.has_chores || !self.peers.restless.is_empty() || self.is_crowded() {
            moved |= self.do_chores();
            for (token, succeeded) in self.posts.ended.drain(..) {
                if succeeded {
                    sink.completed(token)
                } else {
                    sink.failed(token)
                }
                moved = true;
            }
            self.rerouted.drain(..).for_each(|rank| sink.rerouted(rank));
        }
        self.fault.take().map_or(Ok(moved), Err)
    }

    fn do_chores(&mut self) -> bool {
        let mut moved = false;
        let count = self.peers.restless.len();
        for index in 0..count {
            let rank = self.peers.restless[index];
            self.peers.get(rank).restless = false;
            self.end_loans(rank);
            moved |= self.tend(rank);
        }
        self.peers.restless.drain(..count);
        if self.is_crowded() && !self.left {
            self.make_room();
        }
        self.has_chores = false;
        moved
    }

    /// Does all that can be done for a peer now, and lists it if more is to come. Returns whether
    /// anything went.
    fn tend(&mut self, rank: Rank) -> bool {
        let peer = self.peers.get(rank);
        if peer.heard_bye || self.left {
            peer.leave_express();
            peer.journal.trim(peer.journal.end(), |post| self.posts.release(post));
        }
        let deadline = if self.left { None } else { self.advance(rank) };
        let moved = !self.left && self.peers.get(rank).has_started() && self.pump(rank);
        let thrifty = self.peers.totals.journal_memory >= send::THRIFTY;
        let peer = self.peers.get(rank);
        if thrifty || peer.stage == Stage::Idle {
            peer.journal.shrink();
        }
        let stalled =
            !peer.queue.is_empty() || peer.stage == Stage::Up && peer.express == 0 && !peer.heard_bye;
        let delay = deadline.map(|deadline| deadline.saturating_sub(self.world.now()));
        if let Some(delay) = delay.into_iter().chain(stalled.then_some(RETRY)).min() {
            self.world.wake_within(delay);
            self.peers.stir(rank);
        }
        self.peers.recount(rank);
        self.has_chores |= !self.posts.ended.is_empty() || !self.rerouted.is_empty() || self.fault.is_some();
        moved
    }

    /// Takes a peer's connection to its next stage. Returns when to do so again without an event.
    fn advance(&mut self, rank: Rank) -> Option<Duration> {
        if let Some(why) = self.peers.get(rank).stall.take() {
            self.suspect(rank, why);
        }
        if let Stage::Parked(until) = self.peers.get(rank).stage
            && let Some(until) = self.linger(rank, until)
        {
            return Some(until);
        }
        if !self.peers.get(rank).journal.is_empty() {
            self.want(rank);
        }
        let peer = self.peers.get(rank);
        match peer.stage {
            // Once more if the search has ended, for the timer of the stage that follows.
            Stage::Seeking(search) => self
                .search(rank, search)
                .or_else(|| (self.peers.get(rank).stage == Stage::Up).then(|| self.advance(rank))?),
            Stage::Lost(since) => self.mourn(rank, since),
            Stage::Parking => self.remind(rank),
            // A peer that loses the connection before it has heard anything does not call back.
            Stage::Up if peer.inflow.stamp.is_none() && !peer.heard_bye => self.remind(rank),
            Stage::Up if self.closing && !peer.journal.is_empty() => self.remind(rank),
            _ => {
                let current = peer.current;
                self.sever(rank, 0..current);
                None
            }
        }
    }

    fn remind(&mut self, rank: Rank) -> Option<Duration> {
        let (now, peer) = (self.world.now(), self.peers.get(rank));
        if peer.reminder.take_if(|due| *due <= now).is_some() && peer.queue.is_empty() {
            peer.say(Note::Ask);
        }
        Some(*peer.reminder.get_or_insert(now + REMINDER))
    }

    #[cold]
    fn lose_fabric(&mut self, fabric: usize, fault: Fault) {
        if self.carriers[fabric].fault.replace(fault.clone()).is_some() {
            return;
        }
        for rank in self.peers.known.clone() {
            if self.peers.get(rank).ways[fabric].link != Link::Closed {
                self.carriers[fabric].fabric.sever(rank);
                hear::witness(self.peers.stir(rank), fabric, Event::Broken(fault.to_string()));
            }
        }
        if !self.closing && self.carriers.iter().all(|carrier| carrier.fault.is_some()) {
            self.fault = Some(fault);
        }
    }

    /// Steps towards closing: first until every peer has all that it needs, then through the fabrics.
    fn take_leave(&mut self) -> bool {
        if !std::mem::replace(&mut self.closing, true) {
            self.peers.known.clone().into_iter().for_each(|rank| _ = self.tend(rank));
        }
        self.left = self.left
            || (0..self.peers.known.len()).all(|index| {
                let peer = self.peers.get(self.peers.known[index]);
                matches!(peer.stage, Stage::Lost(_)) || peer.journal.is_empty() && peer.queue.is_empty()
            });
        let working = self.carriers.iter_mut().filter(|carrier| self.left && carrier.fault.is_none());
        working.map(|carrier| carrier.fabric.close()).filter(|closed| !closed).count() == 0 && self.left
    }
}
