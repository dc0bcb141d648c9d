//! Texts, indexes and old addresses, between Fortran and C.
//!
//! Each pointer here is a Fortran argument, and leads to all that the standard says it does.

use std::ffi::c_int;
use std::slice;

/// A text's hidden length. Old compilers pass 32 bits, and no text needs more.
pub type Length = u32;

pub unsafe fn characters<'a>(text: *mut u8, length: Length) -> &'a mut [u8] {
    // SAFETY: see the module's comment.
    if length == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(text, length as usize) } }
}

pub fn to_c(text: &[u8]) -> Vec<u8> {
    [text.trim_ascii_end(), b"\0"].concat()
}

/// Room for the longest text that C returns. It holds no NUL until C has written to it.
pub struct TextOut(Vec<u8>);

impl TextOut {
    pub fn new() -> Self {
        TextOut(vec![b' '; 8192])
    }

    pub fn room(&mut self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub unsafe fn store(self, text: *mut u8, length: Length) {
        let Some(end) = self.0.iter().position(|&byte| byte == 0) else { return };
        // SAFETY: see the module's comment.
        let text = unsafe { characters(text, length) };
        let (used, padding) = text.split_at_mut(end.min(length as usize));
        used.copy_from_slice(&self.0[..used.len()]);
        padding.fill(b' ');
    }
}

/// No room stays none: it asks only for the length.
pub unsafe fn with_nul(room: *mut u8) -> c_int {
    // SAFETY: see the module's comment.
    let room = unsafe { *room.cast::<c_int>() };
    room.saturating_add((room > 0).into())
}

pub unsafe fn without_nul(room: *mut u8, in_c: c_int) {
    // SAFETY: see the module's comment.
    unsafe { *room.cast() = in_c - c_int::from(in_c > 0) }
}

/// Whether a call that returned `code` has stored its outputs.
pub fn has_results(code: c_int) -> bool {
    const ERR_IN_STATUS: c_int = 17;
    code == 0 || code == ERR_IN_STATUS
}

/// `MPI_UNDEFINED`, as an index or as the count, is negative.
#[inline]
pub unsafe fn count_from_one(indexes: *mut u8, count: c_int) {
    for at in 0..count.max(0) as usize {
        // SAFETY: see the module's comment.
        let index = unsafe { &mut *indexes.cast::<c_int>().add(at) };
        *index = index.wrapping_add((*index >= 0).into());
    }
}

pub unsafe fn widened(addresses: *mut u8, count: c_int) -> Vec<i64> {
    // SAFETY: see the module's comment.
    (0..count.max(0) as usize).map(|at| unsafe { *addresses.cast::<c_int>().add(at) }.into()).collect()
}
