//! Copies of a short pattern, such as a struct, moved one field at a time so that no length is ever tested.

use super::block::Blocks;
use super::shuffle::Shuffled;
use super::{Cursor, Places};
use crate::InstructionSet;
use crate::form::Form;

const MOST_FIELDS: usize = 16;
/// Items per pass over the fields: few enough to stay in the first-level cache.
const BATCH: usize = 32;

pub(crate) struct Fields<P> {
    fields: Box<[Field<P>]>,
    item_size: usize,
    shuffled: Option<Shuffled>,
}

struct Field<P> {
    offset: isize,
    start: usize,
    blocks: Blocks<P>,
}

impl<P: Places> Fields<P> {
    pub fn choose(places: P, item: &Form, set: InstructionSet) -> Option<Fields<P>> {
        if item.runs() > MOST_FIELDS {
            return None;
        }
        let stride = places.stride().filter(|_| matches!(set, InstructionSet::Avx2 | InstructionSet::Neon));
        let shuffled = stride.and_then(|stride| Shuffled::choose(stride, item));
        if item.is_run() && shuffled.is_none() {
            return None;
        }
        let (mut fields, mut item_size) = (Vec::new(), 0);
        item.for_each_run(0, &mut |offset, length| {
            fields.push(Field { offset, start: item_size, blocks: Blocks::new(length, set) });
            item_size += length;
        });
        Some(Fields { fields: fields.into(), item_size, shuffled })
    }

    #[inline(never)]
    pub unsafe fn run<const PACKS: bool>(&self, at: Cursor, places: P, count: usize) {
        // SAFETY: the kernels' contract; each batch is among the `count` items.
        unsafe {
            let mut done = match &self.shuffled {
                Some(shuffled) if PACKS => shuffled.pack(at, count),
                _ => 0,
            };
            while done < count {
                let (origin, places) = places.skip(done);
                let at = at.advanced(origin, done * self.item_size);
                let batch = if self.fields.len() == 1 { count - done } else { BATCH.min(count - done) };
                for field in &self.fields {
                    field.blocks.run::<PACKS>(
                        at.advanced(field.offset, field.start),
                        places,
                        batch,
                        self.item_size,
                    );
                }
                done += batch;
            }
        }
    }
}
