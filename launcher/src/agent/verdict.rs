//! What only the root of the tree knows: why the job ends, and whether every rank is in a fence.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use weft_settings::ProfileFiles;

use crate::job::Job;
use crate::message::{Down, Entries, Up, Weight};
use crate::report::{self, Cause};

/// How long a rank's report of a lost peer waits for the peer's own failure, which is the real cause.
const INQUEST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Verdict {
    cause: Option<Cause>,
    /// Until then, the cause may give way to another.
    inquest: Option<Instant>,
    stopped: bool,
    casualties: Vec<u32>,
    leftovers: usize,
    /// Hosts that were lost after the first failure.
    also_lost: Vec<String>,
    in_fence: u32,
    announced: Entries,
    pub someone_departed: bool,
    pub warned_of: HashSet<String>,
}

impl Verdict {
    /// Records a failure, and returns any order that follows. Only the first failure counts.
    pub fn blame(&mut self, cause: Cause, weight: Weight) -> Option<Down> {
        if self.cause.is_none() || self.inquest.is_some() && weight == Weight::Fatal {
            self.inquest = (weight == Weight::Suspect).then(|| Instant::now() + INQUEST);
            self.cause = Some(cause);
        } else if let Cause::Host { host, .. } = cause {
            self.also_lost.push(host);
        } else if weight == Weight::Suspect && self.inquest.is_none() && !self.stopped {
            // The cause is a failure after MPI_Finalize, which did not end the job.
            return self.blame(cause, Weight::Fatal);
        }
        (weight == Weight::Fatal && !std::mem::replace(&mut self.stopped, true)).then_some(Down::Stop)
    }

    /// Ends the job at once. How its processes take that is no longer news.
    pub fn interrupt(&mut self, cause: Cause, signal: i32) -> Down {
        self.cause.get_or_insert(cause);
        (self.inquest, self.stopped) = (None, true);
        Down::Dismiss(signal)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.inquest
    }

    pub fn due(&mut self) -> Option<Down> {
        self.inquest.take_if(|end| *end <= Instant::now())?;
        self.stopped = true;
        Some(Down::Dismiss(libc::SIGTERM))
    }

    pub fn enter_fence(&mut self, ranks: u32, announced: Entries, size: u32) -> Option<Down> {
        self.announced.extend(announced);
        self.in_fence = (self.in_fence + ranks) % size;
        (self.in_fence == 0).then(|| Down::Release(std::mem::take(&mut self.announced)))
    }

    pub fn host_ended(&mut self, casualties: Vec<u32>, leftovers: u32) {
        self.casualties.extend(casualties);
        self.leftovers += leftovers as usize;
    }

    pub fn conclude(&self, job: &Job) -> Up {
        let unprofiled = job.if_unprofiled.iter().filter(|_| !self.warned_of.contains(ProfileFiles::TOPIC));
        let unprofiled = String::from_iter(unprofiled.map(report::line));
        let Some(cause) = &self.cause else {
            let processes = report::count(self.leftovers, "process", "processes");
            let note = report::line(format_args!("ended {processes} that the ranks left running."));
            return Up::Finished {
                status: 0,
                report: if self.leftovers > 0 { note + &unprofiled } else { unprofiled },
                stopped: false,
            };
        };
        let is_cause = |rank| matches!(cause, Cause::Rank { rank: first, .. } if *first == rank);
        let others = self.casualties.iter().filter(|&&rank| !is_cause(rank)).count();
        Up::Finished {
            status: cause.status(),
            report: cause.report(job, others, &self.also_lost) + &unprofiled,
            stopped: self.stopped,
        }
    }
}
