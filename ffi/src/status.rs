//! A caller's `MPI_Status`, alone or in an array.

use crate::abi::{Abi, RawStatus};
use crate::failure::{Failure, Outcome};
use weft::Status;

pub(crate) const SOURCE: usize = 0;
pub(crate) const TAG: usize = 1;
pub(crate) const ERROR: usize = 2;

/// Statuses to fill, or `MPI_STATUS_IGNORE`.
pub struct Statuses<A: Abi>(*mut A::Status);

impl<A: Abi> Statuses<A> {
    /// # Safety
    /// Unless it is to be ignored, the array has as many statuses as MPI says that the call may fill.
    #[inline(always)]
    pub(crate) unsafe fn new(start: *mut A::Status) -> Self {
        Statuses(start)
    }

    #[inline(always)]
    pub(crate) fn change(&self, at: usize, change: impl FnOnce(&mut A::Status)) {
        if self.0.addr() != A::STATUS_IGNORE as usize {
            // SAFETY: the promise made to `new`.
            change(unsafe { &mut *self.0.add(at) });
        }
    }

    /// Leaves `MPI_ERROR` alone, as the standard asks.
    #[inline(always)]
    pub(crate) fn set(&self, at: usize, status: &Status) {
        self.change(at, |raw| {
            raw.envelope()[SOURCE] =
                translate(status.source, [weft::ANY_SOURCE, weft::PROC_NULL], [A::ANY_SOURCE, A::PROC_NULL]);
            raw.envelope()[TAG] = translate(status.tag, [weft::ANY_TAG], [A::ANY_TAG]);
            raw.set_outcome(status.bytes, status.cancelled);
        });
    }

    #[inline(always)]
    pub(crate) fn set_error(&self, at: usize, code: i32) {
        self.change(at, |raw| raw.envelope()[ERROR] = code);
    }

    #[inline(always)]
    pub(crate) fn set_empty(&self, at: usize) {
        self.set(at, &Status::EMPTY);
        self.set_error(at, A::SUCCESS);
    }

    /// Has the program fill a status, which it may do even if that is then ignored.
    pub(crate) fn filled_by<T>(&self, at: usize, fill: impl FnOnce(&mut A::Status) -> T) -> T {
        // SAFETY: a status is made of integers.
        let mut status = unsafe { std::mem::zeroed() };
        Statuses::<A>(&mut status).set_empty(0);
        let result = fill(&mut status);
        self.change(at, |raw| {
            status.envelope()[ERROR] = raw.envelope()[ERROR];
            *raw = status;
        });
        result
    }

    /// Stores the one status of a call, whose error is the call's.
    #[inline(always)]
    pub(crate) fn report(&self, status: Status) -> Outcome {
        self.set(0, &status);
        status.error.map_or(Ok(()), |error| Err(Failure::of_request(error, status.context)))
    }
}

/// Swaps one set of special values for another. This costs nothing where the two are the same.
#[inline(always)]
pub(crate) fn translate<const N: usize>(value: i32, from: [i32; N], to: [i32; N]) -> i32 {
    if from == to {
        return value;
    }
    from.iter().position(|&special| special == value).map_or(value, |at| to[at])
}
