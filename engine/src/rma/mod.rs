//! One-sided communication.
//!
//! A target whose memory this rank has mapped is reached by loads and stores, without the lane. Any other
//! is reached through a [`link`]: by orders that it carries out, or by its fabric's reads and writes.

mod access;
mod active;
mod array;
mod control;
mod create;
mod express;
mod link;
mod passive;
#[cfg(test)]
mod tests;
mod update;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

pub use self::access::{Operation, Place};
use self::active::Epochs;
pub use self::array::{Array, Epoch};
use self::control::Control;
pub use self::control::LockKind;
pub use self::create::{Flavour, Segment};
pub(crate) use self::link::{TOKEN_MARK, Windows};
use crate::diagnose::hang::{Note, note};
use crate::{Class, Comm, Error, Result};

/// Memory that each rank of a group has opened to the others. Dropping it without [`Window::free`]
/// leaves it open.
pub struct Window {
    targets: Box<[Target]>,
    /// The epoch that covers every target.
    blanket: Shared<Blanket>,
    /// Whether any two members talk through a link, so that this rank must keep polling.
    has_links: bool,
    /// Whether all pairs do, and are few enough for each to send every other a fence.
    fences_by_order: bool,
    /// Cleared when a scan finds no lock held, so that most fences need no scan.
    may_hold_locks: AtomicBool,
    calls_since_poll: AtomicU8,
    freed: AtomicBool,
    epochs: Epochs,
    /// The window's place in its lane.
    port: usize,
    flavour: Flavour,
    /// What this rank allocated for the window.
    allocations: Vec<*mut u8>,
    comm: Comm,
}

// SAFETY: the pointers lead to window memory, whose use MPI's epochs order, and to atomics.
unsafe impl Send for Window {}
// SAFETY: as above.
unsafe impl Sync for Window {}

struct Target {
    /// Its memory, if `mapped`.
    base: *mut u8,
    len: usize,
    unit: isize,
    mapped: bool,
    /// Whether the calls of [`express`] may reach it.
    express: bool,
    grant: Shared<Grant>,
    /// Its locks and counters, if it is on this node.
    control: Option<Control>,
}

/// What this rank holds on one target.
#[derive(Clone, Copy, PartialEq, bytemuck::Contiguous)]
#[repr(u8)]
enum Grant {
    None,
    Started,
    Shared,
    Exclusive,
    /// The program has promised that no lock conflicts, so none was taken.
    Unchecked,
}

#[derive(Clone, Copy, PartialEq, bytemuck::Contiguous)]
#[repr(u8)]
enum Blanket {
    None,
    /// After a fence that has had no operation since, and so may have been the last.
    Fence,
    UsedFence,
    Locked,
    Unchecked,
}

/// State that any thread reads. The program orders the calls that change it.
struct Shared<T>(AtomicU8, std::marker::PhantomData<T>);

impl<T: bytemuck::Contiguous<Int = u8>> Shared<T> {
    fn new(value: T) -> Self {
        Self(AtomicU8::new(value.into_integer()), std::marker::PhantomData)
    }

    #[inline(always)]
    fn get(&self) -> T {
        // SAFETY: only values of `T` are stored.
        unsafe { T::from_integer(self.0.load(Relaxed)).unwrap_unchecked() }
    }

    #[inline(always)]
    fn set(&self, value: T) {
        self.0.store(value.into_integer(), Relaxed);
    }
}

impl Window {
    /// Up to this many ranks, a fence that each tells each of costs less than a barrier.
    const MOST_FOR_DIRECT_FENCES: usize = 16;

    /// A duplicate of the communicator that the window was made on.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    pub fn flavour(&self) -> Flavour {
        self.flavour
    }

    #[inline(always)]
    fn target(&self, rank: i32) -> Result<&Target> {
        self.targets.get(rank as u32 as usize).ok_or_else(|| self.bad_rank(rank))
    }

    #[cold]
    fn bad_rank(&self, rank: i32) -> Error {
        let last = self.targets.len() - 1;
        Error::new(Class::Rank, format!("the target is rank {rank}, but the window's ranks are 0 to {last}"))
    }

    /// Says for a report what a call waits for. The words stand before and after the member.
    #[inline(always)]
    fn note_wait(&self, member: impl FnOnce() -> Option<usize>, words: [&'static str; 2]) {
        note(|| {
            let rank = member().map(|member| self.comm.group().world_rank(member));
            Note::Other { context: self.comm.context(), rank, words }
        });
    }

    fn own_control(&self) -> Control {
        self.targets[self.comm.rank()].control.expect("a rank is on its own node")
    }

    /// Programs poll windows in loops of calls that never wait, and what they wait for may need this
    /// rank's attention, or its core.
    #[inline(always)]
    fn attend(&self) {
        let calls = self.calls_since_poll.load(Relaxed).wrapping_add(1);
        self.calls_since_poll.store(calls, Relaxed);
        if calls == 0 || self.has_links {
            self.poll(calls == 0);
        }
    }

    #[inline(never)]
    fn poll(&self, may_yield: bool) {
        self.comm.engine().test_once(|_| (!may_yield).then_some(()));
    }
}

#[cold]
fn out_of_order(text: impl Into<String>) -> Error {
    Error::new(Class::RmaSync, text)
}
