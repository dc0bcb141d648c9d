//! Stores what a body returns. The generated caller has refused null pointers before the body ran.

use crate::abi::Abi;
use crate::argument::{Arg, Int, TextPlace};
use crate::attribute::Value;
use std::ffi::c_int;
use std::marker::PhantomData;

pub struct Give<A>(PhantomData<A>);

/// A value that C receives as an integer.
pub trait Numeric {
    /// `None` for `MPI_UNDEFINED`.
    fn number(self) -> Option<i64>;
}

macro_rules! numeric {
    ($($type:ty),*) => {$(
        impl Numeric for $type {
            #[inline(always)]
            fn number(self) -> Option<i64> {
                TryInto::try_into(self).ok()
            }
        }
    )*};
}

numeric!(bool, i32, u32, isize, usize);

impl<T: Numeric> Numeric for Option<T> {
    #[inline(always)]
    fn number(self) -> Option<i64> {
        self?.number()
    }
}

#[allow(clippy::missing_safety_doc, reason = "each needs only that its places are writable")]
impl<A: Abi> Give<A> {
    /// A number too large for its place becomes `MPI_UNDEFINED`, as the standard asks.
    #[inline(always)]
    pub unsafe fn number<I: Int>(place: *mut I, value: impl Numeric) {
        let value = value.number().and_then(|value| I::try_from(value).ok());
        // SAFETY: the caller's promise.
        unsafe { *place = value.unwrap_or(A::UNDEFINED.into()) }
    }

    /// `None` leaves the place as it is.
    #[inline(always)]
    pub unsafe fn handle(place: *mut A::Handle, handle: impl Into<Option<i32>>) {
        if let Some(handle) = handle.into() {
            // SAFETY: the caller's promise.
            unsafe { *place = A::from_int(handle) }
        }
    }

    /// `None` leaves the place as it is.
    pub unsafe fn pointer(place: *mut u8, address: impl Into<Option<usize>>) {
        if let Some(address) = address.into() {
            // SAFETY: the caller's promise. C declares the place `void *`, which says nothing of alignment.
            unsafe { place.cast::<usize>().write_unaligned(address) }
        }
    }

    pub unsafe fn attribute(place: *mut u8, value: Option<Value>) {
        // SAFETY: the caller's promise.
        unsafe { Self::pointer(place, value.map(|value| value.in_c)) }
    }

    pub unsafe fn fortran_attribute(place: *mut u8, value: Option<Value>) {
        // SAFETY: the caller's promise.
        unsafe { Self::pointer(place, value.map(|value| value.in_fortran.cast_unsigned())) }
    }

    /// The body has clipped `text` to the room that the standard gives it.
    pub unsafe fn text(place: *mut u8, length: *mut c_int, text: Vec<u8>) {
        // SAFETY: the caller's promise.
        unsafe {
            let _never_null = TextPlace::new(Arg::new(&"text", place)).write(&text);
            Self::number(length, text.len());
        }
    }
}
