//! One host's ranks: starts them, judges how they exit, and ends them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use weft_watch::Query;

use super::canvass::Canvass;
use super::ending::{Ending, Step};
use super::forward::Forwarder;
use super::input::Feeder;
use super::plan::Plan;
use super::server::{News, Server, Stage};
use super::spawn::Spawner;
use super::store::Store;
use crate::job::{Job, Share, Word};
use crate::message::{Down, Process, Up, Weight};
use crate::report::{self, Cause, Fault, Refusal};
use crate::tree::Tree;
use crate::{family, machine};

/// How many ranks start between two looks at those that already run.
const BATCH: usize = 16;

pub struct Node<'a> {
    job: &'a Job,
    own: &'a Share,
    is_root: bool,
    /// Absent if this host has no ranks, or cannot run them.
    plan: Option<Plan>,
    spawner: Spawner<'a>,
    server: Server<'a>,
    forwarder: Forwarder,
    pub feeder: Feeder,
    canvass: Canvass<'a>,
    /// For the parent.
    pub messages: Vec<Up>,
    started: Vec<Pid>,
    running: HashMap<Pid, u32>,
    has_children: bool,
    held: bool,
    /// The job has failed or been interrupted.
    stopping: bool,
    ending: Ending,
    ended: bool,
    /// The first rank to close its socket between `MPI_Init` and `MPI_Finalize`. Its status is on its way.
    dying: Option<u32>,
    /// The ranks whose failure may be the result of another's.
    suspected: HashSet<u32>,
    /// The first rank of the job that exited, and its host, until that has been found to be a failure.
    departed: Option<(u32, String)>,
    told_of_departure: bool,
    /// The ranks that failed or were stopped.
    casualties: Vec<u32>,
    leftovers: u32,
    /// How many processes the kernel had killed for lack of memory when the job began.
    memory_kills: Option<u64>,
}

impl<'a> Node<'a> {
    pub fn new(job: &'a Job, own: &'a Share, is_root: bool, ranks_signal_mask: SigSet) -> io::Result<Self> {
        Ok(Self {
            job,
            own,
            is_root,
            plan: None,
            spawner: Spawner::new(job, own, is_root, ranks_signal_mask)?,
            server: Server::new(job, own)?,
            forwarder: Forwarder::new()?,
            feeder: Feeder::default(),
            canvass: Canvass::new(own),
            messages: Vec::new(),
            started: Vec::new(),
            running: HashMap::new(),
            has_children: false,
            held: job.held,
            stopping: false,
            ending: Ending::default(),
            ended: false,
            dying: None,
            suspected: HashSet::new(),
            departed: None,
            told_of_departure: false,
            casualties: Vec::new(),
            leftovers: 0,
            memory_kills: machine::memory_kills(),
        })
    }

    pub fn prepare(&mut self) {
        if self.own.ranks.is_empty() {
            return;
        }
        match Plan::new(self.job, self.own, self.is_root) {
            Ok(plan) if self.job.dry_run => self.announce(&plan),
            Ok(plan) => self.plan = Some(plan),
            Err(error) => {
                let elsewhere = self.job.host_count > 1 || !self.is_root;
                let place = if elsewhere { format!("on {}: ", self.own.host) } else { String::new() };
                let refusal =
                    Refusal { status: Refusal::status_of(&error), text: format!("{place}{error:#}") };
                self.messages.push(Up::Failed(Cause::Refused(refusal), Weight::Fatal));
            }
        }
    }

    fn announce(&mut self, plan: &Plan) {
        let process = |(place, &rank): (usize, &u32)| Process {
            rank,
            pid: self.started.get(place).map_or(0, |pid| pid.as_raw()),
            path: Word::new(&plan.programs[&self.job.appnum(rank)].path),
            cpus: plan.placement.cpus.get(place).cloned().unwrap_or_default(),
        };
        self.messages.push(Up::Started(self.own.ranks.iter().enumerate().map(process).collect()));
    }

    fn is_starting(&self) -> bool {
        self.plan.is_some() && self.started.len() < self.own.ranks.len() && !self.stopping
    }

    pub fn is_finished(&self) -> io::Result<bool> {
        Ok(self.ended && self.forwarder.is_drained()?)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let own = if self.is_starting() {
            Some(Instant::now())
        } else {
            self.ending.deadline().filter(|_| !self.ended)
        };
        own.into_iter().chain(self.canvass.deadline()).min()
    }

