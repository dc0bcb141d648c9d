//! The memory that a message comes from or goes to. All of the engine's access to it is here.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use weft_datatype::Datatype;

use crate::{Class, Error, Loan, Result};

/// A stream of bytes laid out in the program's memory. It has no lifetime: whoever makes one promises
/// that the memory outlives every operation that it is given to.
#[derive(Clone)]
pub struct Buffer {
    base: *mut u8,
    len: usize,
    scatter: Option<Scatter>,
}

/// How a buffer that is not one run lies, and where in the type's packed stream it starts.
#[derive(Clone)]
pub(crate) struct Scatter {
    datatype: Datatype,
    start: usize,
}

impl Scatter {
    /// Whether the buffer's first `len` bytes end inside a predefined element.
    pub fn splits_an_element(&self, len: usize) -> bool {
        self.start == 0 && self.datatype.elements(len).is_none()
    }
}

/// A buffer without its scatter, which is all that most requests need to keep.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    base: *mut u8,
    pub len: usize,
}

// SAFETY: the maker's promise covers every thread that advances the operation.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}
// SAFETY: as above.
unsafe impl Send for Span {}

impl Buffer {
    pub const EMPTY: Self = Self { base: std::ptr::dangling_mut(), len: 0, scatter: None };

    /// # Safety
    /// Until each operation given this buffer completes, the bytes are valid, writable if it receives,
    /// and left alone by everything else, except that several sends may read them.
    #[inline(always)]
    pub unsafe fn bytes(base: *const u8, len: usize) -> Self {
        Self { base: base.cast_mut(), len, scatter: None }
    }

    /// # Safety
    /// As for [`Buffer::bytes`], over the bytes that `count` elements of `datatype` cover.
    #[inline]
    pub unsafe fn typed(base: *const u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: promised by the caller.
        unsafe { Loan::typed(base, count, datatype) }.map(Loan::keep)
    }

    #[inline(always)]
    pub(crate) fn new(base: *mut u8, len: usize, scattered_as: Option<Datatype>) -> Self {
        Self { base, len, scatter: scattered_as.map(|datatype| Scatter { datatype, start: 0 }) }
    }

