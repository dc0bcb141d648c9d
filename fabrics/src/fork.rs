//! Keeps Weft's descriptors out of a forked child, where they would hold connections open.

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// One bit per descriptor, up to Linux's usual ceiling. A child can read it without taking a lock.
static MARKED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

/// A descriptor that the child of a `fork` closes.
#[derive(Debug)]
pub struct Private<T: AsRawFd>(T);

impl<T: AsRawFd> Private<T> {
    pub fn new(owner: T) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler only loads atomics and calls `close`, both safe after a fork.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(close_marked)) });
        let fd = owner.as_raw_fd() as usize;
        if let Some(word) = MARKED.get(fd / 64) {
            WORDS_USED.fetch_max(fd / 64 + 1, Relaxed);
            word.fetch_or(1 << (fd % 64), Relaxed);
        }
        Self(owner)
    }
}

impl<T: AsRawFd> Drop for Private<T> {
    fn drop(&mut self) {
        let fd = self.0.as_raw_fd() as usize;
        if let Some(word) = MARKED.get(fd / 64) {
            word.fetch_and(!(1 << (fd % 64)), Relaxed);
        }
    }
}

extern "C" fn close_marked() {
    for (index, word) in MARKED[..WORDS_USED.load(Relaxed)].iter().enumerate() {
        let marked = word.swap(0, Relaxed);
        for bit in (0..64).filter(|bit| marked >> bit & 1 == 1) {
            // SAFETY: the descriptor is Weft's, and a child runs none of Weft's teardown.
            unsafe { libc::close((index * 64 + bit) as RawFd) };
        }
    }
}

impl<T: AsRawFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: AsRawFd + AsFd> AsFd for Private<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Starts a thread that never takes one of the program's signals.
pub fn spawn_deaf<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<T>> {
    deaf(|| std::thread::Builder::new().name(name.to_owned()).spawn(work))
}

/// Runs `work` with all signals blocked, which the threads that it starts inherit.
pub(crate) fn deaf<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are plain data that the calls fill in; the caller's mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}
