//! The messages of a job that is being checked, each with the mark of the call that sent it, and the checker's notes.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use weft_fabrics::shm::TINY_PACKET;
use weft_fabrics::{Limits, Network, PACKET_HEADER, Rank};

use super::peer::{Peers, Reply};
use super::wire::{self, Header};
use super::{Mode, Protocol};
use crate::buffer::SHORTEST_HANDED_OVER;
use crate::diagnose::check::{Checker, Mark};
use crate::matching::{Arrival, Body};
use crate::request::{Rare, State, Transit};
use crate::{ANY_TAG, Buffer, Envelope, Request, Result, Status};

#[derive(Clone, Copy)]
pub struct Marking {
    pub mark: Mark,
    pub awaits_match: bool,
    /// The sender's next call will be to receive from this peer, so an answer may bring the news of the match.
    pub expects_answer: bool,
}

/// What precedes the bytes of a [`wire::MARKED`] packet. It starts as a [`Header`] does.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    mark: Mark,
    /// A send in the other direction that is matched, or [`Request::SENT`].
    confirmed: u32,
    /// The send if it awaits its match, and perhaps [`EXPECTS_ANSWER`].
    send: u32,
    kind: wire::Kind,
    envelope: Envelope,
}

const EXPECTS_ANSWER: u32 = 1 << 31;

impl Head {
    fn send(&self) -> Option<Request> {
        Some(Request::from_bits(self.send)).filter(|&send| send != Request::SENT)
    }
}

impl Protocol {
    #[inline(always)]
    pub fn checker(&mut self) -> &mut Checker {
        self.checker_and_peers().0
    }

    #[inline(always)]
    pub fn checker_and_peers(&mut self) -> (&mut Checker, &mut Peers) {
        (self.checker.as_mut().expect("the checker has started"), &mut self.peers)
    }

    /// Sends a short message in one packet, if nothing stands in its way.
    #[inline(always)]
    pub fn send_marked_now(
        &mut self,
        network: &mut Network,
        (rank, envelope): (Rank, Envelope),
        buffer: &Buffer,
        Marking { mark, awaits_match, expects_answer }: Marking,
    ) -> Option<Request> {
        let (len, peer) = (buffer.len(), self.peers.if_express(rank, buffer.len() + PACKET_HEADER)?);
        let send = match awaits_match {
            true => self.requests.create(State::Announced, envelope, Buffer::EMPTY).ok()?,
            false => Request::SENT,
        };
        let confirmed = match peer.replies.back() {
            Some(&Reply::Note(Header { kind: wire::TAKEN, amount: 0, request })) => request,
            _ => Request::SENT.to_bits(),
        };
        let flag = if expects_answer { EXPECTS_ANSWER } else { 0 };
        let head = Head { mark, confirmed, send: send.to_bits() | flag, kind: wire::MARKED, envelope };
        // SAFETY: the fabric lends as many bytes as were asked for, and nothing else uses them.
        let fill = |slot: NonNull<u8>| unsafe {
            let payload = slot.add(size_of::<Head>());
            if len >= SHORTEST_HANDED_OVER {
                buffer.view().hand_over(0, payload.as_ptr(), len);
            } else {
                buffer
                    .pack(0, NonNull::slice_from_raw_parts(payload.cast::<MaybeUninit<u8>>(), len).as_mut());
            }
            slot.cast().write_unaligned(head);
        };
        let size = size_of::<Head>() + len;
        if !(size <= TINY_PACKET && network.send_tiny(rank, size, fill)
            || network.send(rank, size, false, fill))
        {
            awaits_match.then(|| self.requests.release(send.index()));
            return None;
        }
        peer.charge(len);
        if confirmed != Request::SENT.to_bits() {
            peer.replies.pop_back();
            self.peers.prune();
        }
        if awaits_match {
            *self.requests.transit(send.index()) = Transit { peer: rank, ..Transit::default() };
        }
        Some(send)
    }

    /// Starts a send that is announced with its mark. With `copies`, the buffer is free again at once.
    pub fn start_marked(
        &mut self,
        network: &mut Network,
        (peer, envelope): (Rank, Envelope),
        buffer: Buffer,
        (mode, mark): (Mode, Mark),
        copies: bool,
    ) -> Result<Request> {
        (self.mark, self.peers.get(peer).express) = (mark, 0);
        let request = match copies {
            true => self.start_copy(network, peer, envelope, &buffer, mode, false),
            false => self.start_send(network, peer, envelope, buffer, mode),
        };
        self.mark = 0;
        request
    }

