//! Neighbouring columns of a matrix, moved a tile at a time so that each cache line is fetched once.

use super::block::Blocks;
use super::{Cursor, Stride};
use crate::InstructionSet;
use crate::form::{Form, Shape};

const LINE: usize = 64;
/// Rows whose lines may all fall in one set of the first-level cache and still fit.
const ROWS: usize = 8;
/// Columns per pass down the rows, in bytes of a row.
const BAND: usize = 4 * LINE;

pub(crate) struct Transposed {
    /// Moves along a row.
    blocks: Blocks<Stride>,
    rows: usize,
    row_stride: isize,
    column_stride: isize,
}

impl Transposed {
    pub fn choose(column_stride: isize, column: &Form, set: InstructionSet) -> Option<Transposed> {
        let &Shape::Strided { count: rows, stride: row_stride, item: Form::Run(length) } = column.shape()?
        else {
            return None;
        };
        let shares_lines =
            (1..=LINE / 2).contains(&column_stride.unsigned_abs()) && row_stride.unsigned_abs() >= LINE;
        shares_lines.then(|| Transposed { blocks: Blocks::new(length, set), rows, row_stride, column_stride })
    }

    #[inline(never)]
    pub unsafe fn run<const PACKS: bool>(&self, at: Cursor, columns: usize) {
        let (length, band) = (self.blocks.length, BAND / self.column_stride.unsigned_abs());
        for first in (0..columns).step_by(band) {
            let band = first..columns.min(first + band);
            // A few columns stream well enough, and the tiles would be too narrow to pay for their calls.
            let height = if band.len() < 4 { self.rows } else { 2 * ROWS };
            for row in (0..self.rows).step_by(height) {
                for column in band.clone() {
                    let offset = row as isize * self.row_stride + column as isize * self.column_stride;
                    let at = at.advanced(offset, (column * self.rows + row) * length);
                    // SAFETY: the kernels' contract; these rows and this column exist.
                    unsafe {
                        self.blocks.run::<PACKS>(
                            at,
                            Stride(self.row_stride),
                            height.min(self.rows - row),
                            length,
                        )
                    }
                }
            }
        }
    }
}
