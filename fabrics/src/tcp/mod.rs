//! TCP: one connection for each pair of ranks that talk, made on first use.

pub(crate) mod address;
mod frame;
mod handshake;
mod inbox;
mod link;
mod links;
mod lobby;
mod outbox;
pub(crate) mod socket;
mod watchdog;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::process::Resource;

use self::address::{Home, Route};
use self::links::{Links, Loss};
use self::lobby::{Lobby, Outcome};
use crate::greeting::{self, Name};
use crate::watcher::{NO_EVENTS, NOTHING};
use crate::{Event, Fabric, Fault, Footprint, Job, Label, Limits, Post, Rank, Sink, Token};

const LIMITS: Limits =
    Limits { packet: frame::LONGEST_PACKET, eager: 1 << 20, stream: 4 << 10, slice: frame::LONGEST_PACKET };

/// The longest that a follower in a burst waits for a poll, leaving time for the progress thread to wake.
const HOLD: Duration = Duration::from_micros(800);
/// The longest between polls while data waits on a peer that is not moving.
const PATIENCE: Duration = Duration::from_millis(20);
/// How long the watcher goes unread while hot links are the only busy ones, or there are no links.
const GLANCE: Duration = Duration::from_micros(50);
/// How long it is read on every poll, after it has had something.
const VIGIL: Duration = Duration::from_millis(1);

/// The lobby's key in the watcher; the others are ranks.
const LOBBY: u64 = u64::MAX;

pub fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    match Tcp::open(job) {
        Ok(tcp) => Ok(Box::new(tcp)),
        Err(error) => Err(Fault::Broken(format!("cannot listen: {error}"))),
    }
}

/// What the fabric holds while it has no connection, as under an RDMA fabric that works.
pub const IDLE_MEMORY: usize = inbox::SHARED_BUFFER;

/// What is not yet written is counted where it is kept for resending. The kernel's buffers are not counted:
/// they hold only what is in flight.
fn footprint() -> Footprint {
    const IDLE_SOCKET: usize = 4 << 10;
    Footprint {
        shared: IDLE_MEMORY + links::ROOMY_LINKS * outbox::CAPACITY,
        per_connection: size_of::<link::Link>() + IDLE_SOCKET,
        connections: 1024,
    }
}

/// Where a peer can be called.
struct Contact {
    name: Name,
    /// Likeliest first.
    routes: Vec<Route>,
    reached: bool,
    /// Its last connection stalled.
    stalled: bool,
}

struct Tcp {
    job: Job,
    home: Home,
    contacts: HashMap<Rank, Contact>,
    lobby: Lobby,
    links: Links,
    most_links: usize,
    fault: Option<Fault>,
    last_look: Instant,
    last_move: Instant,
    /// Until when the watcher is read on every poll.
    vigil: Instant,
}

impl Tcp {
    fn open(job: &Job) -> io::Result<Self> {
        let (home, lobby, links) = (Home::find()?, Lobby::open(job)?, Links::new(job.alarm.clone())?);
        links.watcher.change(&lobby.watcher, LOBBY, NOTHING, EventFlags::IN)?;
        let (job, contacts, now) = (job.clone(), HashMap::new(), Instant::now());
        Ok(Self {
            job,
            home,
            contacts,
            lobby,
            links,
            most_links: usize::MAX,
            fault: None,
            last_look: now,
            last_move: now,
            vigil: now,
        })
    }

    /// Serves the sockets that the watcher finds ready, and the lobby.
    fn look(&mut self, sink: &mut dyn Sink, now: Instant) -> bool {
        self.last_look = now;
        let mut moved = false;
        let mut events = NO_EVENTS;
        for (key, flags) in self.links.watcher.ready(&mut events) {
            self.vigil = now + VIGIL;
            if key != LOBBY {
                moved |= self.links.serve(key as Rank, flags, sink, now);
            } else if let Err(error) = self.lobby.attend(now) {
                self.fail_to_accept(error);
            }
        }
        if let Some(delay) = self.lobby.keep_time(now) {
            self.job.alarm.within(delay);
        }
        for Outcome { peer: Name { rank, .. }, socket } in self.lobby.outcomes.drain(..) {
            match socket {
                Ok(socket) => {
                    self.links.adopt(rank, socket, now);
                    self.contacts.entry(rank).and_modify(|it| (it.reached, it.stalled) = (true, false));
                    sink.event(rank, Event::Opened);
                }
                Err(why) => sink.event(rank, Event::Broken(why)),
            }
            moved = true;
        }
        self.keep_house(now);
        moved
    }

    /// Does what no socket asks for, so also before a sleep.
    fn keep_house(&mut self, now: Instant) {
        self.links.make_round(now);
        if let Err(error) = self.lobby.keep_door(self.most_links.saturating_sub(self.links.count)) {
            self.fail_to_accept(error);
        }
    }

