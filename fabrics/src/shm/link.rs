//! Both directions between this rank and one node peer.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::direct::Direct;
use super::pool::{Holds, LONGEST_PACKET, POOL_BYTES, Pool};
use super::ring::{CELL_BYTES, Consumer, Producer};
use crate::{Rank, Sink};

/// How closely this rank follows a peer's ring.
#[derive(Clone, Copy, PartialEq)]
pub enum Attention {
    /// Not polled; the sender rings the doorbell.
    Idle,
    /// Polled; the sender only stores the packet.
    Watched,
    /// The sender has been told to ring, but a packet stored just before may not show yet.
    Cooling(Instant),
}

pub struct Link {
    pub out: Producer,
    pub inn: Consumer,
    /// The peer's pool.
    pub pool: NonNull<u8>,
    pub rank: Rank,
    pub member: usize,
    pub holds: Holds,
    /// Whether the link is in the list of those that hold pool blocks.
    pub listed: bool,
    pub attention: Attention,
    pub position_at_sweep: u32,
    pub direct: Direct,
}

impl Link {
    /// The next packet from the peer, which stays until the ring advances.
    #[inline(always)]
    pub fn peek(&self) -> Option<&[u8]> {
        let (body, len) = self.inn.peek()?;
        // SAFETY: a published cell holds the packet, or its offset in the peer's pool, which is checked.
        // The peer leaves both alone until the ring advances.
        unsafe {
            if len <= CELL_BYTES {
                return Some(std::slice::from_raw_parts(body, len));
            }
            let offset = body.cast::<u32>().read() as usize;
            assert!(offset + len <= POOL_BYTES, "a node peer has overwritten its ring");
            Some(std::slice::from_raw_parts(self.pool.add(offset).as_ptr(), len))
        }
    }

    /// Delivers a bounded batch of packets. Returns whether there was any.
    #[inline(always)]
    pub fn drain<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        // Counted in cells. A long batch would starve this rank's own sends.
        const BATCH: usize = 2048;
        let mut spent = 0;
        while let Some(packet) = self.peek() {
            spent += 16 + packet.len() / 64;
            let timed = packet.len() == LONGEST_PACKET && self.inn.position() % 61 == 3;
            let go_on = if timed { self.deliver_timed(sink) } else { sink.packet(self.rank, packet) };
            self.inn.advance();
            if !go_on || spent >= BATCH {
                break;
            }
        }
        spent != 0
    }

    #[cold]
    fn deliver_timed<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        let start = Instant::now();
        let go_on = self.peek().is_some_and(|packet| sink.packet(self.rank, packet));
        self.direct.pool_cost.record(start.elapsed(), LONGEST_PACKET);
        go_on
    }

    /// Frees the blocks of this rank's pool that the peer has read.
    pub fn reclaim(&mut self, pool: &mut Pool) {
        self.out.refresh();
        pool.reclaim(&mut self.holds, |until| self.out.is_consumed(until));
    }

    /// Says whether the peer sleeps for lack of room, once per sleep.
    #[inline(always)]
    pub fn take_starved(&self) -> bool {
        let starved = &self.inn.ring.control().starved.0;
        starved.load(Relaxed) != 0 && starved.swap(0, Relaxed) != 0
    }

    pub fn set_attention(&mut self, attention: Attention) {
        self.attention = attention;
        self.inn.ring.control().watched.0.store(u32::from(attention == Attention::Watched), Relaxed);
    }
}
