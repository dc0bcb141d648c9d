//! A rank's connections: how they begin and end, and what each notice from the carrier means for them.

use std::collections::{BTreeSet, HashMap};

use super::link::{Farewell, Link};
use super::meeting::{Door, Meeting, Visit};
use super::outlet::{HEADER, Holding, Outlet};
use super::reorder::Spares;
use super::{Carrier, Notice, Span, Work};
use crate::{Event, Rank, Sink, Token};

/// In ticks: how long a dial goes unanswered before that is said.
const SILENCE: u32 = 20;
/// How often it is said that an open link's work does not end. Only another fabric can tell why.
const STALL: u32 = 30;
/// How long a carrier may refuse an idle link. Some answer so, for ever, when they cannot reconnect.
const REFUSAL: u32 = 50;

/// What is kept of a peer between connections.
struct Acquaintance {
    door: Door,
    /// The number of its latest attempt that has been heard.
    attempt: u64,
}

pub struct Links<C: Carrier> {
    pub outlet: Outlet<C>,
    by_rank: Vec<Option<Box<Link>>>,
    known: HashMap<Rank, Acquaintance>,
    attempts: u64,
    /// The peers whose links may have something waiting.
    pub behind: Vec<Rank>,
    /// Work under way whose link is gone.
    pub orphans: usize,
    spares: Spares,
    /// What the next poll reports.
    events: Vec<(Rank, Event)>,
    pub failed: Vec<Token>,
    pub is_closing: bool,
}

impl<C: Carrier> Links<C> {
    pub fn new(outlet: Outlet<C>) -> Self {
        Self {
            by_rank: (0..outlet.job.size).map(|_| None).collect(),
            outlet,
            known: HashMap::new(),
            attempts: 0,
            behind: Vec::new(),
            orphans: 0,
            spares: Spares::default(),
            events: Vec::new(),
            failed: Vec::new(),
            is_closing: false,
        }
    }

    #[inline]
    pub fn get(&mut self, peer: Rank) -> Option<(&mut Link, &mut Outlet<C>)> {
        Some((self.by_rank.get_mut(peer as usize)?.as_deref_mut()?, &mut self.outlet))
    }

    pub fn door(&self, peer: Rank) -> Option<&Door> {
        self.known.get(&peer).map(|known| &known.door)
    }

    pub fn introduce(&mut self, peer: Rank, door: Door) {
        self.known.entry(peer).or_insert(Acquaintance { door, attempt: 0 }).door = door;
    }

    pub fn dial(&mut self, peer: Rank) {
        if self.get(peer).is_none() {
            self.begin(peer);
        }
        if let Some((link, _)) =
            self.get(peer).filter(|(link, _)| !link.meeting.is_open && link.unanswered.is_none())
        {
            (link.unanswered, link.meeting.owes_greeting) = (Some(0), true);
            self.catch_up(peer);
        }
    }

    fn begin(&mut self, peer: Rank) {
        let Some(&door) = self.door(peer) else { return };
        self.attempts += 1;
        let (doors, window) = ([&self.outlet.door, &door], self.outlet.carrier.profile().window);
        self.by_rank[peer as usize] =
            Some(Box::new(Link::new(peer, Meeting::new(self.attempts), doors, window)));
        if let Err(why) = self.outlet.carrier.reach(peer, door.address()) {
            self.break_off(peer, &why);
        }
    }

    /// Ends the link, but leaves the carrier's connection as it is.
    fn end(&mut self, peer: Rank) {
        if let Some(link) = self.by_rank[peer as usize].take() {
            self.orphans += link.under_way;
            self.failed.extend(link.dissolve(&mut self.outlet).iter().map(|copy| copy.token));
        }
    }

    pub fn sever(&mut self, peer: Rank) {
        self.end(peer);
        self.outlet.carrier.leave(peer);
        self.events.retain(|(concerned, _)| *concerned != peer);
    }

    #[cold]
    pub fn break_off(&mut self, peer: Rank, why: &str) {
        self.lose(peer, why);
        self.outlet.carrier.leave(peer);
    }

