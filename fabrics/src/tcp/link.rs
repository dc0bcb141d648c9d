//! One peer's connection, and when its outbox is written.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::socket::Socket;
use crate::watcher::{NOTHING, Watcher};
use crate::{Rank, Token};

/// A send this long after the last one belongs to no burst.
const QUIET_GAP: Duration = Duration::from_micros(20);
/// The most that the kernel passes down in one piece. A runt after it costs nearly as much.
const SEGMENT: usize = 65483;
/// A burst is written when it has this many bytes.
const BURST: usize = 2 * SEGMENT;
/// The most written in one call.
const WRITE: usize = 8 * SEGMENT;
/// The most writes in one turn, so that reading is not held up.
const WRITES: usize = 8;

pub struct Link {
    pub socket: Socket,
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
    pub opened: Instant,
    /// Something has been written that the peer's kernel is not known to have.
    pub unsettled: bool,
    /// The peer will send no more.
    pub drained: bool,
    /// This rank will send no more.
    pub shut: bool,
    peer: Rank,
    /// The number of polls before the last write that a send caused, and when that write returned.
    last_send: Option<(u64, Instant)>,
    interest: EventFlags,
}

impl Link {
    pub fn new(peer: Rank, socket: Socket, now: Instant) -> Box<Self> {
        Box::new(Self {
            socket,
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            held: false,
            blocked: false,
            hot: false,
            heat: 0,
            last_read: now,
            opened: now,
            unsettled: false,
            drained: false,
            shut: false,
            peer,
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

    /// Writes what the socket will take, but for a runt at the end if `more_may_follow`.
    pub fn flush(&mut self, more_may_follow: bool, finished: &mut Vec<Token>) -> Result<(), Errno> {
        let kept = if more_may_follow { self.outbox.len() % SEGMENT } else { 0 };
        for _ in 0..WRITES {
            let len = WRITE.min(self.outbox.len() - kept);
            if len == 0 || !self.outbox.write(self.socket.as_fd(), len, finished)? {
                break;
            }
        }
        self.blocked = self.outbox.len() > kept;
        Ok(())
    }

    /// Tells the watcher what this link now waits for.
    pub fn watch(&mut self, watcher: &Watcher) -> Result<(), Errno> {
        let mut wanted = NOTHING;
        wanted.set(EventFlags::IN, !self.hot && !self.drained);
        wanted.set(EventFlags::OUT, !self.hot && self.blocked);
        watcher.change(&self.socket, self.peer.into(), self.interest, wanted)?;
        self.interest = wanted;
        Ok(())
    }

    pub fn unwatch(&self, watcher: &Watcher) {
        _ = watcher.change(&self.socket, self.peer.into(), self.interest, NOTHING);
    }
}
