//! Memory with an inaccessible page at each end.

pub struct Guarded {
    mapping: *mut u8,
    mapped: usize,
    start: *mut u8,
    len: usize,
}

pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Guarded {
    /// Holds `contents`, touching the upper guard if `at_end` and the lower one otherwise.
    pub fn new(contents: &[u8], at_end: bool) -> Guarded {
        let (page, len) = (page_size(), contents.len());
        let usable = len.max(1).next_multiple_of(page);
        let mapped = usable + 2 * page;
        // SAFETY: everything touched is inside the new mapping.
        unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let mapping = libc::mmap(std::ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(mapping.add(page), usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            let start = mapping.cast::<u8>().add(page + if at_end { usable - len } else { 0 });
            start.copy_from(contents.as_ptr(), len);
            Guarded { mapping: mapping.cast(), mapped, start, len }
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `new` made these bytes readable.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped) };
    }
}
