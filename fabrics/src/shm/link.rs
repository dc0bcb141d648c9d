//! Both directions between this rank and one node peer.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::direct::Direct;
use super::pool::{BLOCK_BYTES, Holds, LONGEST_PACKET, Pool};
use super::ring::{Arrived, CELL_BYTES, End};
use super::tray::{Room, Trays};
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

/// The size in the stamp of a cell that holds a [`Placed`].
const PLACED: usize = CELL_BYTES + 1;

/// Where in the segment a packet lies.
#[derive(Clone, Copy)]
#[repr(C)]
struct Placed {
    offset: usize,
    len: u32,
    /// Non-zero if more of the same message follows.
    more: u32,
    /// The tray that the receiver keeps once it has read this packet, or zero.
    gift: usize,
}

/// Where a packet too long for a cell is being written.
#[derive(Clone, Copy)]
pub enum Draft {
    Pool(usize),
    Tray(Room),
}

pub struct Link {
    pub end: End,
    /// The part of the segment that holds every member's pool and trays, from its start.
    pub blocks: NonNull<[u8]>,
    pub draft: Draft,
    /// The rest of a tray that holds the first packets of a message.
    pub open_tray: Option<Room>,
    pub rank: Rank,
    pub member: usize,
    pub holds: Holds,
    /// Whether the link is in the list of those that hold pool blocks.
    pub listed: bool,
    pub attention: Attention,
    pub read_at_sweep: u64,
    pub direct: Direct,
}

impl Link {
    /// Publishes the reserved packet. Returns whether the peer is watching the ring.
    #[inline(always)]
    pub fn publish(&mut self, len: usize, more: bool) -> bool {
        // The cell is written only now, since the receiver would take its line back meanwhile.
        if len > CELL_BYTES
            && let Some(cell) = self.end.reserve_known()
        {
            let (offset, gift) = match self.draft {
                Draft::Pool(offset) => (offset, 0),
                Draft::Tray(room) => {
                    self.open_tray = room.after(len).filter(|_| more);
                    (room.at, if self.open_tray.is_some() { 0 } else { room.tray })
                }
            };
            // SAFETY: the cell is reserved.
            unsafe { cell.cast().write(Placed { offset, len: len as u32, more: more.into(), gift }) };
        }
        self.end.publish(len.min(PLACED))
    }

    /// The bytes of a packet from the peer, which stay until the ring advances.
    #[inline(always)]
    pub fn bytes(&self, packet: Arrived) -> &[u8] {
        // SAFETY: a published cell holds the packet, or its place in the peer's pool, which is checked.
        // The peer leaves both alone until the ring advances.
        unsafe {
            if packet.size <= CELL_BYTES {
                return std::slice::from_raw_parts(packet.body(), packet.size);
            }
            let Placed { offset, len, .. } = packet.body().cast::<Placed>().read();
            assert!(
                offset.saturating_add(len as usize) <= self.blocks.len(),
                "a node peer has overwritten its ring"
            );
            std::slice::from_raw_parts(self.blocks.cast().add(offset).as_ptr(), len as usize)
        }
    }

    /// Finishes with a packet.
    #[inline(always)]
    pub fn advance(&mut self, packet: Arrived, trays: &mut Trays) {
        if packet.size > CELL_BYTES {
            // SAFETY: as in `bytes`.
            let Placed { gift, more, .. } = unsafe { packet.body().cast::<Placed>().read() };
            if gift != 0 {
                assert!(gift.saturating_add(BLOCK_BYTES) <= self.blocks.len());
                trays.keep(gift, more != 0);
            }
        }
        self.end.advance(packet);
    }

    /// Delivers a bounded batch of packets. Returns whether there was any.
    #[inline(always)]
    pub fn drain<S: Sink + ?Sized>(&mut self, sink: &mut S, trays: &mut Trays) -> bool {
        self.end.peek().inspect(|_| self.deliver_batch(sink, trays)).is_some()
    }

    #[inline(never)]
    fn deliver_batch<S: Sink + ?Sized>(&mut self, sink: &mut S, trays: &mut Trays) {
        // In cache lines. A long batch would starve this rank's own sends.
        const BATCH: isize = 2048;
        const PER_PACKET: isize = 8;
        let mut left = BATCH;
        while left > 0
            && let Some(packet) = self.end.peek()
        {
            let go_on;
            self.end.prefetch();
            if packet.size <= CELL_BYTES {
                left -= PER_PACKET;
                go_on = sink.packet(self.rank, self.bytes(packet));
                self.end.advance(packet);
            } else {
                let bytes = self.bytes(packet);
                left -= PER_PACKET + bytes.len() as isize / 64;
                let timed =
                    bytes.len() == LONGEST_PACKET && self.direct.wants_sample(self.end.packets_read());
                go_on = if timed { self.deliver_timed(packet, sink) } else { sink.packet(self.rank, bytes) };
                self.advance(packet, trays);
            }
            if !go_on {
                break;
            }
        }
    }

    #[cold]
    fn deliver_timed<S: Sink + ?Sized>(&mut self, packet: Arrived, sink: &mut S) -> bool {
        let start = Instant::now();
        let go_on = sink.packet(self.rank, self.bytes(packet));
        self.direct.record_pooled(start.elapsed(), LONGEST_PACKET);
        go_on
    }

    /// Frees the blocks of this rank's pool that the peer has read.
    pub fn reclaim(&mut self, pool: &mut Pool) {
        self.end.refresh();
        pool.reclaim(&mut self.holds, |until| self.end.is_consumed(until));
    }

    /// Says whether the peer sleeps for lack of room, once per sleep.
    #[inline(always)]
    pub fn take_starved(&self) -> bool {
        let starved = &self.end.inn.control().starved.0;
        starved.load(Relaxed) != 0 && starved.swap(0, Relaxed) != 0
    }

    pub fn set_attention(&mut self, attention: Attention) {
        self.attention = attention;
        self.end.inn.control().watched.0.store(u32::from(attention == Attention::Watched), Relaxed);
    }
}
