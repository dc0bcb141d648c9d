//! How a file is opened.

use std::ops::BitOr;

use crate::{Class, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Mode(pub(super) u32);

impl Mode {
    pub const READ_ONLY: Self = Self(1);
    pub const WRITE_ONLY: Self = Self(1 << 1);
    pub const READ_WRITE: Self = Self(1 << 2);
    pub const CREATE: Self = Self(1 << 3);
    pub const EXCLUSIVE: Self = Self(1 << 4);
    pub const DELETE_ON_CLOSE: Self = Self(1 << 5);
    /// A promise that nothing else has the file open.
    pub const UNIQUE_OPEN: Self = Self(1 << 6);
    /// Only the shared pointer will be used.
    pub const SEQUENTIAL: Self = Self(1 << 7);
    /// The pointers start at the end.
    pub const APPEND: Self = Self(1 << 8);

    /// Whether it has any of `flags`.
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    pub(super) fn check(self) -> Result<()> {
        let problem =
            if (self.0 & (Self::READ_ONLY | Self::WRITE_ONLY | Self::READ_WRITE).0).count_ones() != 1 {
                "needs exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
            } else if self.has(Self::READ_ONLY) && self.has(Self::CREATE | Self::EXCLUSIVE) {
                "cannot have MPI_MODE_CREATE or MPI_MODE_EXCL with MPI_MODE_RDONLY"
            } else if self.has(Self::READ_WRITE) && self.has(Self::SEQUENTIAL) {
                "cannot have MPI_MODE_SEQUENTIAL with MPI_MODE_RDWR"
            } else {
                return Ok(());
            };
        Err(Error::new(Class::Amode, format!("the access mode {problem}")))
    }
}

impl BitOr for Mode {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
