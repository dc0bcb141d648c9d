//! When and why a job ends.

use std::time::{Duration, Instant};

use crate::report::Cause;

/// How long a rank's report of a lost peer waits for the peer's own failure, which is the real cause.
const INQUEST: Duration = Duration::from_secs(2);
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
    cause: Option<Cause>,
    /// The cause may only be the result of one that is yet to be heard of.
    provisional: bool,
    next: Option<(Instant, Step)>,
}

impl Ending {
    pub fn cause(&self) -> Option<&Cause> {
        self.cause.as_ref()
    }

    pub fn has_begun(&self) -> bool {
        self.next.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next.map(|(time, _)| time)
    }

    /// Records a failure. Only the first counts.
    pub fn blame(&mut self, cause: Cause) {
        if self.cause.is_none() || std::mem::take(&mut self.provisional) {
            self.cause = Some(cause);
        }
    }

    pub fn suspect(&mut self, cause: Cause) {
        if self.cause.is_none() {
            (self.cause, self.provisional) = (Some(cause), true);
        }
        self.schedule(INQUEST, Step::Terminate);
    }

    pub fn begin(&mut self) {
        self.schedule(GRACE, Step::Terminate);
    }

    /// Notes that the processes have been told to end: how they do is no longer news.
    pub fn signalled(&mut self) {
        self.provisional = false;
        if !matches!(self.next, Some((_, Step::Kill))) {
            self.next = Some((Instant::now() + NOTICE, Step::Kill));
        }
    }

    pub fn due(&self) -> Option<Step> {
        self.next.filter(|&(time, _)| time <= Instant::now()).map(|(_, step)| step)
    }

    fn schedule(&mut self, delay: Duration, step: Step) {
        let time = Instant::now() + delay;
        if self.next.is_none_or(|(planned, next)| next == step && time < planned) {
            self.next = Some((time, step));
        }
    }
}
