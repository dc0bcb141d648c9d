//! The bounds of a type map. As in MPICH, only a struct is padded to its alignment.

use crate::error::{add, subtract};
use crate::{Basic, Error, Result};

/// The lowest and highest address of something.
type Interval = Option<(isize, isize)>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    data: Interval,
    /// Covers markers and padding as well as data.
    entries: Interval,
    /// Explicit bounds stick: once a type map has one, its data no longer decides that bound.
    lower_marker: Option<isize>,
    upper_marker: Option<isize>,
    alignment: usize,
}

impl Bounds {
    pub const EMPTY: Bounds =
        Bounds { data: None, entries: None, lower_marker: None, upper_marker: None, alignment: 1 };

    pub const fn of(basic: Basic) -> Bounds {
        let entries = Some((0, basic.true_extent() as isize));
        match basic {
            Basic::Lb => Bounds { entries, lower_marker: Some(0), ..Bounds::EMPTY },
            Basic::Ub => Bounds { entries, upper_marker: Some(0), ..Bounds::EMPTY },
            _ => Bounds {
                entries: Some((0, basic.extent() as isize)),
                data: entries,
                alignment: basic.alignment(),
                ..Bounds::EMPTY
            },
        }
    }

    /// The bounds of copies whose displacements reach from `first` to `last`, in either order.
    pub fn spread(&self, first: isize, last: isize) -> Result<Bounds> {
        let (low, high) = (first.min(last), first.max(last));
        let widen = |(start, end)| Ok((add(start, low)?, add(end, high)?));
        Ok(Bounds {
            data: self.data.map(widen).transpose()?,
            entries: self.entries.map(widen).transpose()?,
            lower_marker: self.lower_marker.map(|marker| add(marker, low)).transpose()?,
            upper_marker: self.upper_marker.map(|marker| add(marker, high)).transpose()?,
            alignment: self.alignment,
        })
    }

    pub fn union(&self, other: &Bounds) -> Bounds {
        let cover = |a: (isize, isize), b: (isize, isize)| (a.0.min(b.0), a.1.max(b.1));
        Bounds {
            data: combine(self.data, other.data, cover),
            entries: combine(self.entries, other.entries, cover),
            lower_marker: combine(self.lower_marker, other.lower_marker, isize::min),
            upper_marker: combine(self.upper_marker, other.upper_marker, isize::max),
            alignment: self.alignment.max(other.alignment),
        }
    }

    pub fn resized(&self, lower: isize, extent: isize) -> Result<Bounds> {
        Ok(Bounds { lower_marker: Some(lower), upper_marker: Some(add(lower, extent)?), ..*self })
    }

    /// Rounds the extent up to the alignment, unless a marker ends it.
    pub fn padded(&self) -> Result<Bounds> {
        let (Some((first, _)), None) = (self.entries, self.upper_marker) else { return Ok(*self) };
        let (lower, extent) = self.lower_and_extent()?;
        let padded = extent.cast_unsigned().next_multiple_of(self.alignment);
        let end = lower.checked_add_unsigned(padded).ok_or(Error::Overflow)?;
        Ok(Bounds { entries: Some((first, end)), ..*self })
    }

    pub fn lower_and_extent(&self) -> Result<(isize, isize)> {
        let (first, end) = self.entries.unwrap_or((0, 0));
        let lower = self.lower_marker.unwrap_or(first);
        let extent = subtract(self.upper_marker.unwrap_or(end), lower)?;
        add(lower, extent)?;
        Ok((lower, extent))
    }

    pub fn true_lower_and_extent(&self) -> Result<(isize, isize)> {
        let (first, end) = self.data.unwrap_or((0, 0));
        Ok((first, subtract(end, first)?))
    }
}

fn combine<T>(left: Option<T>, right: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (left, right) {
        (Some(left), Some(right)) => Some(both(left, right)),
        (left, right) => left.or(right),
    }
}
