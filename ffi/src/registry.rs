//! Objects of one kind, by handle.
//!
//! A handle that the library hands out has two top bits set, four that tell its kind, and a key. No predefined
//! handle of any ABI looks like that.

use crate::abi::Abi;
use crate::argument::{Arg, Place};
use crate::failure::{Failure, Outcome};
use std::marker::PhantomData;
use weft::Class;
use weft::handle::{CAPACITY, KEY_BITS, Table};

#[inline(always)]
pub(crate) fn handle_of(tag: u32, key: u32) -> i32 {
    ((0b11_0000 | tag) << KEY_BITS | key) as i32
}

/// A handle of another kind gives a number that is too large to be a key.
#[inline(always)]
pub(crate) fn key_of(tag: u32, handle: i32) -> u32 {
    (handle ^ handle_of(tag, 0)) as u32
}

pub(crate) trait Object: Sized + 'static {
    const TAG: u32;
    const CLASS: Class;
    const NOUN: &'static str;

    fn table() -> &'static Table<Self>;

    /// Registers the object that `make` builds from its own handle.
    fn add(make: impl FnOnce(i32) -> Self) -> Outcome<i32> {
        let handle = |key| handle_of(Self::TAG, key);
        Self::table().insert(|key| make(handle(key))).map(handle).ok_or_else(|| {
            let noun = Self::NOUN;
            Failure::new(
                Class::NoMem,
                format_args!("{CAPACITY} {noun}s exist, which is the limit; free some"),
            )
        })
    }

    /// The reference is good until the call returns or frees the handle: MPI forbids freeing an object that
    /// another thread's call is using.
    #[inline(always)]
    fn find(handle: i32) -> Option<&'static Self> {
        Self::table().get(key_of(Self::TAG, handle))
    }

    #[inline(always)]
    fn get(handle: Arg<i32>, null: i32) -> Outcome<&'static Self> {
        Self::find(handle.value).ok_or_else(|| refuse(handle, null, Self::CLASS, Self::NOUN))
    }

    /// Keeps the object and its handle alive, even if the program frees it.
    fn hold(handle: Arg<i32>, null: i32) -> Outcome<(&'static Self, Held<Self>)> {
        Self::table().retain(key_of(Self::TAG, handle.value));
        Ok((Self::get(handle, null)?, Held { handle: handle.value, kind: PhantomData }))
    }

    /// Gives up one hold on a handle, if it is of this kind. The caller is done with what `find` gave it.
    fn release(handle: i32) {
        // SAFETY: see `find`.
        drop(unsafe { Self::table().release(key_of(Self::TAG, handle)) });
    }

    /// What the `MPI_*_free` calls have in common.
    fn free<A: Abi>(place: Place<A>, null: i32) -> Outcome {
        Self::get(place.get(), null)?;
        Self::release(place.get().value);
        place.set(null);
        Ok(())
    }

    fn refuse_to_free(handle: Arg<i32>) -> Failure {
        handle.refuse_handle(Self::CLASS, format_args!("a predefined {} cannot be freed", Self::NOUN))
    }
}

/// Implements `Object`, with a table of its own.
macro_rules! object {
    ($type:ty, $tag:literal, $class:ident, $noun:literal) => {
        impl $crate::registry::Object for $type {
            const TAG: u32 = $tag;
            const CLASS: weft::Class = weft::Class::$class;
            const NOUN: &'static str = $noun;

            #[inline(always)]
            fn table() -> &'static weft::handle::Table<Self> {
                static TABLE: weft::handle::Table<$type> = weft::handle::Table::new();
                &TABLE
            }
        }
    };
}
pub(crate) use object;

#[cold]
#[inline(never)]
pub(crate) fn refuse(handle: Arg<i32>, null: i32, class: Class, noun: &str) -> Failure {
    if handle.value == null {
        handle.refuse_handle(class, format_args!("that is the null {noun}"))
    } else {
        handle.refuse_handle(class, format_args!("no {noun} has that handle; it was freed or never made"))
    }
}

/// One hold on a handle.
pub(crate) struct Held<T: Object> {
    handle: i32,
    kind: PhantomData<T>,
}

impl<T: Object> Held<T> {
    /// The handle, with one more hold on it for the program to free.
    pub(crate) fn share(&self) -> i32 {
        T::table().retain(key_of(T::TAG, self.handle));
        self.handle
    }
}

impl<T: Object> Drop for Held<T> {
    fn drop(&mut self) {
        T::release(self.handle);
    }
}
