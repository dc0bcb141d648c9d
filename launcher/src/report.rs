//! Why a job ended: one status and one message.

use std::fmt::{self, Display};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use borsh::{BorshDeserialize, BorshSerialize};
use nix::sys::signal::Signal;

use crate::job::Job;

const TIME_LIMIT_STATUS: u8 = 124;

/// A line of mpiexec's own.
pub fn line(text: impl Display) -> String {
    format!("mpiexec: {}\n", weft_fabrics::with_limits(&text.to_string()))
}

/// A report as part of an error that the library gives.
pub fn plain(report: &str) -> String {
    Vec::from_iter(report.lines().map(|line| line.trim_start_matches("mpiexec: ")))
        .join("; ")
        .trim_end_matches('.')
        .into()
}

pub fn signal_status(signal: i32) -> u8 {
    (128 + signal) as u8
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn signal_name(signal: i32) -> String {
    Signal::try_from(signal).map_or(format!("signal {signal}"), |name| format!("signal {signal} ({name})"))
}

/// How a process ended.
pub fn ending(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) if status.core_dumped() => {
            format!("was killed by {} and dumped core", signal_name(signal))
        }
        Some(signal) => format!("was killed by {}", signal_name(signal)),
        None => format!("exited with status {}", status.code().unwrap_or(1)),
    }
}

/// A reason not to start the job, with a status other than 1.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Refusal {
    pub status: u8,
    pub text: String,
}

impl Refusal {
    pub fn usage(text: String) -> Self {
        Self { status: 2, text }
    }

    pub fn status_of(error: &anyhow::Error) -> u8 {
        error.downcast_ref::<Self>().map_or(1, |refusal| refusal.status)
    }
}

impl Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl std::error::Error for Refusal {}

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub enum Cause {
    Rank {
        rank: u32,
        host: String,
        fault: Fault,
    },
    /// It could not be started, or was lost.
    Host {
        host: String,
        why: String,
    },
    Refused(Refusal),
    Signal(i32),
    TimeLimit {
        seconds: f64,
    },
    /// Another of `mpiexec`'s jobs has failed, and its report says how.
    OtherJob,
    /// The process that this `mpiexec` attends has ended without `MPI_Finalize`.
    ParentGone,
    /// With the report of who waits for whom.
    Stuck(String),
}

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub enum Fault {
    /// With the system's error number.
    NotStarted(i32),
    /// With the status that `wait` gave.
    Ended {
        status: i32,
        out_of_memory: bool,
    },
    Aborted {
        code: i32,
        report: Option<String>,
    },
    NotFinalized,
    /// It is gone, and the others cannot start without it.
    NeverJoined,
    Protocol(String),
}

impl Cause {
    pub fn status(&self) -> u8 {
        match self {
            Self::Signal(signal) => signal_status(*signal),
            Self::TimeLimit { .. } => TIME_LIMIT_STATUS,
            Self::Stuck(_) => weft_watch::STUCK_STATUS,
            Self::Refused(refusal) => refusal.status,
            Self::Host { .. } | Self::OtherJob | Self::ParentGone => 1,
            Self::Rank { fault, .. } => fault.status(),
        }
    }

