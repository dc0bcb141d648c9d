//! The `long double` of x86, computed by the x87 unit.

use std::arch::asm;

use crate::number::{Float, Number, rank};

/// Ten bytes of value. The six that follow are zero in a computed result.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Extended(u128);

macro_rules! compute {
    ($instruction:literal, $left:expr, $right:expr) => {{
        let mut result = Extended(0);
        // SAFETY: this reads two values and writes a third, and leaves the x87 stack empty.
        unsafe {
            asm!(
                "fld tbyte ptr [{}]", "fld tbyte ptr [{}]", $instruction, "fstp tbyte ptr [{}]",
                in(reg) &$left, in(reg) &$right, in(reg) &mut result,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        result
    }};
}

impl Extended {
    fn rank(self) -> Option<i128> {
        rank(self.0 >> 79 & 1 == 1, self.0 & ((1 << 79) - 1), 0xffff << 63)
    }
}

impl Number for Extended {
    #[inline]
    fn plus(self, other: Extended) -> Extended {
        compute!("faddp st(1), st", self, other)
    }

    #[inline]
    fn times(self, other: Extended) -> Extended {
        compute!("fmulp st(1), st", self, other)
    }

    fn exceeds(self, other: Extended) -> bool {
        self.rank().zip(other.rank()).is_some_and(|(left, right)| left > right)
    }

    fn equals(self, other: Extended) -> bool {
        self.rank().is_some() && self.rank() == other.rank()
    }
}

impl Float for Extended {
    #[inline]
    fn minus(self, other: Extended) -> Extended {
        compute!("fsubp st(1), st", self, other)
    }
}
