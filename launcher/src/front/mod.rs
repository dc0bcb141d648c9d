//! The process that the user started: it prints the output of the job, and of those that its ranks spawn, and
//! returns their status.

mod names;
mod offspring;
mod orders;
mod services;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getsid};

use self::names::Names;
pub use self::orders::Orders;
use self::services::Asker;
use crate::hosts::Map;
use crate::job::Job;
use crate::link::Link;
use crate::message::{Down, Process, Up};
use crate::options::Options;
use crate::report::Cause;
use crate::sinks::Sinks;
use crate::{agent, debugger, family, machine, report, signals};

pub fn run(options: &Options, job: Job, map: Map) -> Result<u8> {
    let unwritten = crate::sinks::Wishes::default();
    let mut sinks = Sinks::open(if job.dry_run { &unwritten } else { &options.output }, job.one_stream)?;
    sinks.enrol(0, &map)?;
    let inherited_mask = take_charge()?;
    let (socket, agents_socket) = UnixStream::pair()?;
    // SAFETY: the process has one thread.
    let ForkResult::Parent { child: agent } = unsafe { fork() }.context("cannot start the agent")? else {
        drop((socket, sinks));
        let serve = |link| agent::serve(&job, &map.local, map.remote, link, true, inherited_mask);
        let outcome = Link::over(agents_socket).and_then(serve);
        if let Err(error) = &outcome {
            _ = io::stderr()
                .write_all(report::line(format_args!("on {}: {error}", map.local.host)).as_bytes());
        }
        // SAFETY: it only ends the process, leaving the exit handlers to the one that we were forked from.
        unsafe { libc::_exit(outcome.is_err().into()) }
    };
    drop(agents_socket);
    let mut front = Front::new(options, sinks, None);
    front.orders.add(0, link_over(&socket)?, None);
    front.jobs.insert(0, Running::new(job, map.local.host, agent, socket, 0)?);
    front.work()
}

/// Serves the process at the other end of standard input, which has no launcher that would.
pub fn attend(options: &Options) -> Result<u8> {
    let patron = Link::over(io::stdin().as_fd().try_clone_to_owned()?)?;
    let sinks = Sinks::open(&options.output, crate::job::is_one_stream(&options.output)?)?;
    take_charge()?;
    Front::new(options, sinks, Some(patron)).work()
}

/// Takes over signals and orphans. Returns the signal mask as it was.
fn take_charge() -> Result<SigSet> {
    let inherited_mask = signals::watched().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: no handler is installed. If our parent ignored this signal, children would leave no status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    prctl::set_child_subreaper(true)?;
    Ok(inherited_mask)
}

fn link_over(socket: &UnixStream) -> io::Result<Link> {
    Link::over(socket.try_clone()?)
}

/// A job, and its root agent.
struct Running {
    job: Job,
    host: String,
    agent: Pid,
    socket: UnixStream,
    link: Link,
    /// The number by which the sinks know its rank 0.
    first_source: u32,
    processes: Vec<Process>,
    /// Who spawned it, until it has started MPI.
    awaited_by: Option<Asker>,
}

impl Running {
    fn new(job: Job, host: String, agent: Pid, socket: UnixStream, first_source: u32) -> io::Result<Self> {
        let link = link_over(&socket)?;
        Ok(Self { job, host, agent, socket, link, first_source, processes: Vec::new(), awaited_by: None })
    }

    /// If the job still runs, this tells the agent to kill it.
    fn end(&self) -> nix::Result<WaitStatus> {
        _ = self.socket.shutdown(Shutdown::Both);
        waitpid(self.agent, None)
    }
}

struct Front<'a> {
    options: &'a Options,
    sinks: Sinks,
    orders: Orders,
    /// By number. The command line's is 0.
    jobs: BTreeMap<u32, Running>,
    jobs_spawned: u32,
    names: Names,
    patron: Option<Link>,
    patron_is_leaving: bool,
    /// That of the first job to fail.
    status: u8,
    /// To print after all the ranks' output.
    reports: Vec<String>,
}

impl<'a> Front<'a> {
    fn new(options: &'a Options, sinks: Sinks, patron: Option<Link>) -> Self {
        let (orders, jobs, names, reports) = Default::default();
        Self {
            options,
            sinks,
            orders,
            jobs,
            jobs_spawned: 0,
            names,
            patron,
            patron_is_leaving: false,
            status: 0,
            reports,
        }
    }

