//! Where the program called MPI from.
//!
//! Unwinding the stack takes microseconds. So it is done once for each path into the library, and teaches
//! the size of each frame on that path; from then on, the return addresses are read where they lie.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const WORD: usize = size_of::<usize>();

/// Stands for the return address in the frame of [`address`] itself.
const FIRST: usize = 1;
/// In place of a frame's size: it is the program's, so the walk is over.
const PROGRAM: usize = 0;
/// In place of a frame's size: it is too large to note, or varies.
const UNKNOWN: usize = (1 << SIZE_BITS) - 1;
const SIZE_BITS: u32 = 16;

/// A hash table. Each entry is a return address, above the size in words of the frame that it returns to.
static FRAMES: [AtomicUsize; 1 << 14] = [const { AtomicUsize::new(0) }; _];

/// The address in the program to which this thread's MPI call will return, or 0 if that cannot be told.
#[inline(never)]
pub fn address() -> usize {
    let anchor = 0_usize;
    let start = std::hint::black_box(&raw const anchor).expose_provenance();
    let (mut top, mut address) = (start, FIRST);
    loop {
        let mut noted = FRAMES[home(address)].load(Relaxed);
        if noted >> SIZE_BITS != address {
            noted = entry(address).map_or(0, |entry| entry.load(Relaxed));
        }
        match noted & UNKNOWN {
            size if size == UNKNOWN || noted >> SIZE_BITS != address => return unwind(start),
            PROGRAM => return address,
            size => top += size * WORD,
        }
        // SAFETY: unwinding has found a frame of that size here.
        address = unsafe { last_word_below(top) };
    }
}

/// # Safety
/// `top` is the end of a frame on this thread's stack.
unsafe fn last_word_below(top: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::with_exposed_provenance::<usize>(top - WORD).read_volatile() }
}

#[inline(always)]
fn home(address: usize) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % FRAMES.len()
}

/// The entry of `address`, or else a free one if there is any near.
#[inline(never)]
fn entry(address: usize) -> Option<&'static AtomicUsize> {
    let mut near = (home(address)..home(address) + 16).map(|at| &FRAMES[at % FRAMES.len()]);
    near.find(|entry| [0, address].contains(&(entry.load(Relaxed) >> SIZE_BITS)))
}

fn note(address: usize, size: usize) {
    let noted = address << SIZE_BITS | size.min(UNKNOWN);
    if let Some(entry) = entry(address)
        && let Err(before) = entry.compare_exchange(0, noted, Relaxed, Relaxed)
        && before != noted
    {
        entry.store(before | UNKNOWN, Relaxed);
    }
}

#[cold]
#[inline(never)]
fn unwind(start: usize) -> usize {
    let (mut top, mut inner, mut found) = (start, FIRST, 0);
    backtrace::trace(|frame| {
        let (address, end) = (frame.ip().addr(), frame.sp().addr());
        if end <= start {
            return true;
        }
        // SAFETY: the unwinder says that a frame ends there. On x86-64, its last word is its return address.
        let is_at_end = unsafe { last_word_below(end) } == address;
        note(inner, if is_at_end { (end - top) / WORD } else { UNKNOWN });
        (top, inner) = (end, address);
        if !is_mpi(address) {
            note(address, PROGRAM);
            found = address;
        }
        found == 0
    });
    found
}

/// Fortran's bindings and profiling tools lie between the program and the library.
pub(super) fn is_mpi(address: usize) -> bool {
    let (here, there) = (Object::at(unwind as fn(usize) -> usize as usize), Object::at(address));
    let symbol = there.symbol.to_lowercase();
    there.base == here.base || ["mpi_", "pmpi_"].iter().any(|prefix| symbol.starts_with(prefix))
}

/// "at FILE:LINE", or what else is known of an [`address`]. It reads the program's debug information.
#[cold]
pub fn place(address: usize) -> String {
    let (mut line, mut function) = (None, None);
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let found = symbol.filename().zip(symbol.lineno());
        line = line.take().or(found.map(|(file, line)| format!("at {}:{line}", file.display())));
        function = symbol.name().map(|name| format!("{name:#}"));
    });
    line.unwrap_or_else(|| {
        let Object { base, file, .. } = Object::at(address);
        let file = file.rsplit('/').next().unwrap_or_default();
        let function = function.map_or(String::new(), |name| format!("{name}, "));
        format!("from {function}{file}+{:#x}", address - base)
    })
}

/// The end of a fatal error's line; empty if nothing is known.
#[cold]
pub fn describe() -> String {
    match Some(address()).filter(|&address| address != 0).map(place) {
        Some(place) if place.starts_with("at ") => format!(" (called {place})"),
        Some(place) => format!(" (called {place}; compile with -g to see the line)"),
        None => String::new(),
    }
}

/// The program or library that holds an address.
pub(super) struct Object {
    base: usize,
    file: String,
    /// The exported symbol at the address, if any.
    pub symbol: String,
}

impl Object {
    pub fn at(address: usize) -> Self {
        // SAFETY: all zeros is an empty `Dl_info`, and `dladdr` leaves a name null or a C string.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(std::ptr::without_provenance(address), &mut info);
            let [file, symbol] = [info.dli_fname, info.dli_sname]
                .map(|name| if name.is_null() { c"" } else { CStr::from_ptr(name) }.to_string_lossy().into());
            Object { base: info.dli_fbase.addr(), file, symbol }
        }
    }
}
