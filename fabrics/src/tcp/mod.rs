//! TCP: one connection for each pair of ranks that talk, made on first use.

mod address;
mod frame;
mod handshake;
mod inbox;
mod link;
mod links;
mod lobby;
mod outbox;
mod socket;

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;

use self::address::Home;
use self::links::Links;
use self::lobby::Lobby;
use crate::greeting::{self, Name};
use crate::watcher::{NO_EVENTS, NOTHING};
use crate::{Fabric, Fault, Job, Label, Limits, Post, Rank, Sink, Token};

const LIMITS: Limits =
    Limits { packet: frame::LONGEST_PACKET, eager: 1 << 20, stream: 4 << 10, slice: frame::LONGEST_PACKET };

/// The longest that a follower in a burst waits for a poll, leaving time for the progress thread to wake.
const HOLD: Duration = Duration::from_micros(800);
/// The longest between polls while data waits on a peer that is not moving.
const PATIENCE: Duration = Duration::from_millis(20);
/// How long the watcher goes unread while hot links are the only busy ones.
const GLANCE: Duration = Duration::from_micros(50);
/// How long it is read on every poll, after it has had something.
const VIGIL: Duration = Duration::from_millis(1);

/// The lobby's key in the watcher; the others are ranks.
const LOBBY: u64 = u64::MAX;

pub fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    match Tcp::open(job) {
        Ok(tcp) => Ok(Box::new(tcp)),
        Err(error) => Err(Fault::Broken(format!("{} cannot listen for TCP: {error}", Name::of(job)))),
    }
}

struct Tcp {
    job: Job,
    home: Home,
    lobby: Lobby,
    links: Links,
    last_look: Instant,
    last_event: Instant,
    last_move: Instant,
}

impl Tcp {
    fn open(job: &Job) -> io::Result<Self> {
        let (home, lobby, links, now) = (Home::find()?, Lobby::open(job)?, Links::new(job)?, Instant::now());
        links.watcher.change(&lobby.watcher, LOBBY, NOTHING, EventFlags::IN)?;
        Ok(Self { job: job.clone(), home, lobby, links, last_look: now, last_event: now, last_move: now })
    }

    /// Sends or holds what was just added to `peer`'s outbox.
    #[inline]
    fn posted(&mut self, peer: Rank, more: bool) {
        let link = self.links.get(peer);
        if link.socket.is_none() {
            self.call(peer);
        } else if !link.blocked && (!link.held || link.has_full_burst()) {
            self.links.send(peer, more);
        }
    }

    #[cold]
    fn call(&mut self, peer: Rank) {
        let link = self.links.get(peer);
        if let Some(addresses) = link.addresses.take() {
            self.lobby.call(link.peer, addresses);
            self.last_move = Instant::now();
            self.job.alarm.within(HOLD);
        }
    }

    /// Serves the sockets that the watcher finds ready, and the lobby.
    fn look(&mut self, sink: &mut dyn Sink, now: Instant) -> bool {
        self.last_look = now;
        let mut moved = false;
        let mut events = NO_EVENTS;
        for (key, flags) in self.links.watcher.ready(&mut events) {
            self.last_event = now;
            if key != LOBBY {
                moved |= self.links.serve(key as Rank, flags, sink, now);
            } else if let Err(error) = self.lobby.attend(now) {
                let why = socket::explain(error);
                self.links.fail(format!("{} cannot accept a TCP connection: {why}", Name::of(&self.job)));
            }
        }
        if let Some(delay) = self.lobby.keep_time(now) {
            self.job.alarm.within(delay);
        }
        for outcome in self.lobby.outcomes.drain(..) {
            self.links.adopt(outcome);
            moved = true;
        }
        moved
    }
}

impl Fabric for Tcp {
    fn card(&self) -> Vec<u8> {
        greeting::write_card(&self.job, &self.home.entries(self.lobby.port()))
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<Limits, Fault> {
        let (name, entries) = greeting::read_card(&self.job, peer, card)?;
        self.links.introduce(name, self.home.candidates(&entries));
        Ok(LIMITS)
    }

    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        assert!(len <= LIMITS.packet);
        loop {
            let room = self.links.get(peer).outbox.reserve(len);
            if room.is_some() || !self.links.unclog(peer) {
                return room;
            }
        }
    }

    fn commit(&mut self, peer: Rank, len: usize, more: bool) {
        let link = self.links.get(peer);
        if !link.is_shut() {
            link.outbox.commit(len);
            self.posted(peer, more);
        }
    }

    unsafe fn stream(&mut self, peer: Rank, label: Label, data: NonNull<[u8]>, token: Token) -> Post {
        if data.is_empty() || self.links.get(peer).is_shut() {
            self.links.unclog(peer);
            return Post::Done;
        }
        // SAFETY: the caller keeps `data` until its token comes back.
        while !unsafe { self.links.get(peer).outbox.stream(label, data, token) } {
            if !self.links.unclog(peer) {
                return Post::Retry;
            }
        }
        self.posted(peer, false);
        if self.links.get(peer).outbox.is_empty() {
            self.links.finished.pop();
            return Post::Done;
        }
        Post::Posted
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        let now = Instant::now();
        let mut moved = self.links.release() | self.links.serve_hot(sink, now);
        let watchful = !self.links.has_hot() || now - self.last_event < VIGIL;
        // What a hot link brought goes to the program first, unless the others have waited long.
        if watchful || now - self.last_look > if moved { 2 * GLANCE } else { GLANCE } {
            moved |= self.look(sink, now);
        }
        for token in self.links.finished.drain(..) {
            sink.completed(token);
            moved = true;
        }
        if moved {
            self.last_move = now;
        }
        // A send that is complete for the program must not depend on its next call.
        if self.links.blocked > 0 || self.lobby.is_calling() {
            self.job.alarm.within((now - self.last_move).clamp(HOLD, PATIENCE));
        }
        self.links.fault.clone().map_or(Ok(moved), Err)
    }

    fn arm(&mut self) -> bool {
        self.links.cool();
        self.links.is_idle() && self.lobby.outcomes.is_empty()
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.links.watcher.as_fd().as_raw_fd())
    }

    fn close(&mut self) -> bool {
        self.links.close()
    }
}
