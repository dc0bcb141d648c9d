//! The process that the user started: it prints the job's output and returns its status.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, getsid};

use crate::hosts::Map;
use crate::job::Job;
use crate::link::Link;
use crate::message::{Down, Process, Up};
use crate::options::Options;
use crate::sinks::{Roll, Sinks};
use crate::{agent, debugger, family, machine, report, signals};

pub fn run(options: &Options, job: &Job, map: Map) -> Result<u8> {
    let roll = Rc::new(Roll::new(&map));
    let unwritten = crate::sinks::Wishes::default();
    let sinks = Sinks::open(if job.dry_run { &unwritten } else { &options.output }, &roll, job.one_stream)?;
    let watched = signals::watched();
    let inherited_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: no handler is installed. If our parent ignored this signal, children would leave no status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    prctl::set_child_subreaper(true)?;
    let (socket, agents_socket) = UnixStream::pair()?;
    // SAFETY: the process has one thread.
    let ForkResult::Parent { child: agent } = unsafe { fork() }.context("cannot start the agent")? else {
        drop((socket, sinks));
        let serve = |link| agent::serve(job, &map.local, map.remote, link, true, inherited_mask);
        let outcome = Link::over(agents_socket).and_then(serve);
        if let Err(error) = &outcome {
            _ = io::stderr()
                .write_all(report::line(format_args!("on {}: {error}", map.local.host)).as_bytes());
        }
        // SAFETY: it only ends the process, leaving the exit handlers to the one that we were forked from.
        unsafe { libc::_exit(outcome.is_err().into()) }
    };
    drop(agents_socket);
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let (orders, time_limit) =
        (Orders(Arc::new(Mutex::new(Link::over(socket.try_clone()?)?))), options.time_limit);
    let mut front =
        Front { job, show_map: options.show_map, roll, sinks, orders: orders.clone(), processes: Vec::new() };
    std::thread::Builder::new().spawn(move || signals::relay(&signals, &orders, time_limit))?;

    let outcome = front.listen(Link::over(socket.try_clone()?)?);
    // If the job still runs, this tells the agent to kill it.
    socket.shutdown(Shutdown::Both)?;
    let agents_end = waitpid(agent, None);
    match outcome {
        Ok(Some(status)) => Ok(status),
        Ok(None) => {
            // A child in our own session is one that a shell started before it became mpiexec.
            family::kill_all(&[getsid(None)?], |_, _| ());
            let how = match agents_end {
                Ok(WaitStatus::Signaled(_, signal, _)) => {
                    format!("was killed by {}", report::signal_name(signal as i32))
                }
                _ => "failed".into(),
            };
            bail!("the agent that watched the ranks on {} {how}. That ended the job.", map.local.host)
        }
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(report::signal_status(libc::SIGPIPE)),
        Err(error) => Err(error).context("ended the job, because its output cannot be written"),
    }
}

/// The way to the agent, for either thread.
#[derive(Clone)]
pub struct Orders(Arc<Mutex<Link>>);

impl Orders {
    pub fn give(&self, order: &Down) {
        if let Ok(mut link) = self.0.lock() {
            link.queue(order);
            // Reading will tell if the agent is gone.
            _ = link.wait_until_flushed();
        }
    }
}

struct Front<'a> {
    job: &'a Job,
    show_map: bool,
    roll: Rc<Roll>,
    sinks: Sinks,
    orders: Orders,
    processes: Vec<Process>,
}

impl Front<'_> {
    /// Prints what the agent sends. Returns the job's status, or nothing if the agent is lost.
    fn listen(&mut self, mut link: Link) -> io::Result<Option<u8>> {
        let (status, report) = loop {
            match link.wait_for(signals::until(self.sinks.deadline())) {
                Ok(Some(Up::Output { rank, stream, bytes })) => self.sinks.add(rank, stream, &bytes)?,
                Ok(Some(Up::Notice(text))) => self.sinks.add_own(&text)?,
                Ok(Some(Up::Started(processes))) => self.enrol(processes)?,
                Ok(Some(Up::Finished { status, report })) => break (Some(status), report),
                Ok(None) => {}
                _ => break (None, String::new()),
            }
            self.sinks.advance()?;
        };
        self.sinks.finish()?;
        // The status matters more than a report that cannot be written.
        _ = self.sinks.add_own(&report);
        if status != Some(0) {
            debugger::announce_failure(&report);
        }
        Ok(status)
    }

    fn enrol(&mut self, processes: Vec<Process>) -> io::Result<()> {
        self.processes.extend(processes);
        if self.processes.len() < self.job.size as usize {
            return Ok(());
        }
        let mut processes = std::mem::take(&mut self.processes);
        processes.sort_unstable_by_key(|process| process.rank);
        if self.job.dry_run {
            return self.sinks.add_result(&self.table(&processes));
        }
        if self.show_map {
            self.sinks.add_own(&self.table(&processes))?;
        }
        debugger::announce(
            processes.iter().map(|process| (self.roll.host(process.rank), &*process.path, process.pid)),
        );
        if self.job.held {
            self.orders.give(&Down::Resume);
        }
        Ok(())
    }

    fn table(&self, processes: &[Process]) -> String {
        let row = |process: &Process| {
            let cpus = if process.cpus.is_empty() { "any".into() } else { machine::ranges(&process.cpus) };
            let arguments = &self.job.programs[self.job.appnum(process.rank)].words[1..];
            let words: Vec<_> =
                [&process.path].into_iter().chain(arguments).map(|word| word.to_string_lossy()).collect();
            let command = shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default();
            [process.rank.to_string(), self.roll.host(process.rank).into(), cpus, command]
        };
        let rows: Vec<_> = [["rank", "host", "CPUs", "command"].map(String::from)]
            .into_iter()
            .chain(processes.iter().map(row))
            .collect();
        let [first, second, third] =
            [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        rows.iter()
            .map(|[rank, host, cpus, command]| {
                format!("{rank:first$}  {host:second$}  {cpus:third$}  {command}\n")
            })
            .collect()
    }
}
