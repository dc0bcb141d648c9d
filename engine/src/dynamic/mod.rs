//! What a process keeps about other jobs: its ports, the processes that it has met, and its ties to them.
//! A process is in one job, so these are the process's own.

mod ports;
pub(crate) mod strangers;
mod tie;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

pub(crate) use self::tie::Tie;
use crate::Engine;

static MEETINGS: AtomicUsize = AtomicUsize::new(0);

/// Lasts while this process takes part in a call that meets other processes.
pub(crate) struct Meeting(());

impl Meeting {
    pub fn begin() -> Self {
        MEETINGS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Meeting {
    fn drop(&mut self) {
        MEETINGS.fetch_sub(1, SeqCst);
    }
}

impl Engine {
    /// Whether something outside the job may yet end one of this rank's waits: a port is open, a meeting
    /// is under way, or another job is connected. It takes no lock.
    pub fn is_open_to_others(&self) -> bool {
        MEETINGS.load(SeqCst) > 0 || ports::any_open() || tie::any_held()
    }
}
