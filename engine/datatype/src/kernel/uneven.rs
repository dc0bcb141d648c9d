//! Lists of runs whose lengths differ.

use super::Cursor;
use super::block::{AnyLength, Mover};
use crate::form::Place;

#[inline(never)]
pub(crate) unsafe fn uneven_runs<const PACKS: bool>(places: &[Place], at: Cursor, offset: usize, len: usize) {
    for_each_cut(places, at, offset, len, |_, at, skip, length| {
        // SAFETY: the cuts make up the caller's range.
        unsafe { AnyLength::copy::<PACKS>(at.advanced(skip as isize, 0), length) }
    });
}

/// Cuts packed bytes `offset..offset + len` at each place. `visit` gets the place's index, a cursor at its
/// first byte in memory, how many of its bytes to skip, and how many to move.
#[inline(always)]
pub(crate) fn for_each_cut(
    places: &[Place],
    at: Cursor,
    offset: usize,
    len: usize,
    mut visit: impl FnMut(usize, Cursor, usize, usize),
) {
    let (mut index, mut position, end) = (Place::find(places, offset), offset, offset + len);
    while position < end {
        let place = places[index];
        let stop = places.get(index + 1).map_or(end, |next| next.start.min(end));
        visit(index, at.advanced(place.offset, position - offset), position - place.start, stop - position);
        (index, position) = (index + 1, stop);
    }
}
