//! Weft behind MPICH's C ABI: what that ABI does its own way. The rest is generated from the table.

use std::ffi::c_int;
use std::ptr::null_mut;
use weft_ffi::{Abi, RawStatus, section};

pub struct This;

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod exports {
    use super::This;
    use std::ffi::c_int;
    use weft_ffi::{Abi, Arg, Calls, Express, Give, Take, finish, hooks};

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}

impl Abi for This {
    type Handle = c_int;
    type Status = Status;

    const NAME: &'static str = "MPICH";
    const STANDARD_VERSION: (i32, i32) = (-1, -1);
    const BORROWS_WORLDS_HANDLER: bool = true;

    #[inline(always)]
    fn to_int(handle: c_int) -> i32 {
        handle
    }

    #[inline(always)]
    fn from_int(handle: i32) -> c_int {
        handle
    }

    fn unweighted() -> usize {
        MPI_UNWEIGHTED.0.addr()
    }

    fn is_key(keyval: i32, predefined: i32) -> bool {
        keyval == predefined || keyval == predefined + 1
    }
}

/// The low half of the byte count; its high half above the cancelled flag; then the public fields.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Status([c_int; 5]);

impl RawStatus for Status {
    fn words(&mut self) -> &mut [c_int] {
        &mut self.0
    }

    #[inline(always)]
    fn envelope(&mut self) -> &mut [c_int; 3] {
        let [_, _, public @ ..] = &mut self.0;
        public
    }

    #[inline(always)]
    fn outcome(&self) -> (usize, bool) {
        let [low, high] = [self.0[0], self.0[1]].map(|word| word as u32 as usize);
        (high >> 1 << 32 | low, high & 1 == 1)
    }

    #[inline(always)]
    fn set_outcome(&mut self, bytes: usize, cancelled: bool) {
        self.0[0] = bytes as c_int;
        self.0[1] = (bytes >> 32 << 1) as c_int | c_int::from(cancelled);
    }
}

/// A pointer that only stands for something, and is never followed.
#[repr(transparent)]
pub struct Mark(*const c_int);

// SAFETY: nothing is read or written through it.
unsafe impl Sync for Mark {}

static MARKED: [c_int; 2] = [0; 2];

#[unsafe(no_mangle)]
pub static MPI_UNWEIGHTED: Mark = Mark(&MARKED[0]);
#[unsafe(no_mangle)]
pub static MPI_WEIGHTS_EMPTY: Mark = Mark(&MARKED[1]);
#[unsafe(no_mangle)]
pub static mut MPI_F_STATUS_IGNORE: *mut c_int = null_mut();
#[unsafe(no_mangle)]
pub static mut MPI_F_STATUSES_IGNORE: *mut c_int = null_mut();
#[unsafe(no_mangle)]
pub static mut MPI_F08_STATUS_IGNORE: *mut c_int = null_mut();
#[unsafe(no_mangle)]
pub static mut MPI_F08_STATUSES_IGNORE: *mut c_int = null_mut();
#[unsafe(no_mangle)]
pub static MPI_T_PVAR_ALL_HANDLES: isize = weft_ffi::ALL_HANDLES;

/// What `MPI_COMM_DUP_FN` and `MPI_TYPE_DUP_FN` name.
///
/// # Safety
/// `copy` and `flag` are writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPIR_Dup_fn(
    _owner: c_int,
    _keyval: c_int,
    _state: usize,
    value: usize,
    copy: *mut usize,
    flag: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { (*copy, *flag) = (value, 1) };
    0
}

/// For the Fortran library: see [`section::imagine`].
///
/// # Safety
/// `dimensions` leads to `rank` of them, which describe memory at `base`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_fortran_section(
    slot: usize,
    base: *mut u8,
    element: usize,
    dimensions: *const section::Dimension,
    rank: usize,
) -> *mut u8 {
    // SAFETY: the caller's promise.
    section::imagine(slot, base, element, unsafe { std::slice::from_raw_parts(dimensions, rank) })
}
