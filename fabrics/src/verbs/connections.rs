//! The life of connections: dialling, answering, breaking and ending.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::Verbs;
use super::address::{Door, Pairing};
use super::completions::Victim;
use super::link::Link;
use super::meeting::{Dial, Meeting, Visit};
use super::queue_pair::QueuePair;
use super::sends::Sends;
use super::work::{LinkId, Work};
use crate::parcel::Window;
use crate::registration::explain;
use crate::{Event, Rank};

const SILENT_AFTER: Duration = Duration::from_secs(2);
/// A dial with no answer moves to other ports after this long, then after twice as long, and so on.
const MOVE_AFTER: Duration = Duration::from_millis(500);

/// Receive buffers kept for each connection, and for datagrams.
const RECEIVES_PER_LINK: usize = Window::SIZE + 8;
const SPARE_RECEIVES: usize = 16;

impl Verbs {
    pub(super) fn dial_main(&mut self, peer: Rank) {
        let (id, dial) = (LinkId::main(peer), Dial { since: Instant::now(), tries: 0, reported: false });
        match self.links.get(id) {
            Some(link) if link.open || link.meeting.dial.is_some() => return,
            Some(link) => {
                link.meeting.dial = Some(dial);
                link.meeting.hurry();
                self.meeting.insert(id);
            }
            None => self.try_ports(peer, dial),
        }
        self.greet();
    }

    /// Dials the ports that the main connection does not use, unless a connection to the peer has broken.
    pub(super) fn dial_extra(&mut self, peer: Rank, main: Pairing) {
        let pairing = main.opposite();
        if !self.broken.contains_key(&peer) && self.pairings(peer).contains(&pairing) {
            let dial = Dial { since: Instant::now(), tries: 0, reported: false };
            self.add(
                LinkId::new(peer, true),
                pairing,
                self.doors[&peer][usize::from(pairing.theirs)],
                Some(dial),
            );
            self.greet();
        }
    }

    pub(super) fn pairings(&self, peer: Rank) -> Vec<Pairing> {
        Pairing::all(&self.own_doors(), self.doors.get(&peer).map_or(&[], Vec::as_slice))
    }

    pub(super) fn own_doors(&self) -> Vec<Door> {
        self.porches.iter().map(|porch| porch.door).collect()
    }

    /// Starts the main connection on the best ports that the dial has not tried.
    fn try_ports(&mut self, peer: Rank, dial: Dial) {
        let mut pairings = self.pairings(peer);
        if let Some(broken) = self.broken.get(&peer) {
            pairings
                .sort_by_key(|it| u8::from(it.ours == broken.ours) + u8::from(it.theirs == broken.theirs));
        }
        let mut why = "no port reaches that rank".to_owned();
        pairings.retain(|pairing| {
            let rail = &self.rails[usize::from(pairing.ours)];
            rail.obstacle().map(|obstacle| why = format!("{}: {obstacle}", rail.port.name)).is_none()
        });
        match pairings.iter().cycle().nth(dial.tries as usize) {
            Some(&pairing) => self.add(
                LinkId::main(peer),
                pairing,
                self.doors[&peer][usize::from(pairing.theirs)],
                Some(dial),
            ),
            None => self.report(peer, Event::Broken(why)),
        }
    }

    fn add(&mut self, id: LinkId, pairing: Pairing, door: Door, dial: Option<Dial>) {
        let rail = &mut self.rails[usize::from(pairing.ours)];
        let make = || Ok((QueuePair::reliable(rail)?, Meeting::new(rail, door, dial)?));
        let (queue, meeting) =
            match make().or_else(|error| if self.exposures.drop_idle() { make() } else { Err(error) }) {
                Ok(made) => made,
                Err(error) => {
                    let why = format!("{}: cannot connect: {}", rail.port.name, explain(&error));
                    self.broken.insert(id.peer(), pairing);
                    if !id.is_extra() && dial.is_some() {
                        self.report(id.peer(), Event::Broken(why));
                    }
                    return;
                }
            };
        self.serial += 1;
        let sends = Sends::new(queue, Work::Send(id, self.serial));
        let name_there = LinkId::new(self.job.rank, id.is_extra());
        self.links.insert(id, Link::new(name_there, self.serial, pairing, sends, meeting));
        self.meeting.insert(id);
        if !id.is_extra() {
            // With too few buffers, senders are held back but nothing is lost.
            _ = rail.receives.grow(&rail.domain, SPARE_RECEIVES + self.links.len() * RECEIVES_PER_LINK);
        }
    }

    /// Sends the greetings that are due, and gives up ports that do not answer.
    pub(super) fn greet(&mut self) {
        let now = Instant::now();
        if self.next_greeting.is_some_and(|next| now < next) && self.meeting.is_empty() {
            return self.job.alarm.within(self.next_greeting.unwrap_or(now) - now);
        }
        self.next_greeting = None;
        for id in std::mem::take(&mut self.meeting).into_iter().chain(std::mem::take(&mut self.unanswered)) {
            if self.links.get(id).is_some_and(|link| link.meeting.due.is_some_and(|due| due <= now)) {
                self.judge_silence(id, now);
            }
            let Some(link) = self.links.get(id) else { continue };
            let (rail, porch) = (&mut self.rails[link.rail()], &mut self.porches[link.rail()]);
            if link.meeting.due.is_some_and(|due| due <= Instant::now())
                && let Err(error) = link.greet(&self.job, id, rail, porch)
            {
                self.lose(id, error);
            } else if let Some(due) = link.meeting.due {
                self.unanswered.insert(id);
                self.next_greeting = Some(self.next_greeting.map_or(due, |next| next.min(due)));
            }
        }
        // One that is due already waits for room.
        if let Some(next) = self.next_greeting {
            self.job.alarm.within(next.saturating_duration_since(now).max(Duration::from_millis(1)));
        }
    }

