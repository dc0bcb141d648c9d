//! One connection: the parcels that it sends and takes, and what waits to be posted.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::Carrier;
use super::meeting::{Door, Meeting};
use super::outlet::{Copying, HEADER, Outlet, Owner};
use super::reorder::{Reorder, Spares};
use crate::parcel::{self, Pace, Parcel, Trailer, Window};
use crate::{Rank, Sink};

/// The kinds of parcel. Only the first costs credit and has a place in the sequence.
const PACKETS: u8 = 1;
const CREDITS: u8 = 2;
const GOODBYE: u8 = 3;

/// Longer packets gain too little from sharing a parcel to wait for one.
const LONGEST_HELD: usize = 1 << 10;
/// The most reads and writes that wait or are under way.
const COPIES: usize = 16;
/// They are cut at this length, so that a slow one is not taken for a stalled one.
const LONGEST_PIECE: usize = 64 << 20;

/// A finished datagram that waits for the carrier.
#[derive(Clone, Copy)]
struct Queued {
    slot: u32,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Farewell {
    Unsaid,
    Due,
    Said,
}

pub struct Link {
    pub peer: Rank,
    pub meeting: Meeting,
    /// The longest parcel, and the longest read or write, that both ends allow.
    room: usize,
    pub longest_copy: usize,
    window: Window,
    pace: Pace,
    /// A parcel that later packets may join, and its slot.
    held: Option<(Parcel, u32)>,
    backlog: VecDeque<Queued>,
    reorder: Reorder,
    pub copies: VecDeque<Copying>,
    /// Those in `copies`, and those under way.
    pub unfinished_copies: usize,
    pub under_way: usize,
    pub farewell: Farewell,
    /// How many parcels the peer had sent when it said goodbye.
    goodbye_after: Option<u16>,
    pub is_listed: bool,
    /// Ticks since this rank dialled, until it has said that the peer is silent.
    pub unanswered: Option<u32>,
    /// Ticks for which the carrier has taken nothing although it has nothing of this link's.
    pub refused: u32,
    /// Ticks since any of the work under way has ended.
    pub stalled: u32,
}

pub fn longest_packet(ours: &Door, theirs: &Door) -> usize {
    (ours.datagram.min(theirs.datagram) as usize / 8 * 8).saturating_sub(HEADER + size_of::<Trailer>())
}

impl Link {
    pub fn new(peer: Rank, meeting: Meeting, [ours, theirs]: [&Door; 2], window: u8) -> Self {
        Self {
            peer,
            meeting,
            room: longest_packet(ours, theirs) + size_of::<Trailer>(),
            longest_copy: LONGEST_PIECE.min(ours.longest_copy.min(theirs.longest_copy) as usize),
            window: Window::new(window),
            pace: Pace::default(),
            held: None,
            backlog: VecDeque::new(),
            reorder: Reorder::default(),
            copies: VecDeque::new(),
            unfinished_copies: 0,
            under_way: 0,
            farewell: Farewell::Unsaid,
            goodbye_after: None,
            is_listed: false,
            unanswered: None,
            refused: 0,
            stalled: 0,
        }
    }

    #[inline]
    fn owner(&self) -> Owner {
        Owner { peer: self.peer, attempt: self.meeting.attempt }
    }

    #[inline]
    pub fn reserve<C: Carrier>(&mut self, outlet: &mut Outlet<C>, len: usize) -> Option<NonNull<u8>> {
        assert!(len + size_of::<Trailer>() <= self.room);
        if let Some((parcel, _)) = &self.held {
            if let place @ Some(_) = parcel.place(len, self.room) {
                return place;
            }
            self.release(outlet);
        }
        (self.window.has_credit() && self.meeting.is_open).then_some(())?;
        outlet.next_slot().map(|slot| outlet.body(slot))
    }

    /// Says whether something is left waiting.
    #[inline]
    pub fn commit<C: Carrier>(
        &mut self,
        outlet: &mut Outlet<C>,
        len: usize,
        polls: u32,
    ) -> Result<bool, String> {
        if let Some((parcel, _)) = &mut self.held {
            // SAFETY: a parcel is still held only if it has placed this packet.
            unsafe { parcel.add(len) };
            return Ok(true);
        }
        let slot = outlet.take_slot();
        // SAFETY: the packet was reserved at the start of this slot, and is no longer than fits.
        let parcel = unsafe { Parcel::new(outlet.body(slot), len) };
        if !(self.backlog.is_empty() && (self.pace.is_early(polls) || len > LONGEST_HELD)) {
            self.held = Some((parcel, slot));
            return self.continue_burst(outlet, len).map(|()| true);
        }
        let queued = self.seal(outlet, parcel, slot, PACKETS);
        self.window.count_sent();
        let sent = self.send(outlet, queued, false);
        if sent != Ok(true) {
            self.backlog.push_back(queued);
        }
        sent.map(|sent| !sent)
    }

    /// Decides whether the parcel just begun stays held.
    #[inline(never)]
    fn continue_burst<C: Carrier>(&mut self, outlet: &mut Outlet<C>, len: usize) -> Result<(), String> {
        if len > LONGEST_HELD {
            self.release(outlet);
        }
        if !self.backlog.is_empty() {
            return self.send_backlog(outlet);
        }
        let (mut pace, mut sent) = (std::mem::take(&mut self.pace), Ok(()));
        pace.post_unless_in_burst(|| {
            self.release(outlet);
            sent = self.send_backlog(outlet);
        });
        self.pace = pace;
        sent
    }

