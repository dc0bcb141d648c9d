//! A window of one element type, with no `unsafe` for the caller.

use std::cell::Cell;
use std::marker::PhantomData;

use weft_datatype::Datatype;

use super::{LockKind, Operation, Place, Window};
use crate::collective::{source, target};
use crate::{Comm, Plain, Predefined, Result};

/// An array on each rank, which any rank reads and writes under a lock. It starts as zeros, and its
/// memory lasts until [`Array::free`].
///
/// ```no_run
/// # use weft::{Array, Comm, LockKind, Predefined, Result};
/// # fn take_a_number(world: &Comm) -> Result<u64> {
/// let counter = Array::<u64>::new(world, 1)?;
/// let mine = counter.lock(0, LockKind::Shared, |first| first.fetch(0, 1, Predefined::Sum))?;
/// counter.free()?;
/// # Ok(mine) }
/// ```
pub struct Array<T> {
    window: Window,
    /// Epochs belong to a process, not a thread, so one thread uses it at a time.
    element: PhantomData<Cell<T>>,
}

/// One rank's array, locked. Each call is finished with its slices when it returns.
pub struct Epoch<'a, T> {
    array: &'a Array<T>,
    rank: i32,
}

impl<T: Plain> Array<T> {
    /// Collective. Each rank chooses its own `len`.
    pub fn new(comm: &Comm, len: usize) -> Result<Self> {
        let window = Window::allocate(comm, len.saturating_mul(size_of::<T>()), size_of::<T>())?;
        let own = window.segment(comm.rank() as i32)?;
        // SAFETY: the memory is this rank's, and nobody else uses it before the barrier.
        unsafe { own.base.write_bytes(0, own.len) };
        window.comm().barrier()?;
        Ok(Self { window, element: PhantomData })
    }

    /// Runs `work` under a lock on `rank`'s array. All that it did is visible there on return.
    pub fn lock<R>(
        &self,
        rank: usize,
        kind: LockKind,
        work: impl FnOnce(&Epoch<T>) -> Result<R>,
    ) -> Result<R> {
        let rank = rank.try_into().unwrap_or(i32::MAX);
        self.window.lock(rank, kind, true)?;
        let outcome = work(&Epoch { array: self, rank });
        self.window.unlock(rank).and(outcome)
    }

    /// Collective.
    pub fn free(self) -> Result<()> {
        // SAFETY: `self` is consumed, and has lent out no reference to the memory.
        unsafe { self.window.free() }
    }
}

impl<T: Plain> Epoch<'_, T> {
    pub fn put(&self, index: usize, data: &[T]) -> Result<()> {
        self.perform(Operation::Put(&source(data)), index, data.len())
    }

    pub fn get(&self, index: usize, data: &mut [T]) -> Result<()> {
        let count = data.len();
        self.perform(Operation::Get(&target(data)), index, count)
    }

    /// Combines `data` into the array. Each element changes atomically.
    pub fn accumulate(&self, index: usize, data: &[T], operation: Predefined) -> Result<()> {
        self.perform(Operation::Accumulate(&source(data), operation), index, data.len())
    }

    /// Combines `value` into one element, atomically, and returns what that was.
    pub fn fetch(&self, index: usize, value: T, operation: Predefined) -> Result<T> {
        let (value, mut old) = ([value], [T::zeroed()]);
        self.perform(
            Operation::Fetch { operand: &source(&value), operation, result: &target(&mut old) },
            index,
            1,
        )?;
        Ok(old[0])
    }

    /// Replaces an integer with `new` if it is `expected`, atomically, and returns what it was.
    pub fn compare_and_swap(&self, index: usize, expected: T, new: T) -> Result<T> {
        let (expected, new, mut old) = ([expected], [new], [T::zeroed()]);
        let (window, place) = (&self.array.window, self.place(index, 1));
        window.compare_and_swap(&source(&new), &source(&expected), &target(&mut old), place)?;
        window.flush_local(self.rank).map(|()| old[0])
    }

    /// Returns once the puts and accumulates so far are visible.
    pub fn flush(&self) -> Result<()> {
        self.array.window.flush(self.rank)
    }

    fn place(&self, index: usize, count: usize) -> Place<'static> {
        let displacement = index.try_into().unwrap_or(isize::MAX);
        Place { rank: self.rank, displacement, count, datatype: Datatype::basic(T::BASIC) }
    }

    fn perform(&self, operation: Operation, index: usize, count: usize) -> Result<()> {
        let started = self.array.window.perform(operation, self.place(index, count));
        self.array.window.flush_local(self.rank).and(started)
    }
}
