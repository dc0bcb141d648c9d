//! MPI's reduction operations, vectorised.
//!
//! Each operation is written once, for one element, and compiled for each instruction set. Results have the
//! same bits whatever the instruction set, the alignment or an element's position in its array.

mod half;
mod loops;
mod number;
mod operation;
mod quad;
mod table;
#[cfg(target_arch = "x86_64")]
mod x87;

use std::sync::LazyLock;

use weft_datatype::{Basic, InstructionSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predefined {
    Max,
    Min,
    Sum,
    Prod,
    Land,
    Band,
    Lor,
    Bor,
    Lxor,
    Bxor,
    Minloc,
    Maxloc,
    /// Gives the right operand.
    Replace,
    /// Gives the left operand.
    NoOp,
}

impl Predefined {
    /// Every operation, indexed by `operation as usize`.
    pub const ALL: [Predefined; 14] = {
        use Predefined::*;
        [Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, Minloc, Maxloc, Replace, NoOp]
    };

    pub const fn name(self) -> &'static str {
        match self {
            Self::Max => "MPI_MAX",
            Self::Min => "MPI_MIN",
            Self::Sum => "MPI_SUM",
            Self::Prod => "MPI_PROD",
            Self::Land => "MPI_LAND",
            Self::Band => "MPI_BAND",
            Self::Lor => "MPI_LOR",
            Self::Bor => "MPI_BOR",
            Self::Lxor => "MPI_LXOR",
            Self::Bxor => "MPI_BXOR",
            Self::Minloc => "MPI_MINLOC",
            Self::Maxloc => "MPI_MAXLOC",
            Self::Replace => "MPI_REPLACE",
            Self::NoOp => "MPI_NO_OP",
        }
    }

    pub const fn is_commutative(self) -> bool {
        !matches!(self, Self::Replace | Self::NoOp)
    }
}

/// Sets `out[i] = left[i] op right[i]` for `count` elements that lie one extent apart, at any alignment.
/// `out` may be the same array as either input, but may not overlap one otherwise. A pair's padding is
/// neither read nor written.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, count: usize);

/// The fastest kernel on this processor, or `None` if the operation is not defined for the type.
#[inline]
pub fn kernel(operation: Predefined, basic: Basic) -> Option<Kernel> {
    type Table = [[Option<Kernel>; Predefined::ALL.len()]; Basic::ALL.len()];
    static BEST: LazyLock<Table> = LazyLock::new(|| {
        let set = InstructionSet::best();
        Basic::ALL.map(|basic| Predefined::ALL.map(|operation| kernel_for(operation, basic, set)))
    });
    BEST[basic as usize][operation as usize]
}

/// The kernel for one instruction set.
///
/// # Panics
/// If the processor lacks the instruction set.
pub fn kernel_for(operation: Predefined, basic: Basic, set: InstructionSet) -> Option<Kernel> {
    assert!(set.is_available(), "this processor has no {set:?}");
    table::look_up(operation, basic, set)
}
