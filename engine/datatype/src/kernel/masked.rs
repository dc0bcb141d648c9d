//! AVX-512: a struct of a few fields in one pass, with one masked load and store for each field.

use std::arch::x86_64::*;

use super::{Cursor, PACK, Places, UNPACK};
use crate::form::Form;

/// More would not keep their masks and offsets in registers.
const MOST_MOVES: usize = 4;
const WIDE: usize = 64;
/// Short fields use short vectors, which cross fewer cache lines.
const NARROW: usize = 16;

type Function<P> = unsafe fn(&Masked<P>, Cursor, P, usize);

pub(crate) struct Masked<P> {
    /// To unpack, and to pack.
    functions: [Function<P>; 2],
    item_size: usize,
    /// The wide ones come first.
    moves: [Move; MOST_MOVES],
}

#[derive(Clone, Copy, Default)]
struct Move {
    offset: isize,
    start: usize,
    mask: u64,
}

impl Move {
    fn is_narrow(&self) -> bool {
        self.mask >> NARROW == 0
    }
}

fn moves_of(item: &Form) -> Option<Vec<Move>> {
    if item.is_run() || item.runs() > MOST_MOVES || item.size() > MOST_MOVES * WIDE {
        return None;
    }
    let (mut moves, mut start) = (Vec::new(), 0);
    item.for_each_run(0, &mut |offset, length| {
        for done in (0..length).step_by(WIDE) {
            let mask = u64::MAX >> (WIDE - WIDE.min(length - done));
            moves.push(Move { offset: offset + done as isize, start: start + done, mask });
        }
        start += length;
    });
    (moves.len() <= MOST_MOVES).then_some(moves)
}

/// How many masked moves an item takes, if this kernel can move it.
pub(super) fn moves_per_item(item: &Form) -> Option<usize> {
    moves_of(item).map(|moves| moves.len())
}

impl<P: Places> Masked<P> {
    pub fn choose(item: &Form) -> Option<Masked<P>> {
        let mut moves = moves_of(item)?;
        moves.sort_by_key(Move::is_narrow);
        macro_rules! specialised {
            ($($all:literal: $($wide:literal)+;)+) => {
                match (moves.len(), moves.partition_point(|one| !one.is_narrow())) {
                    $($(($all, $wide) => [items::<P, UNPACK, $all, $wide>, items::<P, PACK, $all, $wide>],)+)+
                    _ => return None,
                }
            };
        }
        let functions: [Function<P>; 2] = specialised!(2: 0 1 2; 3: 0 1 2 3; 4: 0 1 2 3 4;);
        moves.resize(MOST_MOVES, Move::default());
        Some(Masked { functions, item_size: item.size(), moves: moves.try_into().ok()? })
    }

    #[inline(always)]
    pub unsafe fn run<const PACKS: bool>(&self, at: Cursor, places: P, count: usize) {
        // SAFETY: the kernels' contract.
        unsafe { self.functions[usize::from(PACKS)](self, at, places, count) }
    }
}

#[target_feature(enable = "avx512bw,avx512vl")]
unsafe fn items<P: Places, const PACKS: bool, const ALL: usize, const WIDES: usize>(
    kernel: &Masked<P>,
    at: Cursor,
    places: P,
    count: usize,
) {
    let Masked { moves, item_size, .. } = *kernel;
    for index in 0..count {
        // SAFETY: the kernels' contract. Masked-off bytes are neither read nor written.
        unsafe {
            let item = at.advanced(places.at(index), index * item_size);
            for (number, &Move { offset, start, mask }) in moves[..ALL].iter().enumerate() {
                let (from, to) = item.advanced(offset, start).ends::<PACKS>();
                if number < WIDES {
                    _mm512_mask_storeu_epi8(to.cast(), mask, _mm512_maskz_loadu_epi8(mask, from.cast()));
                } else {
                    _mm_mask_storeu_epi8(
                        to.cast(),
                        mask as u16,
                        _mm_maskz_loadu_epi8(mask as u16, from.cast()),
                    );
                }
            }
        }
    }
}
