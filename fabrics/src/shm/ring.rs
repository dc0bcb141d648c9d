//! Queues of cache lines between two processes, one each way. A packet and its ready flag share a line.
//!
//! The two also share one line, the *baton*. Whoever last read a packet from it sends its next packet
//! there instead of in its ring. An answer thus goes into a line that has just arrived at its core, which
//! saves one of the two trips that a line otherwise makes.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cache;
use super::sync::{AtomicU32, AtomicU64, UnsafeCell};

/// The bytes that a cell holds.
pub const CELL_BYTES: usize = 56;

/// A packet's number, in steps of [`STEP`] from its direction's entry in [`FIRST`]. It never wraps.
pub type Position = u64;
/// The bits below this hold a packet's size in its stamp.
const STEP: u64 = 64;
/// Neither direction can take the other's stamp, or zeroed memory, for its own.
const FIRST: [Position; 2] = [1 << 62, 1 << 63];

/// The first word is always a stamp, so old payload can never look like one.
#[repr(C, align(64))]
#[cfg_attr(test, derive(Default))]
pub struct Cell {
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
    /// The position of the next packet to be read, or zero before the first.
    consumed: Apart<AtomicU64>,
    /// Non-zero while the receiver polls this ring, so that the sender need not ring its doorbell.
    pub watched: Apart<AtomicU32>,
    /// Non-zero while the sender sleeps for lack of room.
    pub starved: Apart<AtomicU32>,
    /// Only that of the first direction is used.
    baton: Apart<Cell>,
}

/// The memory of one direction.
#[derive(Clone, Copy)]
pub struct Ring {
    control: NonNull<Control>,
    cells: NonNull<Cell>,
    mask: u64,
}

impl Ring {
    /// # Safety
    /// The memory starts zeroed, outlives the ring, and belongs to one pair of [`End`]s.
    pub unsafe fn new(control: NonNull<Control>, cells: NonNull<[Cell]>) -> Self {
        assert!(cells.len().is_power_of_two());
        Self { control, cells: cells.cast(), mask: (cells.len() as u64 - 1) * STEP }
    }

    #[inline(always)]
    pub fn control(&self) -> &Control {
        // SAFETY: promised to `new`.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn cell(&self, position: Position) -> NonNull<Cell> {
        // SAFETY: the mask keeps the index inside the cells promised to `new`.
        unsafe { self.cells.byte_add((position & self.mask) as usize * (size_of::<Cell>() / STEP as usize)) }
    }

    fn span(&self) -> u64 {
        self.mask + STEP
    }
}

/// One process's end of both directions.
pub struct End {
    pub out: Ring,
    /// Where the next packet goes: its cell in the ring, or the baton.
    next: NonNull<Cell>,
    sent: Position,
    /// The first position not known to be free.
    limit: Position,
    pub inn: Ring,
    baton: NonNull<Cell>,
    read: Position,
}

// SAFETY: the memory is shared by design, and each end touches it only by the ring's protocol.
unsafe impl Send for End {}

/// A packet that has arrived, and stays until [`End::advance`].
#[derive(Clone, Copy)]
pub struct Arrived {
    cell: NonNull<Cell>,
    /// What the sender gave to [`End::publish`].
    pub size: usize,
}

impl Arrived {
    #[inline(always)]
    fn at(place: NonNull<Cell>, position: Position) -> Option<Self> {
        let size = cell(place).stamp.load(Acquire) ^ position;
        (size < STEP).then_some(Self { cell: place, size: size as usize })
    }

    #[inline(always)]
    pub fn body(self) -> *const u8 {
        cell(self.cell).body.with(|body| body.cast())
    }
}

#[inline(always)]
fn cell<'a>(cell: NonNull<Cell>) -> &'a Cell {
    // SAFETY: every cell pointer in this file leads into memory promised to `Ring::new`.
    unsafe { cell.as_ref() }
}

impl End {
    /// Exactly one of a pair's ends `leads`, and starts with the baton.
    pub fn new(out: Ring, inn: Ring, leads: bool) -> Self {
        let baton = NonNull::from(&if leads { &out } else { &inn }.control().baton.0);
        let (sent, read) = (FIRST[usize::from(leads)], FIRST[usize::from(!leads)]);
        let next = if leads { baton } else { out.cell(sent) };
        Self { out, next, sent, limit: sent + out.span(), inn, baton, read }
    }

    /// The position that the other end reaches once it has read the next packet to be published.
    #[inline(always)]
    pub fn after_next(&self) -> Position {
        self.sent + STEP
    }

    /// Looks at how far the other end has read. Returns whether it has moved since the last look.
    #[inline(always)]
    pub fn refresh(&mut self) -> bool {
        let limit = self.limit.max(self.out.control().consumed.0.load(Acquire) + self.out.span());
        std::mem::replace(&mut self.limit, limit) != limit
    }

    /// Says whether, at the last look, the other end had reached `position`.
    pub fn is_consumed(&self, position: Position) -> bool {
        position + self.out.span() <= self.limit
    }

    /// Lends the next cell's body, unless the ring is full.
    #[inline(always)]
    pub fn reserve(&mut self) -> Option<NonNull<u8>> {
        if self.sent == self.limit {
            self.refresh();
        }
        self.reserve_known()
    }

