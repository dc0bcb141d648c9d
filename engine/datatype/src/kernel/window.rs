//! Covers short runs with vector-sized windows, each with a mask of the bytes that it holds.

use crate::form::Form;

/// A repeated item is covered a tile at a time. A tile has about this many bytes of memory,
const TILE_BYTES: usize = 2048;
/// and at most this many runs, which bounds the work of a commit.
pub(super) const TILE_RUNS: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Window {
    /// Bit 0 is always set: a window starts at data.
    pub mask: u64,
    pub offset: i32,
    /// Where its bytes go in the packed stream.
    pub start: u32,
}

pub(super) struct Cover {
    pub windows: Vec<Window>,
    pub size: usize,
    /// How many plain moves would do the same work.
    pub moves: usize,
}

impl Cover {
    /// Covers `copies` of `item`, `stride` apart, with windows of `width` bytes, if 32 bits can place them.
    pub fn of(item: &Form, copies: usize, stride: isize, width: usize) -> Option<Cover> {
        let mut cover = Cover { windows: Vec::new(), size: 0, moves: 0 };
        let mut fits = u32::try_from(copies * item.size()).is_ok();
        for copy in 0..copies as isize {
            item.for_each_run(copy * stride, &mut |offset, length| {
                fits &= i32::try_from(offset).is_ok() && i32::try_from(offset + length as isize).is_ok();
                if fits {
                    cover.add(offset, length, width);
                }
            });
        }
        fits.then_some(cover)
    }

    fn add(&mut self, mut offset: isize, mut length: usize, width: usize) {
        self.moves += length.div_ceil(width) + usize::from(!length.is_power_of_two());
        while length > 0 {
            // A window's bytes are packed in rising order, so a run can join only past the last of them.
            let has_room = |window: &Window| {
                let used = (u64::BITS - window.mask.leading_zeros()) as isize;
                (used..width as isize).contains(&(offset - window.offset as isize))
            };
            if !self.windows.last().is_some_and(has_room) {
                self.windows.push(Window { mask: 0, offset: offset as i32, start: self.size as u32 });
            }
            let last = self.windows.len() - 1;
            let window = &mut self.windows[last];
            let shift = (offset - window.offset as isize) as usize;
            let taken = length.min(width - shift);
            window.mask |= u64::MAX >> (64 - taken) << shift;
            (offset, length, self.size) = (offset + taken as isize, length - taken, self.size + taken);
        }
    }
}

/// How many copies of an item make a tile, unless it is too large to be worth tiling.
pub(super) fn copies_per_tile(item: &Form, stride: isize) -> Option<usize> {
    let bytes = stride.unsigned_abs().max(item.size());
    let copies = (TILE_BYTES / bytes).min(TILE_RUNS / item.runs());
    (copies > 0).then_some(copies)
}
