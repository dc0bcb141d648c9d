//! All of a rank's connections: which to write, which to read directly, and how they end.

use std::fmt::Display;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem};

use rustix::event::epoll::EventFlags;

use super::HOLD;
use super::inbox::{self, Ending};
use super::link::Link;
use super::lobby::Outcome;
use crate::greeting::Name;
use crate::watcher::Watcher;
use crate::{Fault, Job, Rank, Sink, Token};

/// The most links read directly on every poll. That saves a system call for each message, and the
/// wake-up that each packet pays for a watched socket.
const HOT_LINKS: usize = 2;
/// How many reads, with no sleep between, make a link hot.
const HOT_READS: u32 = 8;
/// A hot link that has been silent this long gives up its place to a busy one.
const STALE: Duration = Duration::from_millis(1);

pub struct Links {
    job: Job,
    pub watcher: Watcher,
    by_rank: Vec<Option<Box<Link>>>,
    /// The ranks that have a link.
    known: Vec<Rank>,
    held: Vec<Rank>,
    hot: Vec<Rank>,
    /// The links that have any heat.
    warm: Vec<Rank>,
    /// How many links are blocked.
    pub blocked: usize,
    /// Streams that are written, and not yet reported.
    pub finished: Vec<Token>,
    pub fault: Option<Fault>,
    buffer: Box<[u8]>,
    polls: u64,
    closing: bool,
}

impl Links {
    pub fn new(job: &Job) -> io::Result<Self> {
        Ok(Self {
            job: job.clone(),
            watcher: Watcher::new()?,
            by_rank: Vec::new(),
            known: Vec::new(),
            held: Vec::new(),
            hot: Vec::new(),
            warm: Vec::new(),
            blocked: 0,
            finished: Vec::new(),
            fault: None,
            buffer: inbox::shared_buffer(),
            polls: 0,
            closing: false,
        })
    }

    #[inline]
    pub fn get(&mut self, peer: Rank) -> &mut Link {
        find(&mut self.by_rank, peer)
    }

    /// Notes where `peer` can be called, unless it has called first.
    pub fn introduce(&mut self, peer: Name, addresses: Vec<SocketAddr>) {
        let link = self.get_or_add(peer);
        link.addresses = (link.socket.is_none() && !link.ended).then_some(addresses);
    }

    pub fn adopt(&mut self, Outcome { peer, socket }: Outcome) {
        let link = self.get_or_add(peer);
        link.addresses = None;
        match socket {
            Ok(_) if link.ended => {}
            Ok(socket) => {
                link.socket = Some(socket);
                self.flush(peer.rank);
            }
            Err(why) => self.end(peer.rank, "cannot connect", why),
        }
    }

    /// Writes `peer`'s outbox, unless its last send may have followers.
    pub fn send(&mut self, peer: Rank, more: bool) {
        let link = find(&mut self.by_rank, peer);
        if link.has_full_burst() || !more && !link.is_in_burst(self.polls) {
            self.flush(peer);
            find(&mut self.by_rank, peer).note_send(self.polls);
        } else if !more {
            link.held = true;
            self.held.push(peer);
            return self.job.alarm.within(HOLD);
        }
        if self.get(peer).blocked {
            self.job.alarm.within(HOLD);
        }
    }

    /// Tries to make room in `peer`'s outbox. Says whether it did.
    #[cold]
    pub fn unclog(&mut self, peer: Rank) -> bool {
        let wrote = !self.get(peer).blocked && self.flush(peer);
        if self.get(peer).blocked {
            self.job.alarm.within(HOLD);
        }
        wrote
    }

    /// Begins a poll, which ends every burst. Says whether any was held.
    pub fn release(&mut self) -> bool {
        self.polls += 1;
        let any = !self.held.is_empty();
        for index in 0..self.held.len() {
            let link = find(&mut self.by_rank, self.held[index]);
            if mem::take(&mut link.held) && !link.blocked {
                self.flush(self.held[index]);
            }
        }
        self.held.clear();
        any
    }

    pub fn has_hot(&self) -> bool {
        !self.hot.is_empty()
    }

    pub fn serve_hot(&mut self, sink: &mut dyn Sink, now: Instant) -> bool {
        let mut moved = false;
        for index in (0..self.hot.len()).rev() {
            moved |= self.serve(self.hot[index], EventFlags::IN | EventFlags::OUT, sink, now);
        }
        moved
    }

