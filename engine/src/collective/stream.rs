//! Writes to memory past the caches, for results too long to stay in them. That saves reading each line
//! before it is replaced, and leaves the boards in the cache.

use std::mem::MaybeUninit;

use weft_reduce::Kernel;

use super::op::Line;

const LINE: usize = size_of::<Line>();

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(never)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: promised by the caller.
    unsafe { copy_unordered(from, to, len) };
    settle();
}

/// Runs `kernel` on `len` bytes, which are whole elements of `unit` bytes.
///
/// # Safety
/// As for the kernel, and `out` overlaps neither operand.
#[inline(never)]
pub unsafe fn reduce(kernel: Kernel, unit: usize, [left, right]: [*mut u8; 2], out: *mut u8, len: usize) {
    let mut stage = MaybeUninit::<[Line; 16]>::uninit();
    let (width, stage) = (size_of_val(&stage) / unit * unit, stage.as_mut_ptr().cast());
    // Where elements allow it, every piece but the first starts on a line.
    let (mut done, mut piece) = (0, width - out.addr() % LINE / unit * unit);
    while done < len {
        piece = piece.min(len - done);
        // SAFETY: the piece lies inside all three arrays, and fits the stage.
        unsafe {
            kernel(left.add(done), right.add(done), stage, piece / unit);
            copy_unordered(stage, out.add(done), piece);
        }
        (done, piece) = (done + piece, width);
    }
    settle();
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and [`settle`] follows before anything else uses the bytes.
#[inline(always)]
unsafe fn copy_unordered(from: *const u8, to: *mut u8, len: usize) {
    let head = to.align_offset(LINE).min(len);
    let tail = len - (len - head) % LINE;
    // SAFETY: the three parts make up the caller's range, and the middle one is whole lines of the target.
    unsafe {
        crate::buffer::copy(from, to, head);
        copy_lines(from.add(head), to.add(head), tail - head);
        crate::buffer::copy(from.add(tail), to.add(tail), len - tail);
    }
}

#[inline(always)]
unsafe fn copy_lines(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        #[target_feature(enable = "avx")]
        unsafe fn wide(from: *const u8, to: *mut u8, len: usize) {
            use std::arch::x86_64::{_mm256_loadu_si256, _mm256_stream_si256};
            for line in 0..len / LINE {
                for at in [line * LINE, line * LINE + LINE / 2] {
                    // SAFETY: the vector lies inside both ranges, and is aligned in the target.
                    unsafe {
                        _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()))
                    };
                }
            }
        }
        // SAFETY: the caller's promise, and the processor has the feature.
        return unsafe { wide(from, to, len) };
    }
    // SAFETY: the caller's promise. Arm's cores notice for themselves that whole lines are being replaced.
    unsafe { to.copy_from_nonoverlapping(from, len) }
}

/// Puts streaming stores in order with the stores that follow.
#[inline(always)]
fn settle() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

#[cfg(test)]
mod tests {
    use weft_datatype::Basic;
    use weft_reduce::Predefined;

    #[test]
    fn streamed_results_are_exact_at_any_alignment() {
        let mut rng = fastrand::Rng::with_seed(1);
        let [mut left, mut right] = [(); 2].map(|()| Vec::from_iter((0..5000).map(|_| rng.u8(..))));
        let kernel = weft_reduce::kernel(Predefined::Bxor, Basic::Int32).unwrap();
        for (start, len) in (0..70).map(|start| (start, 4 * rng.usize(..1200))) {
            let [mut copied, mut reduced, mut copy, mut sum] = [(); 4].map(|()| vec![7u8; 5000]);
            let operands = [left.as_mut_ptr(), right.as_mut_ptr()];
            // SAFETY: all four vectors are long enough.
            unsafe {
                super::copy(operands[0], copied.as_mut_ptr().add(start), len);
                super::reduce(kernel, 4, operands, reduced.as_mut_ptr().add(start), len);
            }
            for index in 0..len {
                (copy[start + index], sum[start + index]) = (left[index], left[index] ^ right[index]);
            }
            assert!(copied == copy && reduced == sum, "{len} bytes at {start}");
        }
    }
}
