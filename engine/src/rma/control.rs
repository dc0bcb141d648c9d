//! A member's locks and counters, in memory that its node peers map. It works them itself for the others.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

impl LockKind {
    /// Exclusive turns are counted in a word's low half, and shared ones in its high half.
    #[inline(always)]
    fn weight(self) -> u64 {
        if self == Self::Shared { 1 << 32 } else { 1 }
    }
}

/// A place in the queue for a lock, which is granted in order of asking, so nobody starves.
#[derive(Clone, Copy)]
pub struct Ticket {
    ahead: u64,
    kind: LockKind,
}

#[repr(align(64))]
struct Line<T>(T);

/// A count of posts to each member follows it.
#[repr(C)]
struct Block {
    /// The turns asked for, and those that have ended.
    turns: Line<[AtomicU64; 2]>,
    updating: Line<AtomicBool>,
    completions: Line<AtomicU64>,
    fences: Line<AtomicU64>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Control {
    block: NonNull<Block>,
    members: u32,
}

// SAFETY: it leads only to atomics.
unsafe impl Send for Control {}

impl Control {
    pub fn size(members: usize) -> usize {
        size_of::<Block>() + members * size_of::<AtomicU32>()
    }

    /// # Safety
    /// `memory` has [`Control::size`] bytes, aligned to 64 and zeroed at first, while any copy is in use.
    pub unsafe fn at(memory: NonNull<u8>, members: usize) -> Self {
        Self { block: memory.cast(), members: members as u32 }
    }

    #[inline(always)]
    fn block(&self) -> &Block {
        // SAFETY: promised to `at`.
        unsafe { self.block.as_ref() }
    }

    #[inline(always)]
    pub fn queue(self, kind: LockKind) -> Ticket {
        Ticket { ahead: self.block().turns.0[0].fetch_add(kind.weight(), SeqCst), kind }
    }

    #[inline(always)]
    pub fn admits(self, Ticket { ahead, kind }: Ticket) -> bool {
        !conflicts(kind, ahead, self.block().turns.0[1].load(SeqCst))
    }

    /// Returns whether somebody may have been waiting for this.
    #[inline(always)]
    pub fn release(self, kind: LockKind) -> bool {
        let [asked, ended] = &self.block().turns.0;
        let ended = ended.fetch_add(kind.weight(), SeqCst).wrapping_add(kind.weight());
        conflicts(kind, asked.load(SeqCst), ended)
    }

    /// Runs `work`, which never waits, while no other accumulate to this member runs. Every accumulate
    /// goes through here, whoever carries it out.
    #[inline(always)]
    pub fn exclusively<T>(self, work: impl FnOnce() -> T) -> T {
        let updating = &self.block().updating.0;
        while updating.swap(true, Acquire) {
            wait_for_release(updating);
        }
        let result = work();
        updating.store(false, Release);
        result
    }

    fn posts(&self, member: usize) -> &AtomicU32 {
        assert!(member < self.members as usize);
        // SAFETY: the counts follow the block, one for each member.
        unsafe { self.block.add(1).cast::<AtomicU32>().add(member).as_ref() }
    }

    /// Opens an exposure epoch to `member`. Only the block's owner does.
    pub fn post(self, member: usize) {
        self.posts(member).store(self.posts(member).load(Relaxed).wrapping_add(1), Release);
    }

    /// Whether there has been a post to `member` beyond the `used` ones.
    pub fn has_posted(self, member: usize, used: u32) -> bool {
        self.posts(member).load(Acquire) != used
    }

    /// Counts one more fence of the block's owner, and returns how many that makes.
    pub fn enter_fence(self) -> u64 {
        let fences = self.fences() + 1;
        self.block().fences.0.store(fences, Release);
        fences
    }

    pub fn fences(self) -> u64 {
        self.block().fences.0.load(Acquire)
    }

    pub fn complete(self) {
        self.block().completions.0.fetch_add(1, Release);
    }

    pub fn completions(self) -> u64 {
        self.block().completions.0.load(Acquire)
    }
}

/// Whether a turn that is asked for and has not ended conflicts with one of `kind`.
#[inline(always)]
fn conflicts(kind: LockKind, asked: u64, ended: u64) -> bool {
    if kind == LockKind::Shared { asked as u32 != ended as u32 } else { asked != ended }
}

#[cold]
fn wait_for_release(updating: &AtomicBool) {
    const SPINS: u32 = 200;
    for _ in (0..SPINS).take_while(|_| updating.load(Relaxed)) {
        std::hint::spin_loop();
    }
    // The holder may be waiting for this core.
    if updating.load(Relaxed) {
        std::thread::yield_now();
    }
}
