//! One reliable connection: its credits, and what its outstanding requests hold.

use std::collections::VecDeque;
use std::io;
use std::ptr::NonNull;

use rdma_sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_IMM};
use rdma_sys::*;

use super::device::Device;
use super::library::blank;
use super::queue_pair::{DEPTH, QueuePair};
use super::work::{Kind, Stamp, Work};
use crate::{Rank, Token};

/// The most packets on their way to a peer, or waiting in its receive queue.
pub const WINDOW: u32 = 64;
const _: () = assert!(WINDOW <= Stamp::MOST_CREDITS);
/// One inline send in this many is signalled, which frees the places of those before it.
const SIGNAL_EVERY: usize = 32;
/// The most reads and writes waiting for a place in the queue pair.
const WAITING_COPIES: usize = 64;

/// What a signalled request keeps in use.
#[derive(Clone, Copy)]
enum Holding {
    Nothing,
    Slot(u32),
    Transfer(Token),
    Goodbye,
}

/// What is left of a read or a write.
pub struct Copying {
    pub is_read: bool,
    pub local: u64,
    pub local_key: u32,
    pub remote: u64,
    pub remote_key: u32,
    pub len: usize,
    pub token: Token,
}

impl Copying {
    /// Takes off the first piece: its local span, and its place at the peer.
    fn split_off(&mut self, longest: u32) -> (ibv_sge, rdma_t) {
        let length = self.len.min(longest as usize) as u32;
        let span = ibv_sge { addr: self.local, length, lkey: self.local_key };
        let place = rdma_t { remote_addr: self.remote, rkey: self.remote_key };
        self.local += u64::from(length);
        self.remote += u64::from(length);
        self.len -= length as usize;
        (span, place)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Farewell {
    Unsaid,
    Due,
    Posted,
    Arrived,
}

pub struct Link {
    rank: Rank,
    peer: Rank,
    pub queue: QueuePair,
    pub longest_transfer: u32,
    /// The peer's end is known to be ready.
    pub open: bool,
    credits: u32,
    /// Packets taken from the peer and not yet reported to it.
    owed: u32,
    outstanding: usize,
    unsignalled: usize,
    /// For each signalled request: how many its completion frees, and what it holds.
    signalled: VecDeque<(usize, Holding)>,
    copies: VecDeque<Copying>,
    farewell: Farewell,
    heard_goodbye: bool,
    failed: bool,
}

impl Link {
    pub fn new(rank: Rank, peer: Rank, queue: QueuePair) -> Self {
        Self {
            rank,
            peer,
            queue,
            longest_transfer: 0,
            open: false,
            credits: WINDOW,
            owed: 0,
            outstanding: 0,
            unsignalled: 0,
            signalled: VecDeque::new(),
            copies: VecDeque::new(),
            farewell: Farewell::Unsaid,
            heard_goodbye: false,
            failed: false,
        }
    }

    /// The slot for the next packet, if one can go. It stays free until [`Link::commit`] needs it.
    #[inline]
    pub fn reserve(&self, device: &Device) -> Option<NonNull<u8>> {
        let slot = device.free_slots.last().filter(|_| self.credits > 0 && self.has_room(device))?;
        Some(device.send_slots.start(*slot as usize))
    }

    #[inline]
    pub fn commit(&mut self, device: &mut Device, len: usize) -> io::Result<()> {
        let slot = *device.free_slots.last().expect("a slot was reserved");
        let holding = if len <= self.queue.inline { Holding::Nothing } else { Holding::Slot(slot) };
        if let Holding::Slot(_) = holding {
            device.free_slots.pop();
        }
        self.credits -= 1;
        let span = device.send_slots.span(slot as usize, len);
        self.send(device, Kind::Packet, span, holding)
    }

    /// Says whether there was room.
    ///
    /// # Safety
    /// The local range stays registered until [`Link::complete`] returns the token.
    pub unsafe fn queue_copy(&mut self, copy: Copying) -> bool {
        let fits = self.copies.len() < WAITING_COPIES;
        self.copies.extend(fits.then_some(copy));
        fits
    }

    #[inline]
    pub fn receive(&mut self, stamp: Stamp) {
        self.open = true;
        self.credits += stamp.credits;
        self.owed += u32::from(stamp.kind == Kind::Packet);
        self.heard_goodbye |= stamp.kind == Kind::Goodbye;
    }

    /// Whether something waits for [`Link::catch_up`].
    #[inline]
    pub fn is_behind(&self) -> bool {
        !self.failed && (self.owes_credits() || !self.copies.is_empty() || self.farewell == Farewell::Due)
    }

    /// Posts what waited, as far as there is room.
    pub fn catch_up(&mut self, device: &mut Device) -> io::Result<()> {
        let empty = ibv_sge { addr: 0, length: 0, lkey: 0 };
        while self.is_behind() && self.has_room(device) {
            if self.owes_credits() {
                self.send(device, Kind::Credits, empty, Holding::Nothing)?;
            } else if let Some(copy) = self.copies.front_mut() {
                let mut request: ibv_send_wr = blank();
                request.opcode = if copy.is_read { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE };
                let span;
                (span, request.wr.rdma) = copy.split_off(self.longest_transfer);
                let holding = if copy.len == 0 { Holding::Transfer(copy.token) } else { Holding::Nothing };
                if copy.len == 0 {
                    self.copies.pop_front();
                }
                self.post(device, request, span, holding)?;
            } else {
                self.farewell = Farewell::Posted;
                self.send(device, Kind::Goodbye, empty, Holding::Goodbye)?;
            }
        }
        Ok(())
    }

    /// Accounts for the oldest signalled request. Returns its token if it ends a read or a write.
    #[inline]
    pub fn complete(&mut self, device: &mut Device) -> Option<Token> {
        let (count, holding) = self.signalled.pop_front()?;
        self.outstanding -= count;
        device.spare_sends += count;
        match holding {
            Holding::Nothing => {}
            Holding::Slot(slot) => device.free_slots.push(slot),
            Holding::Transfer(token) => return Some(token),
            Holding::Goodbye => self.farewell = Farewell::Arrived,
        }
        None
    }

    pub fn fail(&mut self) {
        self.failed = true;
    }

    /// Asks for a goodbye to follow all that was posted. Says whether both ends have had the other's.
    pub fn close(&mut self) -> bool {
        if self.open && self.farewell == Farewell::Unsaid {
            self.farewell = Farewell::Due;
        }
        !self.open || self.failed || self.farewell == Farewell::Arrived && self.heard_goodbye
    }

    #[inline]
    fn owes_credits(&self) -> bool {
        self.owed >= WINDOW / 2 && !self.heard_goodbye
    }

    #[inline]
    fn has_room(&self, device: &Device) -> bool {
        self.open && !self.failed && self.outstanding < DEPTH && device.spare_sends > 0
    }

    #[inline]
    fn send(&mut self, device: &mut Device, kind: Kind, span: ibv_sge, holding: Holding) -> io::Result<()> {
        let mut request: ibv_send_wr = blank();
        request.opcode = IBV_WR_SEND_WITH_IMM;
        let stamp = Stamp { from: self.rank, credits: std::mem::take(&mut self.owed), kind };
        request.imm_data_invalidated_rkey_union.imm_data = stamp.to_wire();
        if span.length > 0 && matches!(holding, Holding::Nothing) {
            request.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
        }
        self.post(device, request, span, holding)
    }

    #[inline]
    fn post(
        &mut self,
        device: &mut Device,
        mut request: ibv_send_wr,
        span: ibv_sge,
        holding: Holding,
    ) -> io::Result<()> {
        request.wr_id = Work::Send(self.peer).into();
        self.outstanding += 1;
        self.unsignalled += 1;
        device.spare_sends -= 1;
        if !matches!(holding, Holding::Nothing)
            || self.unsignalled == SIGNAL_EVERY
            || device.is_short_of_sends()
        {
            request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
            self.signalled.push_back((std::mem::take(&mut self.unsignalled), holding));
        }
        // SAFETY: the span is inline, or is held by this request or by the last piece of its transfer.
        unsafe { self.queue.post(request, span) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_is_split_at_the_limit() {
        let len = (5 << 30) + 1;
        let mut copy =
            Copying { is_read: true, local: 10, local_key: 1, remote: 20, remote_key: 2, len, token: 0 };
        let pieces = std::iter::from_fn(|| (copy.len > 0).then(|| copy.split_off(2 << 30)));
        let pieces: Vec<_> =
            pieces.map(|(span, place)| (span.addr - 10, place.remote_addr - 20, span.length)).collect();
        assert_eq!(pieces, [(0, 0, 2 << 30), (2 << 30, 2 << 30, 2 << 30), (4 << 30, 4 << 30, (1 << 30) + 1)]);
    }
}
