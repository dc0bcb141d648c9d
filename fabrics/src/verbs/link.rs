//! One reliable connection, and the parcels that leave on it.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rdma_sys::ibv_wr_opcode::{IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_IMM};
use rdma_sys::*;

use super::address::Pairing;
use super::copies::Copies;
use super::library::blank;
use super::meeting::Meeting;
use super::memory::SLOT;
use super::rail::Rail;
use super::ring::{self, Grant, Ring};
use super::sends::{Holding, Sends};
use super::work::LinkId;
use crate::parcel::{Pace, Parcel, Window};

/// What a parcel holds. All but the first are notes, which cost no credit and never use a ring.
pub const PACKETS: u8 = 1;
/// Nothing but the credits in its trailer.
pub const CREDITS: u8 = 2;
/// A [`Grant`].
pub const GRANT: u8 = 3;
/// Asks the receiver to stop writing to the sender's ring.
pub const WITHDRAW: u8 = 4;
/// Follows the last write to a ring.
pub const WITHDRAWN: u8 = 5;
/// Also follows the last write to a ring.
pub const GOODBYE: u8 = 6;

/// A longer packet gains nothing from waiting for company.
const LONGEST_HELD: usize = SLOT / 2 - 32;
/// A goodbye is repeated, since only a send finds out that the peer has left without one.
pub const GOODBYE_EVERY: Duration = Duration::from_secs(1);

/// What a link needs after a packet: a poll posts one that is held, and notices a failure.
pub enum Need {
    Nothing,
    NextPoll,
    PollSoon,
}

/// The queue pair is dropped before the ring, which the peer may be writing.
pub struct Link {
    pub sends: Sends,
    pub pairing: Pairing,
    /// The peer's end is known to be ready.
    pub open: bool,
    pub window: Window,
    /// What the peer calls this connection, in network order.
    name_there: u32,
    /// A parcel that is held, and its slot. It has its place in the queue, and a credit is kept for it.
    filling: Option<(Parcel, u32)>,
    pace: Pace,
    /// The held parcel waits for a poll, and not only for the next packet.
    in_burst: bool,
    /// The peer's ring.
    pub grant: Option<Grant>,
    pub ring: Option<Ring>,
    /// Short parcels that have come since this rank last slept, and its count of sleeps then.
    pub heat: (u32, u32),
    pub copies: Copies,
    /// The kinds of the notes that wait for room.
    pub notes: VecDeque<u8>,
    pub said_goodbye: Option<Instant>,
    /// The [`Sends::mark`] of the first goodbye. Notes after it may find the peer gone.
    goodbye_mark: Option<u64>,
    pub heard_goodbye: bool,
    /// It is on the list of links that the next poll attends to.
    pub listed: bool,
    pub serial: u32,
    pub meeting: Meeting,
}

impl Link {
    pub fn new(name_there: LinkId, serial: u32, pairing: Pairing, sends: Sends, meeting: Meeting) -> Self {
        Self {
            sends,
            pairing,
            open: false,
            window: Window::default(),
            name_there: name_there.0.to_be(),
            filling: None,
            pace: Pace::default(),
            in_burst: false,
            grant: None,
            ring: None,
            heat: (0, 0),
            copies: Copies::default(),
            notes: VecDeque::new(),
            said_goodbye: None,
            goodbye_mark: None,
            heard_goodbye: false,
            listed: false,
            serial,
            meeting,
        }
    }

    #[inline(always)]
    pub fn rail(&self) -> usize {
        self.pairing.ours.into()
    }

    /// The place for the next packet, if one can go. A fresh slot stays free until [`Link::commit`] needs it.
    #[inline(always)]
    pub fn reserve(&mut self, rail: &mut Rail, len: usize) -> Option<NonNull<u8>> {
        if let Some((parcel, _)) = &self.filling {
            if let Some(place) = parcel.place(len, SLOT) {
                return Some(place);
            }
            self.post_held(rail);
        }
        let slot = self.sends.next_slot(rail).filter(|_| self.open && self.window.has_credit())?;
        Some(rail.send_slots.at(slot as usize))
    }

    /// # Safety
    /// [`Link::reserve`] has just given a place for `len` bytes, and they are written.
    #[inline(always)]
    pub unsafe fn commit(&mut self, rail: &mut Rail, len: usize, more: bool, polls: u32) -> Need {
        let is_short = len <= LONGEST_HELD;
        if !is_short {
            self.pace.end_burst();
        }
        if let Some((parcel, _)) = &mut self.filling {
            // SAFETY: the place was in this parcel.
            unsafe { parcel.add(len) };
            if is_short && (more || self.in_burst) {
                return Need::Nothing;
            }
            let leaves = !is_short || self.pace.is_early(polls);
            return self.post_or_hold(rail, leaves);
        }
        let slot = *rail.free_slots.last().expect("a slot was reserved");
        // SAFETY: the place was the start of this slot, which is longer than any packet and its trailer.
        let parcel = unsafe { Parcel::new(rail.send_slots.at(slot as usize), len) };
        self.sends.take_place(rail);
        if !is_short || !more && self.pace.is_early(polls) {
            return if self.post(rail, parcel, slot, PACKETS, false) {
                Need::Nothing
            } else {
                Need::PollSoon
            };
        }
        self.sends.take_slot(rail);
        self.filling = Some((parcel, slot));
        if more { Need::NextPoll } else { self.post_or_hold(rail, false) }
    }

    #[inline(never)]
    fn post_or_hold(&mut self, rail: &mut Rail, leaves: bool) -> Need {
        if leaves {
            self.post_held(rail);
        } else {
            let mut pace = std::mem::take(&mut self.pace);
            self.in_burst = !pace.post_unless_in_burst(|| self.post_held(rail));
            self.pace = pace;
        }
        if self.in_burst || self.sends.failure.is_some() { Need::PollSoon } else { Need::Nothing }
    }

