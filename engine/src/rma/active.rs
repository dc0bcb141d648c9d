//! Epochs that the target takes part in: fences, and post, start, complete and wait.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::link::Verb;
use super::{Blanket, Grant, Window, out_of_order};
use crate::diagnose::hang::{Note, note};
use crate::{Class, Error, Group, Lane, Result};

/// The program orders the calls that change these, so plain loads and stores will do.
#[derive(Default)]
pub(super) struct Epochs {
    started: AtomicBool,
    posted: AtomicBool,
    /// How many completions all the posts so far call for.
    completions: AtomicU64,
    access: Mutex<Access>,
}

#[derive(Default)]
struct Access {
    /// Those of the epoch that is started.
    targets: Vec<usize>,
    /// How many of each mapped target's posts have been used.
    posts_used: Vec<u32>,
}

impl Window {
    /// Ends one epoch and starts the next. If `ends` is false here, it is on every rank, and no operation
    /// came before; if `starts` is, none follows.
    pub fn fence(&self, ends: bool, starts: bool) -> Result<()> {
        self.require_no_epoch("be fenced")?;
        self.blanket.set(if starts { Blanket::Fence } else { Blanket::None });
        if self.fences_by_order {
            return self.fence_by_order(ends);
        }
        let flushed = if self.has_links { self.flush_links(None) } else { Ok(()) };
        self.barrier().and(flushed)
    }

