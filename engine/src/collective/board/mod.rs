//! Shared memory in which the ranks of one node meet.
//!
//! Each rank has a board. Members count rounds together; in a round, a member may post bytes for some of
//! the others, who use them where they lie. A board holds:
//!
//! - a mark: its owner has finished reading all rounds below it;
//! - slots, each with a post's header and, if it is short, its bytes;
//! - a ring for the bytes of longer posts.
//!
//! A writer looks at its readers' marks only when it runs out of room, so a short post costs one cache
//! line's trip. Rounds only grow, even when a board passes to another communicator, and payload never lies
//! where a header does, so nothing old can be taken for a new post.

mod pair;

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use self::pair::Pair;
use super::schedule::Readers;
use crate::Lane;

pub const RING: usize = 1 << 20;
/// The most that a pipelined algorithm posts in a round.
pub const LONGEST_POST: usize = 64 << 10;
pub const BOARD_BYTES: usize = RING_START + RING;
/// Each schedule starts at a multiple of this, so that members whose counts differ by mistake stay in step.
pub const ROUNDS_PER_CALL: u32 = 1 << 12;
/// A member may post in this many rounds running before any of them is read.
pub const OPEN_ROUNDS: usize = 400;

const LINE: usize = 64;
const SLOTS: usize = 512;
/// How many calls ahead a slot is fetched.
const AHEAD: usize = 6;
const SLOTS_START: usize = 4096;
const SLOT_PAYLOAD: usize = LINE - size_of::<Header>();
const RING_START: usize = SLOTS_START + SLOTS * LINE;
/// Short posts keep to this much of the ring while their readers keep up, and so stay in the cache.
const WARM: usize = 64 << 10;

/// The bytes of ring that each of so many members has. A pair keeps its trays in the rest.
pub fn ring_bytes(members: usize) -> usize {
    if members == 2 { RING / 2 } else { RING }
}

#[repr(C)]
struct Header {
    /// One more than the round, stored last.
    stamp: AtomicU64,
    note: Note,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Note {
    label: u32,
    /// Where the bytes start: in the writer's board, or past its end in the reader's.
    start: u32,
}

/// What a reader finds.
#[derive(Clone, Copy)]
pub struct Post {
    pub start: *mut u8,
    /// What the writer says of its call, by which readers notice that theirs differs.
    pub label: u32,
    /// How many bytes from the start on are safe to touch.
    pub room: usize,
}

/// Room for a post.
#[derive(Clone, Copy)]
pub struct Draft {
    pub start: *mut u8,
    /// Whether it was last in another core's cache.
    pub is_cold: bool,
}

pub struct Member {
    memory: NonNull<u8>,
    pub rank: u32,
    asleep: NonNull<AtomicU32>,
    /// What its mark is known to have reached.
    mark: u64,
    /// How many of its posts running were there at the first look.
    streak: u8,
}

impl Member {
    /// Takes a rank's board, and the word that says whether it sleeps.
    pub fn new(rank: u32, memory: NonNull<u8>, asleep: NonNull<AtomicU32>) -> Self {
        Self { memory, rank, asleep, mark: 0, streak: 0 }
    }

    #[inline(always)]
    pub fn wake(&self, lane: &mut Lane) {
        #[cold]
        fn nudge(lane: &mut Lane, rank: u32) {
            lane.nudge(rank);
        }
        // SAFETY: the word lasts as long as the boards.
        if unsafe { self.asleep.as_ref() }.load(Relaxed) != 0 {
            nudge(lane, self.rank);
        }
    }

    #[inline]
    fn at(&self, offset: usize) -> *mut u8 {
        self.memory.as_ptr().wrapping_add(offset)
    }

    #[inline]
    fn shared_mark(&self) -> &AtomicU64 {
        // SAFETY: a board starts with its mark, which is only used atomically.
        unsafe { self.memory.cast().as_ref() }
    }

    #[inline]
    fn has_read(&mut self, round: u64) -> bool {
        if self.mark <= round {
            self.mark = self.mark.max(self.shared_mark().load(Acquire));
        }
        self.mark > round
    }

