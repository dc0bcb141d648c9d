//! Applies an operation to whole arrays.

use std::mem::MaybeUninit;

use weft_datatype::InstructionSet;

use crate::Kernel;
use crate::operation::{Element, Operation};

/// The widest vector, and a cache line.
const LINE: usize = 64;

/// A kernel for elements that are each `PARTS` values of `T`.
#[inline(always)]
unsafe fn combine<T: Element, O: Operation<T>, const PARTS: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    let (count, lanes) = (count * PARTS, LINE / size_of::<T>());
    let mut done = 0;
    // SAFETY: every index is below `count`, and a line holds `lanes` values.
    unsafe {
        let result = |index| O::apply(T::load(left.add(index)), T::load(right.add(index)));
        while T::VECTORISES && count - done >= lanes {
            // Finishing a line's loads before its store lets the compiler vectorise though `out` is an input.
            let mut line = MaybeUninit::<[u8; LINE]>::uninit();
            for lane in 0..lanes {
                result(done + lane).store(line.as_mut_ptr().cast::<T>().add(lane));
            }
            out.add(done).cast::<u8>().copy_from_nonoverlapping(line.as_ptr().cast(), LINE);
            done += lanes;
            // Left to itself, the compiler vectorises across lines too, with gathers ten times as slow.
            std::arch::asm!("", options(nostack, preserves_flags));
        }
        while done < count {
            result(done).store(out.add(done));
            done += 1;
            // Vectorising the remainder as well would only add code.
            std::arch::asm!("", options(nostack, preserves_flags));
        }
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! compiled_for {
    ($features:literal) => {{
        #[target_feature(enable = $features)]
        unsafe fn wide<T: Element, O: Operation<T>, const PARTS: usize>(
            left: *const u8,
            right: *const u8,
            out: *mut u8,
            count: usize,
        ) {
            // SAFETY: the kernel's own contract.
            unsafe { combine::<T, O, PARTS>(left, right, out, count) }
        }
        wide::<T, O, PARTS>
    }};
}

/// NEON is part of every 64-bit Arm processor, so there the portable loop is already vectorised.
pub(crate) fn in_parts<T: Element, O: Operation<T>, const PARTS: usize>(set: InstructionSet) -> Kernel {
    if const { T::VECTORISES } {
        match set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => return compiled_for!("avx2"),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => return compiled_for!("avx512bw,avx512dq,avx512vl"),
            _ => {}
        }
    }
    combine::<T, O, PARTS>
}

pub(crate) fn whole<T: Element, O: Operation<T>>(set: InstructionSet) -> Kernel {
    in_parts::<T, O, 1>(set)
}
