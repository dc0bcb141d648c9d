//! Fortran's constants that are addresses in common blocks, and what C has for each.
//!
//! A program's own copy of a block overrides the library's, so they are defined where the compiler cannot
//! assume otherwise.

use std::ffi::c_int;
use std::ptr::{null_mut, without_provenance_mut};

macro_rules! common_blocks {
    ($($name:ident $bytes:literal),*) => {
        std::arch::global_asm!($(concat!(".comm ", stringify!($name), ", ", $bytes, ", 64")),*);
        unsafe extern "C" {
            $(#[allow(dead_code, reason = "programs expect them all")] static mut $name: [u8; $bytes];)*
        }
    };
}

common_blocks!(mpipriv1_ 28, mpipriv2_ 24, mpiprivc_ 2, mpifcmb5_ 4, mpifcmb9_ 4, mpifcmba_ 4, mpiweft8_ 40);

unsafe extern "C" {
    safe static MPI_UNWEIGHTED: *mut u8;
    safe static MPI_WEIGHTS_EMPTY: *mut u8;
    static mut MPI_F_STATUS_IGNORE: *mut c_int;
    static mut MPI_F_STATUSES_IGNORE: *mut c_int;
    static mut MPI_F08_STATUS_IGNORE: *mut c_int;
    static mut MPI_F08_STATUSES_IGNORE: *mut c_int;
}

#[inline(always)]
fn bottom() -> *mut u8 {
    (&raw mut mpipriv1_).cast()
}

/// One and many, in `mpif.h` and then in `mpi_f08`.
#[inline(always)]
fn ignored_statuses() -> [*mut u8; 4] {
    let typed: *mut u8 = (&raw mut mpiweft8_).cast();
    [bottom().wrapping_add(8), (&raw mut mpipriv2_).cast(), typed, typed.wrapping_add(20)]
}

#[inline(always)]
pub fn choice(buffer: *mut u8) -> *mut u8 {
    match buffer.addr().wrapping_sub(bottom().addr()) {
        0 => null_mut(),
        4 => without_provenance_mut(-1_isize as usize),
        _ if buffer == (&raw mut mpifcmba_).cast() => without_provenance_mut(-2_isize as usize),
        _ => buffer,
    }
}

/// Programs mix up the two ways to ignore statuses, so either serves.
#[inline(always)]
pub fn statuses(statuses: *mut u8) -> *mut u8 {
    if ignored_statuses().into_iter().any(|ignored| ignored == statuses) {
        without_provenance_mut(1)
    } else {
        statuses
    }
}

pub fn error_codes(codes: *mut u8) -> *mut u8 {
    if codes == (&raw mut mpipriv2_).cast::<u8>().wrapping_add(20) { null_mut() } else { codes }
}

/// Whether it is `MPI_ARGVS_NULL` or `MPI_ARGV_NULL`.
pub fn is_no_arguments(texts: *mut u8) -> bool {
    texts.addr().wrapping_sub((&raw mut mpiprivc_).addr()) < 2
}

pub fn edge_weights(weights: *mut u8) -> *mut u8 {
    match weights.cast() {
        block if block == &raw mut mpifcmb5_ => MPI_UNWEIGHTED,
        block if block == &raw mut mpifcmb9_ => MPI_WEIGHTS_EMPTY,
        _ => weights,
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = tell_c;

extern "C" fn tell_c() {
    // SAFETY: nothing else writes these, and nothing reads them before the library has loaded.
    unsafe {
        [MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE, MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE] =
            ignored_statuses().map(<*mut u8>::cast)
    }
}
