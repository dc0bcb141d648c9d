//! Where part of a packed stream lies, in a form that can be sent to another process, as file access needs.

use std::ops::Range;

use crate::Datatype;
use crate::form::{Form, Place, Shape};

/// `count` runs of `len` bytes that start `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stripe {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Datatype {
    /// Visits, in order, the stripes that hold these bytes of the packed stream.
    pub fn for_each_stripe(&self, bytes: Range<usize>, visit: &mut impl FnMut(Stripe)) {
        let data = &self.layout().data;
        if bytes.is_empty() {
        } else if data.form.fills(self.extent()) {
            walk(&Form::Run(bytes.end), data.offset, bytes, visit);
        } else {
            walk_copies(&data.form, data.offset, self.extent(), bytes, visit);
        }
    }

    /// Whether each byte of one element lies above the byte that is packed before it.
    pub fn is_ascending(&self) -> bool {
        end_if_ascending(&self.layout().data.form).is_some()
    }
}

fn walk(form: &Form, origin: isize, bytes: Range<usize>, visit: &mut impl FnMut(Stripe)) {
    match form.shape() {
        _ if bytes.is_empty() => {}
        None => {
            visit(Stripe { offset: origin + bytes.start as isize, len: bytes.len(), count: 1, stride: 0 })
        }
        Some(Shape::Strided { stride, item, .. }) => walk_copies(item, origin, *stride, bytes, visit),
        Some(Shape::Listed { offsets, item }) => {
            for index in bytes.start / item.size()..bytes.end.div_ceil(item.size()) {
                walk(
                    item,
                    origin + offsets[index] as isize,
                    within(&bytes, index * item.size(), item),
                    visit,
                );
            }
        }
        Some(Shape::Mixed { places, items }) => {
            let first = Place::find(places, bytes.start);
            for (place, item) in
                places[first..].iter().zip(&items[first..]).take_while(|it| it.0.start < bytes.end)
            {
                walk(item, origin + place.offset, within(&bytes, place.start, item), visit);
            }
        }
    }
}

fn walk_copies(
    item: &Form,
    origin: isize,
    stride: isize,
    bytes: Range<usize>,
    visit: &mut impl FnMut(Stripe),
) {
    let (len, mut index) = (item.size(), bytes.start / item.size());
    while index * len < bytes.end {
        let (offset, count) = (origin + index as isize * stride, bytes.end / len - index);
        if item.is_run() && count > 1 && index * len >= bytes.start {
            visit(Stripe { offset, len, count, stride });
            index += count;
        } else {
            walk(item, offset, within(&bytes, index * len, item), visit);
            index += 1;
        }
    }
}

/// The part of `bytes` in an item whose stream begins at `start`, counted from there.
fn within(bytes: &Range<usize>, start: usize, item: &Form) -> Range<usize> {
    bytes.start.saturating_sub(start)..item.size().min(bytes.end - start)
}

fn end_if_ascending(form: &Form) -> Option<isize> {
    let follow = |end: isize, offset: isize, reach: isize| (offset >= end).then_some(offset + reach);
    match form.shape() {
        None => Some(form.size() as isize),
        Some(Shape::Strided { count, stride, item }) => {
            let reach = end_if_ascending(item).filter(|reach| stride >= reach || *count == 1)?;
            Some((*count as isize - 1) * stride + reach)
        }
        Some(Shape::Listed { offsets, item }) => {
            let reach = end_if_ascending(item)?;
            offsets.iter().try_fold(0, |end, &offset| follow(end, offset as isize, reach))
        }
        Some(Shape::Mixed { places, items }) => places
            .iter()
            .zip(items)
            .try_fold(0, |end, (place, item)| follow(end, place.offset, end_if_ascending(item)?)),
    }
}
