//! Finds the best way to a peer that a handshake crosses.
//!
//! A dial that has no answer proves nothing, since the peer may be stopped. So the next fabric is dialled
//! too, and only if the peer answers there, and still not here, is the first given up.

use std::ops::Range;
use std::time::Duration;

use super::Paths;
use super::hear::witness;
use super::note::Note;
use super::peer::{Link, Search, Stage};
use crate::{Event, Fault, Rank};

/// How long a peer that has shown itself alive has to answer on a better way: more if it was slow to.
const GRACE: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(3));
/// When no other fabric can ask the peer, and nothing has failed, silence is borne for this many time-outs.
const PATIENCE: u32 = 10;
/// How long a peer is unreachable before that ends the job. Its own call may yet come, or the job's end.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// Reports of a stall that come this close together are of the same one.
const SAME_STALL: Duration = Duration::from_secs(5);

impl Paths {
    /// Reads the peer's cards, the first time.
    pub(super) fn introduce(&mut self, rank: Rank) -> Result<(), Fault> {
        let peer = self.peers.get(rank);
        if peer.introduced {
            return Ok(());
        }
        let cards = self.world.cards(rank)?;
        for ((way, carrier), card) in peer.ways.iter_mut().zip(&mut self.carriers).zip(cards) {
            match card.map(|card| carrier.fabric.connect(rank, &card)) {
                Some(Ok(limits)) => way.limits = Some(limits),
                Some(Err(fault)) => way.trouble = Some(fault.to_string()),
                None => {}
            }
        }
        peer.introduced = true;
        Ok(())
    }

    /// The first fabric from `first` on that may still reach the peer.
    pub(super) fn usable(&mut self, rank: Rank, first: usize) -> Option<usize> {
        let ways = &self.peers.get(rank).ways;
        (first..ways.len())
            .find(|&at| ways[at].limits.is_some() && !ways[at].abandoned && self.carriers[at].fault.is_none())
    }

    /// Takes a search as far as it goes now. Returns when it must be taken further without an event.
    pub(super) fn search(&mut self, rank: Rank, mut search: Search) -> Option<Duration> {
        if let Err(fault) = self.introduce(rank) {
            self.fault.get_or_insert(fault);
        }
        let current = self.peers.get(rank).current;
        let Some(best) = self.usable(rank, current) else {
            self.sever(rank, 0..current);
            let now = self.world.now();
            self.peers.get(rank).hang_up(Stage::Lost(now));
            return Some(now + LAST_CHANCE);
        };
        if best != current {
            let peer = self.peers.get(rank);
            search = Search::default();
            peer.hang_up(Stage::Seeking(search));
            (peer.current, peer.strikes) = (best, 0);
        }
        self.sever(rank, 0..best);
        self.cap = self.cap.min(self.carriers[best].cap);
        match self.dial(rank, best) {
            Link::Open => self.start(rank),
            Link::Silent => return self.doubt(rank, search),
            _ if search.after_break => return self.doubt(rank, search),
            _ => {}
        }
        None
    }

    /// Dials later fabrics, and gives up the current one if they show that the peer is not to blame.
    fn doubt(&mut self, rank: Rank, mut search: Search) -> Option<Duration> {
        let (now, current) = (self.world.now(), self.peers.get(rank).current);
        let doubted = *search.doubted.get_or_insert(now);
        let witness = self.call_witness(rank);
        let peer = self.peers.get(rank);
        let has_failed = search.after_break || peer.ways[current..].iter().any(|way| way.abandoned);
        let deadline = match witness {
            Some(Link::Open) => {
                Some(*search.deadline.get_or_insert(now + (GRACE.0 + now - doubted).min(GRACE.1)))
            }
            None if peer.ways[current].link == Link::Silent => Some(match has_failed {
                true if self.closing => now,
                true => doubted + self.timeout,
                false => doubted + self.timeout * PATIENCE,
            }),
            _ => None,
        };
        peer.stage = Stage::Seeking(search);
        if deadline.is_some_and(|deadline| deadline <= now) {
            peer.ways[current].abandoned = true;
            return self.search(rank, search);
        }
        deadline
    }

