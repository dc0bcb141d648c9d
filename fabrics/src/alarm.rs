//! Lets a fabric ask for a poll by a deadline, even if the program makes no further call.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::fork::Private;

/// A timer that the progress thread always watches. It keeps only its earliest deadline, so a fabric
/// that still has one after a poll asks again.
pub struct Alarm {
    timer: Private<OwnedFd>,
    deadline: Mutex<Option<Instant>>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        Ok(Self { timer: Private::new(timer), deadline: Mutex::new(None) })
    }

    /// Asks for a poll within `delay`. Makes a system call only if no earlier one is on its way.
    pub fn within(&self, delay: Duration) {
        let wanted = Instant::now() + delay;
        let mut deadline = self.deadline.lock().unwrap_or_else(PoisonError::into_inner);
        if deadline.is_some_and(|set| set <= wanted) {
            return;
        }
        *deadline = Some(wanted);
        // A zero value would disarm the timer.
        let it_value = Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().max(1) as _ };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
            .expect("the timer and its value are valid");
    }

    /// Says whether the deadline has passed, and forgets it if so. The caller then polls.
    pub fn take(&self) -> bool {
        let mut deadline = self.deadline.lock().unwrap_or_else(PoisonError::into_inner);
        let fired = rustix::io::read(&self.timer, &mut [0; 8]).is_ok();
        if fired {
            *deadline = None;
        }
        fired
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
