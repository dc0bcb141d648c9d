//! A caller's arguments, each with its name, and safe views of the memory that they point to.
//!
//! Only `Take` makes the views, on its caller's promise that the memory is as MPI requires: an array, for
//! one, is as long as the standard says. So a body must ask for no more elements than that.

use crate::abi::Abi;
use crate::failure::{Failure, Outcome};
use std::fmt::Display;
use std::marker::PhantomData;
use weft::Class;

#[derive(Clone, Copy)]
pub struct Arg<T> {
    /// Thin, so that a name and a value travel in two registers.
    name: &'static &'static str,
    pub(crate) value: T,
}

impl<T> Arg<T> {
    #[inline(always)]
    pub fn new(name: &'static &'static str, value: T) -> Self {
        Arg { name, value }
    }

    #[inline(always)]
    pub(crate) fn with<U>(&self, value: U) -> Arg<U> {
        Arg { name: self.name, value }
    }

    /// Says "NAME is VALUE, but WHY".
    #[cold]
    #[inline(never)]
    pub(crate) fn refuse(self, class: Class, why: impl Display) -> Failure
    where
        T: Display,
    {
        Failure::new(class, format_args!("{} is {}, but {why}", self.name, self.value))
    }

    /// The same for one element of an array.
    #[cold]
    #[inline(never)]
    pub(crate) fn refuse_element(&self, at: usize, value: &dyn Display, class: Class, why: &str) -> Failure {
        Failure::new(class, format_args!("{}[{at}] is {value}, but {why}", self.name))
    }
}

impl Arg<i32> {
    /// What this value means, among those that the argument may have.
    pub(crate) fn among<T: Copy>(self, choices: &[(i32, T)]) -> Outcome<T> {
        let found = choices.iter().find(|(number, _)| *number == self.value).map(|&(_, meaning)| meaning);
        found.ok_or_else(|| self.refuse(Class::Arg, "that is none of the constants that it may be"))
    }

    #[inline(always)]
    pub(crate) fn rank_below(self, ranks: usize, class: Class) -> Outcome<usize> {
        usize::try_from(self.value)
            .ok()
            .filter(|&rank| rank < ranks)
            .ok_or_else(|| self.refuse_rank(ranks, class))
    }

    #[cold]
    #[inline(never)]
    fn refuse_rank(self, ranks: usize, class: Class) -> Failure {
        self.refuse(class, format_args!("the communicator's ranks are 0 to {}", ranks - 1))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn refuse_handle(self, class: Class, why: impl Display) -> Failure {
        self.with(format_args!("{:#010x}", self.value)).refuse(class, why)
    }
}

impl<T: Copy + Into<i64>> Arg<T> {
    #[inline(always)]
    pub(crate) fn natural(self, class: Class) -> Outcome<usize> {
        let value = self.value.into();
        usize::try_from(value).map_err(|_| self.with(value).refuse(class, "it must not be negative"))
    }
}

impl<T> Arg<*mut T> {
    #[inline(always)]
    pub fn non_null(self) -> Outcome<*mut T> {
        if self.value.is_null() { Err(refuse_null(self.name)) } else { Ok(self.value) }
    }
}

#[cold]
#[inline(never)]
fn refuse_null(name: &'static &'static str) -> Failure {
    Arg::new(name, "NULL").refuse(Class::Arg, "it must point to memory")
}

/// A C integer of 32 or 64 bits.
pub trait Int: Copy + Into<i64> + TryFrom<i64> + From<i32> {}

impl Int for i32 {}
impl Int for i64 {}

/// An array of integers of either width.
#[derive(Clone, Copy)]
pub struct Numbers {
    pub(crate) start: Arg<*mut u8>,
    wide: bool,
}

impl Numbers {
    #[inline(always)]
    pub(crate) unsafe fn new<I: Int>(start: Arg<*mut I>) -> Self {
        Numbers { start: start.with(start.value.cast()), wide: size_of::<I>() == 8 }
    }

