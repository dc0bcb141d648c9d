//! Blocks of one length, moved with the fewest loads and stores that cover exactly that length.

use super::{Cursor, PACK, Places, UNPACK};
use crate::InstructionSet;

/// From this length on, the C library's copy is worth its call.
const LONG: usize = 2048;

/// Moves `count` blocks of `length` bytes that lie `step` apart in the packed stream.
pub(super) type Function<P> = unsafe fn(at: Cursor, places: P, count: usize, length: usize, step: usize);

pub(crate) struct Blocks<P> {
    pub length: usize,
    /// To unpack, and to pack.
    functions: [Function<P>; 2],
}

impl<P: Places> Blocks<P> {
    pub fn new(length: usize, set: InstructionSet) -> Blocks<P> {
        let functions = match length {
            1 => portable::<P, Exactly<1>>(),
            2 => portable::<P, Exactly<2>>(),
            3 => portable::<P, Twice<2>>(),
            4 => words::<P, 4>(set),
            5..8 => portable::<P, Twice<4>>(),
            8 => words::<P, 8>(set),
            9..16 => portable::<P, Twice<8>>(),
            16 => portable::<P, Exactly<16>>(),
            17..32 => portable::<P, Twice<16>>(),
            32 => widest::<P, Exactly<32>>(set),
            33..64 => widest::<P, Twice<32>>(set),
            64 => widest::<P, Exactly<64>>(set),
            65..=128 => widest::<P, Twice<64>>(set),
            129..LONG => widest::<P, Lines>(set),
            _ => portable::<P, Library>(),
        };
        Blocks { length, functions }
    }

    #[inline(always)]
    pub unsafe fn run<const PACKS: bool>(&self, at: Cursor, places: P, count: usize, step: usize) {
        // SAFETY: the kernels' contract.
        unsafe { self.functions[usize::from(PACKS)](at, places, count, self.length, step) }
    }
}

/// A way to copy one block.
pub(super) trait Mover {
    unsafe fn copy<const PACKS: bool>(at: Cursor, length: usize);
}

pub(super) struct Exactly<const BYTES: usize>;
/// Two moves that overlap, for lengths from `BYTES` to twice that.
struct Twice<const BYTES: usize>;
/// For lengths over 128.
struct Lines;
struct Library;
/// For a length that differs each time.
pub(super) struct AnyLength;

impl<const BYTES: usize> Mover for Exactly<BYTES> {
    #[inline(always)]
    unsafe fn copy<const PACKS: bool>(at: Cursor, _: usize) {
        // SAFETY: the block is this long.
        unsafe { at.copy::<PACKS>(BYTES) }
    }
}

impl<const BYTES: usize> Mover for Twice<BYTES> {
    #[inline(always)]
    unsafe fn copy<const PACKS: bool>(at: Cursor, length: usize) {
        let last = length - BYTES;
        // SAFETY: both moves lie within the block.
        unsafe {
            at.copy::<PACKS>(BYTES);
            at.advanced(last as isize, last).copy::<PACKS>(BYTES);
        }
    }
}

impl Mover for Lines {
    #[inline(always)]
    unsafe fn copy<const PACKS: bool>(at: Cursor, length: usize) {
        let last = length - 64;
        // All but the first and the last store fill one cache line each.
        let mut done = 64 - at.ends::<PACKS>().1.addr() % 64;
        // SAFETY: every move lies within the block.
        unsafe {
            at.copy::<PACKS>(64);
            while done < last {
                at.advanced(done as isize, done).copy::<PACKS>(64);
                done += 64;
                // Keeps the compiler from turning the loop back into a call to the C library.
                std::arch::asm!("", options(nostack, preserves_flags));
            }
            at.advanced(last as isize, last).copy::<PACKS>(64);
        }
    }
}

impl Mover for Library {
    #[inline(always)]
    unsafe fn copy<const PACKS: bool>(at: Cursor, length: usize) {
        // SAFETY: the block is this long.
        unsafe { at.copy::<PACKS>(length) }
    }
}

impl Mover for AnyLength {
    #[inline(always)]
    unsafe fn copy<const PACKS: bool>(at: Cursor, length: usize) {
        // SAFETY: each mover gets a length that it is made for.
        unsafe {
            match length {
                33.. => at.copy::<PACKS>(length),
                17.. => Twice::<16>::copy::<PACKS>(at, length),
                8.. => Twice::<8>::copy::<PACKS>(at, length),
                4.. => Twice::<4>::copy::<PACKS>(at, length),
                2.. => Twice::<2>::copy::<PACKS>(at, length),
                _ => at.copy::<PACKS>(1),
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn blocks<P: Places, M: Mover, const PACKS: bool>(
    at: Cursor,
    places: P,
    count: usize,
    length: usize,
    step: usize,
) {
    for index in 0..count {
        // SAFETY: the kernels' contract.
        unsafe { M::copy::<PACKS>(at.advanced(places.at(index), index * step), length) }
    }
}

fn portable<P: Places, M: Mover>() -> [Function<P>; 2] {
    [blocks::<P, M, UNPACK>, blocks::<P, M, PACK>]
}

fn words<P: Places, const BYTES: usize>(set: InstructionSet) -> [Function<P>; 2] {
    let [unpack, pack] = portable::<P, Exactly<BYTES>>();
    match set {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 | InstructionSet::Avx512 => [unpack, super::gather::words::<P, BYTES>],
        _ => [unpack, pack],
    }
}

/// The same loop, compiled with wider registers.
#[cfg(target_arch = "x86_64")]
macro_rules! compiled_for {
    ($features:literal) => {{
        #[target_feature(enable = $features)]
        unsafe fn wide<P: Places, M: Mover, const PACKS: bool>(
            at: Cursor,
            places: P,
            count: usize,
            length: usize,
            step: usize,
        ) {
            // SAFETY: the kernels' contract.
            unsafe { blocks::<P, M, PACKS>(at, places, count, length, step) }
        }
        [wide::<P, M, UNPACK>, wide::<P, M, PACK>]
    }};
}

fn widest<P: Places, M: Mover>(set: InstructionSet) -> [Function<P>; 2] {
    match set {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => compiled_for!("avx2"),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => compiled_for!("avx512f"),
        _ => portable::<P, M>(),
    }
}
