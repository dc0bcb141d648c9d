//! The loops that move data, and the choice among them.
//!
//! Every kernel has one contract: the bytes that it is asked to move are valid on both sides, and the
//! processor has the instruction set that it was chosen for.

mod block;
mod cursor;
mod uneven;

pub(crate) use cursor::{Cursor, Offsets, PACK, Places, Stride, UNPACK};
pub(crate) use uneven::{Uneven, for_each_cut};

use crate::InstructionSet;
use crate::form::Form;
use block::Blocks;

/// Items of up to this many runs are moved field by field.
const MOST_FIELDS: usize = 16;
/// Items per pass over the fields: few enough to stay in the first-level cache.
const BATCH: usize = 32;

/// Moves whole items.
pub(crate) enum Kernel<P> {
    Blocks(Blocks<P>),
    Fields { fields: Box<[Field<P>]>, item_size: usize },
}

pub(crate) struct Field<P> {
    offset: isize,
    start: usize,
    blocks: Blocks<P>,
}

impl<P: Places> Kernel<P> {
    pub fn choose(_places: P, item: &Form, set: InstructionSet) -> Option<Kernel<P>> {
        if item.is_run() {
            return Some(Kernel::Blocks(Blocks::new(item.size(), set)));
        }
        (item.runs() <= MOST_FIELDS).then(|| {
            let (mut fields, mut start) = (Vec::new(), 0);
            item.for_each_run(0, &mut |offset, length| {
                fields.push(Field { offset, start, blocks: Blocks::new(length, set) });
                start += length;
            });
            Kernel::Fields { fields: fields.into(), item_size: item.size() }
        })
    }

    #[inline(always)]
    pub unsafe fn run<const PACKS: bool>(&self, at: Cursor, places: P, count: usize) {
        // SAFETY: the kernels' contract.
        unsafe {
            match self {
                Kernel::Blocks(blocks) => blocks.run::<PACKS>(at, places, count, blocks.length),
                Kernel::Fields { fields, item_size } => {
                    by_field::<P, PACKS>(fields, *item_size, at, places, count)
                }
            }
        }
    }
}

#[inline(never)]
unsafe fn by_field<P: Places, const PACKS: bool>(
    fields: &[Field<P>],
    item_size: usize,
    at: Cursor,
    places: P,
    count: usize,
) {
    for first in (0..count).step_by(BATCH) {
        // SAFETY: the kernels' contract; the batch is among the `count` items.
        unsafe {
            let (origin, places) = places.skip(first);
            let at = at.advanced(origin, first * item_size);
            for field in fields {
                let at = at.advanced(field.offset, field.start);
                field.blocks.run::<PACKS>(at, places, BATCH.min(count - first), item_size);
            }
        }
    }
}