    /// [`Protocol::receive_now`], for a marked message that confirms the send `owed`, which it then frees.
    #[inline(always)]
    pub fn receive_marked_now(
        &mut self,
        network: &mut Network,
        (peer, wanted): (Rank, Envelope),
        buffer: &Buffer,
        owed: Request,
        spins: u32,
    ) -> Option<(Status, Mark)> {
        if !self.posted.is_empty() || !self.unexpected.is_empty() && self.unexpected.find(wanted).is_some() {
            return None;
        }
        let mut taken = None;
        network.take_next::<false>(peer, spins, |packet| {
            taken = wire::parse::<Head>(packet).and_then(|(head, payload)| {
                let tag = if wanted.tag == ANY_TAG { head.envelope.tag } else { wanted.tag };
                let is_next = head.kind == wire::MARKED && head.confirmed == owed.to_bits();
                (is_next && head.envelope == Envelope { tag, ..wanted } && payload.len() <= buffer.len())
                    .then(|| {
                        buffer.unpack(0, payload);
                        (head, payload.len())
                    })
            });
            taken.is_some()
        });
        let (head, len) = taken?;
        if owed != Request::SENT {
            self.requests.release(owed.index());
        }
        self.peers.refund(peer, len);
        if let Some(send) = head.send() {
            self.release_sender(peer, send, 0);
            if head.send & EXPECTS_ANSWER == 0 {
                self.hasten(network, peer);
            }
        }
        Some((Status::of(head.envelope, len), head.mark))
    }

    /// Frees the send `owed`, if the next packet from a node peer only confirms it.
    pub fn take_confirmation_now(&mut self, network: &mut Network, peer: Rank, owed: Request) -> bool {
        let confirmation = Header::new(wire::TAKEN, owed, 0);
        let is_taken =
            network.take_next::<false>(peer, 0, |packet| packet == bytemuck::bytes_of(&confirmation));
        is_taken.then(|| self.requests.release(owed.index())).is_some()
    }

    /// Takes in a [`wire::MARKED`] packet, and answers as [`Protocol::obey`] does.
    #[inline(never)]
    pub(super) fn marked(&mut self, peer: Rank, packet: &[u8]) -> Option<bool> {
        let (head @ Head { envelope, mark, .. }, payload) = wire::parse(packet)?;
        (envelope.source >= 0 && envelope.tag >= 0).then_some(())?;
        if head.confirmed != Request::SENT.to_bits() {
            let index = self.answered(peer, Request::from_bits(head.confirmed), 0)?;
            self.count_sent(index, 0);
        }
        let (len, sender) = (payload.len(), head.send());
        match self.posted.take(&mut self.requests.slots, envelope) {
            Some(index) => {
                self.check_match(index, (peer, mark), envelope, len);
                self.fill(index, peer, envelope, payload);
                sender.inspect(|&send| self.release_sender(peer, send, 0));
            }
            None => {
                _ = self.unexpected.push(Arrival {
                    envelope,
                    peer,
                    len,
                    sender,
                    mark,
                    body: Body::Bytes(payload.into()),
                })
            }
        }
        Some(!self.posted.is_empty())
    }

    /// Precedes the joining of a message to the receive `index`, whose span is still its whole buffer.
    #[inline(always)]
    pub(super) fn check_match(&mut self, index: u32, sender: (Rank, Mark), envelope: Envelope, len: usize) {
        if let Some(checker) = self.checker.as_mut().filter(|_| sender.1 != 0) {
            checker.matched(sender, index, envelope, [len, self.requests.slot(index).span.len]);
        }
    }

    /// Visits each marked message that has no receive, with its key unless a matched probe has claimed it.
    pub fn visit_marked(&mut self, mut visit: impl FnMut(Option<usize>, &mut Arrival)) {
        let mut visit = |key, arrival: &mut Arrival| (arrival.mark != 0).then(|| visit(key, arrival));
        self.unexpected.iter_mut().for_each(|(key, arrival)| _ = visit(Some(key), arrival));
        for index in 1..self.requests.slots.len() as u32 {
            if self.requests.slot(index).has_extra
                && let Some(Rare::Message(arrival)) = self.requests.extra(index).rare.as_deref_mut()
            {
                visit(None, arrival);
            }
        }
    }

    /// Treats the messages with a mark as if their sends were standard. Returns those whose sends were waiting.
    pub fn stop_holding(&mut self, peer: Rank, mark: Mark) -> Vec<(Envelope, usize)> {
        let (mut waiting, mut sends, mut offers) = (Vec::new(), Vec::new(), Vec::new());
        self.visit_marked(|key, arrival| {
            if (arrival.peer, arrival.mark) == (peer, mark) && arrival.sender.is_some() {
                waiting.push((arrival.envelope, arrival.len));
                match arrival.body {
                    Body::Offer(_) => offers.extend(key.map(|key| (arrival.len, key))),
                    _ => sends.extend(arrival.sender.take()),
                }
            }
        });
        self.absorbable.extend(offers);
        sends.into_iter().for_each(|send| self.release_sender(peer, send, 0));
        waiting
    }

    /// Sends the `left` bytes of a note, as far as the fabric takes them. Returns how many are still left.
    #[cold]
    pub(super) fn post_note(
        &mut self,
        network: &mut Network,
        rank: Rank,
        limits: Limits,
        mut left: usize,
    ) -> usize {
        let unsent = self.checker().mail.unsent.entry(rank).or_default();
        while left > 0 {
            let len = left.min(unsent.as_slices().0.len()).min(limits.packet - PACKET_HEADER);
            // SAFETY: the bytes are copied before the queue changes.
            let bytes = unsafe { Buffer::reading(&unsent.as_slices().0[..len]) };
            let header = Header::new(wire::NOTE, Request::SENT, left - len);
            if !wire::send_with(network, rank, header, (bytes.view(), 0, len), false) {
                break;
            }
            unsent.drain(..len);
            left -= len;
        }
        left
    }
}
