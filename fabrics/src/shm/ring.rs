//! A queue of cache lines from one process to another. A packet and its ready flag share a line.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, UnsafeCell};

/// The bytes that a cell holds.
pub const CELL_BYTES: usize = 56;

/// The first word is always a stamp, so old payload can never look like one.
#[repr(C, align(64))]
#[cfg_attr(test, derive(Default))]
pub struct Cell {
    /// The position after this cell's in the low half, and the packet's length in the high half.
    stamp: AtomicU64,
    body: UnsafeCell<[u64; CELL_BYTES / 8]>,
}

/// Keeps a value off its neighbours' lines, prefetched pairs included.
#[repr(C, align(128))]
#[cfg_attr(test, derive(Default))]
pub struct Apart<T>(pub T);

#[repr(C)]
#[cfg_attr(test, derive(Default))]
pub struct Control {
    consumed: Apart<AtomicU32>,
    /// Non-zero while the receiver polls this ring, so that the sender need not ring its doorbell.
    pub watched: Apart<AtomicU32>,
    /// Non-zero while the sender sleeps for lack of room.
    pub starved: Apart<AtomicU32>,
}

/// One end's view of a ring.
#[derive(Clone, Copy)]
pub struct Ring {
    control: NonNull<Control>,
    cells: NonNull<Cell>,
    mask: u32,
}

// SAFETY: the memory is shared by design, and each end touches it only by the ring's protocol.
unsafe impl Send for Ring {}

impl Ring {
    /// # Safety
    /// The memory starts zeroed, outlives the ring, and has one producer and one consumer.
    pub unsafe fn new(control: NonNull<Control>, cells: NonNull<[Cell]>) -> Self {
        assert!(cells.len().is_power_of_two());
        Self { control, cells: cells.cast(), mask: cells.len() as u32 - 1 }
    }

    #[inline(always)]
    pub fn control(&self) -> &Control {
        // SAFETY: promised to `new`.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn cell(&self, position: u32) -> &Cell {
        // SAFETY: the mask keeps the index inside the cells promised to `new`.
        unsafe { self.cells.add((position & self.mask) as usize).as_ref() }
    }
}

pub struct Producer {
    pub ring: Ring,
    position: u32,
    /// The first position not known to be free.
    limit: u32,
}

impl Producer {
    pub fn new(ring: Ring) -> Self {
        Self { ring, position: 0, limit: ring.mask + 1 }
    }

    /// The position that the consumer reaches once it has read all that is published.
    #[inline(always)]
    pub fn position(&self) -> u32 {
        self.position
    }

    /// Looks at how far the consumer has read. Returns whether it has moved since the last look.
    #[inline(always)]
    pub fn refresh(&mut self) -> bool {
        let limit = self.ring.control().consumed.0.load(Acquire).wrapping_add(self.ring.mask + 1);
        std::mem::replace(&mut self.limit, limit) != limit
    }

    /// Says whether, at the last look, the consumer was finished with every cell before `position`.
    pub fn is_consumed(&self, position: u32) -> bool {
        let unread = self.position.wrapping_sub(self.limit).wrapping_add(self.ring.mask + 1);
        self.position.wrapping_sub(position) >= unread
    }

    /// Lends the next cell's body, unless the ring is full.
    #[inline(always)]
    pub fn reserve(&mut self) -> Option<NonNull<u8>> {
        if self.position == self.limit && !self.refresh() {
            return None;
        }
        Some(self.ring.cell(self.position).body.with_mut(|body| {
            // SAFETY: a field of a live cell is not null.
            unsafe { NonNull::new_unchecked(body.cast()) }
        }))
    }

    /// Publishes the reserved cell. Returns whether the consumer is watching the ring.
    #[inline(always)]
    pub fn publish(&mut self, len: u32) -> bool {
        let next = self.position.wrapping_add(1);
        self.ring.cell(self.position).stamp.store(u64::from(len) << 32 | u64::from(next), Release);
        self.position = next;
        self.ring.control().watched.0.load(Relaxed) != 0
    }
}

pub struct Consumer {
    pub ring: Ring,
    position: u32,
}

impl Consumer {
    pub fn new(ring: Ring) -> Self {
        Self { ring, position: 0 }
    }

    pub fn position(&self) -> u32 {
        self.position
    }

    /// The next cell's body and its packet's length.
    #[inline(always)]
    pub fn peek(&self) -> Option<(*const u8, usize)> {
        let cell = self.ring.cell(self.position);
        let stamp = cell.stamp.load(Acquire);
        (stamp as u32 == self.position.wrapping_add(1))
            .then(|| (cell.body.with(|body| body.cast()), (stamp >> 32) as usize))
    }

    /// Hands the peeked cell back to the producer.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.position = self.position.wrapping_add(1);
        self.ring.control().consumed.0.store(self.position, Release);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Both ends of a ring in leaked memory.
    pub fn ends(cells: usize) -> (Producer, Consumer) {
        let cells = Vec::from_iter((0..cells).map(|_| Cell::default())).leak();
        // SAFETY: the memory is zeroed and never freed.
        let ring = unsafe { Ring::new(Box::leak(Box::<Control>::default()).into(), cells.into()) };
        (Producer::new(ring), Consumer::new(ring))
    }

    fn push(producer: &mut Producer, value: u64) -> bool {
        let Some(body) = producer.reserve() else { return false };
        // SAFETY: the cell is reserved.
        unsafe { body.cast().write(value) };
        producer.publish(8);
        true
    }

    fn pop(consumer: &mut Consumer) -> Option<u64> {
        let (body, len) = consumer.peek()?;
        assert_eq!(len, 8);
        // SAFETY: the cell is published.
        let value = unsafe { body.cast::<u64>().read() };
        consumer.advance();
        Some(value)
    }

    #[cfg(not(loom))]
    #[test]
    fn positions_wrap_without_losing_a_cell() {
        let (mut producer, mut consumer) = ends(4);
        let start = u32::MAX - 7;
        (producer.position, producer.limit, consumer.position) = (start, start + 4, start);
        consumer.ring.control().consumed.0.store(start, Relaxed);
        for lap in 0..5 {
            assert!((0..4).all(|cell| push(&mut producer, lap * 4 + cell)));
            assert!(!push(&mut producer, 0));
            assert!(!producer.is_consumed(producer.position()));
            assert!((0..4).all(|cell| pop(&mut consumer) == Some(lap * 4 + cell)));
            assert_eq!(pop(&mut consumer), None);
            assert!(producer.refresh() && producer.is_consumed(producer.position()));
        }
    }

    #[cfg(loom)]
    #[test]
    fn loom_cells_arrive_in_order_and_are_not_reused_early() {
        loom::model(|| {
            let (mut producer, mut consumer) = ends(2);
            let sender = loom::thread::spawn(move || {
                for value in 1..=4 {
                    while !push(&mut producer, value) {
                        loom::thread::yield_now();
                    }
                }
            });
            for value in 1..=4 {
                let got = std::iter::repeat_with(|| pop(&mut consumer)).find_map(|got| {
                    got.or_else(|| {
                        loom::thread::yield_now();
                        None
                    })
                });
                assert_eq!(got, Some(value));
            }
            sender.join().unwrap();
        });
    }
}
