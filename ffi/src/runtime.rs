//! The process's one engine, and who is using it: `MPI_Init` and sessions.

use crate::failure::{Failure, Outcome, lock};
use crate::hooks;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, OnceLock};
use weft::{Class, Comm, Engine};

/// What outlives `MPI_Finalize`, for the calls and the errors that may come after it.
pub(crate) struct Started {
    pub(crate) engine: Arc<Engine>,
    pub(crate) world: Comm,
    /// The intercommunicator to those who spawned this job, until `MPI_Init` gives it a handle.
    parents: Mutex<Option<Comm>>,
    process: u32,
}

/// What `MPI_Init` settled.
pub(crate) struct Initialised {
    pub(crate) thread_level: i32,
    pub(crate) main_thread: libc::pthread_t,
}

struct Users {
    sessions: usize,
    /// Another session may come at any time, so a process that has had one stays in the job until it exits.
    had_session: bool,
    has_left: bool,
}

static STARTED: OnceLock<Started> = OnceLock::new();
static INITIALISED: OnceLock<Initialised> = OnceLock::new();
static USERS: Mutex<Users> = Mutex::new(Users { sessions: 0, had_session: false, has_left: false });

// These point into `STARTED` while they may be used, so one load both finds the thing and checks that.
static ENGINE: AtomicPtr<Engine> = AtomicPtr::new(null_mut());
static WORLD: AtomicPtr<Comm> = AtomicPtr::new(null_mut());
// The same for `Express`, but never set while the hooks are on.
static EXPRESS_OPEN: AtomicBool = AtomicBool::new(false);
static EXPRESS_WORLD: AtomicPtr<Comm> = AtomicPtr::new(null_mut());

fn publish_engine(engine: *const Engine) {
    ENGINE.store(engine.cast_mut(), Release);
    EXPRESS_OPEN.store(!engine.is_null() && !hooks::are_on(), Release);
}

fn publish_world(world: *const Comm) {
    WORLD.store(world.cast_mut(), Release);
    EXPRESS_WORLD.store(if hooks::are_on() { null_mut() } else { world.cast_mut() }, Release);
}

impl Users {
    fn join(&self, threaded: bool) -> Outcome<&'static Started> {
        if self.has_left {
            let text = "MPI_Finalize has left the job; to use sessions after it, open one before it";
            return Err(Failure::new(Class::Other, text));
        }
        let started = match STARTED.get() {
            Some(started) => started,
            None => start(threaded).map(|started| STARTED.get_or_init(|| started))?,
        };
        publish_engine(Arc::as_ptr(&started.engine));
        Ok(started)
    }

    fn are_none(&self) -> bool {
        self.sessions == 0 && world().is_none()
    }

    fn leave(&mut self, Started { engine, world, .. }: &Started) -> Outcome {
        self.has_left = true;
        hooks::check::finish(world)?;
        engine.flush_buffered();
        hooks::profile::finish()?;
        Ok(engine.shut_down()?)
    }
}

fn start(threaded: bool) -> Outcome<Started> {
    // A panic must not unwind into C, nor leave the other ranks waiting.
    std::panic::set_hook(Box::new(|panic| {
        let rank = world_rank().map_or("a starting rank".into(), |rank| format!("rank {rank}"));
        abort(1, &format!("a fault inside Weft on {rank}: {}", panic.to_string().replace('\n', " ")))
    }));
    if std::env::var_os("PMI_FD").is_some() {
        flush_each_line();
    }
    let engine = if threaded { Engine::start_threaded() } else { Engine::start() }?;
    let world = Comm::world(&engine).unwrap_or_else(|error| engine.abort(1, &error.to_string()));
    let orphaned = |error| engine.abort(1, &format!("a spawned job cannot meet its parents: {error}"));
    let parents = Mutex::new(world.meet_parents().unwrap_or_else(orphaned));
    hooks::settle(&world);
    Ok(Started { engine, world, parents, process: std::process::id() })
}

pub(crate) fn take_parents() -> Option<Comm> {
    lock(&started()?.parents).take()
}

