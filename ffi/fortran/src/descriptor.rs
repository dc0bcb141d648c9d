//! Buffers that arrive with their shape, as `mpi_f08` passes those of nonblocking calls.

use crate::marks::choice;
use std::ffi::c_int;

/// gfortran's `CFI_cdesc_t`.
#[repr(C)]
struct Descriptor {
    base: *mut u8,
    element: usize,
    version: c_int,
    rank: u8,
    dimensions: [Dimension; 0],
}

#[repr(C)]
struct Dimension {
    lower_bound: isize,
    /// -1 in the last dimension of an assumed-size array.
    extent: isize,
    stride: isize,
}

unsafe extern "C" {
    fn weft_fortran_section(
        slot: usize,
        base: *mut u8,
        element: usize,
        dimensions: *const Dimension,
        rank: usize,
    ) -> *mut u8;
}

/// The address to give C for the call's buffer number `slot`.
#[inline]
pub unsafe fn described(descriptor: *mut u8, slot: usize) -> *mut u8 {
    let descriptor = descriptor.cast::<Descriptor>();
    // SAFETY: the module declares the argument so that gfortran passes this, with `rank` dimensions after it.
    unsafe {
        let Descriptor { base, element, rank, .. } = *descriptor;
        let dimensions = std::slice::from_raw_parts(
            (&raw const (*descriptor).dimensions).cast::<Dimension>(),
            rank.into(),
        );
        let dense = dimensions.iter().try_fold(element as isize, |size, dimension| {
            (dimension.extent == 1 || dimension.stride == size).then(|| size * dimension.extent)
        });
        match dense {
            Some(_) => choice(base),
            None => weft_fortran_section(slot, base, element, dimensions.as_ptr(), dimensions.len()),
        }
    }
}
