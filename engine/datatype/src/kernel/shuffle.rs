//! AVX2 and NEON: one load, byte shuffle and store packs all the runs in 16 bytes of memory.
//!
//! These sets cannot mask a store by bytes, so they unpack field by field instead.

use super::Cursor;
use super::window::{Cover, copies_per_tile};
use crate::form::Form;

const WIDTH: usize = 16;
/// No unmapped page fits in a gap that is shorter than this.
const SMALLEST_PAGE: isize = 4096;
/// Tiles are short, because what is left over after the last one takes the slower way.
const WINDOWS_PER_TILE: usize = 12;

pub(crate) struct Shuffled {
    windows: Box<[Shuffle]>,
    copies: usize,
    /// Items that must follow a tile, so that its last load and store end inside the caller's range.
    margin: usize,
    size: usize,
    stride: isize,
}

struct Shuffle {
    /// For each packed byte, the byte of the window that it comes from.
    sources: [u8; WIDTH],
    offset: i32,
    start: u32,
}

impl Shuffled {
    pub fn choose(stride: isize, item: &Form) -> Option<Shuffled> {
        let copies = copies_per_tile(item, stride)?;
        let copies = copies.min((WINDOWS_PER_TILE * WIDTH).div_ceil(stride.unsigned_abs().max(1)));
        let Cover { windows, size, moves } = Cover::of(item, copies, stride, WIDTH)?;
        if 3 * windows.len() > 2 * moves || !rises_closely(item, stride) {
            return None;
        }
        let shuffles = windows.iter().map(|window| {
            let mut held = (0..WIDTH as u8).filter(|byte| window.mask >> byte & 1 == 1);
            let sources = std::array::from_fn(|_| held.next().unwrap_or(0));
            Shuffle { sources, offset: window.offset, start: window.start }
        });
        let margin = WIDTH.div_ceil(item.size());
        Some(Shuffled { windows: shuffles.collect(), copies, margin, size, stride: copies as isize * stride })
    }

    /// Packs all but the last few of `count` items, and returns how many that is.
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
    pub unsafe fn pack(&self, mut at: Cursor, count: usize) -> usize {
        let mut done = 0;
        while count - done >= self.copies + self.margin {
            for window in &self.windows {
                // SAFETY: at least `WIDTH` more bytes of the caller's range follow. In the packed stream they
                // are written later; in memory they lie higher up, with no room for a hole on the way.
                unsafe {
                    shuffle(at.advanced(window.offset as isize, window.start as usize), &window.sources)
                }
            }
            (at, done) = (at.advanced(self.stride, self.size), done + self.copies);
        }
        done
    }
}

/// Whether each run, and the next item, starts shortly after the run before it ends.
fn rises_closely(item: &Form, stride: isize) -> bool {
    let (mut end, mut rises) = (0, true);
    let mut visit = |offset: isize, length: usize| {
        rises &= (0..SMALLEST_PAGE).contains(&(offset - end));
        end = offset + length as isize;
    };
    item.for_each_run(0, &mut visit);
    visit(stride, 0);
    rises
}

#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn shuffle(at: Cursor, sources: &[u8; WIDTH]) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_shuffle_epi8, _mm_storeu_si128};
    // SAFETY: the caller has `WIDTH` bytes on both sides.
    unsafe {
        let data =
            _mm_shuffle_epi8(_mm_loadu_si128(at.memory.cast()), _mm_loadu_si128(sources.as_ptr().cast()));
        _mm_storeu_si128(at.packed.cast(), data);
    }
}

#[cfg(target_arch = "aarch64")]
#[inline]
unsafe fn shuffle(at: Cursor, sources: &[u8; WIDTH]) {
    use std::arch::aarch64::{vld1q_u8, vqtbl1q_u8, vst1q_u8};
    // SAFETY: the caller has `WIDTH` bytes on both sides.
    unsafe { vst1q_u8(at.packed, vqtbl1q_u8(vld1q_u8(at.memory), vld1q_u8(sources.as_ptr()))) }
}