    /// The length of the packed stream.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if all lie in one run.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.scatter.is_none().then_some(self.base)
    }

    /// The base, and the datatype unless all lies in one run, of a buffer that is no slice of another.
    pub(crate) fn layout(&self) -> (usize, Option<&Datatype>) {
        (self.base.addr(), self.scatter.as_ref().map(|scatter| &scatter.datatype))
    }

    /// Part of the packed stream.
    #[inline]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        self.view().check(offset, len);
        match &self.scatter {
            None => Self { base: self.base.wrapping_add(offset), len, scatter: None },
            Some(Scatter { datatype, start }) => {
                let scatter = Scatter { datatype: datatype.clone(), start: start + offset };
                Self { base: self.base, len, scatter: Some(scatter) }
            }
        }
    }

    /// Fills `out` from the packed stream, starting at `offset`.
    #[inline(always)]
    pub fn pack(&self, offset: usize, out: &mut [MaybeUninit<u8>]) {
        self.view().pack(offset, out);
    }

    /// Writes `bytes` to the packed stream, starting at `offset`.
    #[inline(always)]
    pub fn unpack(&self, offset: usize, bytes: &[u8]) {
        self.view().unpack(offset, bytes);
    }

    /// Copies as much of this buffer as fits to the start of `target`, which does not overlap it.
    #[inline(always)]
    pub fn copy_to(&self, target: &Buffer) {
        if self.scatter.is_some() || target.scatter.is_some() {
            return self.copy_scattered(target);
        }
        // SAFETY: both are runs of at least that length, and apart.
        unsafe { copy(self.base, target.base, self.len.min(target.len)) }
    }

    #[inline(never)]
    fn copy_scattered(&self, target: &Buffer) {
        let len = self.len.min(target.len);
        // SAFETY: both buffers are valid for `len` bytes of their streams, and apart.
        unsafe {
            match (&self.scatter, &target.scatter) {
                (_, None) => self.view().pack_raw(0, target.base, len),
                (None, _) => target.view().unpack_raw(0, self.base, len),
                (Some(from), Some(to)) if from.start == 0 && to.start == 0 => {
                    Datatype::copy(&from.datatype, self.base, &to.datatype, target.base, len);
                }
                _ => {
                    let mut scratch = [MaybeUninit::uninit(); 8192];
                    for offset in (0..len).step_by(scratch.len()) {
                        let piece = scratch.len().min(len - offset);
                        self.pack(offset, &mut scratch[..piece]);
                        target.view().unpack_raw(offset, scratch.as_ptr().cast(), piece);
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> View<'_> {
        View { span: Span { base: self.base, len: self.len }, scatter: self.scatter.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn into_parts(self) -> (Span, Option<Scatter>) {
        (Span { base: self.base, len: self.len }, self.scatter)
    }
}

impl Span {
    pub const EMPTY: Self = Self { base: std::ptr::dangling_mut(), len: 0 };
}

/// A borrowed buffer. The scatter must be the one that the span was parted from.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub span: Span,
    pub scatter: Option<&'a Scatter>,
}

impl View<'_> {
    #[inline(always)]
    fn check(self, offset: usize, len: usize) {
        assert!(offset <= self.span.len && len <= self.span.len - offset, "a copy oversteps its buffer");
    }

    #[inline(always)]
    pub fn pack(self, offset: usize, out: &mut [MaybeUninit<u8>]) {
        // SAFETY: `out` is borrowed mutably, so it is writable and apart from the buffer.
        unsafe { self.pack_raw(offset, out.as_mut_ptr().cast(), out.len()) }
    }

    #[inline(always)]
    pub fn unpack(self, offset: usize, bytes: &[u8]) {
        // SAFETY: `bytes` is borrowed, so it is readable and nothing writes it, this call included.
        unsafe { self.unpack_raw(offset, bytes.as_ptr(), bytes.len()) }
    }

    /// # Safety
    /// `out` is writable for `len` bytes and apart from the buffer.
    #[inline(always)]
    unsafe fn pack_raw(self, offset: usize, out: *mut u8, len: usize) {
        self.check(offset, len);
        // SAFETY: the range is inside the buffer, which its maker keeps valid.
        unsafe {
            match self.scatter {
                None => copy(self.span.base.wrapping_add(offset), out, len),
                Some(scatter) => scatter.datatype.pack(self.span.base, scatter.start + offset, out, len),
            }
        }
    }

    /// Packs into memory that another core read last. Ordinary stores would fetch each of its lines before
    /// replacing it, at a quarter of the speed, so scattered data is packed nearby first.
    ///
    /// # Safety
    /// `out` is writable for `len` bytes and apart from the buffer.
    #[inline(never)]
    pub unsafe fn hand_over(self, offset: usize, out: *mut u8, len: usize) {
        self.check(offset, len);
        if self.scatter.is_none() {
            // SAFETY: the range is inside the buffer, which its maker keeps valid.
            return unsafe { overwrite(self.span.base.wrapping_add(offset), out, len) };
        }
        #[repr(align(64))]
        struct Stage([MaybeUninit<u8>; 16 << 10]);
        let Stage(stage) = &mut Stage([const { MaybeUninit::uninit() }; _]);
        for done in (0..len).step_by(stage.len()) {
            let piece = stage.len().min(len - done);
            self.pack(offset + done, &mut stage[..piece]);
            // SAFETY: the piece is inside both.
            unsafe { overwrite(stage.as_ptr().cast(), out.add(done), piece) };
        }
    }

    /// # Safety
    /// `from` is readable for `len` bytes and apart from the buffer.
    #[inline(always)]
    unsafe fn unpack_raw(self, offset: usize, from: *const u8, len: usize) {
        self.check(offset, len);
        // SAFETY: the range is inside the buffer, which its maker keeps valid.
        unsafe {
            match self.scatter {
                None => copy(from, self.span.base.wrapping_add(offset), len),
                Some(scatter) => scatter.datatype.unpack(self.span.base, scatter.start + offset, from, len),
            }
        }
    }

    /// The run of memory from `offset` up to at most `end`, if it is at least `shortest` long.
    pub fn run(self, offset: usize, end: usize, shortest: usize) -> Option<NonNull<[u8]>> {
        let most = end.min(self.span.len).checked_sub(offset)?;
        let (start, len) = match self.scatter {
            None => (self.span.base.wrapping_add(offset), most),
            Some(scatter) if scatter.datatype.mean_run() < shortest => return None,
            Some(scatter) => {
                let (displacement, len) = scatter.datatype.run_at(scatter.start + offset);
                (self.span.base.wrapping_offset(displacement), len.min(most))
            }
        };
        NonNull::new(std::ptr::slice_from_raw_parts_mut(start, len)).filter(|_| len >= shortest.max(1))
    }

    /// Whether the buffer is one run, or one object's runs of this mean length.
    pub fn has_runs_of(self, len: usize) -> bool {
        self.scatter.is_none_or(|scatter| scatter.datatype.mean_run() >= len && !self.span.base.is_null())
    }

    /// All of the buffer, if it is one run.
    pub fn whole(self) -> Option<NonNull<[u8]>> {
        self.scatter.is_none().then(|| self.run(0, self.span.len, 1))?
    }
}

/// Memory of the engine's own, for a message that outlives or precedes the program's buffer.
#[derive(Default)]
pub(crate) struct Spare(Vec<MaybeUninit<u8>>);

impl Spare {
    pub fn new(len: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        let refused = |_| Error::new(Class::NoMem, format!("cannot allocate {len} bytes to hold a message"));
        bytes.try_reserve_exact(len).map_err(refused)?;
        bytes.resize(len, MaybeUninit::uninit());
        Ok(Self(bytes))
    }

    pub fn copy_of(source: &Buffer) -> Result<Self> {
        let mut spare = Self::new(source.len)?;
        source.pack(0, &mut spare.0);
        Ok(spare)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// # Safety
    /// The spare outlives the buffer's use.
    pub unsafe fn buffer(&mut self) -> Buffer {
        Buffer { base: self.0.as_mut_ptr().cast(), len: self.0.len(), scatter: None }
    }
}

/// Below this, [`View::hand_over`] is no faster than [`View::pack`].
pub(crate) const SHORTEST_HANDED_OVER: usize = 1024;

/// `memcpy` that replaces whole cache lines without reading them, where the processor can.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn overwrite(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: promised by the caller.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rep movsb",
            inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _,
            options(nostack, preserves_flags),
        );
        #[cfg(not(target_arch = "x86_64"))]
        to.copy_from_nonoverlapping(from, len);
    }
}

/// `memcpy`, without the call for lengths at which the call would be most of the cost.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Copies between `N` and `2 * N` bytes, as two pieces that may overlap.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: both pieces lie inside the first `len` bytes.
        unsafe {
            to.copy_from_nonoverlapping(from, N);
            to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
        }
    }
    // SAFETY: each arm copies exactly `len` bytes.
    unsafe {
        if len.wrapping_sub(8) <= 8 {
            ends::<8>(from, to, len);
        } else if len > 64 {
            to.copy_from_nonoverlapping(from, len);
        } else if len > 32 {
            ends::<32>(from, to, len);
        } else if len > 16 {
            ends::<16>(from, to, len);
        } else if len >= 4 {
            ends::<4>(from, to, len);
        } else if len >= 2 {
            ends::<2>(from, to, len);
        } else if len == 1 {
            to.copy_from_nonoverlapping(from, 1);
        }
    }
}
