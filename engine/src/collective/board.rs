//! Shared memory in which the ranks of one node meet.
//!
//! Each rank has a board that only it writes. Members count rounds together; in a round, a member may
//! post bytes for some of the others, who read them where they lie. A board holds:
//!
//! - a mark: its owner has finished reading all rounds below it;
//! - slots, used in turn, each with a post's header and, if it is short, its bytes;
//! - a ring for the bytes of longer posts.
//!
//! A writer looks at its readers' marks only when it runs out of room, so a short post costs one cache
//! line's trip. Rounds only grow, even when a board passes to another communicator, and payload never lies
//! where a header does, so nothing old can be taken for a new post.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::schedule::Readers;

pub const RING: usize = 1 << 20;
/// The most that a pipelined algorithm posts in a round.
pub const LONGEST_POST: usize = 64 << 10;
pub const BOARD_BYTES: usize = RING_START + RING;

const SLOTS: u64 = 64;
const SLOT_BYTES: usize = 256;
const SLOTS_START: usize = 256;
const RING_START: usize = (SLOTS_START + SLOTS as usize * SLOT_BYTES).next_multiple_of(4096);

#[repr(C)]
struct Header {
    /// One more than the round, stored last.
    stamp: AtomicU64,
    /// The low bits of the size that the writer was called with.
    agreed: u32,
    /// Where the bytes start in the board.
    start: u32,
}

/// What a reader finds.
pub enum Found {
    Nothing,
    Bytes(*mut u8),
    /// The writer was called with this size instead.
    Mismatch(usize),
}

struct Member {
    memory: NonNull<u8>,
    rank: u32,
    /// Its mark, when last looked at.
    mark: u64,
}

impl Member {
    #[inline]
    fn shared_mark(&self) -> &AtomicU64 {
        // SAFETY: a board starts with its mark, which is only used atomically.
        unsafe { self.memory.cast().as_ref() }
    }

    #[inline]
    fn has_read(&mut self, round: u64) -> bool {
        if self.mark <= round {
            self.mark = self.shared_mark().load(Acquire);
        }
        self.mark > round
    }

    #[inline]
    fn header(&self, round: u64) -> *mut Header {
        self.memory.as_ptr().wrapping_add(slot_start(round)).cast()
    }
}

#[inline]
fn slot_start(round: u64) -> usize {
    SLOTS_START + (round % SLOTS) as usize * SLOT_BYTES
}

/// A post that may still have readers.
#[derive(Clone, Copy)]
struct Posted {
    round: u64,
    readers: Readers,
    /// Where its bytes start along the ring, counting whole turns.
    position: u64,
}

/// One member's view of its node's boards.
pub struct Boards {
    members: Vec<Member>,
    me: usize,
    /// The round that a schedule's round 0 stands for.
    base: u64,
    posted: VecDeque<Posted>,
    head: u64,
}

// SAFETY: the pointers are to memory that is shared between processes anyway.
unsafe impl Send for Boards {}

impl Boards {
    /// Takes each member's world rank and board.
    ///
    /// # Safety
    /// Each board is `BOARD_BYTES` long, aligned to a cache line, and mapped for as long as this is used.
    /// It started as zeros, has been written only through `Boards`, and has seen no round from `base` on.
    pub unsafe fn new(boards: impl IntoIterator<Item = (u32, NonNull<u8>)>, me: usize, base: u64) -> Self {
        let members = boards.into_iter().map(|(rank, memory)| Member { memory, rank, mark: 0 }).collect();
        Self { members, me, base, posted: VecDeque::new(), head: 0 }
    }

    /// The first round that no schedule has used.
    pub fn next_round(&self) -> u64 {
        self.base
    }

    #[inline]
    pub fn pass(&mut self, rounds: u32) {
        self.base += u64::from(rounds);
    }

    #[inline]
    pub fn rank(&self, member: u32) -> u32 {
        self.members[member as usize].rank
    }

    /// Returns room for a post, or `None` while earlier ones that lie there have readers.
    #[inline]
    pub fn claim(&mut self, round: u32, len: usize, readers: Readers, agreed: usize) -> Option<*mut u8> {
        assert!(len <= RING / 2);
        let round = self.base + u64::from(round);
        let (mut position, mut end) = (self.head, self.head);
        let mut start = slot_start(round) + size_of::<Header>();
        if len > SLOT_BYTES - size_of::<Header>() {
            if position as usize % RING + len > RING {
                position = position.next_multiple_of(RING as u64);
            }
            (start, end) =
                (RING_START + position as usize % RING, position + len.next_multiple_of(128) as u64);
        }
        while self
            .posted
            .front()
            .is_some_and(|old| old.round + SLOTS <= round || old.position + (RING as u64) < end)
        {
            if !self.retire_oldest() {
                return None;
            }
        }
        self.posted.push_back(Posted { round, readers, position });
        self.head = end;
        let mine = &self.members[self.me];
        // SAFETY: the slot's last readers are done, and its next ones read these fields after the stamp.
        unsafe {
            ((*mine.header(round)).agreed, (*mine.header(round)).start) = (agreed as u32, start as u32)
        };
        Some(mine.memory.as_ptr().wrapping_add(start))
    }

    #[inline]
    fn retire_oldest(&mut self) -> bool {
        let Some(&Posted { round, readers, .. }) = self.posted.front() else { return false };
        let read = readers.iter(self.members.len()).all(|reader| self.members[reader].has_read(round));
        read && self.posted.pop_front().is_some()
    }

    /// Shows the post claimed last, and hands each reader's world rank to `nudge`.
    #[inline]
    pub fn publish(&mut self, mut nudge: impl FnMut(u32)) {
        let post = self.posted.back().expect("a claim comes first");
        // SAFETY: the header lies in this rank's board.
        unsafe { &(*self.members[self.me].header(post.round)).stamp }.store(post.round + 1, Release);
        post.readers.iter(self.members.len()).for_each(|reader| nudge(self.members[reader].rank));
    }

    /// Looks for a post of which the first `len` bytes are wanted.
    #[inline]
    pub fn find(&self, member: u32, round: u32, len: usize, agreed: usize) -> Found {
        let (writer, round) = (&self.members[member as usize], self.base + u64::from(round));
        let header = writer.header(round);
        // SAFETY: the header lies in the writer's board.
        if unsafe { &(*header).stamp }.load(Acquire) != round + 1 {
            return Found::Nothing;
        }
        // SAFETY: they were written before the stamp, and stay until this rank's mark passes the round.
        let (theirs, start) = unsafe { ((*header).agreed, (*header).start as usize) };
        if theirs != agreed as u32 || start + len > BOARD_BYTES {
            return Found::Mismatch(theirs as usize);
        }
        Found::Bytes(writer.memory.as_ptr().wrapping_add(start))
    }

    /// Lets writers reuse what they posted for this rank in earlier rounds.
    #[inline]
    pub fn release(&mut self, below: u32) {
        self.members[self.me].shared_mark().store(self.base + u64::from(below), Release);
    }

    /// Whether every post has been read, so that the board can pass to another communicator.
    pub fn is_drained(&mut self) -> bool {
        while self.retire_oldest() {}
        self.posted.is_empty()
    }
}
