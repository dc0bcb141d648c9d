//! A normal form with its kernels chosen: seeks to any byte, and hands whole items to the kernels.

mod compile;

use std::sync::Arc;

use crate::form::Place;
#[cfg(target_arch = "x86_64")]
use crate::kernel::Compressed;
use crate::kernel::{self, Cursor, Kernel, Offsets, PACK, Places, Stride, UNPACK};
use crate::{Datatype, InstructionSet};
use compile::Compiler;

/// A datatype's kernels for one instruction set. [`Datatype::pack`] uses the best that the processor has.
pub struct Packer {
    origin: isize,
    element: Step,
    elements: Step,
    size: usize,
}

#[derive(Clone)]
enum Step {
    Run,
    Strided(Arc<Loop<Stride>>),
    Listed(Arc<Loop<Offsets>>),
    Uneven(Arc<[Place]>),
    #[cfg(target_arch = "x86_64")]
    Compressed(Arc<Compressed>),
    Mixed(Arc<Mixed>),
}

/// Copies of one item.
struct Loop<P> {
    count: usize,
    /// Bytes in all the copies.
    size: usize,
    item_size: usize,
    places: P,
    /// Moves many whole items faster than `item` does one by one.
    kernel: Option<Kernel<P>>,
    item: Step,
    /// Keeps alive the list that `places` points into.
    _list: Option<Arc<[i32]>>,
}

struct Mixed {
    places: Arc<[Place]>,
    items: Box<[Step]>,
}

impl Packer {
    /// # Panics
    /// If the processor lacks the instruction set.
    pub fn new(datatype: &Datatype, set: InstructionSet) -> Packer {
        assert!(set.is_available(), "this processor has no {set:?}");
        let data = &datatype.layout().data;
        let mut compiler = Compiler::new(set);
        let element = compiler.step(&data.form);
        let elements = if datatype.contiguous(usize::MAX).is_some() {
            Step::Run
        } else {
            let extent = datatype.extent();
            let (_, stride, item) = data.form.continued_by(extent).unwrap_or((1, extent, &data.form));
            compiler.strided(usize::MAX / item.size(), stride, item)
        };
        Packer { origin: data.offset, element, elements, size: datatype.size() }
    }

    /// # Safety
    /// As for [`Datatype::pack`].
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, offset: usize, out: *mut u8, len: usize) {
        // SAFETY: the caller's promise; packing only reads `base`.
        unsafe { self.transfer::<PACK>(Cursor { memory: base.cast_mut(), packed: out }, offset, len) }
    }

    /// # Safety
    /// As for [`Datatype::unpack`].
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: usize, from: *const u8, len: usize) {
        // SAFETY: the caller's promise; unpacking only reads `from`.
        unsafe { self.transfer::<UNPACK>(Cursor { memory: base, packed: from.cast_mut() }, offset, len) }
    }

    /// Moves `count` whole elements, in the fewest steps where each is a small struct.
    #[inline(always)]
    pub(crate) unsafe fn transfer_elements<const PACKS: bool>(&self, at: Cursor, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if let Step::Strided(items) = &self.elements
                && let Some(Kernel::Masked(masked)) = &items.kernel
                && items.item_size == self.size
            {
                return masked.run::<PACKS>(at.advanced(self.origin, 0), items.places, count);
            }
            self.transfer::<PACKS>(at, 0, count * self.size)
        }
    }

    #[inline]
    unsafe fn transfer<const PACKS: bool>(&self, at: Cursor, offset: usize, len: usize) {
        if len > 0 {
            let step = if offset + len <= self.size { &self.element } else { &self.elements };
            // SAFETY: the caller's promise.
            unsafe { step.transfer::<PACKS>(at.advanced(self.origin, 0), offset, len) }
        }
    }
}

impl Step {
    /// Moves bytes `offset..offset + len`, at least one, of the item whose first byte is `at.memory`.
    #[inline(always)]
    unsafe fn transfer<const PACKS: bool>(&self, at: Cursor, offset: usize, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Step::Run => at.advanced(offset as isize, 0).copy::<PACKS>(len),
                Step::Strided(items) => items.transfer::<PACKS>(at, offset, len),
                Step::Listed(items) => items.transfer::<PACKS>(at, offset, len),
                Step::Uneven(places) => kernel::uneven_runs::<PACKS>(places, at, offset, len),
                #[cfg(target_arch = "x86_64")]
                Step::Compressed(windows) => windows.transfer::<PACKS>(at, offset, len),
                Step::Mixed(mixed) => mixed.transfer::<PACKS>(at, offset, len),
            }
        }
    }
}

impl<P: Places> Loop<P> {
    #[inline(always)]
    unsafe fn transfer<const PACKS: bool>(&self, at: Cursor, offset: usize, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.kernel {
                Some(kernel) if len == self.size => kernel.run::<PACKS>(at, self.places, self.count),
                Some(kernel) if offset == 0 && len.is_multiple_of(self.item_size) => {
                    kernel.run::<PACKS>(at, self.places, len / self.item_size)
                }
                _ => self.transfer_part::<PACKS>(at, offset, len),
            }
        }
    }

    #[inline(never)]
    unsafe fn transfer_part<const PACKS: bool>(&self, mut at: Cursor, offset: usize, mut len: usize) {
        let size = self.item_size;
        let mut index = 0;
        // SAFETY: the cut first item, the whole ones and the cut last one make up the caller's range.
        unsafe {
            if offset > 0 {
                index = offset / size;
                let skip = offset % size;
                if skip > 0 {
                    let length = len.min(size - skip);
                    self.item.transfer::<PACKS>(at.advanced(self.places.at(index), 0), skip, length);
                    (at, index, len) = (at.advanced(0, length), index + 1, len - length);
                }
            }
            if let Some(kernel) = &self.kernel
                && len >= size
            {
                let count = len / size;
                let (origin, places) = self.places.skip(index);
                kernel.run::<PACKS>(at.advanced(origin, 0), places, count);
                (at, index, len) = (at.advanced(0, count * size), index + count, len % size);
            }
            while len > 0 {
                let length = len.min(size);
                self.item.transfer::<PACKS>(at.advanced(self.places.at(index), 0), 0, length);
                (at, index, len) = (at.advanced(0, length), index + 1, len - length);
            }
        }
    }
}

impl Mixed {
    #[inline(never)]
    unsafe fn transfer<const PACKS: bool>(&self, at: Cursor, offset: usize, len: usize) {
        kernel::for_each_cut(&self.places, at, offset, len, |index, at, skip, length| {
            // SAFETY: the cuts make up the caller's range.
            unsafe { self.items[index].transfer::<PACKS>(at, skip, length) }
        });
    }
}