    /// A few ranks on one node do best to read each other's counts.
    fn barrier(&self) -> Result<()> {
        if self.targets.len() > Self::MOST_FOR_DIRECT_FENCES
            || self.targets.iter().any(|target| target.control.is_none())
        {
            return self.comm.barrier();
        }
        let fences = self.own_control().enter_fence();
        let mut lane = self.comm.engine().lock();
        self.comm.group().world_ranks().for_each(|rank| lane.nudge(rank));
        let all_are_in = |_: &mut Lane| {
            let late = self.node_controls().position(|control| control.fences() < fences);
            late.map_or(Some(()), |member| self.note_absence(member))
        };
        self.comm.engine().wait_holding(lane, all_are_in);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn note_absence(&self, member: usize) -> Option<()> {
        note(|| Note::Member {
            context: self.comm.context(),
            rank: Some(self.comm.group().world_rank(member)),
        });
        None
    }

    /// Lets `origins` at this rank's memory, until [`Window::wait`].
    pub fn post(&self, origins: &Group) -> Result<()> {
        let Epochs { posted, completions, .. } = &self.epochs;
        if posted.load(Relaxed) {
            return Err(out_of_order("the window is posted already: call MPI_Win_wait first"));
        }
        self.members(origins).try_for_each(|member| member.map(drop))?;
        posted.store(true, Relaxed);
        completions.store(completions.load(Relaxed) + origins.size() as u64, Relaxed);
        self.members(origins).flatten().for_each(|member| self.own_control().post(member));
        let mut lane = self.comm.engine().lock();
        origins.world_ranks().for_each(|rank| lane.nudge(rank));
        lane.revisit_windows();
        Ok(())
    }

    /// Opens an epoch to `targets`, each of which posts to this rank.
    pub fn start(&self, targets: &Group) -> Result<()> {
        self.require_no_access("start an epoch")?;
        self.members(targets).try_for_each(|member| member.map(drop))?;
        self.leave_fences("start an epoch")?;
        self.epochs.started.store(true, Relaxed);
        let Access { targets: members, posts_used } = &mut *self.epochs.access.lock();
        members.clear();
        members.extend(self.members(targets).flatten());
        posts_used.resize(self.targets.len(), 0);
        for &member in &*members {
            let target = &self.targets[member];
            match target.control.filter(|_| target.mapped) {
                Some(control) => {
                    let has_posted =
                        || control.has_posted(self.comm.rank(), posts_used[member]).then_some(());
                    has_posted().unwrap_or_else(|| {
                        self.comm.engine().wait_until(|_| {
                            self.note_wait(|| Some(member), ["", " to call MPI_Win_post"]);
                            has_posted()
                        })
                    });
                    posts_used[member] = posts_used[member].wrapping_add(1);
                }
                None => self.with_link(member, |session| session.open_gate(Verb::Start)),
            }
            target.grant.set(Grant::Started);
        }
        Ok(())
    }

    /// Ends the epoch that [`Window::start`] opened.
    pub fn complete(&self) -> Result<()> {
        if !self.epochs.started.load(Relaxed) {
            return Err(out_of_order("no epoch was started: call MPI_Win_start first"));
        }
        self.epochs.started.store(false, Relaxed);
        let members = &mut self.epochs.access.lock().targets;
        members.retain(|&member| {
            let target = &self.targets[member];
            target.grant.set(Grant::None);
            if let Some(control) = target.control.filter(|_| target.mapped) {
                control.complete();
                let mut lane = self.comm.engine().lock();
                lane.nudge(self.comm.group().world_rank(member));
                lane.moved();
            }
            !target.mapped
        });
        if members.is_empty() { Ok(()) } else { self.end_by_order(members, Verb::Complete) }
    }

    /// Returns once every origin that was posted to has completed.
    pub fn wait(&self) -> Result<()> {
        let mut is_over = self.exposure_is_over()?;
        self.comm.engine().wait_until(|lane| {
            self.note_wait(|| None, ["its origins", " to call MPI_Win_complete"]);
            is_over(lane)
        });
        self.epochs.posted.store(false, Relaxed);
        Ok(())
    }

    /// Does what [`Window::wait`] does if that would return at once, and says whether it did.
    pub fn test(&self) -> Result<bool> {
        let is_over = self.comm.engine().test_once(self.exposure_is_over()?).is_some();
        self.epochs.posted.store(!is_over, Relaxed);
        Ok(is_over)
    }

    fn exposure_is_over(&self) -> Result<impl FnMut(&mut Lane) -> Option<()>> {
        let (control, wanted) = (self.own_control(), self.epochs.completions.load(Relaxed));
        let is_over = move |_: &mut Lane| (control.completions() >= wanted).then_some(());
        self.epochs
            .posted
            .load(Relaxed)
            .then_some(is_over)
            .ok_or_else(|| out_of_order("nothing was posted: call MPI_Win_post first"))
    }

    fn members(&self, group: &Group) -> impl Iterator<Item = Result<usize>> {
        group.world_ranks().map(|rank| {
            let stranger = || {
                Error::new(Class::Group, format!("the group has world rank {rank}, which the window lacks"))
            };
            self.comm.group().rank_of(rank).ok_or_else(stranger)
        })
    }

    /// Another kind of epoch shows that the last fence began none, unless an operation has followed that fence.
    #[inline(always)]
    pub(super) fn leave_fences(&self, wish: &str) -> Result<()> {
        match self.blanket.get() {
            Blanket::UsedFence => return Err(in_fence_epoch(wish)),
            Blanket::Fence => self.blanket.set(Blanket::None),
            _ => {}
        }
        Ok(())
    }

    /// A fence's epoch does not count.
    pub(super) fn require_no_access(&self, wish: &str) -> Result<()> {
        let refuse = |why: &str| Err(out_of_order(format!("the window cannot {wish} while {why}")));
        if matches!(self.blanket.get(), Blanket::Locked | Blanket::Unchecked) {
            return refuse("all its ranks are locked: call MPI_Win_unlock_all first");
        }
        if self.epochs.started.load(Relaxed) {
            return refuse("an epoch is started: call MPI_Win_complete first");
        }
        if self.may_hold_locks.load(Relaxed) {
            if let Some(rank) = self.targets.iter().position(|target| target.grant.get() != Grant::None) {
                return refuse(&format!("rank {rank} is locked: call MPI_Win_unlock first"));
            }
            self.may_hold_locks.store(false, Relaxed);
        }
        Ok(())
    }

    pub(super) fn require_no_epoch(&self, wish: &str) -> Result<()> {
        if self.epochs.posted.load(Relaxed) {
            return Err(out_of_order(format!(
                "the window cannot {wish} while it is posted: call MPI_Win_wait first"
            )));
        }
        self.require_no_access(wish)
    }
}

#[cold]
fn in_fence_epoch(wish: &str) -> Error {
    out_of_order(format!(
        "the window cannot {wish} while a fence's epoch has operations: call MPI_Win_fence first"
    ))
}
