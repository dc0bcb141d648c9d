//! The commands and arguments of a spawn, between Fortran's arrays of padded texts and C's of pointers.
//!
//! Each pointer here is a Fortran argument, and leads to all that the standard says it does.

use crate::convert::{Length, characters, to_c};
use crate::marks::is_no_arguments;
use std::ffi::c_int;
use std::ptr::null_mut;

unsafe extern "C" {
    fn PMPI_Comm_rank(comm: c_int, rank: *mut c_int) -> c_int;
}

/// Owns what C is given.
pub struct Texts {
    /// Absent where the array means nothing, and may be of any size.
    start: Option<*mut u8>,
    length: Length,
    strings: Vec<Vec<u8>>,
    arrays: Vec<Vec<*mut u8>>,
}

impl Texts {
    pub unsafe fn at_root(start: *mut u8, length: Length, root: *mut u8, comm: *mut u8) -> Self {
        let mut rank = -1;
        // SAFETY: see the module's comment.
        let is_root = unsafe { PMPI_Comm_rank(*comm.cast(), &raw mut rank) == 0 && rank == *root.cast() };
        let start = (is_root && !is_no_arguments(start)).then_some(start);
        Texts { start, length, strings: Vec::new(), arrays: Vec::new() }
    }

    pub unsafe fn commands(&mut self, count: *mut u8) -> *mut u8 {
        // SAFETY: see the module's comment.
        unsafe { self.gather(0..natural(count), false) }
    }

    /// One command's, of so many. They end at a blank one.
    pub unsafe fn arguments(&mut self, command: usize, commands: usize) -> *mut u8 {
        // SAFETY: see the module's comment.
        unsafe { self.gather((command..).step_by(commands), true) }
    }

    pub unsafe fn lists(&mut self, count: *mut u8) -> *mut u8 {
        // SAFETY: see the module's comment.
        let lists = self.start.map(|_| unsafe {
            let count = natural(count);
            (0..count).map(|command| self.arguments(command, count)).collect()
        });
        lists.map_or(null_mut(), |lists| self.keep(lists))
    }

    unsafe fn gather(&mut self, places: impl Iterator<Item = usize>, until_blank: bool) -> *mut u8 {
        let (Some(start), length, first) = (self.start, self.length, self.strings.len()) else {
            return null_mut();
        };
        // SAFETY: see the module's comment.
        let texts =
            places.map(|at| unsafe { characters(start.add(at * length as usize), length) }.trim_ascii());
        self.strings.extend(texts.take_while(|text| !(until_blank && text.is_empty())).map(to_c));
        let pointers = self.strings[first..].iter_mut().map(Vec::as_mut_ptr).chain([null_mut()]).collect();
        self.keep(pointers)
    }

    fn keep(&mut self, mut pointers: Vec<*mut u8>) -> *mut u8 {
        let array = pointers.as_mut_ptr().cast();
        self.arrays.push(pointers);
        array
    }
}

unsafe fn natural(count: *mut u8) -> usize {
    // SAFETY: see the module's comment.
    unsafe { *count.cast::<c_int>() }.max(0) as usize
}
