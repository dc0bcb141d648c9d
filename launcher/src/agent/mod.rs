//! The process that starts a node's ranks, serves them and outlives them.
//!
//! It has a session of its own, so what kills the front's process group leaves it to clean up. It adopts
//! every orphan below it, so none escapes by leaving its rank's process group.

mod ending;
mod forward;
mod server;
mod spawn;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, setsid};

use crate::link::Frame;
use crate::plan::Plan;
use crate::report::{self, Cause, Fault};
use crate::{family, signals};
use ending::{Ending, Step};
use forward::Forwarder;
use server::{News, Server, Stage};
use spawn::Spawner;

/// How many ranks start between two looks at those that already run.
const BATCH: u32 = 16;

pub fn run(plan: &Plan, link: UnixStream, ranks_signal_mask: SigSet) -> ! {
    let outcome = Agent::new(plan, &link, ranks_signal_mask).and_then(Agent::run);
    if let Err(error) = &outcome {
        family::kill_all(None);
        let front_is_gone = [ErrorKind::UnexpectedEof, ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];
        if !front_is_gone.contains(&error.kind()) {
            eprint!("{}", report::line(format_args!("on {}: {error}", plan.host)));
        }
    }
    // SAFETY: it only ends the process, leaving the exit handlers to the one that we were forked from.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

struct Agent<'a> {
    plan: &'a Plan,
    link: &'a UnixStream,
    spawner: Spawner<'a>,
    server: Server<'a>,
    forwarder: Forwarder<'a>,
    signals: SignalFd,
    ending: Ending,
    started: u32,
    running: HashMap<Pid, u32>,
    has_children: bool,
    /// The first rank to close its socket between `MPI_Init` and `MPI_Finalize`. Its status is on its way.
    dying: Option<u32>,
    /// The ranks whose failure may be the result of another's.
    suspected: HashSet<u32>,
    /// The first rank that exited.
    departed: Option<u32>,
    /// The ranks that were stopped, or failed, once the job had begun to end.
    casualties: Vec<u32>,
    warned_of_library: bool,
}

impl<'a> Agent<'a> {
    fn new(plan: &'a Plan, link: &'a UnixStream, ranks_signal_mask: SigSet) -> io::Result<Self> {
        setsid()?;
        prctl::set_child_subreaper(true)?;
        prctl::set_name(c"weft-agent")?;
        let watched = Signal::SIGCHLD | Signal::SIGTERM | Signal::SIGINT;
        watched.thread_block()?;
        Ok(Self {
            plan,
            link,
            spawner: Spawner::new(plan, ranks_signal_mask)?,
            server: Server::new(plan)?,
            forwarder: Forwarder::new(link)?,
            signals: SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            ending: Ending::default(),
            started: 0,
            running: HashMap::new(),
            has_children: false,
            dying: None,
            suspected: HashSet::new(),
            departed: None,
            casualties: Vec::new(),
            warned_of_library: false,
        })
    }

    fn run(mut self) -> io::Result<()> {
        while self.is_starting() || self.has_children {
            self.start_some()?;
            self.attend()?;
            if self.running.is_empty() && !self.is_starting() {
                self.ending.begin();
            }
            match self.ending.due() {
                Some(Step::Terminate) => self.terminate(),
                Some(Step::Kill) => self.kill(),
                None => {}
            }
        }
        let (status, report) = self.ending.cause().map_or((0, String::new()), |cause| {
            let others = self
                .casualties
                .iter()
                .filter(|&rank| !matches!(cause, Cause::Rank(first, _) if first == rank));
            (cause.status(), cause.report(self.plan, others.count()))
        });
        self.forwarder.finish(Frame::Finished { status, report: report.as_bytes() })
    }

    fn is_starting(&self) -> bool {
        self.started < self.plan.size && !self.ending.has_begun()
    }

    fn start_some(&mut self) -> io::Result<()> {
        let end = self.started + BATCH;
        while self.is_starting() && self.started < end {
            let rank = self.started;
            match self.spawner.start(rank) {
                Ok(started) => {
                    (self.started, self.has_children) = (rank + 1, true);
                    self.running.insert(started.pid, rank);
                    self.server.add(started.pmi)?;
                    for (stream, source) in started.outputs {
                        self.forwarder.add(rank, stream, source)?;
                    }
                }
                Err(error) => self.fail(rank, Fault::NotStarted(error)),
            }
        }
        Ok(())
    }

    /// Waits for something to happen, and deals with it.
    fn attend(&mut self) -> io::Result<()> {
        let (input, none) = (PollFlags::POLLIN, PollFlags::empty());
        let (link, output) =
            if self.forwarder.is_stalled() { (input | PollFlags::POLLOUT, none) } else { (input, input) };
        let mut watched = [
            PollFd::new(self.link.as_fd(), link),
            PollFd::new(self.forwarder.descriptor(), output),
            PollFd::new(self.signals.as_fd(), input),
            PollFd::new(self.server.descriptor(), input),
        ];
        let may_wait = self.has_children && !self.is_starting();
        poll(
            &mut watched,
            if may_wait { signals::until(self.ending.deadline()) } else { PollTimeout::ZERO },
        )?;
        let [link, output, signals, requests] = watched.map(|watched| watched.revents().unwrap_or(input));

        if !(signals | requests).is_empty() {
            let exits = if signals.is_empty() { BTreeMap::new() } else { self.take_signals()? };
            self.hear_ranks(exits)?;
        }
        if !(link - PollFlags::POLLOUT).is_empty() {
            self.obey(Frame::read(self.link, &mut Vec::new())?)?;
        }
        if !(link | output).is_empty() {
            self.forwarder.advance()?;
        }
        Ok(())
    }

