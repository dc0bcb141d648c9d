//! Puts packets and streams in the journal, and on the wire.

use std::ptr::NonNull;

use super::journal::{Record, span};
use super::note::Note;
use super::peer::{Peer, Stage};
use super::{ACK_EVERY, Carrier, Paths};
use crate::{Fabric, Label, Post, Rank, Token};

/// Past this much memory in all journals, acknowledgements are asked for and empty journals are freed.
pub const THRIFTY: usize = 4 << 20;
/// Past this much, only an empty journal grows, and by one packet.
const FULL: usize = 8 << 20;
/// Past this much, none does.
pub const MOST: usize = 9 << 20;
/// The most that waits for a peer's connection to open.
const BEFORE_OPENING: usize = 64 << 10;
/// On a fabric that streams, an acknowledgement of this much goes along with other traffic, at no cost.
const ACK_IN_PASSING: usize = 64 << 10;
/// Up to this length, copying a message costs less than a system call of its own.
const SHORT_STREAM: usize = 40 << 10;
/// A longer packet is not sent inline, so the fabric needs it in a slot of its own.
const LONGEST_INLINE: usize = 256;

/// A fabric's slot that is being filled.
pub struct Draft(NonNull<u8>);

// SAFETY: it lasts only from one call to the next, on one thread.
unsafe impl Send for Draft {}

impl Paths {
    /// A long packet is written to the fabric's own slot if possible, and copied to the journal once it has left.
    #[inline(always)]
    pub fn slot(&mut self, rank: Rank, len: usize) -> Option<NonNull<u8>> {
        self.draft = None;
        let Some(peer) = self.peers.if_known(rank) else { return self.make_slot(rank, len) };
        let Some(slot) = peer.express_slot(len) else { return self.make_slot(rank, len) };
        let carrier = &mut self.carriers[peer.current];
        if len > LONGEST_INLINE && carrier.leaves_slots_intact {
            self.draft = carrier.fabric.reserve(rank, len).map(Draft);
        }
        Some(self.draft.as_ref().map_or(slot, |draft| draft.0))
    }

    /// Sends the packet that has just been written to the slot.
    #[inline(always)]
    pub fn send(&mut self, rank: Rank, len: usize, more: bool) {
        let peer = self.peers.if_known(rank).expect("a slot was lent");
        let slot = peer.journal.slot(len).expect("a slot was lent");
        // SAFETY: the slot is the journal's, for this length, and a draft outlasts its commit.
        unsafe {
            peer.journal.keep(slot, len);
            if let Some(Draft(draft)) = self.draft.take() {
                self.carriers[peer.current].fabric.commit(rank, len, more);
                slot.copy_from_nonoverlapping(draft, len);
            } else if len > peer.express || !post_kept(peer, &mut self.carriers, rank, slot, len, more) {
                self.fall_behind(rank, len);
            }
        }
    }

    /// [`Paths::slot`] and [`Paths::send`] in one, if the packet can go straight to the fabric.
    #[inline(always)]
    pub fn send_now(&mut self, rank: Rank, len: usize, fill: impl FnOnce(NonNull<u8>)) -> bool {
        let Some(peer) = self.peers.if_known(rank) else { return false };
        let Some(slot) = peer.express_slot(len) else { return false };
        fill(slot);
        // SAFETY: the slot is the journal's, for this length.
        unsafe {
            peer.journal.keep(slot, len);
            if !post_kept(peer, &mut self.carriers, rank, slot, len, false) {
                self.fall_behind(rank, len);
            }
        }
        true
    }

    #[cold]
    fn fall_behind(&mut self, rank: Rank, len: usize) {
        let peer = self.peers.get(rank);
        if std::mem::take(&mut peer.express) > 0 {
            peer.sent = peer.journal.end() - span(len) as u64;
        }
        self.tend(rank);
    }

    /// Asks for the connection, if there is none. Says whether posts can go straight to it.
    pub(super) fn is_ready(&mut self, rank: Rank) -> bool {
        if self.peers.get(rank).express == 0 {
            self.want(rank);
            self.tend(rank);
        }
        self.peers.get(rank).express > 0
    }

    #[cold]
    fn make_slot(&mut self, rank: Rank, len: usize) -> Option<NonNull<u8>> {
        let ready = self.is_ready(rank);
        let memory = self.peers.totals.journal_memory;
        let peer = self.peers.get(rank);
        let allowance = if peer.stage == Stage::Queued { THRIFTY / 16 } else { THRIFTY };
        let may_wait = peer.stage != Stage::Up && peer.journal.len() < BEFORE_OPENING && memory < allowance;
        if !(ready || may_wait || peer.heard_bye) {
            return None;
        }
        peer.journal.slide();
        if peer.journal.slot(len).is_none() {
            let amply = memory < FULL && peer.journal.memory() < THRIFTY;
            if amply || peer.journal.is_empty() && memory < MOST {
                peer.journal.grow(len, amply);
            }
            self.peers.recount(rank);
            if self.peers.totals.journal_memory >= THRIFTY {
                self.economise(rank);
            }
        }
        self.peers.get(rank).journal.slot(len)
    }

    /// Has the next poll see to the memory of `rank`'s journal, and of a few others in turn.
    fn economise(&mut self, rank: Rank) {
        self.peers.stir(rank);
        for _ in 0..4 {
            self.thrift_hand = (self.thrift_hand + 1) % self.peers.known.len();
            self.peers.stir(self.peers.known[self.thrift_hand]);
        }
        self.has_chores = true;
    }

