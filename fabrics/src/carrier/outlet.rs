//! All that a rank has posted to its carrier, and the buffers that it sends from.

use std::io;
use std::ptr::NonNull;

use slab::Slab;

use super::meeting::Door;
use super::{Carrier, Operation, Purpose, Slots, Span, Work};
use crate::{Job, Rank, Region, Token};

/// A datagram starts with its sender's rank and its session, 32 bits each. A parcel follows, or, if the
/// session is zero, a greeting.
pub const HEADER: usize = 8;

/// What is left of a read or a write.
#[derive(Clone, Copy)]
pub struct Copying {
    pub is_read: bool,
    pub local: Span,
    pub remote: Region,
    pub token: Token,
}

pub enum Holding {
    Slot(u32),
    /// One piece of a copy is under way, and this is what follows it.
    Copy(Copying),
}

/// One connection among all that a rank has had.
#[derive(Clone, Copy)]
pub struct Owner {
    pub peer: Rank,
    pub attempt: u64,
}

/// Its holder halts the carrier before dropping it.
pub struct Outlet<C: Carrier> {
    slots: Slots<C::Handle>,
    pub carrier: C,
    pub posted: Slab<(Owner, Holding)>,
    pub job: Job,
    pub door: Door,
    depth: usize,
    prefix: usize,
}

impl<C: Carrier> Outlet<C> {
    pub fn new(job: &Job, carrier: C, door: Door) -> Self {
        let (depth, prefix) = (carrier.profile().depth, carrier.profile().prefix);
        Self {
            slots: Slots::new(),
            carrier,
            posted: Slab::with_capacity(depth),
            job: job.clone(),
            door,
            depth,
            prefix,
        }
    }

    pub fn grow(&mut self) -> io::Result<()> {
        // SAFETY: the slots keep their memory for as long as the registration.
        self.slots.grow(|memory| unsafe { self.carrier.register(memory, Purpose::Datagrams) })
    }

    /// The slot that [`Outlet::take_slot`] would take.
    #[inline]
    pub fn next_slot(&mut self) -> Option<u32> {
        if self.slots.free.is_empty() && self.slots.count() < self.depth {
            // With too few buffers, this rank is slower but nothing is lost.
            _ = self.grow();
        }
        self.slots.free.last().copied()
    }

    #[inline]
    pub fn take_slot(&mut self) -> u32 {
        self.slots.free.pop().expect("a slot was found free")
    }

    #[inline]
    pub fn give_back(&mut self, slot: u32) {
        self.slots.free.push(slot);
    }

    /// Where the bytes after a slot's header go.
    #[inline]
    pub fn body(&self, slot: u32) -> NonNull<u8> {
        // SAFETY: a slot has room for the prefix and a datagram.
        unsafe { self.slots.span(slot, 0).start.add(self.prefix + HEADER) }
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.depth - self.posted.len()
    }

    /// Writes the header of a slot that has been taken.
    #[inline]
    pub fn label(&self, slot: u32, session: u32) {
        // SAFETY: the header lies just before the body.
        unsafe { self.body(slot).sub(HEADER).cast().write([self.job.rank, session]) };
    }

    /// Sends the `len` bytes in a slot's body. If this returns `Ok(true)` the slot is held until it has gone.
    #[inline]
    pub fn send(&mut self, owner: Owner, slot: u32, len: usize, more: bool) -> Result<bool, String> {
        let span = self.slots.span(slot, self.prefix + HEADER + len);
        let more = more && self.room() > 1;
        // SAFETY: the slot is registered, and is not lent again until the work is reported.
        unsafe { self.post(owner, Operation::Send { more }, span, Holding::Slot(slot)) }
    }

    /// Posts the next piece of a copy.
    ///
    /// # Safety
    /// The local memory stays registered until the token is reported.
    pub unsafe fn copy(&mut self, owner: Owner, mut copy: Copying, longest: usize) -> Result<bool, String> {
        let piece = Span { len: copy.local.len.min(longest), ..copy.local };
        let operation =
            if copy.is_read { Operation::Read(copy.remote) } else { Operation::Write(copy.remote) };
        copy.local.len -= piece.len;
        copy.remote.address += piece.len as u64;
        // SAFETY: the piece is inside the copy, and the caller answers for its memory.
        unsafe {
            copy.local.start = piece.start.add(piece.len);
            self.post(owner, operation, piece, Holding::Copy(copy))
        }
    }

    #[inline]
    unsafe fn post(
        &mut self,
        owner: Owner,
        operation: Operation,
        local: Span,
        holding: Holding,
    ) -> Result<bool, String> {
        if self.room() == 0 {
            return Ok(false);
        }
        let entry = self.posted.vacant_entry();
        // SAFETY: the callers answer for the memory.
        let is_posted = unsafe { self.carrier.post(owner.peer, operation, local, entry.key() as Work) }?;
        if is_posted {
            entry.insert((owner, holding));
        }
        Ok(is_posted)
    }
}
