//! Finds the normal form, so that two descriptions of one layout run the same kernel.

use crate::form::{FEW_RUNS, Form, Piece, Place, Shape};

/// Uneven runs are cut into equal blocks, which move without branches, if that makes at most this many each.
const BLOCKS_PER_RUN: usize = 3;

/// `count` copies of `item`, `stride` bytes apart. Neither the count nor the item is empty.
pub(crate) fn repeat(count: usize, stride: isize, item: Form) -> Form {
    if count == 1 {
        item
    } else if item.fills(stride) {
        Form::Run(count * item.size())
    } else if let Some((inner_count, stride, item)) = item.continued_by(stride) {
        Shape::Strided { count: count * inner_count, stride, item: item.clone() }.into()
    } else {
        Shape::Strided { count, stride, item }.into()
    }
}

/// The pieces one after another. None of them is empty.
pub(crate) fn list(mut pieces: Vec<Piece>) -> Piece {
    // Before runs are joined: the end of one copy of a pattern may touch the start of the next.
    if let Some(repetition) = as_repetition(&mut pieces) {
        return repetition;
    }
    let before = pieces.len();
    pieces.dedup_by(|next, last| join(last, next));
    if pieces.len() < before {
        return list(pieces);
    }
    if pieces.len() <= 1 {
        return pieces.pop().unwrap_or(Piece::EMPTY);
    }
    let runs: usize = pieces.iter().map(|piece| piece.form.runs()).sum();
    let are_alike = pieces.iter().all(|piece| piece.form == pieces[0].form);
    if runs > pieces.len() && (runs <= FEW_RUNS || !are_alike && runs <= 2 * pieces.len()) {
        return list(spelled_out(&pieces));
    }
    let shape = if are_alike {
        listed(pieces.iter().map(|piece| piece.offset), &pieces[0])
    } else {
        as_equal_blocks(&pieces)
    };
    let offset = pieces[0].offset;
    Piece { offset, form: shape.unwrap_or_else(|| mixed(pieces)).into() }
}

/// Extends `last` by `next` if they are runs that touch.
fn join(last: &mut Piece, next: &Piece) -> bool {
    let touches = next.form.is_run() && last.form.fills(next.offset - last.offset);
    if touches {
        last.form = Form::Run(last.form.size() + next.form.size());
    }
    touches
}

/// Recognises evenly spaced copies of a shorter list. Trying prime counts is enough, because
/// [`repeat`] multiplies them back together.
fn as_repetition(pieces: &mut Vec<Piece>) -> Option<Piece> {
    let (count, stride) = prime_factors(pieces.len()).find_map(|count| {
        let period = pieces.len() / count;
        let stride = pieces[period].offset - pieces[0].offset;
        let is_copy = |(a, b): (&Piece, &Piece)| b.offset - a.offset == stride && a.form == b.form;
        pieces.iter().zip(&pieces[period..]).all(is_copy).then_some((count, stride))
    })?;
    pieces.truncate(pieces.len() / count);
    let Piece { offset, form } = list(std::mem::take(pieces));
    Some(Piece { offset, form: repeat(count, stride, form) })
}

fn prime_factors(mut number: usize) -> impl Iterator<Item = usize> {
    let mut smallest = 2;
    std::iter::from_fn(move || {
        if number < 2 {
            return None;
        }
        let mut candidates = smallest..=number.isqrt();
        smallest = candidates.find(|&factor| number.is_multiple_of(factor)).unwrap_or(number);
        while number.is_multiple_of(smallest) {
            number /= smallest;
        }
        Some(smallest)
    })
}

fn spelled_out(pieces: &[Piece]) -> Vec<Piece> {
    let mut runs = Vec::new();
    for piece in pieces {
        let mut push = |offset, length| runs.push(Piece { offset, form: Form::Run(length) });
        piece.form.for_each_run(piece.offset, &mut push);
    }
    runs
}

/// Copies of `first` at each offset, if they all lie within 32 bits of it.
fn listed(offsets: impl Iterator<Item = isize>, first: &Piece) -> Option<Shape> {
    let offsets = offsets.map(|offset| i32::try_from(offset - first.offset).ok()).collect::<Option<_>>()?;
    Some(Shape::Listed { offsets, item: first.form.clone() })
}