    #[inline]
    fn seal<C: Carrier>(&mut self, outlet: &Outlet<C>, parcel: Parcel, slot: u32, kind: u8) -> Queued {
        outlet.label(slot, self.meeting.session);
        Queued { slot, len: parcel.seal(&mut self.window, kind) }
    }

    /// Moves the held parcel to the backlog.
    fn release<C: Carrier>(&mut self, outlet: &Outlet<C>) {
        if let Some((parcel, slot)) = self.held.take() {
            let queued = self.seal(outlet, parcel, slot, PACKETS);
            self.window.count_sent();
            self.backlog.push_back(queued);
        }
    }

    /// Says whether there was a slot for it.
    fn queue_note<C: Carrier>(&mut self, outlet: &mut Outlet<C>, kind: u8) -> bool {
        let Some(slot) = outlet.next_slot().map(|_| outlet.take_slot()) else { return false };
        // SAFETY: the slot has just been taken, and has room for a trailer.
        let queued = self.seal(outlet, unsafe { Parcel::new(outlet.body(slot), 0) }, slot, kind);
        self.backlog.push_back(queued);
        true
    }

    #[cold]
    fn queue_greeting<C: Carrier>(&mut self, outlet: &mut Outlet<C>) {
        let Some(slot) = outlet.next_slot().map(|_| outlet.take_slot()) else { return };
        let greeting = self.meeting.greeting(&outlet.job, self.peer, &outlet.door);
        // SAFETY: the slot has just been taken, and a greeting is shorter than the shortest datagram allowed.
        unsafe { outlet.body(slot).as_ptr().copy_from(greeting.as_ptr(), greeting.len()) };
        outlet.label(slot, 0);
        self.backlog.push_back(Queued { slot, len: greeting.len() });
        self.meeting.owes_greeting = false;
    }

    #[inline]
    fn send<C: Carrier>(
        &mut self,
        outlet: &mut Outlet<C>,
        queued: Queued,
        more: bool,
    ) -> Result<bool, String> {
        let sent = outlet.send(self.owner(), queued.slot, queued.len, more)?;
        if sent {
            (self.under_way, self.refused) = (self.under_way + 1, 0);
        }
        Ok(sent)
    }

    fn send_backlog<C: Carrier>(&mut self, outlet: &mut Outlet<C>) -> Result<(), String> {
        while let Some(&first) = self.backlog.front()
            && self.send(outlet, first, self.backlog.len() > 1)?
        {
            self.backlog.pop_front();
        }
        Ok(())
    }

    /// Says whether there was room. The copy's local memory stays registered until its token is reported.
    pub fn queue_copy(&mut self, copy: Copying) -> bool {
        let fits = self.meeting.is_open && self.unfinished_copies < COPIES;
        if fits {
            self.copies.push_back(copy);
            self.unfinished_copies += 1;
        }
        fits
    }

    #[inline]
    pub fn has_heard_goodbye(&self) -> bool {
        self.goodbye_after == Some(self.window.taken)
    }

    #[inline]
    fn owes_credits(&self) -> bool {
        self.window.is_in_debt() && self.goodbye_after.is_none()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    #[inline]
    pub fn has_unposted(&self) -> bool {
        self.held.is_some() || !(self.backlog.is_empty() && self.copies.is_empty())
    }

    /// Whether something waits for [`Link::catch_up`], or for time to pass.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.has_unposted()
            || self.owes_credits()
            || self.meeting.owes_greeting
            || self.unanswered.is_some()
            || self.farewell == Farewell::Due
    }

    /// Posts what waited, as far as the carrier takes it.
    pub fn catch_up<C: Carrier>(&mut self, outlet: &mut Outlet<C>) -> Result<(), String> {
        if self.meeting.owes_greeting {
            self.queue_greeting(outlet);
        }
        self.release(outlet);
        if self.owes_credits() {
            self.queue_note(outlet, CREDITS);
        }
        // A goodbye waits for all else, so that having said it means that all else has arrived.
        let is_idle = self.under_way == 0 && !self.has_unposted();
        if self.farewell == Farewell::Due && is_idle && self.queue_note(outlet, GOODBYE) {
            self.farewell = Farewell::Said;
        }
        self.send_backlog(outlet)?;
        while let Some(&copy) = self.copies.front()
            // SAFETY: whoever queued the copy keeps its memory.
            && unsafe { outlet.copy(self.owner(), copy, self.longest_copy) }?
        {
            self.copies.pop_front();
            (self.under_way, self.refused) = (self.under_way + 1, 0);
        }
        Ok(())
    }

    /// Takes a parcel of this link's session. `None` if it is garbled.
    #[inline]
    pub fn receive(&mut self, whole: &[u8], spares: &mut Spares, sink: &mut dyn Sink) -> Option<()> {
        let (trailer, _) = parcel::open(whole)?;
        self.window.refund(trailer);
        let ahead = usize::from(trailer.sequence.wrapping_sub(self.window.taken));
        match trailer.kind {
            CREDITS => Some(()),
            GOODBYE => {
                self.goodbye_after = Some(trailer.sequence);
                Some(())
            }
            PACKETS if ahead < Window::SIZE => self.reorder.take(ahead, whole, spares, |whole| {
                let (trailer, contents) = parcel::open(whole)?;
                self.window.count_taken();
                parcel::unpack(trailer, contents, |packet| _ = sink.packet(self.peer, packet))
            }),
            _ => None,
        }
    }

    /// Gives back the slots of what was never posted. Returns the copies that were not.
    pub fn dissolve<C: Carrier>(mut self, outlet: &mut Outlet<C>) -> VecDeque<Copying> {
        self.release(outlet);
        self.backlog.iter().for_each(|queued| outlet.give_back(queued.slot));
        self.copies
    }
}
