//! The process that stands for the job on one host: it runs that host's ranks (`node`), and links the agents
//! below it (`tree`) to its parent. The front's own agent is the root, and also reaches the `verdict`.
//!
//! An agent has a session of its own, so what kills or stops the front's process group leaves it working.
//! It adopts every orphan below it, so none escapes by leaving its rank's process group.

mod canvass;
mod ending;
mod forward;
mod input;
pub mod lookout;
mod node;
mod plan;
pub mod remote;
mod server;
mod spawn;
pub mod spawned;
mod store;
mod verdict;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::setsid;

use crate::job::{Job, Share};
use crate::link::{Link, WINDOW};
use crate::message::{Down, Up, Weight};
use crate::report::{self, Cause};
use crate::tree::{Event, TICKS_OF_PATIENCE, Tree};
use crate::{family, signals};
use lookout::Lookout;
use node::Node;
use store::{Asker, Store};
use verdict::Verdict;

/// Does a host's part of the job. However it returns, nothing is left running.
pub fn serve(
    job: &Job,
    own: &Share,
    below: Vec<Share>,
    link: Link,
    is_root: bool,
    ranks_signal_mask: SigSet,
) -> io::Result<()> {
    let outcome = Agent::new(job, own, link, is_root, ranks_signal_mask).and_then(|agent| agent.run(below));
    family::kill_all(&[], |_, _| ());
    let parent_is_gone = [ErrorKind::UnexpectedEof, ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];
    outcome.or_else(|error| if parent_is_gone.contains(&error.kind()) { Ok(()) } else { Err(error) })
}

struct Agent<'a> {
    job: &'a Job,
    own: &'a Share,
    uplink: Link,
    /// How much more output the parent will take.
    credit: i64,
    /// Ticks since the parent last spoke.
    silence: u32,
    next_tick: Instant,
    signals: SignalFd,
    node: Node<'a>,
    tree: Tree<'a>,
    store: Store,
    /// The branch that leads to the rank that reads standard input, while that rank wants more.
    hungry: Option<usize>,
    /// Only the root has one.
    verdict: Option<Verdict>,
    lookout: Option<Lookout<'a>>,
}

impl<'a> Agent<'a> {
    fn new(
        job: &'a Job,
        own: &'a Share,
        uplink: Link,
        is_root: bool,
        ranks_signal_mask: SigSet,
    ) -> io::Result<Self> {
        setsid()?;
        prctl::set_child_subreaper(true)?;
        prctl::set_name(c"weft-agent")?;
        let watched = Signal::SIGCHLD | Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP;
        watched.thread_block()?;
        Ok(Self {
            job,
            own,
            uplink,
            credit: if is_root { i64::MAX } else { WINDOW.into() },
            silence: 0,
            next_tick: Instant::now() + job.starter.patience() / TICKS_OF_PATIENCE,
            signals: SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            node: Node::new(job, own, is_root, ranks_signal_mask)?,
            tree: Tree::new(job, &own.host)?,
            store: Store::new(is_root),
            hungry: None,
            verdict: is_root.then(Verdict::default),
            lookout: is_root.then(|| Lookout::new(job)),
        })
    }

    fn run(mut self, below: Vec<Share>) -> io::Result<()> {
        if self.verdict.is_none() {
            self.uplink.queue(&Up::Alive);
            self.uplink.flush()?;
        }
        crate::machine::allow_descriptors(4 * below.len().min(self.job.starter.fanout as usize) as u64 + 64)?;
        self.tree.grow(below, self.job.starter.fanout);
        self.node.prepare();
        self.take_orders()?;
        loop {
            self.node.advance(&mut self.tree)?;
            self.tree.settle();
            if let Some(order) = self.verdict.as_mut().and_then(Verdict::due) {
                self.obey(order)?;
            }
            self.dispatch()?;
            self.heed_lookout()?;
            if self.node.is_finished()? && self.tree.is_finished() {
                break;
            }
            self.uplink.flush()?;
            self.attend()?;
        }
        if let Some(verdict) = &self.verdict {
            self.uplink.queue(&verdict.conclude(self.job));
            return self.uplink.wait_until_flushed();
        }
        // Leaving before the parent hangs up could reset the connection, and lose what is still on its way.
        self.uplink.queue(&Up::Done);
        loop {
            self.tree.settle();
            self.uplink.flush()?;
            self.attend()?;
        }
    }

