//! Arithmetic whose every bit is defined.

pub(crate) trait Number: Copy {
    /// Whether the compiler can work on several at once.
    const VECTORISES: bool = size_of::<Self>() <= 8;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// False if either is a NaN.
    fn exceeds(self, other: Self) -> bool;
    fn equals(self, other: Self) -> bool;

    #[inline(always)]
    fn is_nan(self) -> bool {
        !self.equals(self)
    }
}

pub(crate) trait Float: Number {
    fn minus(self, other: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
            #[inline(always)]
            fn exceeds(self, other: Self) -> bool { self > other }
            #[inline(always)]
            fn equals(self, other: Self) -> bool { self == other }
        }
    )+};
}
integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

/// Of two NaNs the processor returns its first operand, and the compiler may swap operands in one loop but
/// not in another. So a NaN on the left is passed on here.
#[inline(always)]
fn unless_nan<T: Number>(left: T, result: T) -> T {
    if left.is_nan() { left } else { result }
}

macro_rules! floats {
    ($($type:ty),+) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self { unless_nan(self, self + other) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { unless_nan(self, self * other) }
            #[inline(always)]
            fn exceeds(self, other: Self) -> bool { self > other }
            #[inline(always)]
            fn equals(self, other: Self) -> bool { self == other }
        }

        impl Float for $type {
            #[inline(always)]
            fn minus(self, other: Self) -> Self { unless_nan(self, self - other) }
        }
    )+};
}
floats!(f32, f64);

/// The place of a wide float among all values, from its sign and its other bits; `None` for a NaN.
#[inline(always)]
pub(crate) fn rank(is_negative: bool, magnitude: u128, infinity: u128) -> Option<i128> {
    let rank = magnitude.cast_signed();
    (magnitude <= infinity).then_some(if is_negative { -rank } else { rank })
}