    /// Returns the ranks that have exited.
    fn take_signals(&mut self) -> io::Result<BTreeMap<u32, ExitStatus>> {
        while let Some(received) = self.signals.read_signal()? {
            if received.ssi_signo != Signal::SIGCHLD as u32 {
                self.obey(Frame::Interrupt(received.ssi_signo as i32))?;
            }
        }
        let mut exits = BTreeMap::new();
        self.has_children =
            family::reap(|pid, status| exits.extend(self.running.remove(&pid).map(|rank| (rank, status))));
        Ok(exits)
    }

    /// Takes what the ranks said and how they exited in the order of their sockets' events, which is the
    /// order in time even if the agent was slow to look.
    fn hear_ranks(&mut self, mut exits: BTreeMap<u32, ExitStatus>) -> io::Result<()> {
        for (rank, news) in self.server.serve(!exits.is_empty())? {
            match news {
                News::Failed(fault) => self.fail(rank, fault),
                News::Bereaved(fault) => self.suspect(rank, fault),
                News::HungUp => match exits.remove(&rank) {
                    Some(status) => self.judge(rank, status),
                    None => self.expect_exit(rank),
                },
                News::UsesAnotherLibrary if std::mem::replace(&mut self.warned_of_library, true) => {}
                News::UsesAnotherLibrary => self.notify(&report::foreign_library(self.plan, rank)),
            }
        }
        exits.into_iter().for_each(|(rank, status)| self.judge(rank, status));
        if let Some(rank) = self.departed.filter(|_| self.server.has_waiters()) {
            self.fail(rank, Fault::NeverJoined);
        }
        Ok(())
    }

    fn expect_exit(&mut self, rank: u32) {
        if self.server.stage(rank) == Stage::Initialized && !self.suspected.contains(&rank) {
            self.dying.get_or_insert(rank);
        }
    }

    fn judge(&mut self, rank: u32, status: ExitStatus) {
        if self.ending.has_begun() && !status.success() {
            self.casualties.push(rank);
        }
        match (self.server.stage(rank), status.success()) {
            // No rank can be waiting for this one, and they may have results to write.
            (Stage::Finalized, false) => self.ending.blame(Cause::Rank(rank, Fault::Ended(status))),
            (_, false) => self.fail(rank, Fault::Ended(status)),
            (Stage::Initialized, true) => self.fail(rank, Fault::NotFinalized),
            (_, true) => {}
        }
        self.departed.get_or_insert(rank);
    }

    fn fail(&mut self, rank: u32, fault: Fault) {
        if self.suspected.contains(&rank) || self.dying.is_some_and(|dying| dying != rank) {
            return self.suspect(rank, fault);
        }
        self.ending.blame(Cause::Rank(rank, fault));
        self.ending.begin();
    }

    fn suspect(&mut self, rank: u32, fault: Fault) {
        self.suspected.insert(rank);
        self.ending.suspect(Cause::Rank(rank, fault));
    }

    fn obey(&mut self, order: Frame) -> io::Result<()> {
        let (cause, signal) = match order {
            Frame::Forward(signal) => {
                let signal = Signal::try_from(signal)?;
                self.running.keys().for_each(|&rank| family::signal(rank, signal));
                return Ok(());
            }
            Frame::Interrupt(signal) => (Cause::Signal(signal), Signal::try_from(signal)?),
            Frame::TimeIsUp => (Cause::TimeLimit, Signal::SIGTERM),
            _ => return Err(ErrorKind::InvalidData.into()),
        };
        if self.ending.cause().is_none() {
            self.ending.blame(cause);
        }
        self.dismiss(signal);
        Ok(())
    }

    fn terminate(&mut self) {
        let dismissed = self.dismiss(Signal::SIGTERM);
        if dismissed > 0 && self.ending.cause().is_none() {
            let processes = report::count(dismissed, "process", "processes");
            self.notify(&report::line(format_args!("ending {processes} that the ranks left running.")));
        }
    }

    /// Asks the ranks and the adopted processes to end, and returns how many they are.
    fn dismiss(&mut self, signal: Signal) -> usize {
        let children: HashSet<_> =
            family::children(None).into_iter().chain(self.running.keys().copied()).collect();
        for &child in &children {
            family::signal(child, signal);
            // A stopped process would not act on it.
            family::signal(child, Signal::SIGCONT);
        }
        self.ending.signalled();
        children.len()
    }

    fn kill(&mut self) {
        for (pid, rank) in self.running.drain() {
            family::signal(pid, Signal::SIGKILL);
            self.casualties.push(rank);
        }
        let survivors = family::kill_all(None);
        if survivors > 0 {
            let processes = report::count(survivors, "process", "processes");
            self.notify(&report::line(format_args!(
                "{processes} on {} could not be killed.",
                self.plan.host
            )));
        }
        self.has_children = false;
    }

    fn notify(&mut self, text: &str) {
        self.forwarder.queue(Frame::Notice(text.as_bytes()));
    }
}
