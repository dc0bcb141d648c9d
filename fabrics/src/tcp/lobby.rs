//! Makes and takes calls until each pair of ranks has exactly one proved connection.
//!
//! A caller may try several addresses at once, but answers only one challenge. When two ranks have each
//! answered the other, the lower rank's call wins. A call that comes later replaces the connection.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use super::address::Route;
use super::handshake::{Failure, Handshake, Stage};
use super::socket::{self, Listener, Socket};
use crate::greeting::Name;
use crate::watcher::{NO_EVENTS, NOTHING, Watcher};
use crate::{Job, Rank};

/// The most connections kept that have not yet said hello; the oldest makes room.
const STRANGERS: usize = 64;
/// How long one of those is kept. After a hello there is no limit, since a rank may stall for minutes.
const SILENCE: Duration = Duration::from_secs(5);
/// How long an address has to itself before the next one is tried too.
const HEAD_START: Duration = Duration::from_millis(50);
/// How often a call is made again after a hang-up, each time after twice the pause.
const REDIALS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// The pause between rounds of calls to a host that was reachable before.
const ROUND_PAUSE: Duration = Duration::from_millis(500);

const LISTENER: u64 = 0;

/// How a call, in either direction, ended.
pub struct Outcome {
    pub peer: Name,
    pub socket: Result<Socket, String>,
}

struct Attempt {
    handshake: Handshake,
    /// `None` if the other end called.
    dialled: Option<Route>,
    interest: EventFlags,
}

/// This rank's search for one peer.
struct Call {
    peer: Name,
    untried: VecDeque<Route>,
    /// Routes that may be down only for a moment, and until when they are worth another round.
    down: Vec<Route>,
    hopeful_until: Instant,
    insists: bool,
    next_try: Instant,
    attempts: Vec<u64>,
    answered: bool,
    redials: u32,
    failures: Vec<String>,
}

impl Call {
    fn note_failure(&mut self, route: Route, error: Errno) {
        self.failures.push(format!("{}: {}", route.address, socket::explain(error)));
        self.down.extend(
            matches!(error, Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::NETDOWN).then_some(route),
        );
    }
}

pub struct Lobby {
    job: Job,
    listener: Listener,
    /// What the listener is watched for.
    door: EventFlags,
    /// Readable when [`Lobby::attend`] has work.
    pub watcher: Watcher,
    attempts: BTreeMap<u64, Attempt>,
    last_key: u64,
    /// When each attempt that has not said hello began, oldest first.
    strangers: BTreeMap<u64, Instant>,
    calls: BTreeMap<Rank, Call>,
    /// How long a host may be silent.
    timeout: Duration,
    pub outcomes: Vec<Outcome>,
}

