//! Fortran array sections with gaps, in calls that return before the data has moved.
//!
//! MPI treats a section as if its elements were side by side. So the bindings get an address in such an imagined
//! array, and pass it to the C function; the check of a buffer then makes a datatype of the bytes that it names.

use crate::argument::Arg;
use crate::data::Elements;
use crate::failure::Outcome;
use std::cell::RefCell;
use weft::Class;
use weft_datatype::{Basic, Datatype, Recipe};

/// An imagined address has these top bits, which no real one has, then its slot, then an offset from the middle
/// of what is left.
const MARK: usize = 0xf5ec;
const OFFSET_BITS: u32 = 46;
const SLOTS: usize = 4;

/// One dimension, as Fortran's `CFI_dim_t` has it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dimension {
    lower_bound: isize,
    extent: usize,
    stride: isize,
}

#[derive(Default)]
struct Section {
    base: usize,
    element: usize,
    dimensions: Vec<Dimension>,
    #[expect(clippy::vec_box, reason = "the call under way holds references to them")]
    lent: Vec<Box<Datatype>>,
}

thread_local! {
    static SECTIONS: RefCell<[Section; SLOTS]> = RefCell::default();
}

/// The imagined address of a section. It is good on this thread until `slot`, which tells a call's buffers apart,
/// is used again.
pub fn imagine(slot: usize, base: *mut u8, element: usize, dimensions: &[Dimension]) -> *mut u8 {
    let section =
        Section { base: base.expose_provenance(), element, dimensions: dimensions.into(), lent: Vec::new() };
    SECTIONS.with_borrow_mut(|sections| sections[slot] = section);
    std::ptr::without_provenance_mut((MARK * SLOTS + slot) << OFFSET_BITS | 1 << (OFFSET_BITS - 1))
}

#[inline(always)]
pub(crate) fn is_imagined(base: *mut u8) -> bool {
    (base.addr() >> OFFSET_BITS) / SLOTS == MARK
}

/// Where elements at an imagined address really are.
#[cold]
#[inline(never)]
pub(crate) fn locate(
    base: Arg<*mut u8>,
    Elements { count, datatype, bytes, .. }: Elements,
) -> Outcome<Elements> {
    let refuse = |why| base.with("an array section with gaps").refuse(Class::Buffer, why);
    let displacement = datatype.contiguous(count).ok_or_else(|| refuse("its datatype has gaps too"))?;
    let start = (base.value.addr() % (1 << OFFSET_BITS)) as isize - (1 << (OFFSET_BITS - 1)) + displacement;
    SECTIONS.with_borrow_mut(|sections| {
        let section = &mut sections[(base.value.addr() >> OFFSET_BITS) % SLOTS];
        if start < 0 || start as usize + bytes > section.size(section.dimensions.len()) {
            return Err(refuse("the data would not fit in it"));
        }
        let datatype = Box::new(section.part(section.dimensions.len(), start as usize, bytes)?);
        datatype.commit();
        // SAFETY: the box lasts until the slot is used again, which is after this call.
        let lent = unsafe { &*std::ptr::from_ref(&*datatype) };
        section.lent.push(datatype);
        Ok(Elements {
            base: std::ptr::with_exposed_provenance_mut(section.base),
            count: 1,
            datatype: lent,
            bytes,
        })
    })
}

impl Section {
    /// The bytes in its first `rank` dimensions.
    fn size(&self, rank: usize) -> usize {
        self.dimensions[..rank].iter().fold(self.element, |size, dimension| size * dimension.extent)
    }

    /// `len` of those bytes, from `start` on: the end of one row, whole rows, and the beginning of another.
    fn part(&self, rank: usize, start: usize, len: usize) -> Outcome<Datatype> {
        let Some(inner) = rank.checked_sub(1) else {
            let byte = Datatype::basic(Basic::Byte).clone();
            return Ok(Datatype::new(Recipe::Hindexed {
                lengths: vec![len],
                displacements: vec![start as isize],
                old: byte,
            })?);
        };
        let (row, stride, end) = (self.size(inner), self.dimensions[inner].stride, start + len);
        let (mut types, mut displacements, mut at) = (Vec::new(), Vec::new(), start);
        while at < end {
            let first = (row - at % row).min(end - at);
            let count = if first == row { (end - at) / row } else { 1 };
            let old = self.part(inner, at % row, first)?;
            types.push(Datatype::new(Recipe::Hvector { count, length: 1, stride, old })?);
            displacements.push((at / row) as isize * stride);
            at += count * first;
        }
        Ok(Datatype::new(Recipe::Struct { lengths: vec![1; types.len()], displacements, types })?)
    }
}