/// Undoes the chance joining of neighbours in a list of equal blocks.
fn as_equal_blocks(pieces: &[Piece]) -> Option<Shape> {
    if !pieces.iter().all(|piece| piece.form.is_run()) {
        return None;
    }
    let lengths = pieces.iter().map(|piece| piece.form.size());
    let block = lengths.clone().fold(0, greatest_common_divisor);
    if lengths.sum::<usize>() / block > BLOCKS_PER_RUN * pieces.len() {
        return None;
    }
    let starts = |piece: &Piece| (piece.offset..piece.offset + piece.form.size() as isize).step_by(block);
    listed(pieces.iter().flat_map(starts), &Piece { offset: pieces[0].offset, form: Form::Run(block) })
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if a == 0 { b } else { greatest_common_divisor(b % a, a) }
}

fn mixed(pieces: Vec<Piece>) -> Shape {
    let mut end = 0;
    let place = |piece: &Piece| {
        let start = end;
        end += piece.form.size();
        Place { offset: piece.offset - pieces[0].offset, start }
    };
    let places = pieces.iter().map(place).collect();
    Shape::Mixed { places, items: pieces.into_iter().map(|piece| piece.form).collect() }
}

#[cfg(test)]
mod tests {
    use crate::form::{Form, Piece, Shape};
    use crate::{Basic, Datatype, Order, Recipe, SubarrayAxis};

    const INT: &Datatype = Datatype::basic(Basic::Int);

    fn form(datatype: crate::Result<Datatype>) -> Piece {
        datatype.unwrap().layout().data.clone()
    }

    fn singles(displacements: impl Iterator<Item = isize>) -> crate::Result<Datatype> {
        Datatype::new(Recipe::IndexedBlock {
            length: 1,
            displacements: displacements.collect(),
            old: INT.clone(),
        })
    }

    #[test]
    fn a_regular_list_becomes_a_stride() {
        let strided = Shape::Strided { count: 997, stride: 4 * 864, item: Form::Run(4 * 54) };
        let rows: Vec<isize> = (0..997).map(|row| row * 864).collect();
        assert_eq!(form(INT.vector(997, 54, 864)).form.shape(), Some(&strided));
        assert_eq!(form(INT.indexed(&[54; 997], &rows)).form.shape(), Some(&strided));
        assert_eq!(form(singles(rows.iter().flat_map(|&row| row..row + 54))).form.shape(), Some(&strided));
    }

    #[test]
    fn a_face_has_one_form_however_it_is_described() {
        let axis = |subsize| SubarrayAxis { size: 32, subsize, start: 0 };
        let face = form(Datatype::new(Recipe::Subarray {
            axes: vec![axis(30), axis(18), axis(1)],
            order: Order::C,
            old: INT.clone(),
        }));
        assert_eq!(face, form(singles((0..30 * 18).map(|cell| cell / 18 * 1024 + cell % 18 * 32))));
        assert_eq!(face, form(INT.vector(18, 1, 32).unwrap().resized(0, 4096).unwrap().repeated(30)));
    }

    #[test]
    fn a_spelled_out_array_of_structs_becomes_a_repeated_pattern() {
        let (byte, double) = (Datatype::basic(Basic::Byte), Datatype::basic(Basic::Double));
        // Its last field touches the next element's first.
        let fields = |at: isize| [(1, at, byte), (2, at + 8, double)];
        let spelled_out: Vec<_> = (0..500).flat_map(|index| fields(24 * index)).collect();
        let repeated = Datatype::structure(&fields(0)).unwrap().repeated(500);
        assert_eq!(form(Datatype::structure(&spelled_out)), form(repeated));
    }

    #[test]
    fn chance_neighbours_do_not_spoil_a_list_of_equal_blocks() {
        let listed = Shape::Listed { offsets: [0, 4, 20, 36, 40, 80].into(), item: Form::Run(4) };
        assert_eq!(form(singles([0, 1, 5, 9, 10, 20].into_iter())).form.shape(), Some(&listed));
    }
}