    fn judge_silence(&mut self, id: LinkId, now: Instant) {
        let Some(link) = self.links.get(id).filter(|link| !link.open) else { return };
        let (pairing, is_joined) = (link.pairing, link.meeting.theirs.is_some());
        let Some(dial) = &mut link.meeting.dial else { return };
        let waited = now.saturating_duration_since(dial.since);
        let is_news = waited >= SILENT_AFTER && !std::mem::replace(&mut dial.reported, true);
        let dial = *dial;
        if id.is_extra() {
            // It may yet open, if the peer was only stopped, but is no longer worth frequent greetings.
            link.meeting.dial.take_if(|_| is_news);
            return;
        }
        if is_news {
            let name = &self.rails[usize::from(pairing.ours)].port.name;
            self.report(id.peer(), Event::Silent(format!("{name}: no answer to the handshake")));
        }
        let patience = MOVE_AFTER.saturating_mul((2 << dial.tries.min(20)) - 1);
        if waited >= patience && !is_joined && self.pairings(id.peer()).len() > 1 {
            self.end(id);
            self.try_ports(id.peer(), Dial { tries: dial.tries + 1, ..dial });
        }
    }

    #[cold]
    pub(super) fn welcome(&mut self, rail: usize, visit: &Visit) {
        let (id, terms) = (visit.link(), &visit.terms);
        let pairing = Pairing { ours: rail as u8, theirs: terms.rail as u8 };
        if id.is_extra() && self.links.get(LinkId::main(id.peer())).is_none() {
            return;
        }
        let (mut dial, is_full) = (None, !id.is_extra() && self.links.len() >= self.most_links);
        let starts_afresh = match self.links.get(id) {
            None if is_full => return,
            None if visit.calls_for_a_link() => true,
            None => return,
            Some(link) => {
                let again = link.open.then(|| Dial { since: Instant::now(), tries: 0, reported: false });
                dial = again.or(link.meeting.dial);
                match link.meeting.theirs {
                    Some((_, serial)) if terms.serial < serial => return,
                    Some((_, serial)) => terms.serial > serial,
                    None if link.pairing == pairing => false,
                    // The two ends have dialled different ports, and the lower rank has its way.
                    None if self.job.rank < id.peer() && link.meeting.dial.is_some() => return,
                    None => true,
                }
            }
        };
        if starts_afresh {
            // The halves of a transfer succeed or fail together.
            match self.links.get(id) {
                Some(link) if id.is_extra() && link.is_copying() => {
                    return self.lose(id, "the peer has left it");
                }
                _ if id.is_extra() => self.end(id),
                _ => self.end_all(id.peer()),
            }
            self.add(id, pairing, terms.door, dial);
        }
        let Some(link) = self.links.get(id) else { return };
        match link.hear(&self.rails[rail], visit) {
            Ok(is_ready) => {
                self.meeting.insert(id);
                if is_ready {
                    self.open(id);
                }
            }
            Err(error) => self.lose(id, format!("cannot connect: {}", explain(&error))),
        }
    }

    #[cold]
    pub(super) fn open(&mut self, id: LinkId) {
        if self.links.get(id).is_some_and(|link| !std::mem::replace(&mut link.open, true)) && !id.is_extra() {
            self.report(id.peer(), Event::Opened);
        }
    }

    pub(super) fn check_events(&mut self) {
        for rail in 0..self.rails.len() {
            while let Some((victim, why)) = self.rails[rail].completions.next_mishap() {
                match victim {
                    Victim::QueuePair(queue) => self.lose_each(|link| link.sends.queue.is(queue), why),
                    Victim::Port => self.lose_each(|link| link.rail() == rail, why),
                    Victim::Device => self.lose_rail(rail, why),
                }
            }
        }
    }

    #[cold]
    pub(super) fn lose(&mut self, id: LinkId, why: impl Display) {
        let Some(link) = self.links.get(id) else { return };
        let why = format!("{}: {why}", self.rails[link.rail()].port.name);
        self.broken.insert(id.peer(), link.pairing);
        if id.is_extra() && !link.is_copying() || !link.open && link.meeting.dial.is_none() {
            return self.end(id);
        }
        self.end_all(id.peer());
        self.report(id.peer(), Event::Broken(why));
    }

    pub(super) fn lose_each(&mut self, is_hit: impl Fn(&Link) -> bool, why: impl Display) {
        for id in self.links.ids() {
            if self.links.get(id).is_some_and(|link| is_hit(link)) {
                self.lose(id, &why);
            }
        }
    }

    #[cold]
    pub(super) fn lose_rail(&mut self, rail: usize, why: impl Display) {
        self.rails[rail].failure.get_or_insert(why.to_string());
        self.lose_each(|link| link.rail() == rail, why);
    }

    /// Ends both connections to `peer`. Once their queue pairs are gone, so are its transfers.
    pub(super) fn end_all(&mut self, peer: Rank) {
        [false, true].into_iter().for_each(|is_extra| self.end(LinkId::new(peer, is_extra)));
        self.transfers.fail_all(peer);
    }

    fn end(&mut self, id: LinkId) {
        if let Some(link) = self.links.remove(id) {
            self.polled.retain(|&other| other != id);
            let rail = &mut self.rails[link.rail()];
            link.end(rail);
        }
    }

    fn report(&mut self, peer: Rank, event: Event) {
        self.events.push((peer, event));
    }
}
