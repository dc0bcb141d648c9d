//! All of a rank's connections: which to write, which to read directly, and how they end.

use std::fmt::Display;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use rustix::event::epoll::EventFlags;
use rustix::net::{self, Shutdown};

use super::HOLD;
use super::inbox::{self, Ending};
use super::link::Link;
use super::socket::{self, Socket};
use super::watchdog::{self, Pulse};
use crate::watcher::Watcher;
use crate::{Alarm, Rank, Sink, Token};

/// The most links read directly on every poll. That saves a system call for each message, and the
/// wake-up that each packet pays for a watched socket.
const HOT_LINKS: usize = 2;
/// How many reads, with no sleep between, make a link hot.
const HOT_READS: u32 = 8;
/// A hot link that has been silent this long gives up its place to a busy one.
const STALE: Duration = Duration::from_millis(1);
/// With more links than this, an outbox keeps no memory while it is empty.
pub const ROOMY_LINKS: usize = 16;
/// A connection that stalls at this age or less may never have passed a full-sized packet.
const YOUNG: Duration = Duration::from_secs(10);

/// A link that has ended of itself.
pub struct Loss {
    pub peer: Rank,
    pub why: String,
    /// If it stalled: its far end, and whether the size of its packets may be to blame.
    pub stall: Option<(IpAddr, bool)>,
}

pub struct Links {
    alarm: Arc<Alarm>,
    pub watcher: Watcher,
    by_rank: Vec<Option<Box<Link>>>,
    pub count: usize,
    held: Vec<Rank>,
    hot: Vec<Rank>,
    /// The links that have any heat.
    warm: Vec<Rank>,
    unsettled: Vec<Rank>,
    last_round: Instant,
    /// How many links are blocked.
    pub blocked: usize,
    /// Streams that are written, or never will be, and are not yet reported.
    pub finished: Vec<Token>,
    pub failed: Vec<Token>,
    pub losses: Vec<Loss>,
    buffer: Box<[u8]>,
    polls: u64,
    closing: bool,
}

impl Links {
    pub fn new(alarm: Arc<Alarm>) -> io::Result<Self> {
        Ok(Self {
            alarm,
            watcher: Watcher::new()?,
            by_rank: Vec::new(),
            count: 0,
            held: Vec::new(),
            hot: Vec::new(),
            warm: Vec::new(),
            unsettled: Vec::new(),
            last_round: Instant::now(),
            blocked: 0,
            finished: Vec::new(),
            failed: Vec::new(),
            losses: Vec::new(),
            buffer: vec![0; inbox::SHARED_BUFFER].into(),
            polls: 0,
            closing: false,
        })
    }

    #[inline]
    pub fn get(&mut self, peer: Rank) -> Option<&mut Link> {
        find(&mut self.by_rank, peer)
    }

    /// Takes on a proved connection, in place of any other to `peer`.
    pub fn adopt(&mut self, peer: Rank, socket: Socket, now: Instant) {
        self.sever(peer);
        if self.by_rank.len() <= peer as usize {
            self.by_rank.resize_with(peer as usize + 1, || None);
        }
        self.by_rank[peer as usize] = Some(Link::new(peer, socket, now));
        self.count += 1;
        self.set_hot(peer, false);
    }

    /// Sends or holds what was just added to `peer`'s outbox.
    #[inline]
    pub fn posted(&mut self, peer: Rank, more: bool) {
        if self.get(peer).is_some_and(|link| !link.blocked && (!link.held || link.has_full_burst())) {
            self.send(peer, more);
        }
    }

    /// Writes `peer`'s outbox, as far as no follower could share the system call.
    fn send(&mut self, peer: Rank, more: bool) {
        let Some(link) = find(&mut self.by_rank, peer) else { return };
        let in_burst = link.held || !more && link.is_in_burst(self.polls);
        if link.has_full_burst() || !more && !in_burst {
            self.write(peer, more || in_burst);
            find(&mut self.by_rank, peer).into_iter().for_each(|link| link.note_send(self.polls));
        }
        let Some(link) = find(&mut self.by_rank, peer).filter(|link| !link.outbox.is_empty()) else { return };
        link.held = in_burst;
        if self.held.last() != Some(&peer) {
            self.held.push(peer);
        }
        if in_burst || link.blocked {
            self.alarm.within(HOLD);
        }
    }

    /// Tries to make room in `peer`'s outbox. Says whether it did.
    #[cold]
    pub fn unclog(&mut self, peer: Rank) -> bool {
        let wrote = self.get(peer).is_some_and(|link| !link.blocked) && self.flush(peer);
        if self.blocked > 0 {
            self.alarm.within(HOLD);
        }
        wrote
    }

    /// Begins a poll, which ends every burst. Says whether any was held.
    pub fn release(&mut self) -> bool {
        self.polls += 1;
        let mut any = false;
        while let Some(peer) = self.held.pop() {
            if let Some(link) = self.get(peer) {
                link.held = false;
                any |= !link.blocked && !link.outbox.is_empty() && self.flush(peer);
            }
        }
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
        let wrote =
            ready != EventFlags::IN && self.get(peer).is_some_and(|link| link.blocked) && self.flush(peer);
        let Some(link) =
            find(&mut self.by_rank, peer).filter(|link| ready != EventFlags::OUT && !link.drained)
        else {
            return wrote;
        };
        match link.inbox.read(link.socket.as_fd(), peer, &mut self.buffer, sink) {
            Ok(false) => return wrote,
            Ok(true) => {
                link.last_read = now;
                if !link.hot {
                    self.heat(peer, now);
                }
            }
            Err(Ending::Closed) if self.closing => {
                link.drained = true;
                self.set_hot(peer, false);
            }
            Err(Ending::Closed) => self.lose(peer, "the other end closed the connection"),
            Err(Ending::Garbled) => self.lose(peer, "the connection delivered garbled data"),
            Err(Ending::Failed(error)) => self.lose(peer, error),
        }
        true
    }