    #[inline]
    fn header(&self, slot: usize) -> *mut Header {
        self.at(SLOTS_START + slot * LINE).cast()
    }
}

/// Calls of one round each use the slots in order, which suits the processor's prefetching. The factor keeps
/// longer calls clear of the next few, and any [`OPEN_ROUNDS`] rounds running clear of each other.
#[inline]
fn slot_of(round: u64) -> usize {
    let (call, index) = (round / u64::from(ROUNDS_PER_CALL), round % u64::from(ROUNDS_PER_CALL));
    call.wrapping_sub(37 * index) as usize % SLOTS
}

/// A post that may still have readers.
#[derive(Clone, Copy)]
struct Posted {
    round: u64,
    readers: Readers,
    /// Where its bytes start along the ring, counting whole turns.
    position: u64,
}

/// A post that has been claimed and not yet shown.
#[derive(Clone, Copy)]
pub struct Claim {
    pub draft: Draft,
    round: u64,
    readers: Readers,
    note: Note,
    /// The place in the pair's line that announces it, if its slot does not.
    express: Option<pair::Express>,
}

// SAFETY: the pointer is to memory that is shared between processes anyway.
unsafe impl Send for Claim {}

/// One member's view of its node's boards.
pub struct Boards {
    members: Vec<Member>,
    me: usize,
    /// The round that a schedule's round 0 stands for.
    base: u64,
    /// One more than the last round posted in each slot.
    taken: Box<[u64; SLOTS]>,
    posted: VecDeque<Posted>,
    ring: usize,
    head: u64,
    /// The position of the last post in the ring.
    last: u64,
    pair: Option<Pair>,
}

// SAFETY: the pointers are to memory that is shared between processes anyway.
unsafe impl Send for Boards {}

impl Boards {
    /// # Safety
    /// Each board is `BOARD_BYTES` long, aligned to a cache line, and mapped for as long as this is used.
    /// It started as zeros, has been written only through `Boards`, and has seen no round from `base` on.
    pub unsafe fn new(members: Vec<Member>, me: usize, base: u64) -> Self {
        let pair = (members.len() == 2).then(|| Pair::new(&members, me));
        let (ring, taken) = (ring_bytes(members.len()), Box::new([0; SLOTS]));
        Self { members, me, base, taken, posted: VecDeque::new(), ring, head: 0, last: 0, pair }
    }

    /// The first round that no schedule has used.
    pub fn next_round(&self) -> u64 {
        self.base
    }

    /// Ends a schedule, whose rounds are a multiple of [`ROUNDS_PER_CALL`].
    #[inline]
    pub fn pass(&mut self, rounds: u32) {
        self.base += u64::from(rounds);
    }

    #[inline]
    pub fn rank(&self, member: u32) -> u32 {
        self.members[member as usize].rank
    }

    /// Returns room for a post, or `None` while earlier ones that lie there have readers.
    #[inline(always)]
    pub fn claim(&mut self, round: u32, len: usize, readers: Readers, label: u32) -> Option<Claim> {
        let round = self.base + u64::from(round);
        let (mut express, mut tray) = (None, None);
        if let Some(pair) = self.pair.as_mut().filter(|_| readers.count() == 1) {
            let mark = self.members[1 - self.me].mark;
            if let Some((express, draft)) = pair.claim_word(mark, len, label) {
                let note = Note { label, start: 0 };
                return Some(Claim { draft, round, readers, note, express: Some(express) });
            }
            tray = pair.next_tray().filter(|_| (SLOT_PAYLOAD + 1..=LONGEST_POST).contains(&len));
            express = tray.and_then(|_| pair.claim_note(mark));
        }
        let start = match (express, tray) {
            (Some(_), Some(tray)) => tray,
            (None, Some(tray)) => self.claim_slot(round, 0, readers).map(|_| tray)?,
            (_, None) => self.claim_slot(round, len, readers)?,
        };
        let draft = match &mut self.pair {
            Some(pair) if tray.is_some() => Draft { start: pair.give_tray(), is_cold: false },
            _ => Draft { start: self.members[self.me].at(start), is_cold: true },
        };
        Some(Claim { draft, round, readers, note: Note { label, start: start as u32 }, express })
    }

    /// Claims another post of the same bytes as the last, which lie in the ring.
    pub fn claim_again(&mut self, round: u32, readers: Readers, label: u32) -> Option<Claim> {
        let (round, position) = (self.base + u64::from(round), self.last);
        self.claim_slot(round, 0, readers)?;
        self.posted.back_mut()?.position = position;
        let start = RING_START + position as usize % self.ring;
        let draft = Draft { start: self.members[self.me].at(start), is_cold: false };
        Some(Claim { draft, round, readers, note: Note { label, start: start as u32 }, express: None })
    }

    /// Takes the round's slot, and returns where in the board `len` bytes can go.
    #[inline]
    fn claim_slot(&mut self, round: u64, len: usize, readers: Readers) -> Option<usize> {
        let (slot, ring) = (slot_of(round), self.ring);
        let (mut position, mut end) = (self.head, self.head);
        let mut start = SLOTS_START + slot * LINE + size_of::<Header>();
        if len > SLOT_PAYLOAD {
            assert!(len <= ring / 2);
            let offset = position as usize & (ring - 1);
            if offset + len > ring || (offset >= WARM && len <= WARM / 4 && self.may_turn_early()) {
                position += (ring - offset) as u64;
            }
            start = RING_START + (position as usize & (ring - 1));
            (self.last, end) = (position, position + len.next_multiple_of(2 * LINE) as u64);
        }
        let taken = self.taken[slot];
        while self.posted.front().is_some_and(|old| old.round < taken || old.position + (ring as u64) < end) {
            self.retire_oldest(Member::has_read).then_some(())?;
        }
        self.posted.push_back(Posted { round, readers, position });
        (self.head, self.taken[slot]) = (end, round + 1);
        Some(start)
    }

