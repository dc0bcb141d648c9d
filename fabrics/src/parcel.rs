//! Several packets in one buffer on the wire, for fabrics on which each post has a price.
//!
//! A parcel is its first packet, then each later one behind its length as a 64-bit word, then a
//! [`Trailer`]. Each starts at a multiple of 8 bytes. A lone packet thus costs only the trailer.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

const WORD: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Trailer {
    /// Of the whole parcel.
    pub len: u16,
    first: u16,
    /// How many parcels of packets went before this one.
    pub sequence: u16,
    /// How many more the receiver may send.
    pub credits: u8,
    /// The fabric's own. It is the last byte and never zero, so it can serve as a flag in polled memory.
    pub kind: u8,
}

/// One that is being filled.
pub struct Parcel {
    start: NonNull<u8>,
    first: usize,
    /// A multiple of the word, and without the trailer.
    len: usize,
}

// SAFETY: the buffer is the parcel's alone.
unsafe impl Send for Parcel {}

impl Parcel {
    /// # Safety
    /// `start` is aligned to 8 and holds a packet of `first` bytes. It is this parcel's until it is sealed,
    /// with room for that packet, its padding and a trailer.
    #[inline(always)]
    pub unsafe fn new(start: NonNull<u8>, first: usize) -> Self {
        Self { start, first, len: padded(first) }
    }

    /// Where another packet goes, if the parcel then fits in `room` bytes.
    #[inline(always)]
    pub fn place(&self, len: usize, room: usize) -> Option<NonNull<u8>> {
        let fits = self.len + WORD + padded(len) + size_of::<Trailer>() <= room;
        fits.then(|| self.start.map_addr(|start| start.saturating_add(self.len + WORD)))
    }

    /// # Safety
    /// The buffer has the room for which [`Parcel::place`] has just placed this packet.
    #[inline(always)]
    pub unsafe fn add(&mut self, len: usize) {
        // SAFETY: the word lies just before the place.
        unsafe { self.start.add(self.len).cast().write(len as u64) };
        self.len += WORD + padded(len);
    }

    #[inline(always)]
    pub fn sealed_len(&self) -> usize {
        self.len + size_of::<Trailer>()
    }

    /// Ends the parcel, and returns its length.
    #[inline(always)]
    pub fn seal(self, window: &mut Window, kind: u8) -> usize {
        let len = self.sealed_len();
        let trailer = window.trailer(len, self.first, kind);
        // SAFETY: there is always room for the trailer.
        unsafe { self.start.add(self.len).cast().write(trailer) };
        len
    }
}

#[inline(always)]
fn padded(len: usize) -> usize {
    (len + WORD - 1) & !(WORD - 1)
}

/// A parcel's trailer and what precedes it; `None` if it is garbled.
#[inline(always)]
pub fn open(parcel: &[u8]) -> Option<(Trailer, &[u8])> {
    let (contents, trailer) = parcel.split_last_chunk::<WORD>()?;
    let trailer: Trailer = bytemuck::cast(*trailer);
    (usize::from(trailer.len) == parcel.len()).then_some((trailer, contents))
}

/// Gives each packet to `take`; `None` if they are garbled.
#[inline(always)]
pub fn unpack(trailer: Trailer, mut contents: &[u8], mut take: impl FnMut(&[u8])) -> Option<()> {
    let mut len = usize::from(trailer.first);
    loop {
        take(contents.get(..len)?);
        let Some((word, rest)) = contents.get(padded(len)..)?.split_first_chunk() else { return Some(()) };
        (len, contents) = (u64::from_ne_bytes(*word) as usize, rest);
    }
}

/// One end's count of the parcels of packets on a connection. Other parcels cost no credit.
pub struct Window {
    size: u8,
    credits: u8,
    /// Parcels taken, of which the peer has not been told.
    owed: u8,
    pub sent: u16,
    pub taken: u16,
}

impl Window {
    /// The most parcels on their way to a peer, or waiting there.
    pub const SIZE: usize = 64;

    /// A smaller window. Both ends must have the same.
    pub fn new(size: u8) -> Self {
        Self { size, credits: size, owed: 0, sent: 0, taken: 0 }
    }

    #[inline(always)]
    pub fn has_credit(&self) -> bool {
        self.credits > 0
    }

    #[inline(always)]
    fn trailer(&mut self, len: usize, first: usize, kind: u8) -> Trailer {
        let (sequence, credits) = (self.sent, std::mem::take(&mut self.owed));
        Trailer { len: len as u16, first: first as u16, sequence, credits, kind }
    }

    /// Counts a parcel of packets that has just been sealed.
    #[inline(always)]
    pub fn count_sent(&mut self) {
        (self.credits, self.sent) = (self.credits - 1, self.sent.wrapping_add(1));
    }