    fn heed_lookout(&mut self) -> io::Result<()> {
        let Some(lookout) = &mut self.lookout else { return Ok(()) };
        lookout.advance();
        let (messages, orders) = (std::mem::take(&mut lookout.messages), std::mem::take(&mut lookout.orders));
        messages.into_iter().try_for_each(|message| self.pass_up(message))?;
        orders.into_iter().try_for_each(|order| self.obey(order))
    }

    fn has_room(&self) -> bool {
        self.credit > 0 && !self.uplink.is_stalled()
    }

    /// Waits for something to happen, and takes it in.
    fn attend(&mut self) -> io::Result<()> {
        if self.has_room() {
            self.tree.repay();
        }
        let (stdin, ticks) = (io::stdin(), self.verdict.is_none() || self.tree.is_open());
        let deadlines =
            [self.node.deadline(), self.tree.deadline(), self.verdict.as_ref().and_then(Verdict::deadline)];
        let deadlines = deadlines.into_iter().chain(self.lookout.as_ref().map(Lookout::deadline));
        let deadline = deadlines.flatten().chain(ticks.then_some(self.next_tick)).min();
        let (input, room) = (PollFlags::POLLIN, PollFlags::POLLOUT);
        let [orders, signals, requests, output, branches, typed, fed, called, _] = wait(
            [
                (Some(self.uplink.input()), input),
                (Some(self.signals.as_fd()), input),
                (self.node.requests(), input),
                (self.has_room().then(|| self.node.output()), input),
                (Some(self.tree.descriptor()), input),
                (self.hungry.and(self.verdict.as_ref()).map(|_| stdin.as_fd()), input),
                (self.node.feeder.descriptor(), room),
                (self.lookout.as_ref().and_then(Lookout::descriptor), input),
                (self.uplink.is_stalled().then(|| self.uplink.output()), room),
            ],
            signals::until(deadline),
        )?;

        if signals {
            self.take_signals()?;
        }
        if signals || requests {
            self.node.hear_ranks(signals, &mut self.tree, &mut self.store)?;
        }
        if orders {
            let reading = self.uplink.fill();
            self.silence = 0;
            self.take_orders().and(reading)?;
        }
        if output {
            self.node.collect_output()?;
        }
        if branches {
            self.tree.attend()?;
        }
        if let Some(piece) = typed.then(input::read_piece).flatten() {
            self.obey(Down::Input(piece))?;
        }
        if fed && self.node.feeder.advance() {
            self.uplink.queue(&Up::WantInput);
        }
        if let Some(lookout) = self.lookout.as_mut().filter(|_| called) {
            lookout.admit_caller();
        }
        if ticks && self.next_tick <= Instant::now() {
            self.tick()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> io::Result<()> {
        self.next_tick = Instant::now() + self.job.starter.patience() / TICKS_OF_PATIENCE;
        self.tree.tick();
        if self.verdict.is_none() {
            self.uplink.queue(&Up::Alive);
            self.silence += 1;
        }
        if self.silence > TICKS_OF_PATIENCE { Err(io::Error::other("it was cut off")) } else { Ok(()) }
    }

    fn take_signals(&mut self) -> io::Result<()> {
        while let Some(received) = self.signals.read_signal()? {
            let signal = received.ssi_signo as i32;
            if signal == libc::SIGCHLD {
                continue;
            }
            if self.verdict.is_some() {
                self.obey(Down::Interrupt(Cause::Signal(signal), signal))?;
            } else {
                let host = self.own.host.clone();
                let why = format!("the agent on {host} received {}", report::signal_name(signal));
                self.pass_up(Up::Failed(Cause::Host { host, why }, Weight::Fatal))?;
                self.obey(Down::Dismiss(libc::SIGTERM))?;
            }
        }
        Ok(())
    }

    fn take_orders(&mut self) -> io::Result<()> {
        while let Some(order) = self.uplink.take()? {
            self.obey(order)?;
        }
        Ok(())
    }

    /// Deals with all that this host and those below have to say.
    fn dispatch(&mut self) -> io::Result<()> {
        loop {
            let (events, mut own) =
                (std::mem::take(&mut self.tree.events), std::mem::take(&mut self.node.messages));
            own.append(&mut self.store.messages);
            if events.is_empty() && own.is_empty() {
                return Ok(());
            }
            own.into_iter().try_for_each(|message| self.pass_up(message))?;
            events.into_iter().try_for_each(|event| self.hear_branch(event))?;
        }
    }

    fn hear_branch(&mut self, event: Event) -> io::Result<()> {
        let failure = |host, why| Up::Failed(Cause::Host { host, why }, Weight::Fatal);
        match event {
            Event::Heard(branch, Up::Get(key)) => {
                if let Some(value) = self.store.get(&key, Asker::Branch(branch)) {
                    self.tree.send(branch, &Down::Value(key, value));
                }
                Ok(())
            }
            Event::Heard(branch, message) => {
                if let Up::WantInput = message {
                    self.hungry = Some(branch);
                }
                self.pass_up(message)
            }
            Event::Unreached(shares, _) if self.verdict.is_none() => self.pass_up(Up::Unreached(shares)),
            Event::Unreached(shares, why) => self.pass_up(failure(shares[0].host.clone(), why)),
            Event::Lost { host, why } => self.pass_up(failure(host, why)),
        }
    }

    /// Sends a message to the parent, unless this is the root and the message is for it.
    fn pass_up(&mut self, message: Up) -> io::Result<()> {
        let order = match (self.verdict.as_mut(), message) {
            (Some(verdict), Up::Failed(cause, weight)) => verdict.blame(cause, weight),
            (Some(verdict), Up::Fence { ranks, announced, others }) => {
                self.store.add(others);
                self.store.add(announced.clone());
                verdict.enter_fence(ranks, announced, self.job.size)
            }
            (Some(verdict), Up::Departed { rank, host }) => {
                (!std::mem::replace(&mut verdict.someone_departed, true))
                    .then_some(Down::Departed { rank, host })
            }
            (Some(verdict), Up::Ended { casualties, leftovers }) => {
                verdict.host_ended(casualties, leftovers);
                None
            }
            (Some(verdict), Up::Warning { topic, text }) => {
                if verdict.warned_of.insert(topic) {
                    self.uplink.queue(&Up::Notice(text));
                }
                None
            }
            // Many sites allow ssh from the login host only.
            (Some(_), Up::Unreached(shares)) => {
                crate::machine::allow_descriptors(
                    4 * u64::from(self.job.host_count) + 3 * self.own.ranks.len() as u64 + 64,
                )?;
                self.tree.grow(shares, u32::MAX);
                None
            }
            (Some(_), Up::WantInput) => None,
            (Some(_), message @ (Up::Still(_) | Up::Gone(_) | Up::Pictures(_))) => {
                self.lookout.as_mut().ok_or(ErrorKind::InvalidData)?.hear(message);
                None
            }
            (_, message) => {
                if let Up::Output { bytes, .. } = &message {
                    self.credit -= bytes.len() as i64;
                }
                self.uplink.queue(&message);
                None
            }
        };
        order.map_or(Ok(()), |order| self.obey(order))
    }

    fn obey(&mut self, order: Down) -> io::Result<()> {
        match order {
            Down::Alive => {}
            Down::Credit(bytes) => self.credit += i64::from(bytes),
            Down::Input(piece) => match self.hungry.take() {
                Some(branch) => self.tree.send(branch, &Down::Input(piece)),
                None => self.node.feeder.accept(piece),
            },
            Down::Value(key, value) => {
                for asker in self.store.learn(&key, &value) {
                    match asker {
                        Asker::Rank(rank) => self.node.answer(rank, value.as_deref()),
                        Asker::Branch(branch) => {
                            self.tree.send(branch, &Down::Value(key.clone(), value.clone()))
                        }
                    }
                }
            }
            Down::Interrupt(cause, signal) => {
                let lookout = self.lookout.as_mut().filter(|_| matches!(cause, Cause::TimeLimit { .. }));
                let order = self.verdict.as_mut().ok_or(ErrorKind::InvalidData)?.interrupt(cause, signal);
                match lookout {
                    Some(lookout) => lookout.time_out(),
                    None => self.obey(order)?,
                }
            }
            order => {
                self.tree.broadcast(&order);
                if let Down::Release(announced) = &order {
                    self.store.leave_fence(announced);
                }
                self.node.obey(order, &self.tree)?;
            }
        }
        Ok(())
    }
}

/// Says which of the descriptors that are present are ready.
pub fn wait<const COUNT: usize>(
    wanted: [(Option<BorrowedFd>, PollFlags); COUNT],
    timeout: PollTimeout,
) -> io::Result<[bool; COUNT]> {
    let mut watched: Vec<_> =
        wanted.iter().filter_map(|&(file, event)| Some(PollFd::new(file?, event))).collect();
    poll(&mut watched, timeout)?;
    let mut ready = watched.iter().map(|watched| watched.any().unwrap_or(true));
    Ok(wanted.map(|(file, _)| file.is_some() && ready.next() == Some(true)))
}
