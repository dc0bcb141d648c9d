//! Ends the job when a rank exits without `MPI_Finalize`. Slurm, and at times Hydra, leave the others waiting.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::launcher::Launcher;

/// With the rank's process id, which its forked children lack.
static WATCHED: OnceLock<(u32, Arc<Launcher>)> = OnceLock::new();
static STATUS: AtomicI32 = AtomicI32::new(0);

/// Runs after every exit handler, since one of those may be what calls `MPI_Finalize`.
#[used]
#[unsafe(link_section = ".fini_array")]
static LAST_OF_ALL: extern "C" fn() = report;

unsafe extern "C" {
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn watch(launcher: &Arc<Launcher>) {
    extern "C" fn note(status: c_int, _: *mut c_void) {
        STATUS.store(status, Relaxed);
    }
    WATCHED.get_or_init(|| (std::process::id(), launcher.clone()));
    on_exit(note, std::ptr::null_mut());
}

extern "C" fn report() {
    if let Some((id, launcher)) = WATCHED.get()
        && *id == std::process::id()
        && launcher.is_waiting()
    {
        let (rank, status, system) = (launcher.rank, STATUS.load(Relaxed), rustix::system::uname());
        let host = system.nodename().to_string_lossy();
        let message = format!("rank {rank} on {host} exited with status {status} before MPI_Finalize");
        launcher.abort(if status == 0 { 1 } else { status }, &message);
    }
}
