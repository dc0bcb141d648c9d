//! Moving a datatype's data.
//!
//! The *packed stream* of a buffer is the data of its first element, then of its second, and so on. A base
//! may be null, as `MPI_BOTTOM` is, when the displacements are addresses.

use std::mem::MaybeUninit;

use crate::Datatype;
use crate::kernel::{Cursor, PACK, UNPACK};

/// Scratch space for a copy between two scattered types: small enough to stay in the first-level cache.
const SCRATCH: usize = 8192;
/// From this mean run length on, finding each run costs less than a second copy.
const LONG_RUN: usize = 1024;

impl Datatype {
    /// Copies bytes `offset..offset + len` of the packed stream at `base` to `out`.
    ///
    /// # Safety
    /// Those bytes are readable, `out` is writable for `len` bytes, and the two do not overlap.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, offset: usize, out: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.packer().pack(base, offset, out, len) }
    }

    /// Copies `from` to bytes `offset..offset + len` of the packed stream at `base`, and writes nothing else.
    ///
    /// # Safety
    /// Those bytes are writable, `from` is readable for `len` bytes, and the two do not overlap.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: usize, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.packer().unpack(base, offset, from, len) }
    }

    /// Packs `count` whole elements.
    ///
    /// # Safety
    /// As for [`Datatype::pack`], over their bytes.
    #[inline(always)]
    pub unsafe fn pack_elements(&self, base: *const u8, count: usize, out: *mut u8) {
        // SAFETY: the caller's promise; packing only reads `base`.
        unsafe {
            self.packer().transfer_elements::<PACK>(Cursor { memory: base.cast_mut(), packed: out }, count)
        }
    }

    /// Unpacks `count` whole elements.
    ///
    /// # Safety
    /// As for [`Datatype::unpack`], over their bytes.
    #[inline(always)]
    pub unsafe fn unpack_elements(&self, base: *mut u8, count: usize, from: *const u8) {
        // SAFETY: the caller's promise; unpacking only reads `from`.
        unsafe {
            self.packer().transfer_elements::<UNPACK>(Cursor { memory: base, packed: from.cast_mut() }, count)
        }
    }

    /// Copies the first `len` bytes of one packed stream to another.
    ///
    /// # Safety
    /// Those bytes are readable in the first and writable in the second, and the two do not overlap.
    pub unsafe fn copy(from_type: &Datatype, from: *const u8, to_type: &Datatype, to: *mut u8, len: usize) {
        if len == 0 {
            return;
        }
        let as_run = |datatype: &Datatype| datatype.contiguous(if len <= datatype.size() { 1 } else { 2 });
        let mut scratch = MaybeUninit::<[u8; SCRATCH]>::uninit();
        let scratch = scratch.as_mut_ptr().cast::<u8>();
        let mut done = 0;
        // SAFETY: every call stays within the first `len` bytes of both streams, or within the scratch space.
        unsafe {
            if let Some(displacement) = as_run(from_type) {
                to_type.unpack(to, 0, from.wrapping_offset(displacement), len);
            } else if let Some(displacement) = as_run(to_type) {
                from_type.pack(from, 0, to.wrapping_offset(displacement), len);
            } else if to_type.mean_run() >= LONG_RUN {
                while done < len {
                    let (displacement, run) = to_type.run_at(done);
                    from_type.pack(from, done, to.wrapping_offset(displacement), run.min(len - done));
                    done += run;
                }
            } else {
                while done < len {
                    let length = SCRATCH.min(len - done);
                    from_type.pack(from, done, scratch, length);
                    to_type.unpack(to, done, scratch, length);
                    done += length;
                }
            }
        }
    }

    /// The displacement of byte `offset` of the packed stream, and how many bytes follow it without a gap.
    /// The stream has no end, so the caller cuts the length to its message. Two runs may touch.
    pub fn run_at(&self, offset: usize) -> (isize, usize) {
        if let Some(displacement) = self.contiguous(usize::MAX) {
            return (
                displacement.wrapping_add_unsigned(offset),
                (isize::MAX as usize).saturating_sub(offset),
            );
        }
        let data = &self.layout().data;
        let (within, length) = data.form.run_at(offset % self.size());
        let element = ((offset / self.size()) as isize).wrapping_mul(self.extent());
        (element.wrapping_add(data.offset + within), length)
    }

    /// The length of the shortest run of one element.
    pub fn shortest_run(&self) -> usize {
        self.layout().data.form.shortest_run()
    }

    /// The mean length of the runs of one element.
    pub fn mean_run(&self) -> usize {
        self.size() / self.layout().data.form.runs()
    }
}