    #[inline(never)]
    fn post_held(&mut self, rail: &mut Rail) {
        self.in_burst = false;
        if let Some((parcel, slot)) = self.filling.take() {
            self.post(rail, parcel, slot, PACKETS, true);
        }
    }

    /// Whether something waits for [`Link::catch_up`], or for its failure to be noticed.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.window.is_in_debt()
            || self.filling.is_some()
            || !self.notes.is_empty()
            || self.copies.is_waiting()
            || self.sends.failure.is_some()
    }

    /// Posts what is held, and what waited as far as there is room.
    pub fn catch_up(&mut self, rail: &mut Rail) {
        self.post_held(rail);
        while let Some(slot) = self.sends.next_slot(rail)
            && let Some(kind) = self.notes.pop_front().or(self.window.is_in_debt().then_some(CREDITS))
        {
            if kind == GRANT && self.ring.is_none() {
                continue;
            }
            let grant = self.ring.as_ref().filter(|_| kind == GRANT).map(Ring::grant);
            let contents = grant.as_ref().map_or(&[][..], bytemuck::bytes_of);
            let start = rail.send_slots.at(slot as usize);
            // SAFETY: the slot is free, and far longer than a note.
            let parcel = unsafe {
                start.as_ptr().copy_from_nonoverlapping(contents.as_ptr(), contents.len());
                Parcel::new(start, contents.len())
            };
            self.sends.take_place(rail);
            self.post(rail, parcel, slot, kind, false);
            if kind == GOODBYE {
                self.goodbye_mark.get_or_insert(self.sends.mark());
            }
        }
        if self.open {
            self.copies.post(&mut self.sends, rail);
        }
    }

    /// Asks for a goodbye to follow all that was posted. Says whether both ends have had the other's.
    pub fn close(&mut self) -> bool {
        let has_arrived = self.goodbye_mark.is_some_and(|mark| self.sends.completed >= mark);
        if !self.open || has_arrived && self.heard_goodbye {
            return true;
        }
        if self.said_goodbye.is_none_or(|when| has_arrived && when.elapsed() >= GOODBYE_EVERY)
            && !self.notes.contains(&GOODBYE)
        {
            self.said_goodbye = Some(Instant::now());
            self.grant = None;
            self.notes.push_back(GOODBYE);
        }
        false
    }

    /// Destroys the connection, and gives back what it held.
    pub fn end(mut self, rail: &mut Rail) {
        if let Some((_, slot)) = self.filling {
            self.sends.free_slot(rail, slot);
        }
        self.sends.end(rail);
    }

    /// Posts a parcel that has its place in the queue. Returns whether the device took it.
    #[inline(always)]
    fn post(&mut self, rail: &mut Rail, parcel: Parcel, slot: u32, kind: u8, slot_is_taken: bool) -> bool {
        let len = parcel.seal(&mut self.window, kind);
        let mut span = rail.send_slots.span(slot as usize, len);
        let is_inline = len <= self.sends.queue.inline;
        match (is_inline, slot_is_taken) {
            (true, true) => self.sends.free_slot(rail, slot),
            (false, false) => self.sends.take_slot(rail),
            _ => {}
        }
        let mut request = self.request(&mut span, kind, is_inline);
        if kind == PACKETS {
            self.window.count_sent();
        }
        let holding = if is_inline { Holding::Nothing } else { Holding::Slot(slot) };
        self.sends.enlist(rail, &mut request, holding, kind == GOODBYE);
        // SAFETY: the span is inline, or its slot is held by this request.
        unsafe { self.sends.post(&raw mut request) }
    }

    /// Posts a packet inline from where it lies, if it may leave at once. Says whether the device took it.
    ///
    /// # Safety
    /// As for [`crate::Fabric::send_in_place`].
    #[inline(always)]
    pub unsafe fn post_in_place(
        &mut self,
        rail: &mut Rail,
        packet: NonNull<[u8]>,
        polls: u32,
    ) -> Option<bool> {
        // SAFETY: the caller lends the room for a trailer.
        let parcel = unsafe { Parcel::new(packet.cast(), packet.len()) };
        let may_leave = parcel.sealed_len() <= self.sends.queue.inline
            && self.open
            && self.filling.is_none()
            && self.window.has_credit()
            && self.sends.has_room_unsignalled(rail)
            && self.pace.would_be_early(polls);
        may_leave.then_some(())?;
        let length = parcel.seal(&mut self.window, PACKETS) as u32;
        let mut span = ibv_sge { addr: packet.addr().get() as u64, length, lkey: 0 };
        let mut request = self.request(&mut span, PACKETS, true);
        // SAFETY: the span is readable, and inline.
        let is_posted = unsafe { self.sends.post_unsignalled(rail, &mut request) };
        self.window.count_sent();
        self.pace.is_early(polls);
        Some(is_posted)
    }

    /// The request for a sealed parcel. It points to `span`.
    #[inline(always)]
    fn request(&self, span: &mut ibv_sge, kind: u8, is_inline: bool) -> ibv_send_wr {
        let (mut request, len): (ibv_send_wr, _) = (blank(), span.length as usize);
        (request.sg_list, request.num_sge) = (span, 1);
        match self.grant {
            Some(grant) if kind == PACKETS && len <= ring::CELL => {
                request.opcode = IBV_WR_RDMA_WRITE;
                request.wr.rdma = grant.place(self.window.sent, len);
            }
            _ => {
                request.opcode = IBV_WR_SEND_WITH_IMM;
                request.imm_data_invalidated_rkey_union.imm_data = self.name_there;
            }
        }
        if is_inline {
            request.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
        }
        request
    }
}