    fn work(mut self) -> Result<u8> {
        let signals =
            SignalFd::with_flags(&signals::watched(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let (orders, time_limit) = (self.orders.clone(), self.options.time_limit);
        std::thread::Builder::new().spawn(move || signals::relay(&signals, &orders, time_limit))?;

        let outcome = self.listen().and_then(|lost| self.conclude().map(|()| lost));
        let ends = BTreeMap::from_iter(self.jobs.iter().map(|(number, running)| (number, running.end())));
        match outcome {
            Ok(None) => Ok(self.status),
            Ok(Some(lost)) => {
                // A child in our own session is one that a shell started before it became mpiexec.
                family::kill_all(&[getsid(None)?], |_, _| ());
                let how = match ends[&lost] {
                    Ok(WaitStatus::Signaled(_, signal, _)) => {
                        format!("was killed by {}", report::signal_name(signal as i32))
                    }
                    _ => "failed".into(),
                };
                bail!(
                    "the agent that watched the ranks on {} {how}. That ended the job.",
                    self.jobs[&lost].host
                )
            }
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(report::signal_status(libc::SIGPIPE)),
            Err(error) => Err(error).context("ended the job, because its output cannot be written"),
        }
    }

    /// Deals with what the agents send until all jobs have ended, or until the agent of one is lost.
    fn listen(&mut self) -> io::Result<Option<u32>> {
        while !self.jobs.is_empty() || self.patron.is_some() && !self.patron_is_leaving {
            let links = self.jobs.iter().map(|(&number, running)| (Some(number), &running.link));
            let links = links.chain(self.patron.iter().map(|link| (None, link)));
            let (speakers, mut watched): (Vec<_>, Vec<_>) =
                links.map(|(number, link)| (number, PollFd::new(link.input(), PollFlags::POLLIN))).unzip();
            match poll(&mut watched, signals::until(self.sinks.deadline())) {
                // A debugger has stopped and resumed the process.
                Err(Errno::EINTR) => continue,
                polled => polled?,
            };
            let ready = speakers.into_iter().zip(watched).filter(|(_, link)| link.any().unwrap_or(true));
            for speaker in Vec::from_iter(ready.map(|(speaker, _)| speaker)) {
                match speaker {
                    Some(number) if !self.hear_agent(number)? => return Ok(Some(number)),
                    Some(_) => {}
                    None => self.hear_patron()?,
                }
            }
            self.sinks.advance()?;
        }
        Ok(None)
    }

    /// Returns `false` if the agent is lost.
    fn hear_agent(&mut self, number: u32) -> io::Result<bool> {
        let is_open = self.jobs.get_mut(&number).is_some_and(|running| running.link.fill().is_ok());
        while let Some(running) = self.jobs.get_mut(&number) {
            match running.link.take() {
                Ok(Some(Up::Output { rank, stream, bytes })) => {
                    self.sinks.add(running.first_source + rank, stream, &bytes)?
                }
                Ok(Some(Up::Notice(text))) => self.sinks.add_own(&text)?,
                Ok(Some(Up::Started(processes))) if number == 0 => self.enrol(processes)?,
                Ok(Some(Up::Started(_))) => {}
                Ok(Some(Up::Service { rank, request })) => {
                    self.serve(Asker::Rank { job: number, rank }, request)?
                }
                Ok(Some(Up::Finished { status, report, stopped })) => {
                    self.finish(number, status, report, stopped)?
                }
                Ok(None) => return Ok(is_open),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// A job that was `stopped` for a failure takes the others with it, unless it never started MPI.
    fn finish(&mut self, number: u32, status: u8, report: String, stopped: bool) -> io::Result<()> {
        let running = self.jobs.remove(&number).expect("it has just spoken");
        self.orders.remove(number);
        _ = running.end();
        if let Some(parent) = running.awaited_by.filter(|_| !self.orders.were_interrupted()) {
            let never = format!("{:?} exited without calling MPI_Init", running.job.programs[0].words[0].0);
            self.answer(parent, Err(if status == 0 { never } else { report::plain(&report) }));
            return Ok(());
        }
        // Jobs that one signal has ended would all say the same.
        let is_echo = status != 0 && status == self.status && self.orders.were_interrupted();
        if self.status == 0 && !report.is_empty() {
            self.status = status;
        }
        if stopped && !self.orders.were_interrupted() {
            self.orders.give(&Down::Interrupt(Cause::OtherJob, libc::SIGTERM));
        }
        self.reports.extend((!is_echo).then_some(report));
        // A patron may run on for long, and may be about to fail for this reason.
        if self.patron.is_some() {
            self.sinks.add_own(&std::mem::take(&mut self.reports).concat())
        } else {
            Ok(())
        }
    }

    fn conclude(&mut self) -> io::Result<()> {
        self.sinks.finish()?;
        let report = self.reports.concat();
        // The status matters more than a report that cannot be written.
        _ = self.sinks.add_own(&report);
        if self.status != 0 || !self.jobs.is_empty() {
            debugger::announce_failure(&report);
        }
        if self.patron_is_leaving && self.jobs.is_empty() {
            let failed = format!("a job that this process spawned has failed, with status {}", self.status);
            self.answer(Asker::Patron, if self.status == 0 { Ok(Vec::new()) } else { Err(failed) });
        }
        Ok(())
    }

    fn enrol(&mut self, processes: Vec<Process>) -> io::Result<()> {
        let first = self.jobs.get_mut(&0).expect("it has just spoken");
        first.processes.extend(processes);
        if first.processes.len() < first.job.size as usize {
            return Ok(());
        }
        let mut processes = std::mem::take(&mut first.processes);
        let job = &self.jobs[&0].job;
        processes.sort_unstable_by_key(|process| process.rank);
        if job.dry_run {
            return self.sinks.add_result(&self.table(job, &processes));
        }
        if self.options.show_map {
            self.sinks.add_own(&self.table(job, &processes))?;
        }
        let hosts = Vec::from_iter(processes.iter().map(|process| self.sinks.host(process.rank)));
        debugger::announce(
            processes.iter().zip(&hosts).map(|(process, host)| (&**host, &*process.path, process.pid)),
        );
        if job.held {
            self.orders.give(&Down::Resume);
        }
        Ok(())
    }

    fn table(&self, job: &Job, processes: &[Process]) -> String {
        let row = |process: &Process| {
            let cpus = if process.cpus.is_empty() { "any".into() } else { machine::ranges(&process.cpus) };
            let arguments = &job.programs[job.appnum(process.rank)].words[1..];
            let words: Vec<_> =
                [&process.path].into_iter().chain(arguments).map(|word| word.to_string_lossy()).collect();
            let command = shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default();
            [process.rank.to_string(), self.sinks.host(process.rank), cpus, command]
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
