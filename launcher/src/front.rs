//! The process that the user started: it prints the job's output and returns its status.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, getsid};

use crate::link::{Frame, Stream};
use crate::output::Lines;
use crate::plan::Plan;
use crate::{agent, family, report, signals};

pub fn run(plan: &Plan) -> Result<u8> {
    let watched = signals::watched();
    let inherited_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: no handler is installed. If our parent ignored this signal, children would leave no status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    prctl::set_child_subreaper(true)?;
    let (link, agents_link) = UnixStream::pair()?;
    // SAFETY: the process has one thread.
    let ForkResult::Parent { child: agent } = unsafe { fork() }.context("cannot start the agent")? else {
        drop(link);
        agent::run(plan, agents_link, inherited_mask)
    };
    drop(agents_link);
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let (orders, time_limit) = (link.try_clone()?, plan.time_limit);
    std::thread::Builder::new().spawn(move || signals::relay(&signals, &orders, time_limit))?;

    let outcome = print(plan, &link);
    // If the job still runs, this tells the agent to kill it.
    link.shutdown(Shutdown::Both)?;
    let agents_end = waitpid(agent, None);
    match outcome {
        Ok(Some(status)) => Ok(status),
        Ok(None) => {
            // A child in our own session is one that a shell started before it became mpiexec.
            family::kill_all(Some(getsid(None)?));
            let how = match agents_end {
                Ok(WaitStatus::Signaled(_, signal, _)) => {
                    format!("was killed by {}", report::signal_name(signal as i32))
                }
                _ => "failed".into(),
            };
            bail!("the agent that watched the ranks on {} {how}. That ended the job.", plan.host)
        }
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(report::signal_status(libc::SIGPIPE)),
        Err(error) => Err(error).context("ended the job, because its output cannot be written"),
    }
}

/// Prints what the agent sends. Returns the job's status, or nothing if the agent is lost.
fn print(plan: &Plan, link: &UnixStream) -> io::Result<Option<u8>> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut streams = vec![Lines::new(Unbuffered(stdout.as_fd()), plan.label)];
    if !plan.one_stream {
        streams.push(Lines::new(Unbuffered(stderr.as_fd()), plan.label));
    }
    let errors = streams.len() - 1;
    let mut buffer = Vec::new();
    let (status, report) = loop {
        let deadline = streams.iter().filter_map(Lines::deadline).min();
        if deadline.is_none()
            || poll(&mut [PollFd::new(link.as_fd(), PollFlags::POLLIN)], signals::until(deadline)) == Ok(1)
        {
            match Frame::read(link, &mut buffer) {
                Ok(Frame::Output { rank, stream, bytes }) => {
                    streams[if stream == Stream::Out { 0 } else { errors }].add(
                        rank,
                        bytes,
                        Instant::now(),
                    )?;
                }
                Ok(Frame::Notice(text)) => streams[errors].add_own(text, Instant::now())?,
                Ok(Frame::Finished { status, report }) => break (Some(status), report),
                _ => break (None, &[][..]),
            }
        }
        streams.iter_mut().try_for_each(|lines| lines.advance(Instant::now()))?;
    };
    streams.iter_mut().try_for_each(Lines::finish)?;
    // The status matters more than a report that cannot be written.
    let _ = streams[errors].add_own(report, Instant::now());
    Ok(status)
}

/// Writes at once, and waits for room even if another process has made the descriptor non-blocking.
struct Unbuffered<'a>(BorrowedFd<'a>);

impl Write for Unbuffered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match nix::unistd::write(self.0, bytes) {
                Err(Errno::EAGAIN) => {
                    poll(&mut [PollFd::new(self.0, PollFlags::POLLOUT)], PollTimeout::NONE)?
                }
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
