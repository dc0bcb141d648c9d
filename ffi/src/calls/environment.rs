//! Starting and ending MPI, and what a program can ask of its surroundings.

use crate::argument::clip;
use crate::calls::communicators::NODE;
use crate::calls::info::Hints;
use crate::communicator::Communicator;
use crate::failure::Outcome;
use crate::hangs;
use crate::runtime::{self, Initialised};
use crate::{Abi, Arg, Calls};
use weft::Comm;
use weft::info::Info;

impl<A: Abi> Calls<A> {
    pub fn init() -> Outcome {
        Self::init_thread(Arg::new(&"required", A::THREAD_SINGLE)).map(drop)
    }

    pub fn init_thread(required: Arg<i32>) -> Outcome<i32> {
        let levels = [A::THREAD_SINGLE, A::THREAD_FUNNELED, A::THREAD_SERIALIZED, A::THREAD_MULTIPLE];
        let thread_level = required.among(&levels.map(|level| (level, level)))?;
        hangs::introduce(levels[2..].contains(&thread_level));
        let initialised = Initialised { thread_level, main_thread: this_thread() };
        runtime::begin(initialised, thread_level == A::THREAD_MULTIPLE, |started| {
            Communicator::predefine::<A>(started.world.clone(), Comm::alone(&started.engine));
        })?;
        runtime::take_parents().map(Self::adopt_parents).transpose()?;
        Ok(thread_level)
    }

    pub fn finalize() -> Outcome {
        let [world, alone] = Communicator::predefined().ok_or_else(runtime::not_running)?;
        // Libraries clean up in these callbacks, and may still use all of MPI.
        for comm in [alone, world] {
            comm.labels.attributes.clear(comm.handle)?;
        }
        // Leaving comes first, since a rank that waits for the lock makes a fuller report.
        runtime::end().and_then(|()| hangs::require_no_lock())
    }

    pub fn initialized() -> Outcome<bool> {
        Ok(runtime::initialised().is_some())
    }

    pub fn finalized() -> Outcome<bool> {
        Ok(runtime::initialised().is_some() && runtime::world().is_none())
    }

    pub fn abort(_comm: Arg<i32>, code: Arg<i32>) -> Outcome {
        let rank = runtime::world_rank().map_or("a rank".into(), |rank| format!("rank {rank}"));
        runtime::abort(code.value, &format!("{rank} called MPI_Abort with error code {}", code.value))
    }

    pub fn query_thread() -> Outcome<i32> {
        Ok(runtime::initialised().ok_or_else(runtime::not_running)?.thread_level)
    }

    pub fn is_thread_main() -> Outcome<bool> {
        Ok(runtime::initialised().ok_or_else(runtime::not_running)?.main_thread == this_thread())
    }

    pub fn get_version() -> Outcome<(i32, i32)> {
        Ok((A::VERSION, A::SUBVERSION))
    }

    pub fn get_library_version() -> Outcome<Vec<u8>> {
        Ok(format!("Weft {} ({} ABI)", env!("CARGO_PKG_VERSION"), A::NAME).into())
    }

    pub fn get_processor_name() -> Outcome<Vec<u8>> {
        Ok(clip(runtime::engine()?.host().as_bytes(), A::MAX_PROCESSOR_NAME))
    }

    /// The node is the only resource that Weft splits by, and no rank spans two.
    pub fn get_hw_resource_info() -> Outcome<i32> {
        let mut info = Info::default();
        info.set(NODE, "true");
        Self::add_info(info)
    }

    #[inline]
    pub fn wtime() -> f64 {
        seconds(libc::clock_gettime)
    }

    pub fn wtick() -> f64 {
        seconds(libc::clock_getres)
    }

    pub fn alloc_mem(size: usize, _: Hints) -> Outcome<usize> {
        Ok(runtime::engine()?.allocate(size)?.as_ptr().expose_provenance())
    }

    pub fn free_mem(base: Arg<*mut u8>) -> Outcome {
        if base.value.is_null() {
            return Ok(());
        }
        // SAFETY: the program is done with the memory.
        Ok(unsafe { runtime::engine()?.release(base.value) }?)
    }

    /// It means something only to a profiling tool.
    pub fn pcontrol() -> Outcome {
        Ok(())
    }

    pub fn toint(handle: A::Handle) -> i32 {
        A::to_int(handle)
    }

    pub fn fromint(handle: i32) -> A::Handle {
        A::from_int(handle)
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

#[inline]
fn seconds(read: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { read(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}