    fn fail_to_accept(&mut self, error: Errno) {
        self.fault =
            Some(Fault::Broken(format!("cannot accept a TCP connection: {}", socket::explain(error))));
    }

    /// Reports ended links and streams.
    fn report(&mut self, sink: &mut dyn Sink) -> bool {
        let any = self.links.finished.len() + self.links.failed.len() + self.links.losses.len() > 0;
        if any {
            self.links.finished.drain(..).for_each(|token| sink.completed(token));
            self.links.failed.drain(..).for_each(|token| sink.failed(token));
            for Loss { peer, why, stall } in self.links.losses.drain(..) {
                if let (Some((ip, narrow)), Some(contact)) = (stall, self.contacts.get_mut(&peer)) {
                    contact.stalled = true;
                    address::demote(&mut contact.routes, ip, narrow);
                }
                sink.event(peer, Event::Broken(why));
            }
        }
        any
    }
}

impl Fabric for Tcp {
    fn card(&self) -> Vec<u8> {
        greeting::write_card(&self.job, &self.home.entries(self.lobby.port()))
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<Limits, Fault> {
        let (name, entries) = greeting::read_card(&self.job, peer, card)?;
        let routes =
            self.home.candidates(&entries).into_iter().map(|address| Route { address, narrow: false });
        let reached = self.links.get(peer).is_some();
        self.contacts.insert(peer, Contact { name, routes: routes.collect(), reached, stalled: false });
        Ok(LIMITS)
    }

    fn dial(&mut self, peer: Rank) {
        if self.links.get(peer).is_none() {
            let Contact { name, routes, reached, stalled } = &self.contacts[&peer];
            self.lobby.call(*name, routes, *reached, *stalled);
            self.last_move = Instant::now();
            self.job.alarm.within(HOLD);
        }
    }

    fn sever(&mut self, peer: Rank) {
        self.lobby.forget(peer);
        self.links.sever(peer);
    }

    /// Half of the descriptors are left to the program.
    fn footprint(&self) -> Footprint {
        let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = footprint();
        Footprint { connections: most.connections.min(descriptors as usize / 2), ..most }
    }

    fn limit_callers(&mut self, most: usize) {
        self.most_links = most;
    }

    fn describe(&self) -> Vec<String> {
        let addresses = self.home.addresses().map(|ip| ip.to_string()).chain(["loopback".into()]);
        vec![format!("listens on {}", Vec::from_iter(addresses).join(", "))]
    }

    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        assert!(len <= LIMITS.packet);
        loop {
            let room = self.links.get(peer)?.outbox.reserve(len);
            if room.is_some() || !self.links.unclog(peer) {
                return room;
            }
        }
    }

    fn commit(&mut self, peer: Rank, len: usize, more: bool) {
        if let Some(link) = self.links.get(peer) {
            link.outbox.commit(len);
            self.links.posted(peer, more);
        }
    }

    unsafe fn stream(&mut self, peer: Rank, label: Label, data: NonNull<[u8]>, token: Token) -> Post {
        if data.is_empty() {
            return Post::Done;
        }
        // SAFETY: the caller keeps `data` until its token comes back.
        while !self.links.get(peer).is_some_and(|link| unsafe { link.outbox.stream(label, data, token) }) {
            if !self.links.unclog(peer) {
                return Post::Retry;
            }
        }
        self.links.posted(peer, false);
        if self.links.get(peer).is_some_and(|link| link.outbox.is_empty()) {
            self.links.finished.pop();
            return Post::Done;
        }
        Post::Posted
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        let now = Instant::now();
        let mut moved = self.links.release() | self.links.serve_hot(sink, now);
        let watchful = !self.links.has_hot() && self.links.count > 0 || now <= self.vigil;
        // What a hot link brought goes to the program first, unless the others have waited long.
        if watchful || now - self.last_look > if moved { 2 * GLANCE } else { GLANCE } {
            moved |= self.look(sink, now);
        }
        moved |= self.report(sink);
        if moved {
            self.last_move = now;
        }
        // A send that is complete for the program must not depend on its next call.
        if self.links.blocked > 0 || self.lobby.is_calling() {
            self.job.alarm.within((now - self.last_move).clamp(HOLD, PATIENCE));
        }
        self.fault.take().map_or(Ok(moved), Err)
    }

    fn arm(&mut self) -> bool {
        self.links.cool();
        self.keep_house(Instant::now());
        self.links.is_idle() && self.lobby.outcomes.is_empty()
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.links.watcher.as_fd().as_raw_fd())
    }

    fn close(&mut self) -> bool {
        self.links.close()
    }
}
