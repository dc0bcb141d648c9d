//! The agents below this one: starts them, talks to them and notices when one is lost.

mod branch;
mod diagnosis;
mod door;
mod invitation;
mod seal;
mod shell;
mod starter;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::job::{Job, Share};
use crate::link::{Link, WINDOW};
use crate::machine;
use crate::message::{Down, GREETING, Up};
use branch::{Branch, Stage};
use door::Door;
pub use invitation::{AGENT, Invitation};
use invitation::{Dial, SLURM_NAME};
pub use seal::Seal;
use shell::Shell;
pub use starter::{Method, Starter, Wishes};

/// The variable in which `srun` carries a password to the agents.
const PASSWORD: &str = "WEFT_INTERNAL_PASSWORD";
/// How an agent that cannot use its link begins a line on standard error.
pub const COMPLAINT: &str = "Weft's agent";

/// Silence is counted in ticks, not read off a clock, so a job that was suspended as a whole loses no host.
pub const TICKS_OF_PATIENCE: u32 = 20;
/// Once a job is ending, a silent host is not worth a long wait.
const PATIENCE_WHEN_ENDING: Duration = Duration::from_secs(10);
/// How long a shell has to say why its link broke, and to exit once it has no more use.
const LAST_WORDS: Duration = Duration::from_secs(1);
const FAREWELL: Duration = Duration::from_secs(3);

/// A key in the epoll set is a branch's index, or one of these.
const SHELL: u64 = 1 << 32;
const DOOR: u64 = 1 << 33;

pub enum Event {
    Heard(usize, Up),
    /// The first of these hosts never got the job.
    Unreached(Vec<Share>, String),
    Lost {
        host: String,
        why: String,
    },
}

pub struct Tree<'a> {
    job: &'a Job,
    host: &'a str,
    ready: Epoll,
    branches: Vec<Branch>,
    open: usize,
    shells: Vec<Shell>,
    door: Option<Door>,
    /// What an agent must hear even if it joins late.
    standing: Vec<Down>,
    ending: bool,
    /// The branches that are owed enough credit to be worth a message.
    creditors: Vec<usize>,
    broken: Vec<usize>,
    /// The shells of abandoned hosts, which may never exit by themselves.
    unwanted: Vec<usize>,
    /// When to stop waiting for the shells to exit.
    farewell: Option<Instant>,
    pub events: Vec<Event>,
}

