//! AVX-512: one masked load, compress and store moves all the runs in 64 bytes of memory.
//!
//! Masked-off bytes are neither read nor written, and cannot fault.

use std::arch::x86_64::*;

use super::Cursor;
use super::window::{Cover, TILE_RUNS, Window, copies_per_tile};
use crate::form::{Form, Shape};

const WIDTH: usize = 64;
/// A window costs about as much as this many plain moves.
const MOVES_PER_WINDOW: usize = 3;
/// Covering a list costs at most this many windows for each entry that the program wrote.
const RUNS_PER_ENTRY: usize = 16;

/// A tile of windows, repeated as far as the caller's range reaches.
pub(crate) struct Compressed {
    /// With one more at the end, whose `start` is the size.
    windows: Box<[Window]>,
    size: usize,
    stride: isize,
}

impl Compressed {
    pub fn of_list(form: &Form) -> Option<Compressed> {
        let (entries, is_regular) = match form.shape()? {
            Shape::Strided { .. } => (0, true),
            Shape::Listed { offsets, item } => (offsets.len(), item.is_run()),
            Shape::Mixed { items, .. } => (items.len(), false),
        };
        let is_small = form.runs() <= TILE_RUNS.max(RUNS_PER_ENTRY * entries);
        is_small.then(|| Compressed::if_faster(form, 1, 0, is_regular))?
    }

    pub fn of_copies(count: usize, stride: isize, item: &Form) -> Option<Compressed> {
        Compressed::if_faster(item, copies_per_tile(item, stride)?.min(count), stride, item.is_run())
    }

    /// Equal blocks have a fast kernel of their own. Other short runs cost a branch or a pass each.
    fn if_faster(item: &Form, copies: usize, stride: isize, is_regular: bool) -> Option<Compressed> {
        if item.size() / item.runs() > if is_regular { WIDTH / 2 } else { 2 * WIDTH } {
            return None;
        }
        let Cover { mut windows, size, moves } = Cover::of(item, copies, stride, WIDTH)?;
        if is_regular && windows.len() * MOVES_PER_WINDOW > moves {
            return None;
        }
        windows.push(Window { mask: 0, offset: 0, start: size as u32 });
        Some(Compressed { windows: windows.into(), size, stride: copies as isize * stride })
    }

    #[target_feature(enable = "avx512vbmi2,bmi2,popcnt")]
    pub unsafe fn transfer<const PACKS: bool>(&self, mut at: Cursor, offset: usize, mut len: usize) {
        let (first, end) = (self.windows.as_ptr(), self.windows.len() - 1);
        let mut index = 0;
        // SAFETY: the kernels' contract. Masks hold only bytes in the caller's range, and `index` stays
        // below `end`.
        unsafe {
            if offset > 0 {
                let within = offset % self.size;
                at = at.advanced(self.stride.wrapping_mul((offset / self.size) as isize), 0);
                index = self.windows.partition_point(|window| window.start as usize <= within) - 1;
                let window = *first.add(index);
                let skip = within - window.start as usize;
                let length = len.min(window.mask.count_ones() as usize - skip);
                let mask = _pdep_u64(_bzhi_u64(u64::MAX, length as u32) << skip, window.mask);
                move_window::<PACKS>(at.advanced(window.offset as isize, 0), mask, length);
                (at, len, index) = (at.advanced(0, length), len - length, index + 1);
            }
            while len > 0 {
                if index == end {
                    (at, index) = (at.advanced(self.stride, 0), 0);
                }
                let window = *first.add(index);
                let length = window.mask.count_ones() as usize;
                let here = at.advanced(window.offset as isize, 0);
                if length >= len {
                    return move_window::<PACKS>(
                        here,
                        _pdep_u64(_bzhi_u64(u64::MAX, len as u32), window.mask),
                        len,
                    );
                }
                move_window::<PACKS>(here, window.mask, length);
                (at, len, index) = (at.advanced(0, length), len - length, index + 1);
            }
        }
    }
}

/// Moves the `length` bytes of `mask`.
#[inline]
#[target_feature(enable = "avx512vbmi2,bmi2")]
unsafe fn move_window<const PACKS: bool>(at: Cursor, mask: u64, length: usize) {
    let packed = _bzhi_u64(u64::MAX, length as u32);
    // SAFETY: the kernels' contract. Compress and expand stay in registers, as their memory forms are slow.
    unsafe {
        if PACKS {
            let data = _mm512_maskz_loadu_epi8(mask, at.memory.cast());
            _mm512_mask_storeu_epi8(at.packed.cast(), packed, _mm512_maskz_compress_epi8(mask, data));
        } else {
            let data = _mm512_maskz_loadu_epi8(packed, at.packed.cast());
            _mm512_mask_storeu_epi8(at.memory.cast(), mask, _mm512_maskz_expand_epi8(mask, data));
        }
    }
}
