//! Passes the signals that mpiexec receives to the agent, and keeps the time limit.
//!
//! This has a thread of its own, because the main one blocks when no one reads the job's output.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use nix::sys::signalfd::SignalFd;

use crate::front::Orders;
use crate::message::Down;
use crate::report::Cause;

const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
const OTHER: [Signal; 5] = [SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT];

/// How long after the job was told to end mpiexec leaves, even with output that no one has read.
const LAST_WORDS: Duration = Duration::from_secs(20);

/// The signals to pass on: not those that our parent, such as `nohup`, set to be ignored.
pub fn watched() -> SigSet {
    let ignored = |signal: Signal| {
        // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only reads the old one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal as i32, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    };
    ENDING.into_iter().chain(OTHER).filter(|&signal| !ignored(signal)).collect()
}

/// The time-out for a `poll` that must not return before the deadline.
pub fn until(deadline: Option<Instant>) -> PollTimeout {
    deadline.map_or(PollTimeout::NONE, |deadline| {
        let left = deadline.saturating_duration_since(Instant::now());
        PollTimeout::try_from(left.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX)
    })
}

pub fn relay(signals: &SignalFd, agent: &Orders, time_limit: Option<Duration>) -> ! {
    let mut deadline = time_limit.map(|limit| Instant::now() + limit);
    let mut ending_with = None;
    loop {
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], until(deadline));
        let received = signals.read_signal().ok().flatten();
        let (cause, signal) = match received.and_then(|info| Signal::try_from(info.ssi_signo as i32).ok()) {
            Some(signal) if ENDING.contains(&signal) => (Cause::Signal(signal as i32), signal),
            Some(SIGTSTP) => {
                agent.give(&Down::Forward(SIGSTOP as i32));
                let _ = raise(SIGSTOP);
                continue;
            }
            Some(signal) => {
                agent.give(&Down::Forward(signal as i32));
                continue;
            }
            None if deadline.is_none_or(|deadline| Instant::now() < deadline) => continue,
            None => match ending_with {
                Some(status) => std::process::exit(i32::from(status)),
                None => (Cause::TimeLimit { seconds: time_limit.unwrap_or_default().as_secs_f64() }, SIGTERM),
            },
        };
        if ending_with.is_none() {
            (ending_with, deadline) = (Some(cause.status()), Some(Instant::now() + LAST_WORDS));
        }
        agent.give(&Down::Interrupt(cause, signal as i32));
    }
}