    /// Writes and reads a link that may be `ready` for either. Says whether anything moved.
    pub fn serve(&mut self, peer: Rank, ready: EventFlags, sink: &mut dyn Sink, now: Instant) -> bool {
        let wrote = ready != EventFlags::IN && self.get(peer).blocked && self.flush(peer);
        let link = find(&mut self.by_rank, peer);
        let Some(socket) = link.socket.as_ref().filter(|_| ready != EventFlags::OUT && !link.drained) else {
            return wrote;
        };
        match link.inbox.read(socket.as_fd(), peer, &mut self.buffer, sink) {
            Ok(false) => return wrote,
            Ok(true) => {
                link.last_read = now;
                if !link.hot {
                    self.heat(peer, now);
                }
            }
            Err(Ending::Closed) if link.inbox.said_goodbye => {
                link.drained = true;
                self.set_hot(peer, false);
            }
            Err(Ending::Closed) => self.lose(peer, "the other end closed it before MPI_Finalize"),
            Err(Ending::Garbled) => self.lose(peer, "it delivered garbled data"),
            Err(Ending::Failed(error)) => self.lose(peer, error),
        }
        true
    }

    /// Puts every link back in the watcher.
    pub fn cool(&mut self) {
        for peer in mem::take(&mut self.hot) {
            self.set_hot(peer, false);
        }
        for peer in self.warm.drain(..) {
            find(&mut self.by_rank, peer).heat = 0;
        }
    }

    /// Whether a poll would have nothing to do but what the watcher shows.
    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.finished.is_empty() && self.fault.is_none()
    }

    /// Says goodbye on each link, and closes it once the peer has done the same.
    pub fn close(&mut self) -> bool {
        self.closing = true;
        let mut closed = true;
        for index in 0..self.known.len() {
            let peer = self.known[index];
            let link = self.get(peer);
            if link.socket.is_some() && link.say_goodbye() {
                self.flush(peer);
            }
            if self.get(peer).is_finished() {
                self.retire(peer);
            }
            let link = self.get(peer);
            closed &= link.socket.is_none() && link.outbox.is_empty();
        }
        closed
    }

    pub fn fail(&mut self, text: String) {
        if !self.closing {
            self.fault.get_or_insert(Fault::Broken(text));
        }
    }

    fn get_or_add(&mut self, peer: Name) -> &mut Link {
        let index = peer.rank as usize;
        if self.by_rank.len() <= index {
            self.by_rank.resize_with(index + 1, || None);
        }
        self.by_rank[index].get_or_insert_with(|| {
            self.known.push(peer.rank);
            Link::new(peer)
        })
    }

    /// Says whether anything was written.
    fn flush(&mut self, peer: Rank) -> bool {
        let link = find(&mut self.by_rank, peer);
        let (was_blocked, before) = (link.blocked, link.outbox.len());
        let flushed = link.flush(&mut self.finished).and_then(|()| link.watch(&self.watcher));
        self.blocked = self.blocked + usize::from(link.blocked) - usize::from(was_blocked);
        if let Err(error) = flushed {
            self.lose(peer, error);
        }
        self.get(peer).outbox.len() < before
    }

    fn heat(&mut self, peer: Rank, now: Instant) {
        let link = find(&mut self.by_rank, peer);
        if link.heat == 0 {
            self.warm.push(peer);
        }
        link.heat = HOT_READS.min(link.heat + 1);
        if link.heat < HOT_READS {
            return;
        }
        let is_stale = |&hot: &Rank| now - find(&mut self.by_rank, hot).last_read > STALE;
        if let Some(stale) = self.hot.iter().copied().find(is_stale) {
            self.set_hot(stale, false);
        }
        if self.hot.len() < HOT_LINKS {
            self.set_hot(peer, true);
        }
    }

    fn set_hot(&mut self, peer: Rank, hot: bool) {
        self.hot.retain(|&other| other != peer);
        self.hot.extend(hot.then_some(peer));
        let link = find(&mut self.by_rank, peer);
        link.hot = hot;
        if let Err(error) = link.watch(&self.watcher) {
            self.lose(peer, error);
        }
    }

    fn lose(&mut self, peer: Rank, why: impl Display) {
        self.end(peer, "lost its connection", why);
    }

    fn end(&mut self, peer: Rank, what: &str, why: impl Display) {
        let link = find(&mut self.by_rank, peer);
        if !link.inbox.said_goodbye {
            let text = format!("{} {what} to {} over TCP: {why}", Name::of(&self.job), link.peer);
            self.fail(text);
        }
        self.retire(peer);
    }

    fn retire(&mut self, peer: Rank) {
        self.hot.retain(|&other| other != peer);
        let link = find(&mut self.by_rank, peer);
        self.blocked -= usize::from(link.blocked);
        link.end(&self.watcher, &mut self.finished);
    }
}

#[inline]
fn find(by_rank: &mut [Option<Box<Link>>], peer: Rank) -> &mut Link {
    by_rank[peer as usize].as_mut().expect("a peer is connected before it is used")
}
