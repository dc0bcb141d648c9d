//! C's allocator, which says when a limit has made it fail. Rust then ends the process with no hook to do so.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Once;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[inline(always)]
fn checked(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        name_limit();
    }
    memory
}

#[cold]
fn name_limit() {
    static SAID: Once = Once::new();
    SAID.call_once(|| {
        for (resource, option) in [(libc::RLIMIT_AS, 'v'), (libc::RLIMIT_DATA, 'd')] {
            let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
            // SAFETY: `limit` is what the call fills in.
            unsafe { libc::getrlimit(resource, &mut limit) };
            if limit.rlim_cur != libc::RLIM_INFINITY {
                eprintln!("weft: out of memory; raise `ulimit -{option}`, which is {}", limit.rlim_cur >> 10);
            }
        }
    });
}

// SAFETY: every call is the system allocator's own, and reporting a failure allocates nothing.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        checked(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}
