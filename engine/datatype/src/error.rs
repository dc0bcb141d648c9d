//! Why a datatype cannot be made or used.

use crate::MAX_NESTING;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// MPI's class for this is `MPI_ERR_COUNT`.
    #[error("the datatype's size or bounds overflow 63 bits")]
    Overflow,
    /// `MPI_ERR_TYPE`.
    #[error("datatypes nest more than {MAX_NESTING} deep")]
    TooDeep,
    /// `MPI_ERR_ARG`.
    #[error("{0}")]
    Argument(String),
    /// `MPI_ERR_CONVERSION`.
    #[error("the value {value} does not fit the {bytes} bytes that external32 gives {name}")]
    Conversion { name: &'static str, value: i128, bytes: usize },
}

/// Returns [`Error::Argument`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Argument(format!($($message)+)));
        }
    };
}
pub(crate) use require;

pub(crate) fn add(left: isize, right: isize) -> Result<isize> {
    left.checked_add(right).ok_or(Error::Overflow)
}

pub(crate) fn subtract(left: isize, right: isize) -> Result<isize> {
    left.checked_sub(right).ok_or(Error::Overflow)
}

pub(crate) fn multiply(left: isize, right: isize) -> Result<isize> {
    left.checked_mul(right).ok_or(Error::Overflow)
}

#[inline]
pub(crate) fn times(count: usize, bytes: isize) -> Result<isize> {
    isize::try_from(count as i128 * bytes as i128).map_err(|_| Error::Overflow)
}
