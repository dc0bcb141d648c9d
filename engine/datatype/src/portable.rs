//! A type's layout as numbers, from which another process makes a type of bytes that lie the same way.

use crate::form::{Form, Shape};
use crate::{Basic, Datatype, MAX_NESTING, Recipe};

// A form is its tag and a count. Then come a stride and an item, offsets and an item, or offsets and items.
const RUN: isize = 0;
const STRIDED: isize = 1;
const LISTED: isize = 2;
const MIXED: isize = 3;

impl Datatype {
    /// As long as the normal form, however much data that covers.
    pub fn describe_layout(&self) -> Vec<isize> {
        let data = &self.layout().data;
        let mut numbers = vec![self.extent(), data.offset];
        describe(&data.form, &mut numbers);
        numbers
    }

    /// The committed type that [`Datatype::describe_layout`] stands for.
    pub fn from_layout(numbers: &[isize]) -> Option<Datatype> {
        let (&[extent, offset], mut rest) = numbers.split_first_chunk()?;
        let (length, old) = read(&mut rest, MAX_NESTING)?;
        let old = Datatype::new(Recipe::HindexedBlock { length, displacements: vec![offset], old }).ok()?;
        Datatype::new(Recipe::Resized { lower_bound: 0, extent, old }).ok().inspect(Datatype::commit)
    }
}

fn describe(form: &Form, numbers: &mut Vec<isize>) {
    match form.shape() {
        None => numbers.extend([RUN, form.size() as isize]),
        Some(Shape::Strided { count, stride, item }) => {
            numbers.extend([STRIDED, *count as isize, *stride]);
            describe(item, numbers);
        }
        Some(Shape::Listed { offsets, item }) => {
            numbers.extend([LISTED, offsets.len() as isize]);
            numbers.extend(offsets.iter().map(|&offset| offset as isize));
            describe(item, numbers);
        }
        Some(Shape::Mixed { places, items }) => {
            numbers.extend([MIXED, places.len() as isize]);
            numbers.extend(places.iter().map(|place| place.offset));
            items.iter().for_each(|item| describe(item, numbers));
        }
    }
}

/// Takes one form off the front of `numbers`, as a block length and a type.
fn read(numbers: &mut &[isize], depth_left: usize) -> Option<(usize, Datatype)> {
    let read = |numbers: &mut &[isize]| read(numbers, depth_left.checked_sub(1)?);
    let (tag, count) = (*numbers.split_off_first()?, *numbers.split_off_first()? as usize);
    let recipe = match tag {
        RUN => return Some((count, Datatype::basic(Basic::Byte).clone())),
        STRIDED => {
            let (stride, (length, old)) = (*numbers.split_off_first()?, read(numbers)?);
            Recipe::Hvector { count, length, stride, old }
        }
        LISTED => {
            let (displacements, (length, old)) = (numbers.split_off(..count)?.to_vec(), read(numbers)?);
            Recipe::HindexedBlock { length, displacements, old }
        }
        _ => {
            let displacements = numbers.split_off(..count)?.to_vec();
            let (lengths, types) = (0..count).map(|_| read(numbers)).collect::<Option<_>>()?;
            Recipe::Struct { lengths, displacements, types }
        }
    };
    Some((1, Datatype::new(recipe).ok()?))
}