    /// Counts a parcel of packets whose buffer is free again.
    #[inline(always)]
    pub fn count_taken(&mut self) {
        (self.owed, self.taken) = (self.owed.wrapping_add(1), self.taken.wrapping_add(1));
    }

    #[inline(always)]
    pub fn refund(&mut self, trailer: Trailer) {
        self.credits = self.credits.saturating_add(trailer.credits);
    }

    /// Whether the credits owed are worth a parcel of their own.
    #[inline(always)]
    pub fn is_in_debt(&self) -> bool {
        self.owed >= self.size / 2
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::new(Self::SIZE as u8)
    }
}

/// Tells a burst of short sends to one peer, whose tail is worth holding, from sends that must leave now.
///
/// It is a burst when several have been posted with no poll between, and the program comes back with the
/// next in less time than a post takes.
#[derive(Default)]
pub struct Pace {
    /// The fabric's count of polls at the last send, and the sends since that poll.
    polls: u32,
    sends: u32,
    /// Until when another send continues a burst.
    until: Option<Instant>,
}

impl Pace {
    /// A held packet leaves at the next poll, or after this long.
    pub const LONGEST_HOLD: Duration = Duration::from_millis(1);
    /// So many always leave at once, since a program that overlaps may compute after a few.
    const FREE_SENDS: u32 = 3;
    const SHORTEST_GAP: Duration = Duration::from_micros(1);

    /// Counts a send, and says whether it leaves with no need of [`Pace::post_unless_in_burst`].
    #[inline(always)]
    pub fn is_early(&mut self, polls: u32) -> bool {
        self.sends = if self.polls == polls { self.sends.saturating_add(1) } else { 1 };
        self.polls = polls;
        self.sends <= Self::FREE_SENDS
    }

    /// As [`Pace::is_early`], but counts nothing.
    #[inline(always)]
    pub fn would_be_early(&self, polls: u32) -> bool {
        self.polls != polls || self.sends < Self::FREE_SENDS
    }

    /// Calls `post`, or returns `false` if the packet is better held.
    pub fn post_unless_in_burst(&mut self, post: impl FnOnce()) -> bool {
        let start = Instant::now();
        if self.sends > Self::FREE_SENDS + 1 && self.until.is_some_and(|until| start <= until) {
            return false;
        }
        post();
        let end = Instant::now();
        self.until = Some(end + Self::SHORTEST_GAP.max(end - start));
        true
    }

    pub fn end_burst(&mut self) {
        self.sends = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_come_out_as_they_went_in_and_damage_is_never_read_past() {
        const ROOM: usize = 512;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut packet = || Vec::from_iter((0..random.usize(..90)).map(|_| random.u8(..)));
            let (mut buffer, mut sent) = ([0u64; ROOM / 8], vec![packet()]);
            let start = NonNull::from(&mut buffer).cast::<u8>();
            // SAFETY: every packet is copied to a place that has room for it.
            let len = unsafe {
                start.as_ptr().copy_from(sent[0].as_ptr(), sent[0].len());
                let mut parcel = Parcel::new(start, sent[0].len());
                for next in (0..seed % 20).map(|_| packet()) {
                    let Some(place) = parcel.place(next.len(), ROOM) else { break };
                    place.as_ptr().copy_from(next.as_ptr(), next.len());
                    parcel.add(next.len());
                    sent.push(next);
                }
                parcel.seal(&mut Window::default(), 1)
            };
            let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut buffer)[..len];
            let read = |bytes: &[u8]| {
                let ((trailer, contents), mut got) = (open(bytes)?, Vec::new());
                unpack(trailer, contents, |packet| got.push(packet.to_vec())).map(|()| got)
            };
            assert_eq!(read(bytes), Some(sent));
            assert_eq!(read(&bytes[1..]), None);
            bytes[random.usize(..len)] = random.u8(..);
            assert!(read(bytes).is_none_or(|got| got.concat().len() < len));
        }
    }

    #[test]
    fn only_the_tail_of_a_quick_burst_is_held() {
        let mut pace = Pace::default();
        let mut leaves = |polls, post_takes| {
            pace.is_early(polls) || pace.post_unless_in_burst(|| std::thread::sleep(post_takes))
        };
        let slow_post = Duration::from_millis(300);
        assert_eq!([1; 6].map(|polls| leaves(polls, slow_post)), [true, true, true, true, false, false]);
        assert!((2..20).all(|polls| leaves(polls, slow_post)));
        let mut spaced = (0..8).map(|_| {
            let start = Instant::now();
            let left = leaves(20, Duration::ZERO);
            std::thread::sleep(2 * start.elapsed() + Duration::from_millis(1));
            left
        });
        assert!(spaced.all(|left| left));
    }
}