    pub fn requests(&self) -> Option<BorrowedFd<'_>> {
        (!self.held).then(|| self.server.descriptor())
    }

    pub fn output(&self) -> BorrowedFd<'_> {
        self.forwarder.descriptor()
    }

    pub fn collect_output(&mut self) -> io::Result<()> {
        self.forwarder.collect(&mut self.messages)
    }

    /// Does what is due: starts some ranks, or takes the next step towards ending them.
    pub fn advance(&mut self, tree: &mut Tree) -> io::Result<()> {
        self.messages.extend(self.canvass.pictures());
        if self.ended {
            return Ok(());
        }
        if let Some(plan) = self.is_starting().then(|| self.plan.take()).flatten() {
            self.start_some(&plan)?;
            self.plan = Some(plan);
        }
        if self.running.is_empty() && !self.is_starting() {
            self.ending.begin();
        }
        match self.ending.due() {
            Some(Step::Terminate) => self.leftovers = self.dismiss(Signal::SIGTERM, tree) as u32,
            Some(Step::Kill) => self.kill(tree),
            None => {}
        }
        if !self.has_children && !self.is_starting() {
            self.ended = true;
            self.messages.push(Up::Gone(self.own.ranks.clone()));
            self.messages.push(Up::Ended {
                casualties: std::mem::take(&mut self.casualties),
                leftovers: self.leftovers,
            });
        }
        Ok(())
    }

    fn start_some(&mut self, plan: &Plan) -> io::Result<()> {
        for (place, &rank) in self.own.ranks.iter().enumerate().skip(self.started.len()).take(BATCH) {
            let started = match self.spawner.start(plan, place) {
                Ok(started) => started,
                Err(error) => {
                    self.stopping = true;
                    self.fail(rank, Fault::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL)));
                    return Ok(());
                }
            };
            self.has_children = true;
            self.started.push(started.pid);
            self.running.insert(started.pid, rank);
            self.server.add(rank, started.pmi)?;
            for (stream, source) in started.outputs {
                self.forwarder.add(rank, stream, source)?;
            }
            if let Some(pipe) = started.input {
                self.feeder = Feeder::new(pipe)?;
                self.messages.push(Up::WantInput);
            }
        }
        if self.started.len() == self.own.ranks.len() {
            self.announce(plan);
        }
        Ok(())
    }

    /// Returns the ranks that have exited.
    fn reap(&mut self, tree: &mut Tree) -> BTreeMap<u32, ExitStatus> {
        let mut exits = BTreeMap::new();
        let any = family::reap(|pid, status| match self.running.remove(&pid) {
            Some(rank) => _ = exits.insert(rank, status),
            None => tree.reaped(pid, status),
        });
        self.has_children = !self.running.is_empty()
            || any && self.has_children && !family::children(&tree.sessions()).is_empty();
        exits
    }

    /// Takes what the ranks said and how they exited in the order of their sockets' events, which is the
    /// order in time even if the agent was slow to look.
    pub fn hear_ranks(&mut self, signalled: bool, tree: &mut Tree, store: &mut Store) -> io::Result<()> {
        let mut exits = if signalled { self.reap(tree) } else { BTreeMap::new() };
        let news = if self.held && exits.is_empty() {
            Vec::new()
        } else {
            self.server.serve(!exits.is_empty(), store)?
        };
        for (rank, news) in news {
            match news {
                News::Failed(fault) => self.fail(rank, fault),
                News::Bereaved(fault) => self.report(rank, fault, Weight::Suspect),
                News::HungUp => match exits.remove(&rank) {
                    Some(status) => self.judge(rank, status),
                    None => self.expect_exit(rank),
                },
                News::Service(request) => self.messages.push(Up::Service { rank, request }),
                News::Watch(reply) => self.messages.extend(self.canvass.hear(rank, reply)),
                News::Warning { topic, text } => self.messages.push(Up::Warning { topic, text }),
            }
        }
        exits.into_iter().for_each(|(rank, status)| self.judge(rank, status));
        self.check_waiters();
        Ok(())
    }

    fn check_waiters(&mut self) {
        if let Some((rank, host)) = self.departed.take_if(|_| self.server.has_waiters()) {
            let weight = if self.dying.is_some() { Weight::Suspect } else { Weight::Fatal };
            self.messages.push(Up::Failed(Cause::Rank { rank, host, fault: Fault::NeverJoined }, weight));
        }
    }

    fn expect_exit(&mut self, rank: u32) {
        if self.server.stage(rank) == Stage::Initialized && !self.suspected.contains(&rank) {
            self.dying.get_or_insert(rank);
        }
    }

    fn judge(&mut self, rank: u32, status: ExitStatus) {
        let stage = self.server.stage(rank);
        let harmless = stage == Stage::Finalized || stage == Stage::Started && status.success();
        if !status.success() {
            self.judge_failure(rank, status, stage);
        } else if !harmless {
            self.fail(rank, Fault::NotFinalized);
        }
        if harmless && !std::mem::replace(&mut self.told_of_departure, true) {
            self.messages.push(Up::Departed { rank, host: self.own.host.clone() });
        }
    }

    fn judge_failure(&mut self, rank: u32, status: ExitStatus, stage: Stage) {
        // A script passes on how its program died.
        let killed = status.signal() == Some(libc::SIGKILL) || status.code() == Some(128 + libc::SIGKILL);
        let out_of_memory = killed && !self.stopping && machine::memory_kills() > self.memory_kills;
        let fault = Fault::Ended { status: status.into_raw(), out_of_memory };
        if self.stopping || stage != Stage::Finalized {
            self.casualties.push(rank);
            self.fail(rank, fault);
        } else {
            self.report(rank, fault, Weight::AfterFinalize);
        }
    }

    fn fail(&mut self, rank: u32, fault: Fault) {
        let doubtful = self.suspected.contains(&rank) || self.dying.is_some_and(|dying| dying != rank);
        self.report(rank, fault, if doubtful { Weight::Suspect } else { Weight::Fatal });
    }

    fn report(&mut self, rank: u32, fault: Fault, weight: Weight) {
        self.suspected.extend((weight == Weight::Suspect).then_some(rank));
        self.messages.push(Up::Failed(Cause::Rank { rank, host: self.own.host.clone(), fault }, weight));
    }

    /// Gives a rank the value that it waits for.
    pub fn answer(&mut self, rank: u32, value: Option<&str>) {
        self.server.send_value(rank, value);
    }

    pub fn obey(&mut self, order: Down, tree: &Tree) -> io::Result<()> {
        match order {
            Down::Release(_) => self.server.leave_fence(),
            Down::Departed { rank, host } => {
                self.departed = Some((rank, host));
                self.check_waiters();
            }
            Down::Served { rank, answer } => self.server.send_answer(rank, &answer),
            Down::Watch(Query::Wave(ask)) => self.canvass.begin_wave(ask),
            Down::Watch(Query::Status) => {
                let pids = HashMap::<_, _>::from_iter(self.running.iter().map(|(&pid, &rank)| (rank, pid)));
                self.canvass
                    .ask_for_pictures(|rank| pids.get(&rank).map(|&pid| (pid, self.server.stage(rank))));
            }
            Down::Resume => self.held = false,
            Down::Forward(signal) => {
                let signal = Signal::try_from(signal)?;
                self.running.keys().for_each(|&rank| family::signal(rank, signal));
            }
            Down::Stop => {
                self.stopping = true;
                self.ending.begin();
            }
            Down::Dismiss(signal) => {
                self.stopping = true;
                self.dismiss(Signal::try_from(signal)?, tree);
            }
            _ => return Err(ErrorKind::InvalidData.into()),
        }
        Ok(())
    }

    /// Asks the ranks and the adopted processes to end, and returns how many they are.
    fn dismiss(&mut self, signal: Signal, tree: &Tree) -> usize {
        let children: HashSet<_> =
            family::children(&tree.sessions()).into_iter().chain(self.running.keys().copied()).collect();
        for &child in &children {
            family::signal(child, signal);
            // A stopped process would not act on it.
            family::signal(child, Signal::SIGCONT);
        }
        self.ending.signalled();
        children.len()
    }

    fn kill(&mut self, tree: &mut Tree) {
        for (pid, rank) in self.running.drain() {
            family::signal(pid, Signal::SIGKILL);
            self.casualties.push(rank);
        }
        let survivors = family::kill_all(&tree.sessions(), |pid, status| tree.reaped(pid, status));
        if survivors > 0 {
            let processes = report::count(survivors, "process", "processes");
            let text = format!("{processes} on {} could not be killed.", self.own.host);
            self.messages.push(Up::Notice(report::line(text)));
        }
        self.has_children = false;
    }
}