impl Lobby {
    pub fn open(job: &Job) -> io::Result<Self> {
        let (listener, watcher) = (Listener::open()?, Watcher::new()?);
        watcher.change(&listener.socket, LISTENER, NOTHING, EventFlags::IN)?;
        Ok(Self {
            job: job.clone(),
            listener,
            door: EventFlags::IN,
            watcher,
            attempts: BTreeMap::new(),
            last_key: LISTENER,
            strangers: BTreeMap::new(),
            calls: BTreeMap::new(),
            timeout: weft_settings::HOST_TIMEOUT.get(),
            outcomes: Vec::new(),
        })
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    /// Whether a call is under way, for which polls must keep coming.
    pub fn is_calling(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Calls `peer`, unless that is under way. A host that has been `reached` before is given time to come back.
    pub fn call(&mut self, peer: Name, routes: &[Route], reached: bool, insists: bool) {
        let now = Instant::now();
        if self.calls.contains_key(&peer.rank) {
            return;
        }
        let call = Call {
            peer,
            untried: routes.iter().copied().collect(),
            down: Vec::new(),
            hopeful_until: if reached { now + self.timeout } else { now },
            insists,
            next_try: now,
            attempts: Vec::new(),
            answered: false,
            redials: 0,
            failures: Vec::new(),
        };
        self.calls.insert(peer.rank, call);
        self.pursue(peer.rank, now);
    }

    /// Ends every call to or from `peer`.
    pub fn forget(&mut self, peer: Rank) {
        self.calls.remove(&peer);
        self.outcomes.retain(|outcome| outcome.peer.rank != peer);
        let is_its = |attempt: &Attempt| attempt.handshake.peer.is_some_and(|name| name.rank == peer);
        for key in Vec::from_iter(self.attempts.iter().filter(|(_, it)| is_its(it)).map(|(&key, _)| key)) {
            self.remove(key);
        }
    }

    /// Leaves callers in the kernel's queue while the handshakes under way would take all the `room`.
    pub fn keep_door(&mut self, room: usize) -> Result<(), Errno> {
        let callers =
            || self.attempts.values().filter(|it| it.dialled.is_none()).count() - self.strangers.len();
        let door = if self.attempts.len() < room || callers() < room { EventFlags::IN } else { NOTHING };
        self.watcher.change(&self.listener.socket, LISTENER, std::mem::replace(&mut self.door, door), door)
    }

    /// Advances every handshake whose socket is ready.
    pub fn attend(&mut self, now: Instant) -> Result<(), Errno> {
        let mut events = NO_EVENTS;
        for (key, _) in self.watcher.ready(&mut events) {
            if key == LISTENER { self.accept(now)? } else { self.advance(key, now) }
        }
        Ok(())
    }

    /// Does what waited for a time. Says when a silent stranger is next due to go.
    pub fn keep_time(&mut self, now: Instant) -> Option<Duration> {
        let due = self.calls.values().filter(|call| !call.untried.is_empty() && call.next_try <= now);
        for peer in due.map(|call| call.peer.rank).collect::<Vec<_>>() {
            self.pursue(peer, now);
        }
        while let Some((&key, &since)) = self.strangers.first_key_value() {
            if now < since + SILENCE {
                return Some(since + SILENCE - now);
            }
            self.remove(key);
        }
        None
    }

    fn accept(&mut self, now: Instant) -> Result<(), Errno> {
        // Half the room at most, so that a crowd cannot push a caller out before it has had a poll to speak in.
        for _ in 0..STRANGERS / 2 {
            let socket = match self.listener.accept() {
                Ok(socket) => socket,
                Err(Errno::AGAIN) => break,
                Err(Errno::MFILE | Errno::NFILE) if self.evict() => continue,
                Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)) => {
                    return Err(error);
                }
                // The rest concern only the connection that was being accepted.
                Err(_) => continue,
            };
            if self.strangers.len() == STRANGERS {
                self.evict();
            }
            let key = self.admit(Handshake::new(socket, None, false), None, EventFlags::IN)?;
            self.strangers.insert(key, now);
            self.advance(key, now);
        }
        Ok(())
    }

    fn evict(&mut self) -> bool {
        self.strangers.pop_first().and_then(|(key, _)| self.remove(key)).is_some()
    }

    fn admit(
        &mut self,
        handshake: Handshake,
        dialled: Option<Route>,
        interest: EventFlags,
    ) -> Result<u64, Errno> {
        self.last_key += 1;
        self.watcher.change(&handshake.socket, self.last_key, NOTHING, interest)?;
        self.attempts.insert(self.last_key, Attempt { handshake, dialled, interest });
        Ok(self.last_key)
    }

    fn remove(&mut self, key: u64) -> Option<Attempt> {
        self.strangers.remove(&key);
        let attempt = self.attempts.remove(&key)?;
        _ = self.watcher.change(&attempt.handshake.socket, key, attempt.interest, NOTHING);
        Some(attempt)
    }

