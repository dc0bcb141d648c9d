//! Weft behind MPI's standard ABI: what that ABI does its own way. The rest is generated from the table.

use std::ffi::c_int;
use weft_ffi::{Abi, Constants, RawStatus};

pub struct This;

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod exports {
    use super::This;
    use std::ffi::c_int;
    use weft_ffi::*;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}

impl Abi for This {
    /// C declares it a pointer, which nothing follows.
    type Handle = isize;
    type Status = Status;

    const NAME: &'static str = "standard";
    const STANDARD_VERSION: (i32, i32) = (1, 0);
    const BORROWS_WORLDS_HANDLER: bool = false;

    #[inline(always)]
    fn to_int(handle: isize) -> i32 {
        handle as i32
    }

    #[inline(always)]
    fn from_int(handle: i32) -> isize {
        handle as isize
    }

    fn unweighted() -> usize {
        10
    }

    fn is_key(keyval: i32, predefined: i32) -> bool {
        keyval == predefined
    }
}

/// The public fields; the cancelled flag; the low and high halves of the byte count; two spare words.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Status([c_int; This::F_STATUS_SIZE as usize]);

impl RawStatus for Status {
    fn words(&mut self) -> &mut [c_int] {
        &mut self.0
    }

    #[inline(always)]
    fn envelope(&mut self) -> &mut [c_int; 3] {
        let [public @ .., _, _, _, _, _] = &mut self.0;
        public
    }

    #[inline(always)]
    fn outcome(&self) -> (usize, bool) {
        let [low, high] = [self.0[4], self.0[5]].map(|word| word as u32 as usize);
        (high << 32 | low, self.0[3] != 0)
    }

    #[inline(always)]
    fn set_outcome(&mut self, bytes: usize, cancelled: bool) {
        self.0[3..6].copy_from_slice(&[cancelled.into(), bytes as c_int, (bytes >> 32) as c_int]);
    }
}