    fn lose(&mut self, peer: Rank, why: &str) {
        // A peer that has said goodbye may leave.
        if self.get(peer).is_some_and(|(link, _)| !link.has_heard_goodbye()) && !self.is_closing {
            self.events.push((peer, Event::Broken(format!("{}: {why}", self.outlet.carrier.profile().name))));
        }
        self.end(peer);
    }

    /// Ends every link and all work, for a carrier that has halted.
    pub fn end_all(&mut self) {
        (0..self.outlet.job.size).for_each(|peer| self.end(peer));
        for (_, holding) in self.outlet.posted.drain() {
            if let Holding::Copy(copy) = holding {
                self.failed.push(copy.token);
            }
        }
        self.known.clear();
        self.orphans = 0;
    }

    /// Remembers that `peer`'s link has something waiting. Says whether that is news.
    #[inline]
    pub fn list(&mut self, peer: Rank) -> bool {
        let is_news = self.get(peer).is_some_and(|(link, _)| !std::mem::replace(&mut link.is_listed, true));
        if is_news {
            self.behind.push(peer);
        }
        is_news
    }

    pub fn catch_up(&mut self, peer: Rank) {
        let Some((link, outlet)) = self.get(peer) else { return };
        match link.catch_up(outlet) {
            Ok(()) if link.is_behind() => _ = self.list(peer),
            Ok(()) => {}
            Err(why) => self.break_off(peer, &why),
        }
    }

    pub fn catch_up_with_all(&mut self) {
        let count = self.behind.len();
        for index in 0..count {
            let peer = self.behind[index];
            // A peer is there twice if its link was replaced while listed.
            if self.get(peer).is_some_and(|(link, _)| std::mem::take(&mut link.is_listed)) {
                self.catch_up(peer);
            }
        }
        self.behind.drain(..count);
    }

    pub fn tick(&mut self) {
        let is_carrier_idle = self.outlet.room() > self.outlet.posted.len();
        let busy = self.outlet.posted.iter().map(|(_, (owner, _))| owner.peer);
        for peer in BTreeSet::from_iter(busy.chain(self.behind.iter().copied())) {
            let Some((link, outlet)) = self.get(peer) else { continue };
            let (is_open, is_busy) = (link.meeting.is_open, link.under_way > 0);
            link.refused += u32::from(is_open && !is_busy && is_carrier_idle);
            link.stalled += u32::from(is_open && is_busy);
            link.unanswered = link.unanswered.map(|ticks| ticks + 1);
            if link.refused > REFUSAL {
                self.break_off(peer, "the provider cannot get through");
            } else if link.stalled > STALL || link.unanswered.take_if(|ticks| *ticks > SILENCE).is_some() {
                link.stalled = 0;
                let text = format!("{}: no answer", outlet.carrier.profile().name);
                self.events.push((peer, Event::Silent(text)));
            }
        }
    }

    pub fn has_reports(&self) -> bool {
        !(self.events.is_empty() && self.failed.is_empty())
    }

    #[cold]
    pub fn report(&mut self, sink: &mut dyn Sink) {
        self.events.drain(..).for_each(|(peer, event)| sink.event(peer, event));
        self.failed.drain(..).for_each(|token| sink.failed(token));
    }

    #[inline]
    pub fn handle(&mut self, notice: Notice, sink: &mut dyn Sink) {
        match notice {
            Notice::Arrived { buffer, bytes: Span { start, len, .. } } => {
                // SAFETY: the carrier has filled the buffer, and leaves it alone until it is recycled.
                let bytes = unsafe { std::slice::from_raw_parts(start.as_ptr(), len) };
                self.receive(bytes.get(self.outlet.carrier.profile().prefix..).unwrap_or_default(), sink);
                self.outlet.carrier.recycle(buffer);
            }
            Notice::Finished(work) => self.finish(work, None, sink),
            Notice::Failed(work, why) => self.finish(work, Some(&why), sink),
            Notice::Lost(peer, why) => self.lose(peer, &why),
            Notice::Replaced(peer) => self.begin_again(peer),
        }
    }

    #[cold]
    fn begin_again(&mut self, peer: Rank) {
        self.end(peer);
        self.begin(peer);
        self.list(peer);
    }