    /// The first `len` elements, each through `convert`, which refuses one with `None`.
    pub(crate) fn read<T>(
        self,
        len: usize,
        (class, why): (Class, &str),
        mut convert: impl FnMut(i64) -> Option<T>,
    ) -> Outcome<Vec<T>> {
        self.expect(len)?;
        let mut values = Vec::with_capacity(len);
        for at in 0..len {
            let value = self.get(at);
            values.push(convert(value).ok_or_else(|| self.start.refuse_element(at, &value, class, why))?);
        }
        Ok(values)
    }

    #[inline(always)]
    pub(crate) fn count(self, at: usize) -> Outcome<usize> {
        let refuse =
            |count: i64| self.start.refuse_element(at, &count, Class::Count, "it must not be negative");
        usize::try_from(self.get(at)).map_err(|_| refuse(self.get(at)))
    }

    pub(crate) fn naturals<T: TryFrom<u64>>(self, len: usize, class: Class) -> Outcome<Vec<T>> {
        self.read(len, (class, "it must not be negative"), |value| u64::try_from(value).ok()?.try_into().ok())
    }

    pub(crate) fn signed(self, len: usize) -> Outcome<Vec<isize>> {
        self.read(len, (Class::Arg, "it must fit in an address"), |value| value.try_into().ok())
    }

    /// For an array that is never wide.
    pub(crate) fn ints(self, len: usize) -> Outcome<Vec<i32>> {
        self.read(len, (Class::Arg, "it must fit in an int"), |value| value.try_into().ok())
    }

    /// Stores as many of `values` as there is `room` for.
    pub(crate) fn write_ints(self, room: Arg<i32>, values: &[i32]) -> Outcome {
        self.write(values.iter().take(room.natural(Class::Arg)?).map(|&value| value.into()))
    }

    pub(crate) fn flags(self, len: usize) -> Outcome<Vec<bool>> {
        Ok(self.signed(len)?.iter().map(|&value| value != 0).collect())
    }

    /// Stores values that fit the array's type, from its start.
    pub(crate) fn write(self, values: impl IntoIterator<Item = i64>) -> Outcome {
        for (at, value) in values.into_iter().enumerate() {
            self.expect(1)?;
            self.set(at, value);
        }
        Ok(())
    }

    /// Its first element, unless the program passed null for a value that it does not want.
    pub(crate) fn optional(self) -> Option<Number> {
        (!self.start.value.is_null()).then_some(Number(self))
    }

    pub(crate) fn give(self, value: impl Into<i64>) {
        if let Some(place) = self.optional() {
            place.set(value.into());
        }
    }

    /// Refuses a null array, unless it is to be empty. This comes before `get` and `set`.
    #[inline(always)]
    pub(crate) fn expect(self, len: usize) -> Outcome {
        if len == 0 { Ok(()) } else { self.start.non_null().map(drop) }
    }

    #[inline(always)]
    pub(crate) fn get(self, at: usize) -> i64 {
        let start = self.start.value;
        // SAFETY: see the module's comment.
        unsafe {
            if self.wide { *start.cast::<i64>().add(at) } else { (*start.cast::<i32>().add(at)).into() }
        }
    }

    #[inline(always)]
    pub(crate) fn set(self, at: usize, value: i64) {
        let start = self.start.value;
        // SAFETY: see the module's comment.
        unsafe {
            if self.wide {
                *start.cast::<i64>().add(at) = value;
            } else {
                *start.cast::<i32>().add(at) = value as i32;
            }
        }
    }
}

/// One integer that a call reads and replaces. It is not null.
#[derive(Clone, Copy)]
pub struct Number(pub(crate) Numbers);

impl Number {
    #[inline(always)]
    pub(crate) fn get(self) -> Arg<i64> {
        self.0.start.with(self.0.get(0))
    }

    #[inline(always)]
    pub(crate) fn set(self, value: i64) {
        self.0.set(0, value);
    }
}

/// An array of handles.
pub struct Handles<A: Abi>(pub(crate) Arg<*mut A::Handle>, PhantomData<A>);

impl<A: Abi> Handles<A> {
    #[inline(always)]
    pub(crate) unsafe fn new(start: Arg<*mut A::Handle>) -> Self {
        Handles(start, PhantomData)
    }

