//! AVX-512: one masked load, compress and store moves all the runs in 64 bytes of memory.
//!
//! Masked-off bytes are neither read nor written, and cannot fault.

use std::arch::x86_64::*;

use super::Cursor;
use super::masked::moves_per_item;
use super::window::{Cover, TILE_RUNS, Window, copies_per_tile};
use crate::form::{Form, Shape};

const WIDTH: usize = 64;
/// A window costs about as much as this many plain moves,
const MOVES_PER_WINDOW: usize = 5;
/// or this many masked ones.
const MASKED_MOVES_PER_WINDOW: usize = 2;
/// Covering a list visits at most this many runs for each entry that the program wrote.
const RUNS_PER_ENTRY: usize = 16;

/// A tile of windows, repeated as far as the caller's range reaches.
pub(crate) struct Compressed {
    windows: Box<[Window]>,
    size: usize,
    stride: isize,
}

impl Compressed {
    pub fn of_list(form: &Form) -> Option<Compressed> {
        let (entries, repeated) = match form.shape()? {
            Shape::Strided { item, .. } => (0, Some(item)),
            Shape::Listed { offsets, item } => (offsets.len(), Some(item)),
            Shape::Mixed { items, .. } => (items.len(), None),
        };
        let is_small = form.runs() <= TILE_RUNS.max(RUNS_PER_ENTRY * entries);
        is_small.then(|| Compressed::if_faster(form, 1, 0, repeated))?
    }

    pub fn of_copies(count: usize, stride: isize, item: &Form) -> Option<Compressed> {
        Compressed::if_faster(item, copies_per_tile(item, stride)?.min(count), stride, Some(item))
    }

    /// Copies of a `repeated` block or small struct have fast kernels of their own. Other short runs cost a
    /// branch or a pass each.
    fn if_faster(form: &Form, copies: usize, stride: isize, repeated: Option<&Form>) -> Option<Compressed> {
        let are_blocks = form.runs() * form.shortest_run() == form.size() && repeated.is_some();
        if form.size() / form.runs() > if are_blocks { WIDTH / 2 } else { 2 * WIDTH } {
            return None;
        }
        let Cover { windows, size, moves } = Cover::of(form, copies, stride, WIDTH)?;
        let is_faster = match repeated.and_then(|item| Some(size / item.size() * moves_per_item(item)?)) {
            Some(masked_moves) => windows.len() * MASKED_MOVES_PER_WINDOW <= masked_moves,
            None => !are_blocks || windows.len() * MOVES_PER_WINDOW <= moves,
        };
        is_faster.then(|| Compressed { windows: windows.into(), size, stride: copies as isize * stride })
    }

    #[target_feature(enable = "avx512vbmi2,bmi2,popcnt")]
    pub unsafe fn transfer<const PACKS: bool>(&self, mut at: Cursor, offset: usize, mut len: usize) {
        let mut windows = self.windows.iter();
        // SAFETY: the kernels' contract. Masks hold only bytes in the caller's range.
        unsafe {
            if offset > 0 {
                let within = offset % self.size;
                at = at.advanced(self.stride.wrapping_mul((offset / self.size) as isize), 0);
                let next = self.windows.partition_point(|window| window.start as usize <= within);
                let window = &self.windows[next - 1];
                let length = move_part::<PACKS>(at, window, within - window.start as usize, len);
                (at, len, windows) = (at.advanced(0, length), len - length, self.windows[next..].iter());
            }
            loop {
                for window in windows {
                    let length = if len >= WIDTH {
                        move_whole::<PACKS>(at, window)
                    } else if len > 0 {
                        move_part::<PACKS>(at, window, 0, len)
                    } else {
                        return;
                    };
                    (at, len) = (at.advanced(0, length), len - length);
                }
                (at, windows) = (at.advanced(self.stride, 0), self.windows.iter());
            }
        }
    }
}

/// Moves a window and returns its length. A whole vector of the packed stream must be in range: what is
/// stored past the window's bytes there is overwritten by those that follow.
#[inline]
#[target_feature(enable = "avx512vbmi2,popcnt")]
unsafe fn move_whole<const PACKS: bool>(at: Cursor, window: &Window) -> usize {
    let (Cursor { memory, packed }, mask) = (at.advanced(window.offset as isize, 0), window.mask);
    // SAFETY: the kernels' contract.
    unsafe {
        if PACKS {
            _mm512_storeu_si512(packed.cast(), compress(mask, _mm512_maskz_loadu_epi8(mask, memory.cast())));
        } else {
            _mm512_mask_storeu_epi8(memory.cast(), mask, expand(mask, _mm512_loadu_si512(packed.cast())));
        }
    }
    mask.count_ones() as usize
}

/// Moves at most `most` of a window's bytes after the first `skip`, and returns how many.
#[inline]
#[target_feature(enable = "avx512vbmi2,bmi2,popcnt")]
unsafe fn move_part<const PACKS: bool>(at: Cursor, window: &Window, skip: usize, most: usize) -> usize {
    let Cursor { memory, packed } = at.advanced(window.offset as isize, 0);
    let length = most.min(window.mask.count_ones() as usize - skip);
    let dense = _bzhi_u64(u64::MAX, length as u32);
    let mask = _pdep_u64(dense << skip, window.mask);
    // SAFETY: the kernels' contract.
    unsafe {
        if PACKS {
            _mm512_mask_storeu_epi8(
                packed.cast(),
                dense,
                compress(mask, _mm512_maskz_loadu_epi8(mask, memory.cast())),
            );
        } else {
            _mm512_mask_storeu_epi8(
                memory.cast(),
                mask,
                expand(mask, _mm512_maskz_loadu_epi8(dense, packed.cast())),
            );
        }
    }
    length
}

/// In assembly, to work in place: Zen waits for the old contents of any other destination register, and the
/// forms that use memory are slower still.
macro_rules! in_place {
    ($name:ident, $instruction:literal) => {
        #[inline]
        #[target_feature(enable = "avx512vbmi2")]
        fn $name(mask: u64, mut data: __m512i) -> __m512i {
            // SAFETY: this touches only registers, and the feature is enabled.
            unsafe {
                std::arch::asm!(
                    concat!($instruction, " {0} {{{1}}}, {0}"),
                    inout(zmm_reg) data, in(kreg) mask, options(pure, nomem, nostack, preserves_flags),
                );
            }
            data
        }
    };
}
in_place!(compress, "vpcompressb");
in_place!(expand, "vpexpandb");
