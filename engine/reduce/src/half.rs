//! Sixteen-bit floats. They are computed in single precision, which is wide enough that rounding twice
//! gives the correctly rounded result. The conversions have no branches, so they vectorise.

use crate::number::{Float, Number};

/// IEEE binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Half(u16);

/// The upper half of an `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Brain(u16);

const SINGLE_INFINITY: u32 = 0x7f80_0000;

/// Drops the low `dropped` bits, rounding to the nearest and ties to even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

impl Half {
    const INFINITY: u32 = 0x7c00;
    const SMALLEST_NORMAL: u32 = 0x0400;
    /// How many more bits of fraction an `f32` has.
    const SHIFT: u32 = 13;
    /// The difference between the two exponent biases, in an `f32`'s exponent field.
    const REBIAS: u32 = (127 - 15) << 23;
    /// Above one half, an `f32` counts in steps of the smallest subnormal `Half`.
    const SUBNORMAL_BASE: f32 = 0.5;

    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.0 & 0x8000), u32::from(self.0 & 0x7fff));
        let subnormal = f32::from_bits(Self::SUBNORMAL_BASE.to_bits() + magnitude) - Self::SUBNORMAL_BASE;
        let rebias = if magnitude >= Self::INFINITY { 2 * Self::REBIAS } else { Self::REBIAS };
        let normal = (magnitude << Self::SHIFT) + rebias;
        f32::from_bits(
            sign << 16 | if magnitude < Self::SMALLEST_NORMAL { subnormal.to_bits() } else { normal },
        )
    }

    #[inline(always)]
    fn narrow(value: f32) -> Half {
        let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
        let subnormal = (value.abs() + Self::SUBNORMAL_BASE).to_bits() - Self::SUBNORMAL_BASE.to_bits();
        let normal = round_off(magnitude.wrapping_sub(Self::REBIAS), Self::SHIFT).min(Self::INFINITY);
        let is_subnormal = magnitude < (Self::SMALLEST_NORMAL << Self::SHIFT) + Self::REBIAS;
        let number = if is_subnormal { subnormal } else { normal };
        let nan = magnitude >> Self::SHIFT & 0x7fff;
        Half((sign | if magnitude > SINGLE_INFINITY { nan } else { number }) as u16)
    }
}

impl Brain {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    /// A NaN here came from widening or is the default one, so it has no low bits to round.
    #[inline(always)]
    fn narrow(value: f32) -> Brain {
        Brain(round_off(value.to_bits(), 16) as u16)
    }
}

macro_rules! through_single {
    ($($type:ty),+) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self { Self::narrow(self.widen().plus(other.widen())) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { Self::narrow(self.widen().times(other.widen())) }
            #[inline(always)]
            fn exceeds(self, other: Self) -> bool { self.widen() > other.widen() }
            #[inline(always)]
            fn equals(self, other: Self) -> bool { self.widen() == other.widen() }
        }
    )+};
}
through_single!(Half, Brain);

impl Float for Half {
    #[inline(always)]
    fn minus(self, other: Half) -> Half {
        Half::narrow(self.widen().minus(other.widen()))
    }
}
