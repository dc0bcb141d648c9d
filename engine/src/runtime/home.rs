//! Keeps ranks that outnumber their CPUs evenly spread, without binding them.
//!
//! Ranks that wait by yielding always look busy and recently run, so the kernel is slow to move them: eight
//! woken together can stay seven to one on two CPUs, and every exchange takes as long as the longer queue.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// A move takes tens of microseconds, and the kernel may have its reasons to undo it.
const BETWEEN_MOVES: Duration = Duration::from_millis(2);

thread_local! {
    static LAST_MOVE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Moves this thread to `cpu` if it is elsewhere and may run there. Its affinity stays as it was.
#[inline(never)]
pub(super) fn return_to(cpu: usize) {
    if sched_getcpu() != cpu && LAST_MOVE.get().is_none_or(|last| last.elapsed() >= BETWEEN_MOVES) {
        LAST_MOVE.set(Some(Instant::now()));
        if let Some(allowed) = sched_getaffinity(None).ok().filter(|allowed| allowed.is_set(cpu)) {
            let mut only = CpuSet::new();
            only.set(cpu);
            _ = sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed));
        }
    }
}
