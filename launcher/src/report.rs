//! Why a job ended: one status and one message.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

use crate::plan::Plan;

pub const TIME_LIMIT_STATUS: u8 = 124;

/// A line of mpiexec's own.
pub fn line(text: impl Display) -> String {
    format!("mpiexec: {text}\n")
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

/// A reason not to start the job, with a status other than 1.
#[derive(Debug)]
pub struct Refusal {
    pub status: u8,
    pub text: String,
}

impl Refusal {
    pub fn usage(text: String) -> Self {
        Self { status: 2, text }
    }
}

impl Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl std::error::Error for Refusal {}

pub enum Cause {
    Rank(u32, Fault),
    Signal(i32),
    TimeLimit,
}

pub enum Fault {
    NotStarted(io::Error),
    Ended(ExitStatus),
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
            Self::TimeLimit => TIME_LIMIT_STATUS,
            Self::Rank(_, Fault::NotStarted(error)) if error.kind() == ErrorKind::NotFound => 127,
            Self::Rank(_, Fault::NotStarted(_)) => 126,
            Self::Rank(_, Fault::Ended(status)) => {
                status.signal().map_or(status.code().unwrap_or(1) as u8, signal_status)
            }
            // Only eight bits reach the shell, and a failure must not look like success.
            Self::Rank(_, Fault::Aborted { code, .. }) => (*code as u8).max(u8::from(*code != 0)),
            Self::Rank(..) => 1,
        }
    }

    /// `ended` counts the ranks that stopped afterwards.
    pub fn report(&self, plan: &Plan, ended: usize) -> String {
        let cause = match self {
            Self::Signal(signal) => format!("received {}", signal_name(*signal)),
            Self::TimeLimit => {
                format!(
                    "the job reached its time limit of {} s",
                    plan.time_limit.unwrap_or_default().as_secs_f64()
                )
            }
            Self::Rank(rank, fault) => {
                let program = plan.program_of(*rank).1.words[0].display();
                format!("rank {rank} ({program}) on {} {fault}", plan.host)
            }
        };
        let result = match self {
            _ if ended == 0 => String::new(),
            Self::Rank(..) => format!(" {} stopped after it.", count(ended, "other rank", "other ranks")),
            _ => format!(" That ended {}.", count(ended, "rank", "ranks")),
        };
        let own_words = match self {
            Self::Rank(_, Fault::Aborted { report: Some(report), .. }) => format!("{}\n", report.trim_end()),
            _ => String::new(),
        };
        own_words + &line(format_args!("{cause}.{result}"))
    }
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotStarted(error) => {
                let hint = match error.kind() {
                    ErrorKind::NotFound => ". The interpreter or loader that it names may be missing",
                    ErrorKind::WouldBlock => ". The limit on processes (ulimit -u) may be too low",
                    _ => "",
                };
                write!(out, "could not start: {error}{hint}")
            }
            Self::Ended(status) => {
                let Some(signal) = status.signal() else {
                    return write!(out, "exited with status {}", status.code().unwrap_or(1));
                };
                let hint = match signal {
                    _ if status.core_dumped() => " and dumped core",
                    libc::SIGKILL => ", not by mpiexec. If no one killed it, it probably ran out of memory",
                    _ => "",
                };
                write!(out, "was killed by {}{hint}", signal_name(signal))
            }
            Self::Aborted { code, .. } => write!(out, "aborted the job with code {code}"),
            Self::NotFinalized => write!(out, "exited without calling MPI_Finalize"),
            Self::NeverJoined => {
                write!(out, "exited without calling MPI_Init, where other ranks wait for it")
            }
            Self::Protocol(problem) => write!(out, "made a request that mpiexec cannot serve: {problem}"),
        }
    }
}

pub fn foreign_library(plan: &Plan, rank: u32) -> String {
    let library = plan.library.display();
    line(if plan.library.exists() {
        format!(
            "warning: rank {rank} runs on another MPI library, not on Weft. \
             Unless it is linked statically, this option makes it load Weft: -genv LD_PRELOAD {library}"
        )
    } else {
        format!("warning: rank {rank} runs on another MPI library, because Weft's is missing: {library}")
    })
}
