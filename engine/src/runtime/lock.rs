//! A lock that costs its usual thread no atomic read-modify-write.
//!
//! The lock is *biased* to one thread, which enters by marking its own seat and checking that the bias
//! still holds. Any other thread takes the mutex, clears the bias and calls `membarrier`, which stands in
//! for the fence that the usual thread leaves out; it then waits for the seat to empty.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};
use std::time::Duration;

use parking_lot::RawMutex;
use parking_lot::lock_api::{RawMutex as _, RawMutexFair as _};
use rustix::thread::{MembarrierCommand, membarrier};

/// How many turns in a row win the bias, once a second thread of the program has shown up.
const TURNS_FOR_BIAS: u32 = 256;

/// Hooks that run when a thread of the program goes through the mutex.
pub trait Unbiased {
    fn entered(&mut self);

    /// Returns whether the lock may be biased from here on.
    fn leaving(&mut self) -> bool;
}

/// A seat is one thread's for good, so a thread that has lost the bias cannot disturb its successor.
#[repr(align(128))]
struct Seat {
    thread: usize,
    occupied: AtomicBool,
}

static NOBODY: Seat = Seat { thread: 0, occupied: AtomicBool::new(false) };

#[derive(Default)]
struct History {
    #[expect(clippy::vec_box, reason = "the lock points at a seat while others are added")]
    seats: Vec<Box<Seat>>,
    turns_to_go: u32,
}

/// Aligned so that threads on two locks share no cache line.
#[repr(align(128))]
pub struct BiasedLock<T> {
    bias: AtomicPtr<Seat>,
    waiting: AtomicU32,
    /// The thread of the program's that took the lock last, or zero.
    last_thread: AtomicUsize,
    mutex: RawMutex,
    can_revoke: bool,
    history: UnsafeCell<History>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and the history only under the mutex.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

pub struct Guard<'a, T: Unbiased> {
    lock: &'a BiasedLock<T>,
    /// `None` when the mutex is held.
    seat: Option<&'a Seat>,
    this_thread_only: PhantomData<*const ()>,
}

/// Makes bias possible. It is quick only while the process has one thread.
pub fn prepare() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// A number that no other live thread has. A thread-local would cost a call in a shared library.
#[inline(always)]
pub(crate) fn this_thread() -> usize {
    let pointer: usize;
    // SAFETY: each reads the thread pointer, as its platform's ABI defines it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, pure, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags));
    }
    pointer
}

impl<T: Unbiased> BiasedLock<T> {
    /// `can_revoke` is what [`prepare`] returned. Without it this is an ordinary mutex.
    pub fn new(value: T, can_revoke: bool) -> Self {
        Self {
            bias: AtomicPtr::new((&raw const NOBODY).cast_mut()),
            waiting: AtomicU32::new(0),
            last_thread: AtomicUsize::new(0),
            mutex: RawMutex::INIT,
            can_revoke,
            history: UnsafeCell::default(),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    fn favoured(&self) -> &Seat {
        // SAFETY: it points at `NOBODY` or at a seat in the history, which lasts as long as the lock.
        unsafe { &*self.bias.load(Acquire) }
    }

    /// Takes the lock if it is biased to this thread.
    #[inline(always)]
    pub fn try_biased(&self) -> Option<Guard<'_, T>> {
        let seat = self.favoured();
        if seat.thread == this_thread() {
            debug_assert!(!seat.occupied.load(Relaxed), "the lock is not re-entrant");
            seat.occupied.store(true, Relaxed);
            compiler_fence(SeqCst);
            if std::ptr::eq(self.favoured(), seat) {
                return Some(Guard { lock: self, seat: Some(seat), this_thread_only: PhantomData });
            }
            seat.occupied.store(false, Release);
        }
        None
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_biased().unwrap_or_else(|| self.lock_mutex())
    }

    /// Takes the lock through the mutex, so that the hooks run.
    #[inline(always)]
    pub fn lock_mutex(&self) -> Guard<'_, T> {
        self.enter_mutex();
        Guard { lock: self, seat: None, this_thread_only: PhantomData }
    }

