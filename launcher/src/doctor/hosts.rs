//! The doctor's line to each host. It starts them all itself, so that no host's results depend on another.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::Result;
use nix::poll::PollFlags;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::tasks::{Answer, Order};
use crate::hosts::Map;
use crate::job::{Job, Share};
use crate::message::{Down, Up};
use crate::tree::{Event, Method, Starter, TICKS_OF_PATIENCE, Tree, Wishes};
use crate::{agent, family, machine, signals};

/// A host's number, with its answer to a task or why it is lost.
pub type News = (usize, Result<(u32, Answer), String>);

pub struct Hosts<'a> {
    job: &'a Job,
    /// This host's agent, if it is to be examined, and the others'.
    trees: [Tree<'a>; 2],
    /// How many hosts the first tree has.
    local: usize,
    /// The numbers of those that are not lost.
    present: HashMap<&'a str, usize>,
    exits: SignalFd,
    next_tick: Instant,
    news: VecDeque<News>,
}

/// The job in a form that starts an agent here with no login.
pub fn for_this_host(job: &Job) -> Result<Job> {
    let wishes = Wishes { method: Some(Method::Fork), ..Wishes::default() };
    let mut nobody = Share { host: String::new(), ranks: Vec::new() };
    Ok(Job { starter: Starter::choose(&wishes, None, &mut nobody, &mut Vec::new())?, ..job.clone() })
}

impl<'a> Hosts<'a> {
    pub fn start(job: &'a Job, local_job: &'a Job, map: &'a Map) -> Result<Self> {
        machine::allow_descriptors(4 * u64::from(job.host_count) + 64)?;
        // SAFETY: no handler is installed. If our parent ignored this signal, children would leave no status.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let exits = SigSet::from(Signal::SIGCHLD);
        exits.thread_block()?;
        let mut hosts = Self {
            job,
            trees: [Tree::new(local_job, &map.local.host)?, Tree::new(job, &map.local.host)?],
            local: usize::from(!map.local.ranks.is_empty()),
            present: map.shares().map(|share| &*share.host).zip(0..).collect(),
            exits: SignalFd::with_flags(&exits, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            next_tick: Instant::now(),
            news: VecDeque::new(),
        };
        let shares = Vec::from_iter(map.shares().cloned());
        for (tree, shares) in [&shares[..hosts.local], &shares[hosts.local..]].into_iter().enumerate() {
            hosts.trees[tree].grow(shares.to_vec(), u32::MAX);
            // What stops the remote shell from running at all is said of one host, but holds for each.
            if let Some(Event::Lost { host, why }) = hosts.trees[tree].events.pop() {
                shares.iter().for_each(|share| {
                    hosts.lose(
                        &share.host,
                        why.replacen(&format!("on {host}"), &format!("on {}", share.host), 1),
                    )
                });
            }
        }
        Ok(hosts)
    }

    pub fn order(&mut self, host: usize, task: u32, order: Order) {
        let (tree, branch) = host.checked_sub(self.local).map_or((0, 0), |branch| (1, branch));
        self.trees[tree].send(branch, &Down::Examine(task, order));
    }

    /// Waits for news. A host is lost at most once, and then says no more.
    pub fn hear(&mut self) -> io::Result<News> {
        loop {
            if let Some(news) = self.news.pop_front() {
                return Ok(news);
            }
            self.attend()?;
        }
    }

    pub fn dismiss(mut self) -> io::Result<()> {
        self.trees.iter_mut().for_each(|tree| tree.broadcast(&Down::Stop));
        while !self.trees.iter().all(Tree::is_finished) {
            self.attend()?;
        }
        Ok(())
    }

    fn lose(&mut self, host: &str, why: String) {
        self.news.extend(self.present.remove(host).map(|host| (host, Err(why))));
    }

    fn attend(&mut self) -> io::Result<()> {
        let deadline = self.trees.iter().filter_map(Tree::deadline).chain([self.next_tick]).min();
        let watched = [self.exits.as_fd(), self.trees[0].descriptor(), self.trees[1].descriptor()];
        agent::wait(watched.map(|file| (Some(file), PollFlags::POLLIN)), signals::until(deadline))?;
        if self.exits.read_signal()?.is_some() {
            family::reap(|pid, status| self.trees.iter_mut().for_each(|tree| tree.reaped(pid, status)));
        }
        let ticks = self.next_tick <= Instant::now();
        if ticks {
            self.next_tick = Instant::now() + self.job.starter.patience() / TICKS_OF_PATIENCE;
        }
        for (index, first) in [0, self.local].into_iter().enumerate() {
            let tree = &mut self.trees[index];
            tree.attend()?;
            if ticks {
                tree.tick();
            }
            tree.settle();
            for event in std::mem::take(&mut tree.events) {
                match event {
                    Event::Heard(branch, Up::Examined(task, answer)) => {
                        self.news.push_back((first + branch, Ok((task, answer))));
                    }
                    Event::Heard(..) => {}
                    Event::Unreached(shares, why) => self.lose(&shares[0].host, why),
                    Event::Lost { host, why } => self.lose(&host, why),
                }
            }
        }
        Ok(())
    }
}