    /// # Safety
    /// As for [`Fabric::stream`].
    pub(super) unsafe fn post_stream(
        &mut self,
        rank: Rank,
        label: Label,
        data: NonNull<[u8]>,
        token: Token,
    ) -> Post {
        if data.is_empty() || self.peers.get(rank).heard_bye {
            return Post::Done;
        }
        if !self.is_ready(rank) {
            return Post::Retry;
        }
        let peer = self.peers.get(rank);
        // A program that waits for each send and hears nothing in between would have every one copied anyway.
        // As packets they need no wait, and so share system calls, until it is time to read acknowledgements.
        let one_way = peer.heard_at_stream.replace(peer.inflow.delivered) == Some(peer.inflow.delivered);
        if one_way
            && data.len() <= SHORT_STREAM
            && !peer.journal.has_loans()
            && peer.journal.len() < 2 * ACK_EVERY
        {
            return Post::Refused;
        }
        let fabric = &mut *self.carriers[peer.current].fabric;
        if peer.inflow.due >= peer.ack_in_passing {
            acknowledge_in_passing(peer, fabric, rank);
        }
        // SAFETY: the caller's token is held back until the fabric is done with `data`.
        let in_fabric = match unsafe { fabric.stream(rank, label, data, self.posts.next()) } {
            Post::Done => false,
            Post::Posted => true,
            other => return other,
        };
        peer.posts += usize::from(in_fabric);
        // SAFETY: and until the journal is.
        unsafe { peer.journal.lend(label, data, self.posts.add_stream(rank, token, in_fabric)) };
        self.peers.stir(rank);
        self.has_chores = true;
        Post::Posted
    }

    /// Posts what the peer is owed, as far as its fabric takes it. Returns whether anything went.
    pub(super) fn pump(&mut self, rank: Rank) -> bool {
        let thrifty = self.peers.totals.journal_memory >= THRIFTY;
        let peer = self.peers.get(rank);
        let fabric = &mut *self.carriers[peer.current].fabric;
        let mut moved = false;
        loop {
            if let Some(packet) = peer.queue.front() {
                if !fabric.send_copy(rank, packet, peer.queue.len() > 1) {
                    return moved;
                }
                peer.queue.pop_front();
            } else if peer.inflow.asked || peer.inflow.due >= ACK_EVERY {
                let position = peer.receipt();
                peer.say(Note::Ack(position));
            } else if self.closing && !peer.said_bye && (peer.is_caught_up() || peer.heard_bye) {
                peer.said_bye = true;
                peer.say(Note::Bye);
            } else if peer.stage != Stage::Up || peer.heard_bye {
                return moved;
            } else if !peer.is_caught_up() {
                if !replay(peer, fabric, rank) {
                    return moved;
                }
            } else if !(thrifty && peer.ask()) {
                let streams = peer.ways[peer.current].limits.is_some_and(|limits| limits.stream < usize::MAX);
                peer.ack_in_passing = if streams { ACK_IN_PASSING } else { usize::MAX };
                peer.express = longest_packet(peer);
                return moved;
            }
            moved = true;
        }
    }

    /// Gives the program its memory back without a round trip, if little enough is unacknowledged to copy.
    /// More than that is sure to be acknowledged unasked. By now the peer is reading, so the copy is hidden.
    pub(super) fn end_loans(&mut self, rank: Rank) {
        let affordable = self.peers.totals.journal_memory < FULL;
        let peer = self.peers.get(rank);
        if affordable && peer.posts == 0 && peer.journal.has_loans() && peer.journal.len() < ACK_EVERY {
            peer.journal.copy_loans(|post| self.posts.release(post));
        }
    }
}

/// Returns whether the fabric took the packet.
///
/// # Safety
/// It is the last that the peer's journal has kept.
#[inline(always)]
unsafe fn post_kept(
    peer: &mut Peer,
    carriers: &mut [Carrier],
    rank: Rank,
    slot: NonNull<u8>,
    len: usize,
    more: bool,
) -> bool {
    let fabric = &mut *carriers[peer.current].fabric;
    if peer.inflow.due >= peer.ack_in_passing {
        acknowledge_in_passing(peer, fabric, rank);
    }
    // SAFETY: a journal has a spare word after its last packet.
    unsafe { fabric.send_in_place(rank, NonNull::slice_from_raw_parts(slot, len), more) }
}

#[cold]
fn acknowledge_in_passing(peer: &mut Peer, fabric: &mut dyn Fabric, rank: Rank) {
    if fabric.send_copy(rank, &Note::Ack(peer.inflow.delivered).encode(), true) {
        peer.receipt();
    }
}

fn longest_packet(peer: &Peer) -> usize {
    peer.ways[peer.current].limits.map_or(0, |limits| limits.packet)
}

/// Posts or queues the journal's next record, in a form that any fabric carries. Returns `false` to retry.
fn replay(peer: &mut Peer, fabric: &mut dyn Fabric, rank: Rank) -> bool {
    if peer.sent < peer.journal.start() {
        peer.sent = peer.journal.start();
        peer.say(Note::Start { position: peer.sent, stamp: peer.stamp() });
        return true;
    }
    let longest = longest_packet(peer);
    match peer.journal.record(peer.sent) {
        Record::Packet(packet) => {
            let next = peer.sent + span(packet.len()) as u64;
            if packet.len() > longest {
                let heading = Note::Part(packet.len() as u64);
                peer.queue.extend(packet.chunks(longest).flat_map(|part| [heading.encode(), part.into()]));
            } else if !fabric.send_copy(rank, packet, next < peer.journal.end()) {
                return false;
            }
            peer.sent = next;
        }
        Record::Piece(Label { flow, offset }, bytes) => {
            let piece = &bytes[..bytes.len().min(longest)];
            peer.queue.extend([Note::Piece { offset, flow }.encode(), piece.into()]);
            peer.sent += piece.len() as u64;
        }
    }
    true
}