    #[cold]
    fn enter_mutex(&self) {
        self.acquire();
        // SAFETY: the mutex is held and no seat is occupied.
        let (value, history) = unsafe { (&mut *self.value.get(), &mut *self.history.get()) };
        let thread = this_thread();
        history.turns_to_go = match self.last_thread.swap(thread, Relaxed) {
            last @ 1.. if last != thread => TURNS_FOR_BIAS,
            _ => history.turns_to_go.saturating_sub(1),
        };
        value.entered();
    }

    /// Takes the lock for a thread of the engine's own, which runs no hooks and never wins the bias.
    pub fn visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        self.acquire();
        // SAFETY: the mutex is held until `work` returns, and no seat is occupied.
        unsafe {
            let result = work(&mut *self.value.get());
            self.mutex.unlock_fair();
            result
        }
    }

    fn acquire(&self) {
        self.waiting.fetch_add(1, Relaxed);
        self.mutex.lock();
        let seat = self.favoured();
        if !std::ptr::eq(seat, &NOBODY) {
            self.bias.store((&raw const NOBODY).cast_mut(), SeqCst);
            if seat.thread != this_thread() {
                membarrier(MembarrierCommand::PrivateExpedited).expect("the process has registered");
                // The two threads may share a core, so spinning could only delay the other.
                while seat.occupied.load(Acquire) {
                    std::thread::sleep(Duration::from_micros(1));
                }
            }
        }
        self.waiting.fetch_sub(1, Relaxed);
    }

    #[cold]
    fn leave_mutex(&self) {
        // SAFETY: the guard that calls this holds the mutex.
        let (value, history) = unsafe { (&mut *self.value.get(), &mut *self.history.get()) };
        let thread = this_thread();
        if value.leaving() && self.can_revoke && history.turns_to_go == 0 && !self.is_wanted() {
            let seats = &mut history.seats;
            let place = seats.iter().position(|seat| seat.thread == thread).unwrap_or_else(|| {
                seats.push(Box::new(Seat { thread, occupied: AtomicBool::new(false) }));
                seats.len() - 1
            });
            self.bias.store((&raw const *seats[place]).cast_mut(), Release);
        }
        // SAFETY: as above.
        unsafe { self.mutex.unlock() };
    }

    /// Whether another thread waits for the lock. A holder that loops must let it in.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) != 0
    }

    /// Whether no other thread of the program's has taken the lock since this one did.
    pub fn was_last_mine(&self) -> bool {
        self.last_thread.load(Relaxed) == this_thread()
    }

    /// Whether the thread with the bias is inside.
    pub fn is_occupied(&self) -> bool {
        self.favoured().occupied.load(Relaxed)
    }
}

impl<T: Unbiased> Guard<'_, T> {
    pub fn is_biased(&self) -> bool {
        self.seat.is_some()
    }
}

impl<T: Unbiased> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.seat {
            Some(seat) => seat.occupied.store(false, Release),
            None => self.lock.leave_mutex(),
        }
    }
}

impl<T: Unbiased> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a guard excludes every other thread.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: Unbiased> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: a guard excludes every other thread.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    impl Unbiased for u64 {
        fn entered(&mut self) {}

        fn leaving(&mut self) -> bool {
            true
        }
    }

    #[test]
    fn no_update_is_lost_as_the_bias_moves() {
        for can_revoke in [prepare(), false] {
            let lock = BiasedLock::new(0u64, can_revoke);
            std::thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| {
                        for _ in 0..100_000 {
                            let mut count = lock.lock();
                            *count = black_box(*count) + 1;
                        }
                    });
                }
                (0..500).for_each(|_| lock.visit(|count| *count = black_box(*count) + 1));
            });
            assert_eq!(*lock.lock(), 300_500);
        }
    }

    #[test]
    fn a_lone_thread_gets_the_bias_back_after_a_visit() {
        let can_revoke = prepare();
        let lock = BiasedLock::new(0u64, can_revoke);
        drop(lock.lock());
        std::thread::scope(|scope| _ = scope.spawn(|| lock.visit(|_| {})));
        assert!(!lock.lock().is_biased());
        assert_eq!(lock.lock().is_biased(), can_revoke);
    }
}
