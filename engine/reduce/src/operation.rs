//! What each operation does to one element.

use std::mem::offset_of;
use std::ops::{BitAnd, BitOr, BitXor};

use crate::number::{Float, Number};

/// Something that an array holds, at any alignment.
pub(crate) trait Element: Copy {
    /// Whether it can be worked on a vector at a time, which reads and writes every byte.
    const VECTORISES: bool;

    #[inline(always)]
    unsafe fn load(from: *const Self) -> Self {
        // SAFETY: the caller passes an element of its array.
        unsafe { from.read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self) {
        // SAFETY: the caller passes an element of its array.
        unsafe { to.write_unaligned(self) }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Complex<T> {
    real: T,
    imaginary: T,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pair<V, I> {
    value: V,
    index: I,
}

impl<T: Number> Element for T {
    const VECTORISES: bool = <T as Number>::VECTORISES;
}

impl<T: Float> Element for Complex<T> {
    const VECTORISES: bool = <T as Number>::VECTORISES;
}

/// Moved field by field: the padding may belong to someone else, or lie past the end of the buffer.
impl<V: Number, I: Number> Element for Pair<V, I> {
    const VECTORISES: bool = size_of::<V>() == size_of::<I>();

    #[inline(always)]
    unsafe fn load(from: *const Self) -> Self {
        // SAFETY: both fields lie within the caller's element.
        unsafe {
            Pair {
                value: V::load(from.cast()),
                index: I::load(from.byte_add(offset_of!(Self, index)).cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self) {
        // SAFETY: both fields lie within the caller's element.
        unsafe {
            self.value.store(to.cast());
            self.index.store(to.byte_add(offset_of!(Self, index)).cast());
        }
    }
}

pub(crate) trait Integer:
    Number + From<bool> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    #[inline(always)]
    fn is_true(self) -> bool {
        !self.equals(Self::from(false))
    }
}

impl<T: Number + From<bool> + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>> Integer for T {}

pub(crate) trait Operation<T> {
    fn apply(left: T, right: T) -> T;
}

macro_rules! operations {
    ($($name:ident<$($parameter:ident: $bound:ident),+>($left:pat, $right:pat): $type:ty = $result:expr;)+) => {$(
        pub(crate) struct $name;

        impl<$($parameter: $bound),+> Operation<$type> for $name {
            #[inline(always)]
            fn apply($left: $type, $right: $type) -> $type {
                $result
            }
        }
    )+};
}

operations! {
    // A NaN wins from either side, so that it cannot get lost on the way up a tree.
    Max<T: Number>(a, b): T = if a.exceeds(b) | a.is_nan() { a } else { b };
    Min<T: Number>(a, b): T = if b.exceeds(a) | a.is_nan() { a } else { b };
    Sum<T: Number>(a, b): T = a.plus(b);
    Prod<T: Number>(a, b): T = a.times(b);
    ComplexProd<T: Float>(a, b): Complex<T> = Complex {
        real: a.real.times(b.real).minus(a.imaginary.times(b.imaginary)),
        imaginary: a.real.times(b.imaginary).plus(a.imaginary.times(b.real)),
    };
    Land<T: Integer>(a, b): T = T::from(a.is_true() & b.is_true());
    Lor<T: Integer>(a, b): T = T::from(a.is_true() | b.is_true());
    Lxor<T: Integer>(a, b): T = T::from(a.is_true() ^ b.is_true());
    Band<T: Integer>(a, b): T = a & b;
    Bor<T: Integer>(a, b): T = a | b;
    Bxor<T: Integer>(a, b): T = a ^ b;
    Maxloc<V: Number, I: Number>(a, b): Pair<V, I> = locate(a, b, a.value.exceeds(b.value));
    Minloc<V: Number, I: Number>(a, b): Pair<V, I> = locate(a, b, b.value.exceeds(a.value));
    Right<T: Element>(_, b): T = b;
    Left<T: Element>(a, _): T = a;
}

/// The better pair, or the one with the lower index in a tie. A NaN beats every number.
#[inline(always)]
fn locate<V: Number, I: Number>(a: Pair<V, I>, b: Pair<V, I>, a_is_better: bool) -> Pair<V, I> {
    let (a_is_nan, b_is_nan) = (a.value.is_nan(), b.value.is_nan());
    let is_tie = a.value.equals(b.value) | a_is_nan & b_is_nan;
    let takes_a = a_is_better | a_is_nan & !b_is_nan | is_tie & b.index.exceeds(a.index);
    Pair { value: if takes_a { a.value } else { b.value }, index: if takes_a { a.index } else { b.index } }
}