    #[inline]
    fn receive(&mut self, whole: &[u8], sink: &mut dyn Sink) {
        let Some((header, body)) = whole.split_first_chunk::<HEADER>() else { return };
        let [peer, session]: [u32; 2] = bytemuck::cast(*header);
        if session == 0 {
            return self.welcome(body, sink);
        }
        let Some((link, _)) = self.get(peer).filter(|(link, _)| link.meeting.session == session) else {
            return;
        };
        if !link.meeting.is_open {
            // The session is made from this end's nonce, so it proves as much as the greeting it overtook.
            self.open(peer, sink);
        }
        let Some(link) = &mut self.by_rank[peer as usize] else { return };
        if link.receive(body, &mut self.spares, sink).is_none() {
            self.break_off(peer, "it delivered garbled data");
        } else if link.is_behind() {
            self.list(peer);
        }
    }

    #[cold]
    fn welcome(&mut self, body: &[u8], sink: &mut dyn Sink) {
        let Some(visit) = Visit::verified(&self.outlet.job, body) else { return };
        let peer = visit.name().rank;
        if !visit.door.matches(&self.outlet.door) {
            return;
        }
        let known = self.known.entry(peer).or_insert(Acquaintance { door: visit.door, attempt: 0 });
        if visit.attempt < known.attempt {
            return;
        }
        known.attempt = visit.attempt;
        if self.get(peer).map_or(visit.is_asking(), |(link, _)| link.meeting.is_superseded_by(&visit)) {
            self.begin_again(peer);
        }
        if self.get(peer).is_some_and(|(link, _)| link.meeting.hear(&visit) && !link.meeting.is_open) {
            self.open(peer, sink);
        }
        self.list(peer);
    }

    #[cold]
    fn open(&mut self, peer: Rank, sink: &mut dyn Sink) {
        let Some((link, _)) = self.get(peer) else { return };
        (link.meeting.is_open, link.unanswered) = (true, None);
        self.events.push((peer, Event::Opened));
        self.report(sink);
    }

    #[inline]
    fn finish(&mut self, work: Work, failure: Option<&str>, sink: &mut dyn Sink) {
        let (owner, holding) = self.outlet.posted.remove(work as usize);
        let link = self.by_rank[owner.peer as usize].as_deref_mut();
        let mut link = link.filter(|link| link.meeting.attempt == owner.attempt);
        let is_orphan = link.is_none();
        if let Some(link) = &mut link {
            (link.under_way, link.stalled) = (link.under_way - 1, 0);
        }
        match (holding, link) {
            (Holding::Slot(slot), _) => self.outlet.give_back(slot),
            (Holding::Copy(rest), Some(link)) if failure.is_none() && rest.local.len > 0 => {
                link.copies.push_front(rest);
                self.list(owner.peer);
            }
            (Holding::Copy(rest), link) => {
                if let Some(link) = link {
                    link.unfinished_copies -= 1;
                }
                if failure.is_none() && rest.local.len == 0 {
                    sink.completed(rest.token);
                } else {
                    self.failed.push(rest.token);
                }
            }
        }
        match failure {
            _ if is_orphan => self.orphans -= 1,
            Some(why) => self.break_off(owner.peer, why),
            None => {}
        }
    }

    /// Has every link say goodbye. Says whether all have had their answer, or, if it `is_overdue`, need none.
    pub fn close(&mut self, is_overdue: bool) -> bool {
        self.is_closing = true;
        let mut all_closed = true;
        for peer in Vec::from_iter(self.known.keys().copied()) {
            let Some((link, _)) = self.get(peer) else { continue };
            let (has_said, has_heard) = (link.farewell == Farewell::Said, link.has_heard_goodbye());
            if !link.meeting.is_open {
                // A peer that has greeted this rank may be open already, and wait for a goodbye.
                all_closed &= link.meeting.session == 0 || is_overdue;
                continue;
            }
            // The peer may have left before the carrier could tell that the goodbye had reached it.
            let is_idle = link.under_way == 0 && !link.has_unposted();
            all_closed &= has_said && has_heard && is_idle || is_overdue && (has_said || has_heard);
            if link.farewell == Farewell::Unsaid {
                link.farewell = Farewell::Due;
                self.catch_up(peer);
            }
        }
        all_closed
    }
}
