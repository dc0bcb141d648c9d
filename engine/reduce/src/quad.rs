//! IEEE binary128, computed by the compiler's run-time library. Stable Rust has no such type, so the calls
//! are made in assembly.

use std::arch::asm;
use std::mem::transmute;

use crate::number::{Float, Number, rank};

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::uint8x16_t as Register;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m128i as Register;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Quad(u128);

unsafe extern "C" {
    fn __addtf3();
    fn __subtf3();
    fn __multf3();
}

macro_rules! call {
    ($function:ident, $left:expr, $right:expr) => {
        // SAFETY: the function takes two binary128 values in the first two vector registers and returns one
        // in the first. Any sixteen bytes are valid as either type.
        unsafe {
            let [mut left, right] = transmute::<[Quad; 2], [Register; 2]>([$left, $right]);
            let function: unsafe extern "C" fn() = $function;
            #[cfg(target_arch = "x86_64")]
            asm!("call {}", in(reg) function, inout("xmm0") left, in("xmm1") right, clobber_abi("C"));
            #[cfg(target_arch = "aarch64")]
            asm!("blr {}", in(reg) function, inout("v0") left, in("v1") right, clobber_abi("C"));
            transmute::<Register, Quad>(left)
        }
    };
}

impl Quad {
    fn rank(self) -> Option<i128> {
        rank(self.0 >> 127 == 1, self.0 & (u128::MAX >> 1), 0x7fff << 112)
    }
}

impl Number for Quad {
    fn plus(self, other: Quad) -> Quad {
        call!(__addtf3, self, other)
    }

    fn times(self, other: Quad) -> Quad {
        call!(__multf3, self, other)
    }

    fn exceeds(self, other: Quad) -> bool {
        self.rank().zip(other.rank()).is_some_and(|(left, right)| left > right)
    }

    fn equals(self, other: Quad) -> bool {
        self.rank().is_some() && self.rank() == other.rank()
    }
}

impl Float for Quad {
    fn minus(self, other: Quad) -> Quad {
        call!(__subtf3, self, other)
    }
}
