//! Where a kernel reads and writes.

/// The two values of every kernel's `PACKS` parameter.
pub(crate) const PACK: bool = true;
pub(crate) const UNPACK: bool = false;

/// A position in the program's memory, and the matching one in the packed stream.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub memory: *mut u8,
    pub packed: *mut u8,
}

impl Cursor {
    /// Wraps, because a base may be null or lie outside its data.
    #[inline(always)]
    pub fn advanced(self, memory: isize, packed: usize) -> Cursor {
        Cursor { memory: self.memory.wrapping_offset(memory), packed: self.packed.wrapping_add(packed) }
    }

    /// The source and the destination.
    #[inline(always)]
    pub fn ends<const PACKS: bool>(self) -> (*const u8, *mut u8) {
        if PACKS { (self.memory, self.packed) } else { (self.packed, self.memory) }
    }

    #[inline(always)]
    pub unsafe fn copy<const PACKS: bool>(self, length: usize) {
        let (from, to) = self.ends::<PACKS>();
        // SAFETY: the kernels' contract.
        unsafe { from.copy_to_nonoverlapping(to, length) }
    }
}

/// Where the items of a loop lie. It fits in a register.
pub(crate) trait Places: Copy {
    /// The offset of an item, which must exist.
    unsafe fn at(self, index: usize) -> isize;

    /// The places from `count` on, and the offset that they count from.
    fn skip(self, count: usize) -> (isize, Self);

    fn stride(self) -> Option<isize>;
}

#[derive(Clone, Copy)]
pub(crate) struct Stride(pub isize);

impl Places for Stride {
    #[inline(always)]
    unsafe fn at(self, index: usize) -> isize {
        self.0.wrapping_mul(index as isize)
    }

    #[inline(always)]
    fn skip(self, count: usize) -> (isize, Stride) {
        (self.0.wrapping_mul(count as isize), self)
    }

    fn stride(self) -> Option<isize> {
        Some(self.0)
    }
}

/// Points into a list that its owner keeps alive.
#[derive(Clone, Copy)]
pub(crate) struct Offsets(*const i32);

// SAFETY: the list is never written.
unsafe impl Send for Offsets {}
// SAFETY: as above.
unsafe impl Sync for Offsets {}

impl Offsets {
    pub fn of(list: &[i32]) -> Offsets {
        Offsets(list.as_ptr())
    }
}

impl Places for Offsets {
    #[inline(always)]
    unsafe fn at(self, index: usize) -> isize {
        // SAFETY: the item exists, so the list has an entry for it.
        unsafe { *self.0.add(index) as isize }
    }

    #[inline(always)]
    fn skip(self, count: usize) -> (isize, Offsets) {
        (0, Offsets(self.0.wrapping_add(count)))
    }

    fn stride(self) -> Option<isize> {
        None
    }
}