    /// Lends the next cell's body, if the ring had room at the last look.
    #[inline(always)]
    pub fn reserve_known(&mut self) -> Option<NonNull<u8>> {
        if self.sent == self.limit {
            return None;
        }
        Some(cell(self.next).body.with_mut(|body| {
            // SAFETY: a field of a live cell is not null.
            unsafe { NonNull::new_unchecked(body.cast()) }
        }))
    }

    /// Publishes the reserved cell with a `size` below 64. Returns whether the other end is watching.
    #[inline(always)]
    pub fn publish(&mut self, size: usize) -> bool {
        debug_assert!(size < STEP as usize);
        cell(self.next).stamp.store(self.sent | size as u64, Release);
        self.sent += STEP;
        self.next = self.out.cell(self.sent);
        self.out.control().watched.0.load(Relaxed) != 0
    }

    /// Starts to take a cell that a burst of sends will soon reach. Taken much earlier, the receiver's own
    /// fetching ahead would take it back.
    #[inline(always)]
    pub fn claim_ahead(&self) {
        if self.next != self.baton {
            cache::claim(self.out.cell(self.sent + 4 * STEP).as_ptr());
        }
    }

    /// How many packets have been sent and read.
    pub fn tally(&self) -> [u64; 2] {
        [self.sent, self.read].map(|position| position % FIRST[0] / STEP)
    }

    /// A number that changes whenever a packet is read.
    pub fn packets_read(&self) -> u64 {
        self.read / STEP
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Arrived> {
        match Arrived::at(self.inn.cell(self.read), self.read) {
            None => Arrived::at(self.baton, self.read),
            found => found,
        }
    }

    /// Starts to fetch a cell that a burst of packets will soon reach.
    #[inline(always)]
    pub fn prefetch(&self) {
        cache::prefetch(self.inn.cell(self.read + 24 * STEP).as_ptr());
    }

    /// Finishes with the packet last peeked. No cell may be reserved.
    #[inline(always)]
    pub fn advance(&mut self, packet: Arrived) {
        if packet.cell == self.baton {
            self.next = self.baton;
        }
        self.read += STEP;
        self.inn.control().consumed.0.store(self.read, Release);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A pair of ends in leaked memory.
    pub fn ends(cells: usize) -> (End, End) {
        let [there, back] = [(); 2].map(|()| {
            let cells = Vec::from_iter((0..cells).map(|_| Cell::default())).leak();
            // SAFETY: the memory is zeroed and never freed.
            unsafe { Ring::new(Box::leak(Box::<Control>::default()).into(), cells.into()) }
        });
        (End::new(there, back, true), End::new(back, there, false))
    }

    fn push(end: &mut End, value: u64) -> bool {
        let Some(body) = end.reserve() else { return false };
        // SAFETY: the cell is reserved.
        unsafe { body.cast().write(value) };
        end.publish(8);
        true
    }

    fn pop(end: &mut End) -> Option<u64> {
        let packet = end.peek()?;
        assert_eq!(packet.size, 8);
        // SAFETY: the cell is published.
        let value = unsafe { packet.body().cast::<u64>().read() };
        end.advance(packet);
        Some(value)
    }

    #[cfg(not(loom))]
    #[test]
    fn both_directions_behave_as_bounded_queues() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pair = <[End; 2]>::from(ends(4));
        let mut queues = [(); 2].map(|()| std::collections::VecDeque::new());
        let mut by_baton = 0;
        for value in 0..10_000 {
            let side = random.usize(..2);
            if random.bool() {
                by_baton += usize::from(pair[side].next == pair[side].baton);
                let until = pair[side].after_next();
                assert_eq!(push(&mut pair[side], value), queues[side].len() < 4);
                if queues[side].len() < 4 {
                    queues[side].push_back((value, until));
                }
            } else if let Some((value, until)) = queues[side].pop_front() {
                pair[side].refresh();
                assert!(!pair[side].is_consumed(until));
                assert_eq!(pop(&mut pair[1 - side]), Some(value));
                assert!(pair[side].refresh() && pair[side].is_consumed(until));
            } else {
                assert_eq!(pop(&mut pair[1 - side]), None);
            }
        }
        assert!((100..4000).contains(&by_baton), "{by_baton} packets went by the baton");
    }

    #[cfg(loom)]
    fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            match attempt() {
                Some(value) => return value,
                None => loom::thread::yield_now(),
            }
        }
    }

    #[cfg(loom)]
    #[test]
    fn loom_cells_arrive_in_order_and_are_not_reused_early() {
        loom::model(|| {
            let (mut receiver, mut sender) = ends(2);
            let sender = loom::thread::spawn(move || {
                (1..=4).for_each(|value| until(|| push(&mut sender, value).then_some(())));
            });
            (1..=4).for_each(|value| assert_eq!(until(|| pop(&mut receiver)), value));
            sender.join().unwrap();
        });
    }

    #[cfg(loom)]
    #[test]
    fn loom_the_baton_has_one_writer_at_a_time() {
        loom::model(|| {
            let (mut first, mut second) = ends(2);
            let echo = loom::thread::spawn(move || {
                for _ in 0..2 {
                    let value = until(|| pop(&mut second));
                    assert!(push(&mut second, value));
                }
            });
            assert!(push(&mut first, 1) && push(&mut first, 2));
            (1..=2).for_each(|value| assert_eq!(until(|| pop(&mut first)), value));
            assert!(push(&mut first, 3));
            echo.join().unwrap();
        });
    }
}
