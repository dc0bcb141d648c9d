//! AVX2 and AVX-512: collects scattered words in a register, so that one store packs four or eight of them.
//!
//! The words are loaded one by one, which is no slower than a gather instruction and often much faster.

use std::arch::x86_64::*;

use super::block::{Exactly, Function, blocks};
use super::{Cursor, PACK, Places};

/// Packs words of four or eight bytes.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn words<P: Places, const BYTES: usize>(
    at: Cursor,
    places: P,
    count: usize,
    _: usize,
    step: usize,
) {
    let lanes = size_of::<__m256i>() / BYTES;
    // SAFETY: the kernels' contract.
    unsafe {
        if step != BYTES || count < lanes {
            let plain: Function<P> = blocks::<P, Exactly<BYTES>, PACK>;
            // Called, not inlined: its registers would have to be saved on the fast path too.
            return std::hint::black_box(plain)(at, places, count, BYTES, step);
        }
        let pack_from = |first: usize| {
            let (origin, places) = places.skip(first);
            let word = |lane| at.memory.wrapping_offset(origin).wrapping_offset(places.at(lane));
            let long = |lane| word(lane).cast::<i64>().read_unaligned();
            let int = |lane| word(lane).cast::<i32>().read_unaligned();
            let data = if BYTES == 8 {
                _mm256_setr_epi64x(long(0), long(1), long(2), long(3))
            } else {
                _mm256_setr_epi32(int(0), int(1), int(2), int(3), int(4), int(5), int(6), int(7))
            };
            _mm256_storeu_si256(at.packed.add(first * BYTES).cast(), data);
        };
        let (mut first, last) = (0, count - lanes);
        while first < last {
            pack_from(first);
            first += lanes;
        }
        // It may overlap the vector before it.
        pack_from(last);
    }
}
