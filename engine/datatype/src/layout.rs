//! A type map without its element types, and the few operations that every constructor comes down to.

use crate::bounds::Bounds;
use crate::error::{add, times};
use crate::form::{Form, Piece};
use crate::{Basic, Family, Result, normalise};

/// Blocks this short are listed element by element, so that a list of them runs as one kernel.
const SHORT_BLOCK: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub bounds: Bounds,
    pub data: Piece,
}

/// `length` copies of `item`, `stride` bytes apart, from `displacement` on.
pub(crate) struct Block<'a> {
    pub displacement: isize,
    pub length: usize,
    pub stride: isize,
    pub item: &'a Layout,
}

impl Layout {
    pub const EMPTY: Layout = Layout { bounds: Bounds::EMPTY, data: Piece::EMPTY };

    pub fn of(basic: Basic) -> Layout {
        let run = |offset: usize, length| Piece { offset: offset as isize, form: Form::Run(length) };
        let data = match basic.family() {
            Family::Pair { value, index } => normalise::list(vec![
                run(0, value.size()),
                run(basic.true_extent() - index.size(), index.size()),
            ]),
            _ => run(0, basic.size()),
        };
        Layout { bounds: Bounds::of(basic), data }
    }

    pub fn repeated(&self, count: usize, stride: isize) -> Result<Layout> {
        Layout::of_blocks([Ok(Block { displacement: 0, length: count, stride, item: self })])
    }

    pub fn resized(&self, lower: isize, extent: isize) -> Result<Layout> {
        Ok(Layout { bounds: self.bounds.resized(lower, extent)?, data: self.data.clone() })
    }

    pub fn of_blocks<'a>(blocks: impl IntoIterator<Item = Result<Block<'a>>>) -> Result<Layout> {
        let blocks = blocks.into_iter();
        let mut pieces = Vec::with_capacity(blocks.size_hint().0);
        let mut bounds = Bounds::EMPTY;
        let mut size = 0;
        for block in blocks {
            let Block { displacement, length, stride, item } = block?;
            if length == 0 {
                continue;
            }
            let last = add(displacement, times(length - 1, stride)?)?;
            bounds = bounds.union(&item.bounds.spread(displacement, last)?);
            let form = &item.data.form;
            size = add(size, times(length, form.size() as isize)?)?;
            if form.size() == 0 {
                continue;
            }
            let offset = add(displacement, item.data.offset)?;
            if length <= SHORT_BLOCK && !form.fills(stride) {
                let copy = |index| Piece { offset: offset + index * stride, form: form.clone() };
                pieces.extend((0..length as isize).map(copy));
            } else {
                pieces.push(Piece { offset, form: normalise::repeat(length, stride, form.clone()) });
            }
        }
        // From here on, the distance between any two bytes is known to fit.
        bounds.true_lower_and_extent()?;
        Ok(Layout { bounds, data: normalise::list(pieces) })
    }
}
