//! One peer's connection, and when its outbox is written.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, Shutdown};

use super::frame;
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::Token;
use crate::greeting::Name;
use crate::watcher::{NOTHING, Watcher};

/// A send this long after the last one belongs to no burst.
const QUIET_GAP: Duration = Duration::from_micros(20);
/// A burst is written when it has this many bytes.
const BURST: usize = 120 << 10;
/// The most written in one call: a whole number of loopback segments, which leaves no runt between calls.
const WRITE: usize = 8 * 65483;
/// The most writes in one turn, so that reading is not held up.
const WRITES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Farewell {
    Unsaid,
    Queued,
    Sent,
}

pub struct Link {
    pub peer: Name,
    /// Where to call, until the call is made.
    pub addresses: Option<Vec<SocketAddr>>,
    /// `None` before the handshake and after the end.
    pub socket: Option<OwnedFd>,
    pub outbox: Outbox,
    pub inbox: Inbox,
    /// The outbox waits for the next poll.
    pub held: bool,
    /// The outbox waits for room in the socket.
    pub blocked: bool,
    /// The socket is read directly, and is out of the watcher for reading.
    pub hot: bool,
    /// Reads that found something since the fabric was last armed, and when the last was.
    pub heat: u32,
    pub last_read: Instant,
    /// The peer will send no more.
    pub drained: bool,
    pub ended: bool,
    farewell: Farewell,
    /// The number of polls before the last write that a send caused, and when that write returned.
    last_send: Option<(u64, Instant)>,
    interest: EventFlags,
}

impl Link {
    pub fn new(peer: Name) -> Box<Self> {
        Box::new(Self {
            peer,
            addresses: None,
            socket: None,
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            held: false,
            blocked: false,
            hot: false,
            heat: 0,
            last_read: Instant::now(),
            drained: false,
            ended: false,
            farewell: Farewell::Unsaid,
            last_send: None,
            interest: NOTHING,
        })
    }

    /// Whether a send, which found the link neither held nor blocked, follows another closely.
    pub fn is_in_burst(&self, polls: u64) -> bool {
        self.last_send.is_some_and(|(then, at)| then == polls && at.elapsed() < QUIET_GAP)
    }

    #[inline]
    pub fn has_full_burst(&self) -> bool {
        self.outbox.len() >= BURST
    }

    pub fn note_send(&mut self, polls: u64) {
        self.held = false;
        self.last_send = Some((polls, Instant::now()));
    }

    /// Writes what the socket will take.
    pub fn flush(&mut self, finished: &mut Vec<Token>) -> Result<(), Errno> {
        let Some(socket) = &self.socket else { return Ok(()) };
        for _ in 0..WRITES {
            if self.outbox.is_empty() || !self.outbox.write(socket.as_fd(), WRITE, finished)? {
                break;
            }
        }
        self.blocked = !self.outbox.is_empty();
        if self.farewell == Farewell::Queued && !self.blocked {
            self.farewell = Farewell::Sent;
            net::shutdown(socket, Shutdown::Write)?;
        }
        Ok(())
    }

    /// Queues the last frame, if it fits. Says whether it did so now.
    pub fn say_goodbye(&mut self) -> bool {
        let said = self.farewell == Farewell::Unsaid && self.outbox.push(&[frame::goodbye()]);
        if said {
            self.farewell = Farewell::Queued;
        }
        said
    }

    /// Whether nothing more may be sent.
    #[inline]
    pub fn is_shut(&self) -> bool {
        self.ended || self.farewell != Farewell::Unsaid
    }

    /// Whether closing the socket can lose nothing. Earlier, it could cause a reset, which discards data.
    pub fn is_finished(&self) -> bool {
        self.drained && self.farewell == Farewell::Sent
    }

    /// Tells the watcher what this link now waits for.
    pub fn watch(&mut self, watcher: &Watcher) -> Result<(), Errno> {
        let Some(socket) = &self.socket else { return Ok(()) };
        let mut wanted = NOTHING;
        wanted.set(EventFlags::IN, !self.hot && !self.drained && !self.ended);
        wanted.set(EventFlags::OUT, !self.hot && self.blocked);
        watcher.change(socket, self.peer.rank.into(), self.interest, wanted)?;
        self.interest = wanted;
        Ok(())
    }

    pub fn end(&mut self, watcher: &Watcher, finished: &mut Vec<Token>) {
        (self.ended, self.blocked) = (true, false);
        _ = self.watch(watcher);
        self.socket = None;
        self.outbox.discard(finished);
    }
}
