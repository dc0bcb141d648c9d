//! Tells a parallel debugger where the ranks are, through the MPIR interface in `mpir.c`.

use std::collections::HashMap;
use std::ffi::{CString, OsStr, c_char, c_int};

/// `MPIR_PROCDESC`.
#[repr(C)]
struct Description {
    host: *const c_char,
    program: *const c_char,
    pid: c_int,
}

unsafe extern "C" {
    safe fn weft_debugger_is_attached() -> c_int;
    fn weft_debugger_spawned(table: *const Description, size: c_int);
    fn weft_debugger_aborting(reason: *const c_char);
}

pub fn is_attached() -> bool {
    weft_debugger_is_attached() != 0
}

/// Takes each rank's host, program and process id. A debugger may come for them at any later time.
pub fn announce<'a>(ranks: impl Iterator<Item = (&'a str, &'a OsStr, i32)>) {
    // A debugger reads a text only once if the pointers to it are equal.
    let mut texts = HashMap::new();
    let mut keep = |text: &'a [u8]| {
        *texts.entry(text).or_insert_with(|| CString::new(text).unwrap_or_default().into_raw())
    };
    let describe = |(host, program, pid): (&'a str, &'a OsStr, i32)| Description {
        host: keep(host.as_bytes()),
        program: keep(program.as_encoded_bytes()),
        pid,
    };
    let table = ranks.map(describe).collect::<Vec<_>>().leak();
    // SAFETY: the table and its texts are never freed.
    unsafe { weft_debugger_spawned(table.as_ptr(), table.len() as c_int) }
}

pub fn announce_failure(report: &str) {
    // SAFETY: the text is never freed.
    unsafe { weft_debugger_aborting(CString::new(report).unwrap_or_default().into_raw()) }
}
