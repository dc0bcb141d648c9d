//! A buffer that costs nothing to pass around.

use std::mem::ManuallyDrop;

use weft_datatype::{Datatype, Unowned};

use crate::{Buffer, Class, Error, Plain, Result};

/// A [`Buffer`] that does not keep its datatype alive. With no count to change and nothing to drop, it stays
/// in registers, which is much of the cost of a short call.
#[derive(Clone, Copy)]
pub struct Loan {
    base: *mut u8,
    len: usize,
    scatter: Option<Unowned>,
}

// SAFETY: the maker's promise covers every thread that advances the operation.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Loan {
    pub const EMPTY: Self = Self { base: std::ptr::dangling_mut(), len: 0, scatter: None };

    /// # Safety
    /// As for [`Buffer::bytes`].
    #[inline(always)]
    pub unsafe fn bytes(base: *const u8, len: usize) -> Self {
        Self { base: base.cast_mut(), len, scatter: None }
    }

    /// # Safety
    /// As for [`Buffer::typed`], and the datatype lasts until the call that is given the loan returns.
    #[inline(always)]
    pub unsafe fn typed(base: *const u8, count: usize, datatype: &Datatype) -> Result<Self> {
        if !datatype.is_committed() {
            return Err(Error::new(Class::Type, "the datatype is not committed"));
        }
        let (base, len) = (base.cast_mut(), datatype.size_of(count)?);
        Ok(match datatype.contiguous(count) {
            Some(displacement) => Self { base: base.wrapping_offset(displacement), len, scatter: None },
            None if len == 0 => Self::EMPTY,
            // SAFETY: promised by the caller.
            None => Self { base, len, scatter: Some(unsafe { datatype.unowned() }) },
        })
    }

    /// For blocking calls only, since the loan must not outlive the borrow.
    pub(crate) fn reading<T: Plain>(slice: &[T]) -> Self {
        Self { base: slice.as_ptr().cast_mut().cast(), len: size_of_val(slice), scatter: None }
    }

    pub(crate) fn writing<T: Plain>(slice: &mut [T]) -> Self {
        Self { base: slice.as_mut_ptr().cast(), len: size_of_val(slice), scatter: None }
    }

    /// The length of the packed stream.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if all lie in one run.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.scatter.is_none().then_some(self.base)
    }

    /// The datatype that a scattered buffer depends on.
    pub(crate) fn datatype(&self) -> Option<&Datatype> {
        self.scatter.as_deref()
    }

    /// The same bytes, in a buffer that keeps their datatype alive.
    #[inline(always)]
    pub fn keep(self) -> Buffer {
        Buffer::new(self.base, self.len, self.scatter.map(|datatype| Datatype::clone(&datatype)))
    }

    /// The same bytes, for a function that borrows a buffer.
    #[inline(always)]
    pub fn as_buffer(self) -> ManuallyDrop<Buffer> {
        // SAFETY: the copy of the handle is never dropped.
        let datatype = self.scatter.map(|datatype| unsafe { std::ptr::read(&raw const *datatype) });
        ManuallyDrop::new(Buffer::new(self.base, self.len, datatype))
    }
}
