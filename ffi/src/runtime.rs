//! The process's one engine, and where the process stands between `MPI_Init` and `MPI_Finalize`.

use crate::failure::{Failure, Outcome};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use weft::{Class, Comm, Engine};

/// What outlives `MPI_Finalize`, for the calls and the errors that may come after it.
pub(crate) struct Started {
    pub(crate) engine: Arc<Engine>,
    pub(crate) world: Comm,
    pub(crate) thread_level: i32,
    pub(crate) main_thread: libc::pthread_t,
}

static STARTED: OnceLock<Started> = OnceLock::new();

// These point into `STARTED` while MPI runs, so one load both finds the thing and checks that it may be used.
static ENGINE: AtomicPtr<Engine> = AtomicPtr::new(null_mut());
static WORLD: AtomicPtr<Comm> = AtomicPtr::new(null_mut());

pub(crate) fn begin(started: Started) {
    let started = STARTED.get_or_init(|| started);
    WORLD.store((&raw const started.world).cast_mut(), Release);
    ENGINE.store(Arc::as_ptr(&started.engine).cast_mut(), Release);
}

pub(crate) fn end() {
    ENGINE.store(null_mut(), Release);
    WORLD.store(null_mut(), Release);
}

pub(crate) fn started() -> Option<&'static Started> {
    STARTED.get()
}

#[inline(always)]
pub(crate) fn engine() -> Outcome<&'static Engine> {
    // SAFETY: it is null or points into `STARTED`.
    unsafe { ENGINE.load(Acquire).as_ref() }.ok_or_else(not_running)
}

#[inline(always)]
pub(crate) fn world() -> Option<&'static Comm> {
    // SAFETY: it is null or points into `STARTED`.
    unsafe { WORLD.load(Acquire).as_ref() }
}

#[cold]
#[inline(never)]
pub(crate) fn not_running() -> Failure {
    let when = if started().is_some() { "after MPI_Finalize" } else { "before MPI_Init" };
    Failure::new(Class::Other, format_args!("this call cannot be made {when}"))
}

pub(crate) fn world_rank() -> Option<u32> {
    started().map(|started| started.engine.rank())
}

/// Ends the job, or this process if it is not part of one just now.
pub(crate) fn abort(status: i32, message: &str) -> ! {
    if let Ok(engine) = engine() {
        engine.abort(status, message);
    }
    // SAFETY: a null stream means all of them; and exit handlers are skipped because they might call MPI.
    unsafe {
        libc::fflush(null_mut());
        eprintln!("weft: {message}");
        libc::_exit(if status as u8 == 0 && status != 0 { 1 } else { status })
    }
}