/// Begins the life of `MPI_COMM_WORLD`, once `prepare` has run.
pub(crate) fn begin(initialised: Initialised, threaded: bool, prepare: impl FnOnce(&Started)) -> Outcome {
    let users = lock(&USERS);
    if INITIALISED.get().is_some() {
        return Err(Failure::new(Class::Other, "MPI has been initialised already"));
    }
    let started = users.join(threaded)?;
    prepare(started);
    publish_world(&started.world);
    INITIALISED.get_or_init(|| initialised);
    Ok(())
}

pub(crate) fn end() -> Outcome {
    let mut users = lock(&USERS);
    if !users.had_session {
        users.leave(started().ok_or_else(not_running)?)?;
    }
    publish_world(null_mut());
    if users.are_none() {
        publish_engine(null_mut());
    }
    Ok(())
}

pub(crate) fn open_session(threaded: bool) -> Outcome {
    let mut users = lock(&USERS);
    users.join(threaded)?;
    users.sessions += 1;
    if !std::mem::replace(&mut users.had_session, true) {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(leave_at_exit) };
    }
    Ok(())
}

pub(crate) fn close_session() {
    let mut users = lock(&USERS);
    users.sessions -= 1;
    if users.are_none() {
        publish_engine(null_mut());
    }
}

/// A process that exits while it still uses MPI has failed, and must not wait for the others.
extern "C" fn leave_at_exit() {
    if let Some(started) = started().filter(|started| started.process == std::process::id())
        && let Ok(mut users) = USERS.try_lock()
        && users.are_none()
    {
        _ = users.leave(started);
    }
}

pub(crate) fn started() -> Option<&'static Started> {
    STARTED.get()
}

pub(crate) fn initialised() -> Option<&'static Initialised> {
    INITIALISED.get()
}

#[inline(always)]
pub(crate) fn if_running() -> Option<&'static Engine> {
    // SAFETY: it is null or points into `STARTED`.
    unsafe { ENGINE.load(Acquire).as_ref() }
}

#[inline(always)]
pub(crate) fn engine() -> Outcome<&'static Engine> {
    if_running().ok_or_else(not_running)
}

/// `MPI_COMM_WORLD`, between `MPI_Init` and `MPI_Finalize`.
#[inline(always)]
pub(crate) fn world() -> Option<&'static Comm> {
    // SAFETY: it is null or points into `STARTED`.
    unsafe { WORLD.load(Acquire).as_ref() }
}

#[inline(always)]
pub(crate) fn is_express_open() -> bool {
    EXPRESS_OPEN.load(Acquire)
}

#[inline(always)]
pub(crate) fn express_world() -> Option<&'static Comm> {
    // SAFETY: it is null or points into `STARTED`.
    unsafe { EXPRESS_WORLD.load(Acquire).as_ref() }
}

/// All the job's ranks, for a session's use too.
pub(crate) fn everyone() -> Outcome<&'static Comm> {
    if_running().and(started()).map(|started| &started.world).ok_or_else(not_running)
}

#[cold]
#[inline(never)]
pub(crate) fn not_running() -> Failure {
    let when = if initialised().is_some() { "after MPI_Finalize" } else { "before MPI_Init" };
    Failure::new(Class::Other, format_args!("this call cannot be made {when}"))
}

pub(crate) fn world_rank() -> Option<u32> {
    started().map(|started| started.engine.rank())
}

/// Ends the job, or this process if it is not part of one just now.
pub(crate) fn abort(status: i32, message: &str) -> ! {
    if let Some(engine) = if_running() {
        engine.abort(status, message);
    }
    // SAFETY: a null stream means all of them; and exit handlers are skipped because they might call MPI.
    unsafe {
        libc::fflush(null_mut());
        eprintln!("weft: {message}");
        libc::_exit(if status as u8 == 0 && status != 0 { 1 } else { status })
    }
}

/// Under a launcher, standard output is a pipe, and C would hold back what was printed before a crash.
fn flush_each_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: `stdout` is C's stream, and C lets a null buffer mean its own.
    unsafe {
        // An unbuffered stream, which the program must have asked for, has a buffer of one byte.
        if __fbufsize(stdout) != 1 {
            libc::fflush(stdout);
            libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0);
        }
    }
}
