//! The atomics of the rings and doorbells, which loom replaces in its tests.

#[cfg(all(loom, test))]
pub use loom::cell::UnsafeCell;
#[cfg(all(loom, test))]
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
#[cfg(not(all(loom, test)))]
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(not(all(loom, test)))]
#[repr(transparent)]
#[derive(Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(all(loom, test)))]
impl<T> UnsafeCell<T> {
    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