    /// Ends the links on which nothing is acknowledged any more.
    pub fn make_round(&mut self, now: Instant) {
        if self.unsettled.is_empty() {
            return;
        }
        if now >= self.last_round + watchdog::ROUND {
            self.last_round = now;
            mem::take(&mut self.unsettled).into_iter().for_each(|peer| self.examine(peer, now));
        }
        if !self.unsettled.is_empty() {
            self.alarm.within(self.last_round + watchdog::ROUND - now);
        }
    }

    fn examine(&mut self, peer: Rank, now: Instant) {
        let Some(link) = find(&mut self.by_rank, peer) else { return };
        match watchdog::pulse(link.socket.as_fd()) {
            Pulse::Settled => link.unsettled = false,
            Pulse::Moving => self.unsettled.push(peer),
            Pulse::Stalled { segment } => {
                socket::abandon(&link.socket);
                let ip = socket::far_end(&link.socket).unwrap_or([0; 4].into());
                let suspect = segment.filter(|_| now < link.opened + YOUNG);
                let why = match suspect {
                    Some(size) => {
                        format!("{ip} answered small packets, but not those of {size} bytes; check the MTU")
                    }
                    None => format!("{ip} has stopped answering"),
                };
                self.sever(peer);
                self.losses.push(Loss { peer, why, stall: Some((ip, suspect.is_some())) });
            }
        }
    }

    /// Puts every link back in the watcher.
    pub fn cool(&mut self) {
        for peer in mem::take(&mut self.hot) {
            self.set_hot(peer, false);
        }
        for peer in self.warm.drain(..) {
            find(&mut self.by_rank, peer).into_iter().for_each(|link| link.heat = 0);
        }
    }

    /// Whether a poll would have nothing to do but what the watcher shows.
    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.finished.is_empty() && self.failed.is_empty() && self.losses.is_empty()
    }

    /// Half-closes each link once all is written, and closes it when the peer has done the same. Any
    /// earlier could cause a reset, which discards data.
    pub fn close(&mut self) -> bool {
        self.closing = true;
        for peer in 0..self.by_rank.len() as Rank {
            let Some(link) = self.get(peer).filter(|link| link.outbox.is_empty()) else { continue };
            let failed =
                !mem::replace(&mut link.shut, true) && net::shutdown(&link.socket, Shutdown::Write).is_err();
            if failed || link.drained {
                self.sever(peer);
            } else {
                self.unsettle(peer);
            }
        }
        self.count == 0
    }

    pub fn sever(&mut self, peer: Rank) {
        self.losses.retain(|loss| loss.peer != peer);
        let Some(mut link) = self.by_rank.get_mut(peer as usize).and_then(Option::take) else { return };
        for list in [&mut self.hot, &mut self.warm, &mut self.unsettled] {
            list.retain(|&other| other != peer);
        }
        self.count -= 1;
        self.blocked -= usize::from(link.blocked);
        self.failed.extend(link.outbox.discard());
        link.unwatch(&self.watcher);
    }

    /// Says whether anything was written.
    fn flush(&mut self, peer: Rank) -> bool {
        self.write(peer, false)
    }

    fn write(&mut self, peer: Rank, more_may_follow: bool) -> bool {
        let Some(link) = find(&mut self.by_rank, peer) else { return false };
        let (was_blocked, before) = (link.blocked, link.outbox.len());
        let flushed =
            link.flush(more_may_follow, &mut self.finished).and_then(|()| link.watch(&self.watcher));
        let wrote = link.outbox.len() < before;
        self.blocked = self.blocked + usize::from(link.blocked) - usize::from(was_blocked);
        if self.count > ROOMY_LINKS {
            link.outbox.shrink();
        }
        match flushed {
            Ok(()) => self.unsettle(peer),
            Err(error) => self.lose(peer, error),
        }
        wrote
    }

    fn unsettle(&mut self, peer: Rank) {
        if self.get(peer).is_some_and(|link| !mem::replace(&mut link.unsettled, true)) {
            if self.unsettled.is_empty() {
                self.last_round = Instant::now();
                self.alarm.within(watchdog::ROUND);
            }
            self.unsettled.push(peer);
        }
    }

    fn heat(&mut self, peer: Rank, now: Instant) {
        let Some(link) = find(&mut self.by_rank, peer) else { return };
        if link.heat == 0 {
            self.warm.push(peer);
        }
        link.heat = HOT_READS.min(link.heat + 1);
        if link.heat < HOT_READS {
            return;
        }
        let is_stale =
            |&hot: &Rank| find(&mut self.by_rank, hot).is_some_and(|link| now - link.last_read > STALE);
        if let Some(stale) = self.hot.iter().copied().find(is_stale) {
            self.set_hot(stale, false);
        }
        if self.hot.len() < HOT_LINKS {
            self.set_hot(peer, true);
        }
    }

    fn set_hot(&mut self, peer: Rank, hot: bool) {
        let Some(link) = find(&mut self.by_rank, peer) else { return };
        self.hot.retain(|&other| other != peer);
        self.hot.extend(hot.then_some(peer));
        link.hot = hot;
        if let Err(error) = link.watch(&self.watcher) {
            self.lose(peer, error);
        }
    }

    fn lose(&mut self, peer: Rank, why: impl Display) {
        self.sever(peer);
        self.losses.push(Loss { peer, why: why.to_string(), stall: None });
    }
}

#[inline]
fn find(by_rank: &mut [Option<Box<Link>>], peer: Rank) -> Option<&mut Link> {
    by_rank.get_mut(peer as usize)?.as_deref_mut()
}
