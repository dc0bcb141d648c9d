//! Where the program called MPI from. It is worked out only for a fatal error, from the stack.

use std::backtrace::Backtrace;
use std::ffi::CStr;

struct Frame<'a> {
    address: usize,
    function: &'a str,
    /// `FILE:LINE`, with perhaps a column.
    place: Option<&'a str>,
}

/// The end of a fatal error's line; empty if nothing is known.
#[cold]
pub(crate) fn describe() -> String {
    let trace = format!("{:#}", Backtrace::force_capture());
    let library = object_and_symbol((describe as fn() -> String) as usize).0;
    // Fortran's bindings and profiling tools lie between the program and the library.
    let is_mpi = |frame: &Frame| {
        let (object, symbol) = object_and_symbol(frame.address);
        object == library || ["mpi_", "pmpi_"].iter().any(|prefix| symbol.starts_with(prefix))
    };
    match frames(&trace).into_iter().skip_while(|frame| !is_mpi(frame)).find(|frame| !is_mpi(frame)) {
        Some(Frame { place: Some(place), .. }) => format!(" (called at {})", without_column(place)),
        Some(Frame { function, .. }) if function != "<unknown>" => {
            format!(" (called from {function}; compile with -g to see the line)")
        }
        _ => String::new(),
    }
}

/// The standard library gives frames only as text: `N: 0xADDRESS - FUNCTION`, then perhaps `at PLACE`.
fn frames(trace: &str) -> Vec<Frame<'_>> {
    let mut frames: Vec<Frame> = Vec::new();
    for line in trace.lines().map(str::trim_start) {
        if let (Some(place), Some(frame)) = (line.strip_prefix("at "), frames.last_mut()) {
            frame.place = Some(place);
        } else if let Some((address, function)) =
            line.split_once("0x").and_then(|(_, rest)| rest.split_once(" - "))
            && let Ok(address) = usize::from_str_radix(address, 16)
        {
            frames.push(Frame { address, function, place: None });
        }
    }
    frames
}

fn without_column(place: &str) -> &str {
    let ends_in_line =
        |rest: &&str| rest.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    place.rsplit_once(':').map(|(rest, _)| rest).filter(ends_in_line).unwrap_or(place)
}

/// The load address of the object that holds `address`, and the exported symbol there, in lower case.
fn object_and_symbol(address: usize) -> (usize, String) {
    // SAFETY: all zeros is an empty `Dl_info`, and `dladdr` leaves a name null or a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(std::ptr::without_provenance(address), &mut info);
        let symbol = if info.dli_sname.is_null() { c"" } else { CStr::from_ptr(info.dli_sname) };
        (info.dli_fbase.addr(), symbol.to_string_lossy().to_lowercase())
    }
}
