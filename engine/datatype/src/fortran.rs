//! Fortran kinds, chosen as gfortran's `selected_real_kind` and `selected_int_kind` choose them.

use crate::error::require;
use crate::{Basic, Error, Result, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

const LONG_DOUBLE_DIGITS: i32 = if matches!(Scalar::LONG_DOUBLE, Scalar::F80) { 18 } else { 33 };

/// Decimal precision, decimal exponent range, and the real and complex types that have them.
const REAL_KINDS: [(i32, i32, Basic, Basic); 4] = [
    (6, 37, Basic::Real4, Basic::Complex8),
    (15, 307, Basic::Real8, Basic::Complex16),
    (LONG_DOUBLE_DIGITS, 4931, Basic::LongDouble, Basic::CLongDoubleComplex),
    (33, 4931, Basic::Real16, Basic::Complex32),
];

const INTEGER_KINDS: [(i32, Basic); 5] = [
    (2, Basic::Integer1),
    (4, Basic::Integer2),
    (9, Basic::Integer4),
    (18, Basic::Integer8),
    (38, Basic::Integer16),
];

/// The real and the complex type of the smallest kind that is good enough.
pub(crate) fn real_kind(precision: Option<i32>, range: Option<i32>) -> Result<(Basic, Basic)> {
    require!(precision.is_some() || range.is_some(), "precision and range are both MPI_UNDEFINED");
    let (precision, range) = (precision.unwrap_or(0), range.unwrap_or(0));
    let kind = REAL_KINDS.iter().find(|kind| precision <= kind.0 && range <= kind.1);
    kind.map(|kind| (kind.2, kind.3)).ok_or_else(|| {
        Error::Argument(format!("no Fortran real has precision {precision} and range {range}"))
    })
}

pub(crate) fn integer_kind(range: i32) -> Result<Basic> {
    let kind = INTEGER_KINDS.iter().find(|kind| range <= kind.0);
    kind.map(|kind| kind.1).ok_or_else(|| Error::Argument(format!("no Fortran integer has range {range}")))
}

impl Basic {
    /// The sized Fortran type that `MPI_Type_match_size` returns.
    pub fn match_size(class: TypeClass, size: usize) -> Result<Basic> {
        use Basic::*;
        let candidates: &[Basic] = match class {
            TypeClass::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
            TypeClass::Real => &[Real2, Real4, Real8, Real16],
            TypeClass::Complex => &[Complex4, Complex8, Complex16, Complex32],
        };
        let found = candidates.iter().copied().find(|basic| basic.size() == size);
        found.ok_or_else(|| Error::Argument(format!("no Fortran type of class {class:?} has {size} bytes")))
    }
}