    /// `ended` counts the ranks that stopped afterwards, and `lost` names the hosts that were lost afterwards.
    pub fn report(&self, job: &Job, ended: usize, lost: &[String]) -> String {
        let (mut own_words, mut advice) = (String::new(), None);
        let mut text = match self {
            Self::OtherJob => return String::new(),
            Self::ParentGone => "the process that spawned this job has ended without MPI_Finalize.".into(),
            Self::Signal(signal) => format!("received {}.", signal_name(*signal)),
            Self::TimeLimit { seconds } => format!("the job reached its time limit of {seconds} s."),
            Self::Stuck(report) => return line(report.trim_end()),
            Self::Refused(refusal) => format!("{refusal}."),
            Self::Host { why, .. } => format!("{why}."),
            Self::Rank { rank, host, fault } => {
                if let Fault::Aborted { report: Some(report), .. } = fault {
                    own_words = format!("{}\n", report.trim_end());
                }
                advice = fault.advice();
                let of_job = job
                    .lineage
                    .as_ref()
                    .map(|it| format!(" of spawned job {}", it.number))
                    .unwrap_or_default();
                format!(
                    "rank {rank}{of_job} ({}) on {host} {fault}.",
                    job.programs[job.appnum(*rank)].words[0].display()
                )
            }
        };
        text += &match self {
            _ if ended == 0 => String::new(),
            Self::Rank { .. } => format!(" {} stopped after it.", count(ended, "other rank", "other ranks")),
            _ => format!(" That ended {}.", count(ended, "rank", "ranks")),
        };
        text += &match lost {
            [] => String::new(),
            [host] => format!(" Contact with {host} was lost too."),
            [host, rest @ ..] => format!(" Contact with {host} and {} more was lost too.", rest.len()),
        };
        text.extend(advice.map(|advice| format!(" {advice}.")));
        own_words + &line(text)
    }
}

impl Fault {
    fn status(&self) -> u8 {
        match *self {
            Self::NotStarted(libc::ENOENT) => 127,
            Self::NotStarted(_) => 126,
            Self::Ended { status, .. } => {
                let status = ExitStatus::from_raw(status);
                status.signal().map_or(status.code().unwrap_or(1) as u8, signal_status)
            }
            // Only eight bits reach the shell, and a failure must not look like success.
            Self::Aborted { code, .. } => (code as u8).max(u8::from(code != 0)),
            _ => 1,
        }
    }

    fn advice(&self) -> Option<&'static str> {
        Some(match *self {
            Self::NotStarted(libc::ENOENT) => "The interpreter or loader that it names may be missing",
            Self::NotStarted(libc::EAGAIN) => "The limit on processes (ulimit -u) may be too low",
            Self::Ended { out_of_memory: true, .. } => {
                "The kernel's out-of-memory killer struck there: run fewer ranks on each host, or ask for more memory"
            }
            Self::Ended { status, .. } => match ExitStatus::from_raw(status).signal()? {
                libc::SIGKILL => {
                    "mpiexec did not send it: look for a user, or a batch system's limit on time or memory"
                }
                libc::SIGSEGV => {
                    "Run it under a debugger; if it has large local arrays, try `ulimit -s unlimited`"
                }
                libc::SIGBUS => "A file that it had mapped may have changed, or its file system may be full",
                libc::SIGILL => "It may have been compiled for a newer processor than that host's",
                libc::SIGXCPU => "It reached the limit on CPU time (ulimit -t)",
                libc::SIGXFSZ => "It reached the limit on a file's size (ulimit -f)",
                _ => return None,
            },
            _ => return None,
        })
    }
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotStarted(error) => {
                write!(out, "could not start: {}", io::Error::from_raw_os_error(*error))
            }
            Self::Ended { status, .. } => ending(ExitStatus::from_raw(*status)).fmt(out),
            Self::Aborted { code, .. } => write!(out, "aborted the job with code {code}"),
            Self::NotFinalized => write!(out, "exited without calling MPI_Finalize"),
            Self::NeverJoined => {
                write!(out, "exited without calling MPI_Init, where other ranks wait for it")
            }
            Self::Protocol(problem) => write!(out, "made a request that mpiexec cannot serve: {problem}"),
        }
    }
}

pub fn foreign_library(rank: u32) -> String {
    let path = crate::library::path().unwrap_or_default();
    let library = path.display();
    line(if path.exists() {
        format!(
            "warning: rank {rank} runs on another MPI library, not on Weft. \
             Unless it is linked statically, this option makes it load Weft: -genv LD_PRELOAD {library}"
        )
    } else {
        format!("warning: rank {rank} runs on another MPI library, because Weft's is missing: {library}")
    })
}