    /// Refuses a null array, unless it is to be empty. This comes before `get` and `set`.
    #[inline(always)]
    pub(crate) fn expect(&self, len: usize) -> Outcome {
        if len == 0 { Ok(()) } else { self.0.non_null().map(drop) }
    }

    #[inline(always)]
    pub(crate) fn get(&self, at: usize) -> Arg<i32> {
        // SAFETY: see the module's comment.
        self.0.with(A::to_int(unsafe { *self.0.value.add(at) }))
    }

    #[inline(always)]
    pub(crate) fn set(&self, at: usize, handle: i32) {
        // SAFETY: see the module's comment.
        unsafe { *self.0.value.add(at) = A::from_int(handle) }
    }

    /// Stores one handle, unless the program passed null.
    pub(crate) fn give(&self, handle: i32) {
        if !self.0.value.is_null() {
            self.set(0, handle);
        }
    }
}

/// One handle that a call reads and replaces. It is not null.
pub struct Place<A: Abi>(pub(crate) Handles<A>);

impl<A: Abi> Place<A> {
    #[inline(always)]
    pub(crate) fn get(&self) -> Arg<i32> {
        self.0.get(0)
    }

    #[inline(always)]
    pub(crate) fn set(&self, handle: i32) {
        self.0.set(0, handle);
    }
}

/// Room for a string that a call returns.
#[derive(Clone, Copy)]
pub struct TextPlace(Arg<*mut u8>);

impl TextPlace {
    pub(crate) unsafe fn new(start: Arg<*mut u8>) -> Self {
        TextPlace(start)
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.value.is_null()
    }

    /// Stores as much of `text` as fits in `room`, and sets `room` to what all of it takes.
    pub(crate) fn write_within(self, room: Number, text: &[u8]) -> Outcome {
        let longest = room.get().natural(Class::Arg)?.checked_sub(1);
        room.set(text.len() as i64 + 1);
        longest.map_or(Ok(()), |longest| self.write(&text[..text.len().min(longest)]))
    }

    /// Stores `text` and a NUL.
    pub(crate) fn write(self, text: &[u8]) -> Outcome {
        let start = self.0.non_null()?;
        // SAFETY: see the module's comment.
        unsafe {
            start.copy_from(text.as_ptr(), text.len());
            *start.add(text.len()) = 0;
        }
        Ok(())
    }
}

/// A string, or an array of strings or of such arrays, that is read only where it matters.
#[derive(Clone, Copy)]
pub struct Words(Arg<*mut u8>);

impl Words {
    pub(crate) unsafe fn new<T>(start: Arg<*mut T>) -> Self {
        Words(start.with(start.value.cast()))
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.value.is_null()
    }

    pub(crate) fn text<'a>(self) -> Outcome<Arg<&'a [u8]>> {
        // SAFETY: see the module's comment.
        self.0
            .non_null()
            .map(|start| self.0.with(unsafe { std::ffi::CStr::from_ptr(start.cast()) }.to_bytes()))
    }

    pub(crate) fn element(self, at: usize) -> Outcome<Words> {
        // SAFETY: see the module's comment.
        self.0.non_null().map(|start| Words(self.0.with(unsafe { *start.cast::<*mut u8>().add(at) })))
    }

    /// The strings before the first null one. A null array has none.
    pub(crate) fn list(self) -> Outcome<Vec<Vec<u8>>> {
        let words = (0..).map_while(|at| self.element(at).ok().filter(|word| !word.is_null()));
        words.map(|word| Ok(word.text()?.value.to_vec())).collect()
    }
}

/// As much of `text` as fits, with its NUL, in `room` bytes.
pub(crate) fn clip(text: &[u8], room: i32) -> Vec<u8> {
    text[..text.len().min(room as usize - 1)].to_vec()
}

impl Arg<&[u8]> {
    pub(crate) fn quoted(self) -> Arg<String> {
        self.with(format!("{:?}", String::from_utf8_lossy(self.value)))
    }

    pub(crate) fn shorter_than(self, room: usize, class: Class) -> Outcome {
        if self.value.len() < room {
            return Ok(());
        }
        let length = self.with(format!("{} bytes long", self.value.len()));
        Err(length.refuse(class, format_args!("the limit is {}", room - 1)))
    }
}