    /// Dials the peer's next address if its time has come, or gives up if none is left.
    fn pursue(&mut self, peer: Rank, now: Instant) {
        let Some(mut call) = self.calls.remove(&peer) else { return };
        while call.next_try <= now
            && let Some(route) = call.untried.pop_front()
        {
            let mut dialled = socket::dial(route, self.timeout);
            if matches!(dialled, Err(Errno::MFILE)) && self.evict() {
                dialled = socket::dial(route, self.timeout);
            }
            let handshake = dialled.map(|socket| Handshake::new(socket, Some(call.peer), call.insists));
            match handshake.and_then(|handshake| self.admit(handshake, Some(route), EventFlags::OUT)) {
                Ok(key) => {
                    call.attempts.push(key);
                    call.next_try = now + HEAD_START;
                }
                Err(error) => call.note_failure(route, error),
            }
        }
        if call.attempts.is_empty()
            && call.untried.is_empty()
            && !call.down.is_empty()
            && now < call.hopeful_until
        {
            call.untried.extend(call.down.drain(..));
            call.failures.clear();
            call.next_try = now + ROUND_PAUSE;
        }
        if !call.attempts.is_empty() || !call.untried.is_empty() {
            self.calls.insert(peer, call);
        } else if call.failures.is_empty() {
            let why = "it has no address but loopback and this host's own";
            self.outcomes.push(Outcome { peer: call.peer, socket: Err(why.into()) });
        } else {
            self.outcomes.push(Outcome { peer: call.peer, socket: Err(call.failures.join("; ")) });
        }
    }

    fn advance(&mut self, key: u64, now: Instant) {
        if let Err(failure) = self.converse(key)
            && let Some(Attempt { handshake, dialled: Some(route), .. }) = self.remove(key)
            && let Some(call) = handshake.peer.and_then(|peer| self.calls.get_mut(&peer.rank))
        {
            call.attempts.retain(|&other| other != key);
            (call.answered, call.next_try) = (false, now);
            let address = route.address;
            match failure {
                Failure::HungUp if call.redials < REDIALS => {
                    if call.untried.is_empty() {
                        call.next_try += FIRST_PAUSE * (1 << call.redials);
                    }
                    call.untried.push_back(route);
                    call.redials += 1;
                }
                Failure::HungUp => call.failures.push(format!("{address}: it keeps hanging up")),
                Failure::Stranger => call.failures.push(format!("{address}: another program answered")),
                Failure::Socket(error) => call.note_failure(route, error),
            }
            let peer = call.peer.rank;
            self.pursue(peer, now);
        }
    }

    fn converse(&mut self, key: u64) -> Result<(), Failure> {
        let Some(attempt) = self.attempts.get_mut(&key) else { return Ok(()) };
        let Some(peer) = attempt.handshake.listen(&self.job)? else { return Ok(()) };
        let (stage, nonce) = (attempt.handshake.stage, attempt.handshake.their_nonce);
        self.strangers.remove(&key);
        let unwanted = match stage {
            // Copies of a recorded hello must not pile up.
            Stage::Hello => {
                let outranked =
                    !attempt.handshake.insists && self.calls.get(&peer.rank).is_some_and(|call| call.insists);
                outranked
                    || self
                        .attempts
                        .iter()
                        .any(|(&at, other)| at != key && other.handshake.their_nonce == nonce)
            }
            Stage::Answer => {
                self.job.rank < peer.rank && self.calls.get(&peer.rank).is_some_and(|call| call.answered)
            }
            _ => false,
        };
        if unwanted {
            return Err(Failure::HungUp);
        }
        if stage == Stage::Challenge {
            self.settle_on(peer.rank, key);
        }
        let attempt = self.attempts.get_mut(&key).expect("only other attempts were removed");
        self.watcher.change(&attempt.handshake.socket, key, attempt.interest, EventFlags::IN)?;
        attempt.interest = EventFlags::IN;
        if attempt.handshake.reply(&self.job, peer.rank)? {
            socket::settle(&attempt.handshake.socket)?;
            let socket = self.remove(key).map(|attempt| attempt.handshake.socket);
            self.forget(peer.rank);
            self.outcomes.extend(socket.map(|socket| Outcome { peer, socket: Ok(socket) }));
        }
        Ok(())
    }

    /// Drops every other way in which this rank is calling `peer`.
    fn settle_on(&mut self, peer: Rank, key: u64) {
        let Some(call) = self.calls.get_mut(&peer) else { return };
        call.untried.clear();
        call.answered = true;
        for other in std::mem::replace(&mut call.attempts, vec![key]) {
            if other != key {
                self.remove(other);
            }
        }
    }
}