    /// Gives up a connection that stays stalled while the peer answers a new one, or cannot be reached at all.
    pub(super) fn suspect(&mut self, rank: Rank, why: String) {
        let (now, peer) = (self.world.now(), self.peers.get(rank));
        let current = peer.current;
        let is_new = peer.last_stall.replace(now).is_none_or(|last| now > last + SAME_STALL);
        if is_new {
            self.sever(rank, current + 1..self.carriers.len());
        }
        let has_failed = self.peers.get(rank).ways[current + 1..].iter().any(|way| way.abandoned);
        if self.call_witness(rank).map_or(has_failed && !is_new, |link| link == Link::Open) {
            self.carriers[current].fabric.sever(rank);
            witness(self.peers.get(rank), current, Event::Broken(why));
            let peer = self.peers.get(rank);
            peer.ways[current].abandoned |= peer.broken;
        }
    }

    /// Dials the first later fabric that is not silent, and says how far that has come.
    fn call_witness(&mut self, rank: Rank) -> Option<Link> {
        let mut fabric = self.peers.get(rank).current;
        loop {
            fabric = self.usable(rank, fabric + 1)?;
            match self.dial(rank, fabric) {
                Link::Silent => {}
                link => return Some(link),
            }
        }
    }

    fn dial(&mut self, rank: Rank, fabric: usize) -> Link {
        let link = &mut self.peers.get(rank).ways[fabric].link;
        if *link == Link::Closed {
            *link = Link::Dialling;
            self.carriers[fabric].stands_by = false;
            self.carriers[fabric].fabric.dial(rank);
        }
        *link
    }

    /// Drops the connections and dials of some fabrics.
    pub(super) fn sever(&mut self, rank: Rank, fabrics: Range<usize>) {
        for fabric in fabrics {
            if std::mem::take(&mut self.peers.get(rank).ways[fabric].link) != Link::Closed {
                self.carriers[fabric].fabric.sever(rank);
            }
        }
    }

    /// Begins to use the current way, from the oldest traffic that the peer may lack.
    fn start(&mut self, rank: Rank) {
        let peer = self.peers.get(rank);
        (peer.stage, peer.sent) = (Stage::Up, peer.journal.start());
        peer.queue.push_front(Note::Start { position: peer.sent, stamp: peer.stamp() }.encode());
        peer.inflow.asked |= peer.inflow.delivered > 0;
        if !std::mem::replace(&mut peer.in_rotation, true) {
            self.rotation.push_back(rank);
        }
        let current = peer.current;
        if std::mem::replace(&mut peer.announced, current) != current {
            self.rerouted.push(rank);
        }
        let broken = std::mem::take(&mut peer.broken);
        if !broken {
            peer.ways[current].trouble = None;
        }
        let troubles = Vec::from_iter(peer.ways[..=current].iter_mut().map(|way| way.trouble.take()));
        if let Some((fabric, Some(why))) = troubles.into_iter().enumerate().find(|(_, why)| why.is_some()) {
            self.warn(rank, fabric, broken, &why);
        }
    }

    fn warn(&mut self, rank: Rank, fabric: usize, broken: bool, why: &str) {
        if self.closing || std::mem::replace(&mut self.carriers[fabric].warned, true) {
            return;
        }
        let (old, new) = (self.carriers[fabric].name, self.carriers[self.peers.get(rank).current].name);
        let (here, there) = (self.world.name(self.rank), self.world.name(rank));
        let text = match broken {
            true if old == new => {
                format!("{here} lost its {old} connection to {there} ({why}), and made a new one")
            }
            true => format!("{here} lost its {old} connection to {there} ({why}), and goes on over {new}"),
            false => format!("{here} cannot reach {there} over {old} ({why}), and uses {new}"),
        };
        self.world.warn(old, &text);
    }

    /// Ends the job if a peer has been lost for long. Returns when it will have been.
    pub(super) fn mourn(&mut self, rank: Rank, since: Duration) -> Option<Duration> {
        if self.world.now() < since + LAST_CHANCE {
            return Some(since + LAST_CHANCE);
        }
        if !self.closing && self.fault.is_none() {
            self.fault = Some(self.no_path(rank));
        }
        None
    }

    /// The launcher's report puts this rank and its host first.
    pub(super) fn no_path(&mut self, rank: Rank) -> Fault {
        let reasons = self.peers.get(rank).ways.iter().zip(&self.carriers).filter_map(|(way, carrier)| {
            let unopened = way.limits.is_none().then(|| "it is not open there".to_owned());
            let why = way.trouble.clone().or(carrier.fault.as_ref().map(Fault::to_string)).or(unopened)?;
            Some(format!("{}: {why}", carrier.name))
        });
        let reasons = Vec::from_iter(reasons).join("; ");
        Fault::Broken(format!("no path is left to {} ({reasons})", self.world.name(rank)))
    }
}
