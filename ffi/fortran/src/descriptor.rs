//! Buffers that arrive with their shape, as `mpi_f08` passes them.

use crate::marks::{choice, choice_of_mpich};
use std::ffi::c_int;
use std::slice;

/// gfortran's `CFI_cdesc_t`, which our module passes to nonblocking calls.
#[repr(C)]
struct Descriptor {
    base: *mut u8,
    element: usize,
    version: c_int,
    rank: u8,
    dimensions: [Dimension; 0],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Dimension {
    lower_bound: isize,
    /// -1 in the last dimension of an assumed-size array.
    extent: isize,
    stride: isize,
}

/// gfortran's own descriptor since version 8, which MPICH's module passes to every call.
#[repr(C)]
struct GnuDescriptor {
    base: *mut u8,
    offset: isize,
    element: usize,
    version: c_int,
    rank: u8,
    /// Never 0.
    type_code: u8,
    /// The bytes in one step of a stride.
    span: isize,
    /// The stride, the lower bound and the upper bound.
    dimensions: [[isize; 3]; 0],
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

#[inline(always)]
fn is_dense(element: usize, mut dimensions: impl Iterator<Item = Dimension>) -> bool {
    let size = dimensions.try_fold(element as isize, |size, dimension| {
        (dimension.extent == 1 || dimension.stride == size).then(|| size * dimension.extent)
    });
    size.is_some()
}

/// The address to give C for the call's buffer number `slot`.
#[inline]
pub unsafe fn described(descriptor: *mut u8, slot: usize) -> *mut u8 {
    let descriptor = descriptor.cast::<Descriptor>();
    // SAFETY: the module declares the argument so that gfortran passes this, with `rank` dimensions after it.
    unsafe {
        let Descriptor { base, element, rank, .. } = *descriptor;
        let dimensions =
            slice::from_raw_parts((&raw const (*descriptor).dimensions).cast::<Dimension>(), rank.into());
        if is_dense(element, dimensions.iter().copied()) {
            choice(base)
        } else {
            weft_fortran_section(slot, base, element, dimensions.as_ptr(), dimensions.len())
        }
    }
}

/// A buffer from MPICH's module.
pub struct GnuArray {
    base: *mut u8,
    element: usize,
    /// Empty if it has no gaps.
    dimensions: Vec<Dimension>,
}

impl GnuArray {
    #[inline]
    pub unsafe fn new(descriptor: *mut u8) -> Self {
        let descriptor = descriptor.cast::<GnuDescriptor>();
        // SAFETY: gfortran passes this, with `rank` dimensions after it.
        unsafe {
            let GnuDescriptor { base, element, rank, type_code, span, .. } = *descriptor;
            if type_code == 0 {
                refuse_compiler();
            }
            let given = slice::from_raw_parts((&raw const (*descriptor).dimensions).cast(), rank.into());
            let dimensions = given.iter().map(|&[stride, lower_bound, upper_bound]: &[isize; 3]| Dimension {
                lower_bound,
                extent: (upper_bound - lower_bound + 1).max(0),
                stride: stride * span,
            });
            let dimensions =
                if is_dense(element, dimensions.clone()) { Vec::new() } else { dimensions.collect() };
            GnuArray { base: choice_of_mpich(base), element, dimensions }
        }
    }

    /// For a call that takes only the address.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.base
    }

    /// As [`described`].
    #[inline]
    pub unsafe fn in_place(&self, slot: usize) -> *mut u8 {
        let GnuArray { base, element, ref dimensions } = *self;
        if dimensions.is_empty() {
            return base;
        }
        // SAFETY: they describe the caller's array.
        unsafe { weft_fortran_section(slot, base, element, dimensions.as_ptr(), dimensions.len()) }
    }

    /// For a blocking call, whose datatype may have gaps of its own. With `is_output`, dropping it copies back.
    #[inline]
    pub unsafe fn side_by_side(self, is_output: bool) -> SideBySide {
        let mut dense = SideBySide { array: self, copy: Vec::new(), is_output };
        let GnuArray { element, ref dimensions, .. } = dense.array;
        if !dimensions.is_empty() {
            let bytes = dimensions.iter().fold(element, |size, dimension| size * dimension.extent as usize);
            dense.copy = vec![0; bytes.div_ceil(size_of::<u128>())];
            // SAFETY: each element is the caller's, and the copy has room for all.
            dense.pair_elements(|in_array, in_copy| unsafe { in_copy.copy_from(in_array, element) });
        }
        dense
    }
}

#[cold]
fn refuse_compiler() -> ! {
    eprintln!(
        "Weft: this program uses another MPI's mpi_f08 module and was not built by gfortran 8 or later; \
         compile it again with Weft's mpifort"
    );
    std::process::exit(1)
}

/// An array without gaps: the caller's own, or else a copy.
pub struct SideBySide {
    array: GnuArray,
    /// Aligned for any element.
    copy: Vec<u128>,
    is_output: bool,
}

impl SideBySide {
    #[inline]
    pub fn start(&mut self) -> *mut u8 {
        if self.copy.is_empty() { self.array.base } else { self.copy.as_mut_ptr().cast() }
    }

    fn pair_elements(&mut self, visit: impl Fn(*mut u8, *mut u8)) {
        fn walk(dimensions: &[Dimension], start: *mut u8, visit: &mut impl FnMut(*mut u8)) {
            let Some((outer, inner)) = dimensions.split_last() else { return visit(start) };
            for at in 0..outer.extent {
                walk(inner, start.wrapping_offset(at * outer.stride), visit);
            }
        }
        let mut in_copy = self.start();
        walk(&self.array.dimensions, self.array.base, &mut |in_array| {
            visit(in_array, in_copy);
            in_copy = in_copy.wrapping_add(self.array.element);
        });
    }
}

impl Drop for SideBySide {
    #[inline]
    fn drop(&mut self) {
        let element = self.array.element;
        if self.is_output && !self.copy.is_empty() {
            // SAFETY: as when the copy was made.
            self.pair_elements(|in_array, in_copy| unsafe { in_array.copy_from(in_copy, element) });
        }
    }
}
