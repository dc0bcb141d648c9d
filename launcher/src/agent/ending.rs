//! The steps by which a host's processes are ended.

use std::time::{Duration, Instant};

/// How long processes may go on by themselves: one may be about to print why all are failing.
const GRACE: Duration = Duration::from_millis(250);
/// How long a process has between a signal to end and being killed.
const NOTICE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Terminate,
    Kill,
}

#[derive(Default)]
pub struct Ending {
    next: Option<(Instant, Step)>,
}

impl Ending {
    pub fn deadline(&self) -> Option<Instant> {
        self.next.map(|(time, _)| time)
    }

    pub fn begin(&mut self) {
        self.next.get_or_insert_with(|| (Instant::now() + GRACE, Step::Terminate));
    }

    /// Notes that the processes have been told to end.
    pub fn signalled(&mut self) {
        if !matches!(self.next, Some((_, Step::Kill))) {
            self.next = Some((Instant::now() + NOTICE, Step::Kill));
        }
    }

    pub fn due(&self) -> Option<Step> {
        self.next.filter(|&(time, _)| time <= Instant::now()).map(|(_, step)| step)
    }
}
