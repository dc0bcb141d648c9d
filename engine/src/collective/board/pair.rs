//! Two members answer each other in the memory that they have just read.
//!
//! Reading a line that another core wrote moves it to the reader, who can then write it without another
//! trip. So a pair shares one line for its headers and shortest posts, and longer posts travel in trays: a
//! tray belongs to whoever read it last. A writer whose places in the line are unread, or who has no tray,
//! uses its own slots and ring like a member of any other node.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{BOARD_BYTES, Draft, LONGEST_POST, Member, Note, Post, RING};

/// The line is in the first member's board.
const LINE_START: usize = 256;
/// Where a member prepares a word, so that the line is written in one go.
const STAGE_START: usize = 512;
const TRAYS_START: usize = BOARD_BYTES - RING / 2;
/// In each board.
const TRAYS: usize = RING / 2 / LONGEST_POST;
/// Stands for the label where the word is a [`Note`].
const NOTE: u8 = u8::MAX;

/// Two of these are a member's half of the line: it may post again before its last post is read.
#[repr(C)]
struct Place {
    /// The stamp, then a byte of label.
    header: AtomicU64,
    word: u64,
}

#[derive(Clone, Copy)]
pub struct Express {
    place: u8,
    label: u8,
}

pub struct Pair {
    mine: *mut Place,
    theirs: *mut Place,
    stage: *mut u64,
    /// One more than the last round in each of this member's places.
    taken: [u64; 2],
    /// This member's board, then the other's. Trays are numbered in that order.
    boards: [*mut u8; 2],
    /// The trays that this member may write, the last read on top.
    free: Vec<u8>,
    /// A bit for each tray that is being read, and its round.
    reading: u32,
    rounds: [u64; 2 * TRAYS],
}

#[inline(always)]
fn stamp(round: u64) -> u64 {
    (round + 1) << 8
}

/// A tray's start as its writer's note has it.
#[inline(always)]
fn start_of(tray: u8) -> usize {
    usize::from(tray) / TRAYS * BOARD_BYTES + TRAYS_START + usize::from(tray) % TRAYS * LONGEST_POST
}

impl Pair {
    pub(super) fn new(members: &[Member], me: usize) -> Self {
        let half = |member: usize| members[0].at(LINE_START).cast::<Place>().wrapping_add(2 * member);
        Self {
            mine: half(me),
            theirs: half(1 - me),
            stage: members[me].at(STAGE_START).cast(),
            taken: [0; 2],
            boards: [members[me].at(0), members[1 - me].at(0)],
            free: Vec::from_iter(0..TRAYS as u8),
            reading: 0,
            rounds: [0; 2 * TRAYS],
        }
    }

    /// A place in the line for a note, given the other member's mark.
    #[inline(always)]
    pub fn claim_note(&self, mark: u64) -> Option<Express> {
        let place = self.taken.iter().position(|&taken| taken <= mark)?;
        Some(Express { place: place as u8, label: NOTE })
    }

    /// A place in the line for a whole post.
    #[inline(always)]
    pub fn claim_word(&self, mark: u64, len: usize, label: u32) -> Option<(Express, Draft)> {
        let express = self.claim_note(mark).filter(|_| len <= size_of::<u64>() && label < NOTE.into())?;
        Some((Express { label: label as u8, ..express }, Draft { start: self.stage.cast(), is_cold: false }))
    }

    #[inline(always)]
    pub(super) fn publish(&mut self, Express { place, label }: Express, round: u64, note: Note) {
        let index = usize::from(place) % 2;
        self.taken[index] = round + 1;
        // SAFETY: the place is this member's, and the other is done with what it held.
        unsafe {
            let place = self.mine.add(index);
            (*place).word = if label == NOTE { std::mem::transmute::<Note, u64>(note) } else { *self.stage };
            (*place).header.store(stamp(round) | u64::from(label), Release);
        }
    }

    #[inline(always)]
    pub fn find(&mut self, round: u64) -> Option<Post> {
        for place in [self.theirs, self.theirs.wrapping_add(1)] {
            // SAFETY: the place lies in the line.
            let (header, word) = unsafe { ((*place).header.load(Acquire), &raw mut (*place).word) };
            match u8::try_from(header ^ stamp(round)) {
                // SAFETY: the word was written before the header.
                Ok(NOTE) => return self.receive_tray(round, unsafe { word.cast::<Note>().read() }),
                Ok(label) => return Some(Post { start: word.cast(), label: label.into(), room: 8 }),
                Err(_) => {}
            }
        }
        None
    }

    /// Where the next tray starts, for a note.
    #[inline(always)]
    pub fn next_tray(&self) -> Option<usize> {
        self.free.last().map(|&tray| start_of(tray))
    }

    #[inline(always)]
    pub fn give_tray(&mut self) -> *mut u8 {
        let tray = self.free.pop().expect("there is a next tray");
        self.address(tray)
    }

    #[inline(always)]
    fn address(&self, tray: u8) -> *mut u8 {
        self.boards[usize::from(tray) / TRAYS % 2].wrapping_add(start_of(tray % TRAYS as u8))
    }

    /// The post that the other member's note describes, if it is in a tray.
    #[inline(always)]
    pub(super) fn receive_tray(&mut self, round: u64, Note { label, start }: Note) -> Option<Post> {
        let (board, offset) = (start as usize / BOARD_BYTES, start as usize % BOARD_BYTES);
        let tray = usize::from(board == 0) * TRAYS + offset.checked_sub(TRAYS_START)? / LONGEST_POST;
        (self.reading, self.rounds[tray]) = (self.reading | 1 << tray, round);
        Some(Post { start: self.address(tray as u8), label, room: LONGEST_POST })
    }

    /// Takes over the trays of rounds below `mark`.
    #[inline(always)]
    pub fn collect_trays(&mut self, mark: u64) {
        let mut unchecked = self.reading;
        while unchecked != 0 {
            let tray = unchecked.trailing_zeros() as usize;
            unchecked &= unchecked - 1;
            if self.rounds[tray] < mark {
                self.reading ^= 1 << tray;
                self.free.push(tray as u8);
            }
        }
    }

    /// The last round that this member posted in the line.
    pub fn last_round(&self) -> Option<u64> {
        self.taken[0].max(self.taken[1]).checked_sub(1)
    }
}