    /// Whether the start of the ring is known to be free. A schedule counts on the whole ring for its own
    /// posts, so only its first may skip the rest.
    fn may_turn_early(&mut self) -> bool {
        while self.retire_oldest(|reader, round| reader.mark > round) {}
        self.posted.back().is_none_or(|last| last.round < self.base)
            && self.posted.front().is_none_or(|oldest| self.head - oldest.position <= WARM as u64 / 2)
    }

    #[inline]
    fn retire_oldest(&mut self, has_read: impl Fn(&mut Member, u64) -> bool) -> bool {
        let Some(&Posted { round, readers, .. }) = self.posted.front() else { return false };
        let read = readers.iter(self.members.len()).all(|reader| has_read(&mut self.members[reader], round));
        read && self.posted.pop_front().is_some()
    }

    /// Shows a post, and hands each reader to `wake`.
    #[inline(always)]
    pub fn publish(
        &mut self,
        Claim { round, readers, note, express, .. }: Claim,
        mut wake: impl FnMut(&Member),
    ) {
        match (express, &mut self.pair) {
            (Some(express), Some(pair)) => pair.publish(express, round, note),
            _ => {
                let header = self.members[self.me].header(slot_of(round));
                // SAFETY: the slot's last readers are done, and its next ones read the note after the stamp.
                unsafe {
                    (*header).note = note;
                    (*header).stamp.store(round + 1, Release);
                }
                prefetch::<true>(self.members[self.me].header((slot_of(round) + AHEAD) % SLOTS).cast());
            }
        }
        for reader in readers.iter(self.members.len()) {
            wake(&self.members[reader]);
        }
    }

    /// Looks for a post, which stays until this member releases its round.
    #[inline(always)]
    pub fn find(&mut self, member: u32, round: u32) -> Option<Post> {
        let (is_mine, round) = (member as usize == self.me, self.base + u64::from(round));
        let writer = &mut self.members[member as usize];
        let mut pair = self.pair.as_mut().filter(|_| !is_mine);
        let post = match pair.as_mut().and_then(|pair| pair.find(round)) {
            Some(post) => post,
            None => {
                let slot = slot_of(round);
                let header = writer.header(slot);
                // SAFETY: the header lies in the writer's board.
                if unsafe { &(*header).stamp }.load(Acquire) != round + 1 {
                    writer.streak = 0;
                    return None;
                }
                // A writer that runs well ahead has filled the following slots. Another would lose them.
                writer.streak = writer.streak.saturating_add(1);
                if writer.streak > 2 * AHEAD as u8 {
                    prefetch::<false>(writer.header((slot + AHEAD) % SLOTS).cast());
                }
                // SAFETY: it was written before the stamp.
                let note = unsafe { (*header).note };
                pair.and_then(|pair| pair.receive_tray(round, note)).unwrap_or(Post {
                    start: writer.at(note.start as usize),
                    label: note.label,
                    room: BOARD_BYTES.saturating_sub(note.start as usize),
                })
            }
        };
        // Whoever posts for this schedule has finished the ones before it.
        writer.mark = writer.mark.max(self.base);
        Some(post)
    }

    /// Lets writers reuse what they posted for this rank in earlier rounds, and hands each to `wake`.
    #[inline(always)]
    pub fn release(&mut self, below: u32, writers: &[u32], mut wake: impl FnMut(&Member)) {
        let mark = self.base + u64::from(below);
        self.members[self.me].shared_mark().store(mark, Release);
        if let Some(pair) = &mut self.pair {
            pair.collect_trays(mark);
        }
        for &writer in writers {
            wake(&self.members[writer as usize]);
        }
    }

    /// Whether every post has been read, so that the board can pass to another communicator.
    pub fn is_drained(&mut self) -> bool {
        while self.retire_oldest(Member::has_read) {}
        let express = self.pair.as_ref().and_then(Pair::last_round);
        self.posted.is_empty() && express.is_none_or(|round| self.members[1 - self.me].has_read(round))
    }
}

#[inline(always)]
fn prefetch<const TO_WRITE: bool>(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch touches nothing, and processors that lack one pass over it.
    unsafe {
        if TO_WRITE {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        } else {
            std::arch::x86_64::_mm_prefetch(_line.cast(), std::arch::x86_64::_MM_HINT_T0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_rounds_never_share_a_slot() {
        for first in 0..u64::from(ROUNDS_PER_CALL) {
            let mut used = [false; SLOTS];
            let mut rounds = first..first + OPEN_ROUNDS as u64;
            assert!(rounds.all(|round| !std::mem::replace(&mut used[slot_of(round)], true)), "from {first}");
        }
    }
}
