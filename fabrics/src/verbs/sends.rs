//! A connection's send queue: which requests are signalled, and what each keeps in use.

use std::collections::VecDeque;
use std::io;

use rdma_sys::*;

use super::queue_pair::{DEPTH, QueuePair};
use super::rail::Rail;
use super::work::Work;

/// One request in this many is signalled, which frees the places of those before it.
const SIGNAL_EVERY: usize = DEPTH / 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    Nothing,
    Slot(u32),
    /// The memory of this many reads or writes.
    Copies(u32),
}

pub struct Sends {
    pub queue: QueuePair,
    name: u64,
    /// Places taken, some perhaps for requests that are not yet posted.
    outstanding: usize,
    unsignalled: usize,
    /// For each signalled request: how many places its completion frees, and what it holds.
    signalled: VecDeque<(usize, Holding)>,
    /// How many signalled requests have completed.
    pub completed: u64,
    /// How many of the rail's send slots are in use for this queue.
    slots: usize,
    /// The first post that was refused.
    pub failure: Option<io::Error>,
}

impl Sends {
    pub fn new(queue: QueuePair, name: Work) -> Self {
        let (name, signalled) = (name.into(), VecDeque::with_capacity(DEPTH));
        Self { queue, name, outstanding: 0, unsignalled: 0, signalled, completed: 0, slots: 0, failure: None }
    }

    #[inline(always)]
    pub fn has_room(&self, rail: &Rail) -> bool {
        self.outstanding < DEPTH && rail.spare_sends > 0
    }

    /// Whether there is room for a request that holds nothing, and it need not be signalled.
    #[inline(always)]
    pub fn has_room_unsignalled(&self, rail: &Rail) -> bool {
        self.outstanding < DEPTH && self.unsignalled < SIGNAL_EVERY - 1 && rail.spare_sends > rail.few_sends
    }

    /// The slot that [`Sends::take_slot`] would give. A queue never gets more than it leaves free, so a
    /// peer that has stopped receiving cannot hold up the others.
    #[inline(always)]
    pub fn next_slot(&self, rail: &Rail) -> Option<u32> {
        rail.free_slots.last().copied().filter(|_| self.slots < rail.free_slots.len() && self.has_room(rail))
    }

    #[inline(always)]
    pub fn take_slot(&mut self, rail: &mut Rail) {
        self.slots += 1;
        rail.free_slots.pop();
    }

    pub fn free_slot(&mut self, rail: &mut Rail, slot: u32) {
        self.slots -= 1;
        rail.free_slots.push(slot);
    }

    #[inline(always)]
    pub fn take_place(&mut self, rail: &mut Rail) {
        self.outstanding += 1;
        rail.spare_sends -= 1;
    }

    /// Names a request that has its place, and signals it if it must be or is `wanted` to be.
    #[inline(always)]
    pub fn enlist(&mut self, rail: &Rail, request: &mut ibv_send_wr, holding: Holding, wanted: bool) {
        request.wr_id = self.name;
        self.unsignalled += 1;
        if wanted
            || holding != Holding::Nothing
            || self.unsignalled == SIGNAL_EVERY
            || rail.spare_sends < rail.few_sends
        {
            request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
            self.signalled.push_back((std::mem::take(&mut self.unsignalled), holding));
        }
    }

    /// Returns whether the device took the requests.
    ///
    /// # Safety
    /// As for [`QueuePair::post`].
    #[inline(always)]
    pub unsafe fn post(&mut self, first: *mut ibv_send_wr) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { self.queue.post(first) }.map_err(|error| _ = self.failure.get_or_insert(error)).is_ok()
    }

    /// Posts after [`Sends::has_room_unsignalled`], and does the counting once the request is on its way.
    ///
    /// # Safety
    /// The request is inline, and its span is readable.
    #[inline(always)]
    pub unsafe fn post_unsignalled(&mut self, rail: &mut Rail, request: &mut ibv_send_wr) -> bool {
        request.wr_id = self.name;
        // SAFETY: promised by the caller.
        let is_posted = unsafe { self.post(request) };
        self.take_place(rail);
        self.unsignalled += 1;
        is_posted
    }

    /// Accounts for the oldest signalled request. Returns how many reads or writes it ends.
    #[inline]
    pub fn complete(&mut self, rail: &mut Rail) -> u32 {
        let Some((places, holding)) = self.signalled.pop_front() else { return 0 };
        self.completed += 1;
        self.outstanding -= places;
        rail.spare_sends += places;
        match holding {
            Holding::Nothing => {}
            Holding::Slot(slot) => self.free_slot(rail, slot),
            Holding::Copies(count) => return count,
        }
        0
    }

    /// What `completed` will be once the latest signalled request has reached the peer's device.
    pub fn mark(&self) -> u64 {
        self.completed + self.signalled.len() as u64
    }

    /// Destroys the queue pair, and gives back what its requests held.
    pub fn end(self, rail: &mut Rail) {
        self.queue.end(rail);
        rail.spare_sends += self.outstanding;
        for (_, holding) in self.signalled {
            if let Holding::Slot(slot) = holding {
                rail.free_slots.push(slot);
            }
        }
    }
}
