//! Epochs that the target takes no part in: locks and flushes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::control::Ticket;
use super::{Blanket, Control, Grant, LockKind, Target, Window, out_of_order};
use crate::{Error, PROC_NULL, Rank, Result};

impl Window {
    /// Opens an epoch to one rank. Unless `checked`, the caller promises that no other lock conflicts.
    /// A rank on another node grants the lock before the first operation, not before this returns.
    #[inline]
    pub fn lock(&self, rank: i32, kind: LockKind, checked: bool) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let target = self.target(rank)?;
        if target.grant.get() != Grant::None || self.locks_all() {
            return Err(misuse(rank, "has an epoch open already"));
        }
        self.leave_fences("be locked")?;
        match target.control {
            _ if !checked => {}
            Some(control) => self.acquire(control, kind),
            None => self.with_link(rank as usize, |session| session.lock(kind)),
        }
        self.may_hold_locks.store(true, Relaxed);
        target.grant.set(match kind {
            _ if !checked => Grant::Unchecked,
            LockKind::Shared => Grant::Shared,
            LockKind::Exclusive => Grant::Exclusive,
        });
        Ok(())
    }

    /// Completes the epoch's operations at both ends, and ends it.
    #[inline]
    pub fn unlock(&self, rank: i32) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let target = self.target(rank)?;
        let held = match target.grant.get() {
            Grant::None | Grant::Started => return Err(misuse(rank, "is not locked by MPI_Win_lock")),
            Grant::Shared => Some(LockKind::Shared),
            Grant::Exclusive => Some(LockKind::Exclusive),
            Grant::Unchecked => None,
        };
        let flushed = if target.mapped { Ok(()) } else { self.unlock_links(Some(rank as usize)) };
        target.grant.set(Grant::None);
        match target.control.zip(held) {
            Some((control, kind)) => self.release(control, kind),
            None => fence(SeqCst),
        }
        if target.mapped {
            self.attend();
        }
        flushed
    }

    /// Opens an epoch to every rank, with shared locks.
    pub fn lock_all(&self, checked: bool) -> Result<()> {
        self.require_no_access("be locked whole")?;
        self.leave_fences("be locked whole")?;
        if checked {
            self.node_controls().for_each(|control| self.acquire(control, LockKind::Shared));
        }
        self.blanket.set(if checked { Blanket::Locked } else { Blanket::Unchecked });
        Ok(())
    }

    pub fn unlock_all(&self) -> Result<()> {
        if !self.locks_all() {
            return Err(out_of_order("the window is not locked by MPI_Win_lock_all"));
        }
        let flushed = if self.has_links { self.unlock_links(None) } else { Ok(()) };
        if self.blanket.get() == Blanket::Locked {
            self.node_controls().for_each(|control| self.release(control, LockKind::Shared));
        }
        self.blanket.set(Blanket::None);
        self.sync();
        flushed
    }

    /// Returns once the operations so far are complete, and visible, at `rank`.
    #[inline(always)]
    pub fn flush(&self, rank: i32) -> Result<()> {
        match self.locked(rank)? {
            Some(target) if !target.mapped => return self.flush_links(Some(rank as usize)),
            _ => self.sync(),
        }
        Ok(())
    }

    /// Returns once the buffers of the operations so far on `rank` are free again.
    #[inline(always)]
    pub fn flush_local(&self, rank: i32) -> Result<()> {
        match self.locked(rank)? {
            Some(target) if !target.mapped => return self.free_buffers(Some(rank as usize)),
            _ => self.attend(),
        }
        Ok(())
    }

    pub fn flush_all(&self) -> Result<()> {
        self.require_a_lock()?;
        self.sync();
        if self.has_links { self.flush_links(None) } else { Ok(()) }
    }

    pub fn flush_local_all(&self) -> Result<()> {
        self.require_a_lock()?;
        self.attend();
        if self.has_links { self.free_buffers(None) } else { Ok(()) }
    }

    /// Orders this process's own loads and stores of the window with everything else.
    #[inline(always)]
    pub fn sync(&self) {
        self.attend();
        fence(SeqCst);
    }

    /// The world ranks whose epochs [`Window::lock`] has opened, and that are open still.
    pub fn locked_ranks(&self) -> impl Iterator<Item = Rank> {
        self.comm
            .group()
            .world_ranks()
            .zip(&self.targets)
            .filter(|(_, it)| is_locked(it))
            .map(|(rank, _)| rank)
    }

    #[inline(always)]
    pub(crate) fn locks_all(&self) -> bool {
        matches!(self.blanket.get(), Blanket::Locked | Blanket::Unchecked)
    }

    /// `None` for [`PROC_NULL`].
    #[inline(always)]
    fn locked(&self, rank: i32) -> Result<Option<&Target>> {
        match self.targets.get(rank as u32 as usize) {
            Some(target) if is_locked(target) || self.locks_all() => Ok(Some(target)),
            Some(_) => Err(misuse(rank, "is not locked, and only a lock's epoch can be flushed")),
            None if rank == PROC_NULL => Ok(None),
            None => Err(self.bad_rank(rank)),
        }
    }

    fn require_a_lock(&self) -> Result<()> {
        if self.locks_all() || self.targets.iter().any(is_locked) {
            return Ok(());
        }
        Err(out_of_order("no rank is locked, and only a lock's epoch can be flushed"))
    }

    pub(super) fn node_controls(&self) -> impl Iterator<Item = Control> {
        self.targets.iter().filter_map(|target| target.control)
    }

    #[inline(always)]
    fn acquire(&self, control: Control, kind: LockKind) {
        let ticket = control.queue(kind);
        if !control.admits(ticket) {
            self.await_turn(control, ticket);
        }
    }

    #[cold]
    fn await_turn(&self, control: Control, ticket: Ticket) {
        let owner = || self.targets.iter().position(|target| target.control == Some(control));
        self.comm.engine().wait_until(|_| {
            self.note_wait(owner, ["the lock of ", ""]);
            control.admits(ticket).then_some(())
        });
    }

    #[inline(always)]
    fn release(&self, control: Control, kind: LockKind) {
        if control.release(kind) {
            self.wake_waiters();
        }
    }

    #[cold]
    fn wake_waiters(&self) {
        let mut lane = self.comm.engine().lock();
        lane.with_windows(|windows, lane| windows.home(self.port).wake_node(lane));
        lane.revisit_windows();
    }
}

#[inline(always)]
fn is_locked(target: &Target) -> bool {
    !matches!(target.grant.get(), Grant::None | Grant::Started)
}

#[cold]
fn misuse(rank: i32, why: &str) -> Error {
    out_of_order(format!("rank {rank} of the window {why}"))
}
