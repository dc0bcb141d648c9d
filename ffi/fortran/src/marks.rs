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
// The variables of MPICH's `mpi_f08`.
common_blocks!(
    MPIR_F08_MPI_BOTTOM 4, MPIR_F08_MPI_IN_PLACE 4, MPIR_F08_MPI_STATUS_IGNORE_OBJ 20,
    MPIR_F08_MPI_STATUSES_IGNORE_OBJ 20, __mpi_f08_link_constants_MOD_mpi_buffer_automatic 4,
    __mpi_f08_link_constants_MOD_mpi_unweighted 4, __mpi_f08_link_constants_MOD_mpi_weights_empty 4,
    __mpi_f08_link_constants_MOD_mpi_argv_null 1, __mpi_f08_link_constants_MOD_mpi_argvs_null 1,
    __mpi_f08_link_constants_MOD_mpi_errcodes_ignore 4
);

unsafe extern "C" {
    safe static MPI_UNWEIGHTED: *mut u8;
    safe static MPI_WEIGHTS_EMPTY: *mut u8;
    static mut MPI_F_STATUS_IGNORE: *mut c_int;
    static mut MPI_F_STATUSES_IGNORE: *mut c_int;
    static mut MPI_F08_STATUS_IGNORE: *mut c_int;
    static mut MPI_F08_STATUSES_IGNORE: *mut c_int;
}

const IN_PLACE: *mut u8 = without_provenance_mut(-1_isize as usize);
const BUFFER_AUTOMATIC: *mut u8 = without_provenance_mut(-2_isize as usize);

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
        4 => IN_PLACE,
        _ if buffer == (&raw mut mpifcmba_).cast() => BUFFER_AUTOMATIC,
        _ => buffer,
    }
}

#[inline(always)]
pub fn choice_of_mpich(buffer: *mut u8) -> *mut u8 {
    match buffer.cast() {
        mark if mark == &raw mut MPIR_F08_MPI_BOTTOM => null_mut(),
        mark if mark == &raw mut MPIR_F08_MPI_IN_PLACE => IN_PLACE,
        mark if mark == &raw mut __mpi_f08_link_constants_MOD_mpi_buffer_automatic => BUFFER_AUTOMATIC,
        _ => buffer,
    }
}

/// Programs mix up the two ways to ignore statuses, so either serves.
#[inline(always)]
pub fn statuses(statuses: *mut u8) -> *mut u8 {
    let of_mpich = [&raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ, &raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ];
    if ignored_statuses().into_iter().chain(of_mpich.map(<*mut _>::cast)).any(|ignored| ignored == statuses) {
        without_provenance_mut(1)
    } else {
        statuses
    }
}

pub fn error_codes(codes: *mut u8) -> *mut u8 {
    let ignored = [
        (&raw mut mpipriv2_).cast::<u8>().wrapping_add(20),
        (&raw mut __mpi_f08_link_constants_MOD_mpi_errcodes_ignore).cast(),
    ];
    if ignored.contains(&codes) { null_mut() } else { codes }
}

/// Whether it is `MPI_ARGVS_NULL` or `MPI_ARGV_NULL`.
pub fn is_no_arguments(texts: *mut u8) -> bool {
    let of_mpich = [
        &raw mut __mpi_f08_link_constants_MOD_mpi_argv_null,
        &raw mut __mpi_f08_link_constants_MOD_mpi_argvs_null,
    ];
    texts.addr().wrapping_sub((&raw mut mpiprivc_).addr()) < 2 || of_mpich.contains(&texts.cast())
}

pub fn edge_weights(weights: *mut u8) -> *mut u8 {
    match weights.cast() {
        block if block == &raw mut mpifcmb5_ => MPI_UNWEIGHTED,
        block if block == &raw mut mpifcmb9_ => MPI_WEIGHTS_EMPTY,
        mark if mark == &raw mut __mpi_f08_link_constants_MOD_mpi_unweighted => MPI_UNWEIGHTED,
        mark if mark == &raw mut __mpi_f08_link_constants_MOD_mpi_weights_empty => MPI_WEIGHTS_EMPTY,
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