impl<'a> Tree<'a> {
    pub fn new(job: &'a Job, host: &'a str) -> io::Result<Self> {
        let (branches, shells, standing, creditors, broken, unwanted, events) = Default::default();
        let ready = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self {
            job,
            host,
            ready,
            branches,
            open: 0,
            shells,
            door: None,
            standing,
            ending: false,
            creditors,
            broken,
            unwanted,
            farewell: None,
            events,
        })
    }

    /// Starts agents on these hosts. If they are many, each starts some of the others.
    pub fn grow(&mut self, shares: Vec<Share>, fanout: u32) {
        if shares.is_empty() || self.ending {
            return;
        }
        let first = shares[0].host.clone();
        if let Err(error) = self.try_to_grow(shares, fanout) {
            let why = format!("cannot start ranks on {first}: {error:#}");
            self.events.push(Event::Lost { host: first, why });
        }
    }

    fn try_to_grow(&mut self, shares: Vec<Share>, fanout: u32) -> Result<()> {
        let starter = &self.job.starter;
        let count = shares.len().min(fanout as usize);
        let part = |index| shares[index * shares.len() / count..(index + 1) * shares.len() / count].to_vec();
        let password = hex::encode(seal::random::<32>()?);
        let dial =
            starter.password_variable().map(|name| self.open_door(name, &password, count)).transpose()?;
        let together = if starter.method == Method::Slurm { count } else { 1 };
        for parts in (0..count).map(part).collect::<Vec<_>>().chunks(together) {
            let hosts: Vec<_> = parts.iter().map(|part| part[0].host.as_str()).collect();
            let host = if starter.method == Method::Slurm { SLURM_NAME } else { hosts[0] };
            let dial = dial.clone().map(|dial| Dial { host: host.into(), ..dial });
            let invitation = Invitation { patience: starter.patience(), dial };
            let mut command = starter.command(&hosts, invitation.command()?);
            let mut link = None;
            if invitation.dial.is_some() {
                command.env(PASSWORD, &password).stdin(Stdio::null()).stdout(Stdio::null());
            } else {
                let (ours, theirs) = UnixStream::pair()?;
                command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
                link = Some(Link::over(ours)?);
            }
            let shell = Shell::start(command).with_context(|| format!("cannot run {}", starter.name()))?;
            let key = SHELL | self.shells.len() as u64;
            shell
                .errors
                .iter()
                .try_for_each(|errors| self.ready.add(errors, EpollEvent::new(EpollFlags::EPOLLIN, key)))?;
            self.shells.push(shell);
            for part in parts {
                let mut branch = Branch::new(part.clone(), self.shells.len() - 1);
                link.take()
                    .map_or(Ok(()), |link| branch.attach(link, &self.ready, self.branches.len() as u64))?;
                self.branches.push(branch);
                (self.open, self.farewell) = (self.open + 1, None);
            }
        }
        Ok(())
    }

    fn open_door(&mut self, variable: &str, own_password: &str, hosts: usize) -> Result<Dial> {
        let password = match variable {
            PASSWORD => own_password.into(),
            _ => std::env::var_os(variable)
                .with_context(|| format!("{variable} is not set, as it is in a batch job"))?,
        };
        let salt = hex::encode(seal::random::<8>()?);
        let door = Door::open(seal::secret(password.as_encoded_bytes(), &salt), hosts)?;
        self.ready.add(door.descriptor(), EpollEvent::new(EpollFlags::EPOLLIN, DOOR))?;
        let port = self.door.insert(door).port()?;
        Ok(Dial {
            host: String::new(),
            addresses: machine::addresses(),
            port,
            password_variable: variable.into(),
            salt,
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.ready.0.as_fd()
    }

    /// The sessions of the shells, whose processes are not the ranks'.
    pub fn sessions(&self) -> Vec<Pid> {
        self.shells.iter().map(|shell| shell.pid).collect()
    }

    pub fn is_open(&self) -> bool {
        self.open > 0
    }

    pub fn is_finished(&self) -> bool {
        self.open == 0 && (self.farewell.is_none() || self.shells.iter().all(|shell| shell.status.is_some()))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.broken.iter().filter_map(|&index| self.branches[index].broken).chain(self.farewell).min()
    }

    pub fn send(&mut self, index: usize, message: &Down) {
        self.branches[index].send(message, &self.ready, index as u64);
    }

    pub fn broadcast(&mut self, message: &Down) {
        (0..self.branches.len()).for_each(|index| self.send(index, message));
        match message {
            Down::Departed { .. } => self.standing.push(message.clone()),
            Down::Stop | Down::Dismiss(_) => {
                self.ending = true;
                self.starting().into_iter().for_each(|index| self.abandon(index));
            }
            _ => {}
        }
    }

    /// Lets the agents send more output.
    pub fn repay(&mut self) {
        for index in std::mem::take(&mut self.creditors) {
            let owed = std::mem::take(&mut self.branches[index].owed);
            self.send(index, &Down::Credit(owed));
        }
    }

    pub fn attend(&mut self) -> io::Result<()> {
        let mut events = [EpollEvent::empty(); 64];
        let count = self.ready.wait(&mut events, EpollTimeout::ZERO)?;
        for key in events[..count].iter().map(EpollEvent::data) {
            match key {
                DOOR => self.answer_door()?,
                SHELL.. => self.hear_shell((key - SHELL) as usize),
                _ => self.hear(key as usize),
            }
        }
        Ok(())
    }

    fn starting(&self) -> Vec<usize> {
        (0..self.branches.len()).filter(|&index| self.branches[index].stage == Stage::Starting).collect()
    }

    fn answer_door(&mut self) -> io::Result<()> {
        for caller in self.door.as_mut().map_or(Ok(Vec::new()), Door::attend)? {
            // An agent calls once over each network.
            let awaits = |branch: &Branch| branch.stage == Stage::Starting && branch.host() == caller.host;
            if let Some(index) = self.branches.iter().position(awaits) {
                self.branches[index].attach(caller.link, &self.ready, index as u64)?;
                self.welcome(index, &caller.greeting);
            }
        }
        self.door.take_if({
            let all_in = self.branches.iter().all(|branch| branch.stage != Stage::Starting);
            move |_| all_in
        });
        Ok(())
    }

    fn welcome(&mut self, index: usize, greeting: &str) {
        if greeting != GREETING {
            return self.fail(index, diagnosis::other_version(self.branches[index].host(), greeting));
        }
        let branch = &mut self.branches[index];
        (branch.stage, branch.silence, branch.broken) = (Stage::Greeted, 0, None);
        let start = Down::Start(self.job.clone().into(), branch.shares.clone());
        for message in [&start].into_iter().chain(&self.standing) {
            branch.send(message, &self.ready, index as u64);
        }
        // While hosts keep arriving, the others are only queueing.
        self.starting().into_iter().for_each(|index| self.branches[index].silence = 0);
    }

    fn hear(&mut self, index: usize) {
        let branch = &mut self.branches[index];
        branch.flush(&self.ready, index as u64);
        let Some(link) = &mut branch.link else { return };
        let before = link.unread().len();
        let mut intact = link.fill().is_ok();
        if branch.stage != Stage::Starting && link.unread().len() > before {
            (branch.stage, branch.silence) = (Stage::Running, 0);
        } else if let Some(greeting) = (branch.stage == Stage::Starting)
            .then(|| branch.greeting(&mut self.shells[branch.shell]))
            .flatten()
        {
            self.welcome(index, &greeting);
        }
        let branch = &mut self.branches[index];
        while let Some(message) = branch
            .link
            .as_mut()
            .filter(|_| branch.stage == Stage::Running)
            .and_then(|link| link.take().transpose())
        {
            match message {
                Ok(Up::Alive) => {}
                Ok(Up::Done) => return self.close(index),
                Ok(message) => {
                    if let Up::Output { bytes, .. } = &message {
                        let was_small = branch.owed < WINDOW / 4;
                        branch.owed += bytes.len() as u32;
                        self.creditors.extend((was_small && branch.owed >= WINDOW / 4).then_some(index));
                    }
                    self.events.push(Event::Heard(index, message));
                }
                Err(_) => {
                    intact = false;
                    break;
                }
            }
        }
        if !intact {
            self.mark_broken(index);
        }
    }

    fn mark_broken(&mut self, index: usize) {
        let branch = &mut self.branches[index];
        if branch.stage != Stage::Closed && branch.broken.is_none() {
            (branch.link, branch.broken) = (None, Some(Instant::now() + LAST_WORDS));
            self.broken.push(index);
        }
    }

    fn hear_shell(&mut self, number: usize) {
        self.shells[number].listen();
        // An agent that never dials in has no link to break.
        for index in if self.door.is_some() { self.starting() } else { Vec::new() } {
            let (branch, shell) = (&self.branches[index], &self.shells[number]);
            if branch.shell == number
                && (shell.status.is_some() || diagnosis::complaint(shell, branch.host()).is_some())
            {
                self.mark_broken(index);
            }
        }
    }

    /// Takes note of a child's exit, if it is a shell's.
    pub fn reaped(&mut self, pid: Pid, status: ExitStatus) {
        if let Some(number) = self.shells.iter().position(|shell| shell.pid == pid && shell.status.is_none())
        {
            self.shells[number].status = Some(status);
            self.hear_shell(number);
        }
    }

    /// Reports the broken links whose shells have had their say.
    pub fn settle(&mut self) {
        self.farewell.take_if(|time| *time <= Instant::now());
        for index in std::mem::take(&mut self.broken) {
            let (branch, shell) = (&self.branches[index], &self.shells[self.branches[index].shell]);
            let explained = shell.status.is_some() || diagnosis::complaint(shell, branch.host()).is_some();
            match branch.broken {
                Some(deadline) if !explained && Instant::now() < deadline => self.broken.push(index),
                Some(_) => self.fail(index, diagnosis::broken(branch, shell, &self.job.starter, self.host)),
                None => {}
            }
        }
    }

    pub fn tick(&mut self) {
        let starter = &self.job.starter;
        let share = PATIENCE_WHEN_ENDING.div_duration_f64(starter.patience()).min(1.0);
        let most = if self.ending {
            ((f64::from(TICKS_OF_PATIENCE) * share) as u32).max(2)
        } else {
            TICKS_OF_PATIENCE
        };
        for index in 0..self.branches.len() {
            self.send(index, &Down::Alive);
            let branch = &mut self.branches[index];
            branch.silence = branch.silence.saturating_add(1);
            if branch.silence > most && branch.stage != Stage::Closed {
                let why = diagnosis::silent(branch, &self.shells[branch.shell], starter, self.host);
                self.fail(index, why);
            }
        }
    }

    fn fail(&mut self, index: usize, why: String) {
        let branch = &self.branches[index];
        self.events.push(match branch.stage {
            Stage::Starting => Event::Unreached(branch.shares.clone(), why),
            _ => Event::Lost { host: branch.host().into(), why },
        });
        self.abandon(index);
    }

    fn abandon(&mut self, index: usize) {
        self.unwanted.push(self.branches[index].shell);
        self.close(index);
    }

    fn close(&mut self, index: usize) {
        self.branches[index].close();
        self.open -= 1;
        if self.open == 0 {
            (self.door, self.farewell) = (None, Some(Instant::now() + FAREWELL));
        }
        // Slurm's one shell serves the other hosts too.
        if self.open == 0 || self.job.starter.method != Method::Slurm {
            self.unwanted.drain(..).for_each(|shell| self.shells[shell].signal(Signal::SIGTERM));
        }
    }
}
