//! Starting sends, and putting their envelopes on the wire in order.

use weft_fabrics::{Access, Limits, Network, Rank};

use super::peer::{Flow, Outgoing, Way, longest_single};
use super::wire::{self, Announcement, Header, Terms};
use super::{Mode, Protocol, pieces};
use crate::buffer::Spare;
use crate::request::{State, Transit};
use crate::{Buffer, Class, Envelope, Error, Request, Result, Status};

impl Protocol {
    /// Sends a short message in one packet, if nothing stands in its way. It then needs no request.
    /// With `TINY`, it must also fit [`wire::send_tiny`].
    #[inline(always)]
    pub fn send_now<const TINY: bool>(
        &mut self,
        network: &mut Network,
        rank: Rank,
        envelope: Envelope,
        buffer: &Buffer,
    ) -> bool {
        let len = buffer.len();
        let Some(peer) = self.peers.if_express(rank, len) else { return false };
        let sent = match TINY {
            true => wire::send_tiny(network, rank, envelope, buffer.view()),
            false => wire::send_with(network, rank, envelope, (buffer.view(), 0, len), false),
        };
        if sent {
            peer.charge(len);
        }
        sent
    }

    #[inline(never)]
    pub fn start_send(
        &mut self,
        network: &mut Network,
        peer: Rank,
        envelope: Envelope,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<Request> {
        if mode == Mode::Buffered {
            return self.start_buffered(network, peer, envelope, &buffer).map(|()| Request::SENT);
        }
        let request = self.queue_send(peer, envelope, buffer, mode)?;
        self.hasten(network, peer);
        Ok(request)
    }

    fn queue_send(&mut self, peer: Rank, envelope: Envelope, buffer: Buffer, mode: Mode) -> Result<Request> {
        let remaining = buffer.len();
        let request = self.requests.create(State::Queued, envelope, buffer)?;
        let in_burst = std::mem::replace(&mut self.sent_since_poll, true);
        *self.requests.transit(request.index()) =
            Transit { peer, mode, mark: self.mark, remaining, in_burst, ..Transit::default() };
        self.peers.enqueue(peer, Outgoing::Message(request.index()));
        Ok(request)
    }

    /// Posts one peer's answers and envelopes. Its flows wait for the next poll, so that a burst of calls
    /// tells the peer of all its work before this rank starts on any.
    pub(super) fn hasten(&mut self, network: &mut Network, peer: Rank) {
        // A failure to connect is met again, and reported, by the next poll.
        if let Ok(limits) = self.peers.connect(network, peer) {
            self.post_replies(network, peer);
            self.post_outgoing(network, peer, limits);
        }
        if self.peers.busy.len() == 1 || !self.retired.is_empty() {
            self.tidy(network);
        }
    }

    fn start_buffered(
        &mut self,
        network: &mut Network,
        peer: Rank,
        envelope: Envelope,
        buffer: &Buffer,
    ) -> Result<()> {
        let (len, free) = (buffer.len(), self.buffer_room.saturating_sub(self.buffered));
        if len > free {
            let room = self.buffer_room;
            let message =
                format!("a buffered send needs {len} bytes, and {free} of the {room} attached are free");
            return Err(Error::new(Class::Buffer, message));
        }
        if !self.send_now::<false>(network, peer, envelope, buffer) {
            self.start_copy(network, peer, envelope, buffer, Mode::Buffered, true).map(drop)?;
        }
        Ok(())
    }

    /// Sends a copy of `buffer`, which is free again at once.
    pub fn start_copy(
        &mut self,
        network: &mut Network,
        peer: Rank,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
        detached: bool,
    ) -> Result<Request> {
        let mut spare = Spare::copy_of(buffer)?;
        // SAFETY: the request owns the spare from here until it is released.
        let request = self.queue_send(peer, envelope, unsafe { spare.buffer() }, mode)?;
        if mode == Mode::Buffered {
            self.buffered += spare.len();
        }
        let extra = self.requests.extra(request.index());
        (extra.spare, extra.detached) = (Some(spare), detached);
        self.hasten(network, peer);
        Ok(request)
    }

    pub(super) fn post_outgoing(&mut self, network: &mut Network, rank: Rank, limits: Limits) -> bool {
        let mut moved = false;
        while let Some(next) = self.peers.get(rank).outgoing.pop_front() {
            let unsent = match next {
                Outgoing::Message(index) => {
                    (!self.post_message(network, rank, limits, index)).then_some(next)
                }
                Outgoing::Body(mut flow) => {
                    moved |= self.post_packets(network, rank, limits, &mut flow, usize::MAX);
                    (flow.offset < flow.end).then_some(Outgoing::Body(flow))
                }
                Outgoing::Note(len) => {
                    let left = self.post_note(network, rank, limits, len);
                    (left > 0).then_some(Outgoing::Note(left))
                }
                Outgoing::Cancel(request, envelope) => {
                    let header = Header::new(wire::CANCEL, request, 0);
                    let packet = Announcement { header, envelope, terms: Terms::new(0, None) };
                    (!wire::send(network, rank, packet, false)).then_some(next)
                }
            };
            if let Some(unsent) = unsent {
                self.peers.get(rank).outgoing.push_front(unsent);
                return moved;
            }
            moved = true;
        }
        self.peers.get(rank).express = longest_single(limits) + 1;
        moved
    }

    /// Sends a queued message, or its announcement. Returns `false` if it must be retried.
    fn post_message(&mut self, network: &mut Network, rank: Rank, limits: Limits, index: u32) -> bool {
        let envelope = self.requests.slot(index).envelope;
        let Transit { mode, mark, in_burst, .. } = *self.requests.transit(index);
        let view = self.requests.view(index);
        let (len, memory) = (view.span.len, view.whole());
        let limits = network.limits_for(rank, limits, memory, in_burst);
        let peer = self.peers.get(rank);
        let eager = len <= limits.eager && peer.has_credit_for(len);
        let awaits_match = !eager || mode == Mode::Synchronous;

        if !awaits_match && mark == 0 && len <= longest_single(limits) {
            let sent = wire::send_with(network, rank, envelope, (view, 0, len), false);
            if sent {
                peer.charge(len);
                self.finish_send(index);
            }
            return sent;
        }

        let grain = if len > limits.eager { network.fabric(rank).grain(rank) } else { None };
        let memory = memory.filter(|_| grain.is_none_or(|grain| len <= grain.piece));
        let in_pieces = memory.is_none() && grain.is_some_and(|grain| pieces::suits(view, grain));
        let header = Header::new(wire::ANNOUNCE, self.requests.handle(index), len);
        let transit = self.requests.transit(index);
        if let (Some(memory), None, true) = (memory, transit.region, len > limits.eager) {
            // SAFETY: the buffer lasts until the send completes, which retires the region.
            transit.region = unsafe { network.fabric(rank).expose(rank, memory, Access::Source) };
        }
        let flag = |flag, set| if set { flag } else { 0 };
        let flags = flag(wire::EAGER, eager)
            | flag(wire::AWAITS_MATCH, awaits_match)
            | flag(wire::IN_PIECES, in_pieces)
            | flag(wire::ABSORBABLE, mode == Mode::Standard)
            | u64::from(mark) << 32;
        let has_body = eager && len > 0;
        if !wire::send(
            network,
            rank,
            Announcement { header, envelope, terms: Terms::new(flags, transit.region) },
            has_body,
        ) {
            return false;
        }
        transit.offered = !eager;
        self.requests.slot(index).state = if awaits_match { State::Announced } else { State::Sending };
        if eager {
            peer.charge(len);
        }
        if has_body {
            let body =
                Flow { way: Way::Packets, local: index, remote: wire::EAGER_FLOW, offset: 0, end: len };
            peer.outgoing.push_front(Outgoing::Body(body));
        } else if !awaits_match {
            self.finish_send(index);
        }
        true
    }

    /// Counts bytes of a send as gone, and completes it if it waits for nothing else.
    pub(super) fn count_sent(&mut self, index: u32, len: usize) {
        let transit = self.requests.transit(index);
        transit.remaining -= len;
        if transit.remaining == 0 && self.requests.slot(index).state == State::Sending {
            self.finish_send(index);
        }
    }

    pub(super) fn finish_send(&mut self, index: u32) {
        self.retire(index);
        if self.requests.transit(index).mode == Mode::Buffered {
            self.buffered -= self.requests.slot(index).span.len;
        }
        let cancelled = self.requests.slot(index).has_extra && self.requests.peek_extra(index).cancelled;
        self.requests.complete_with(index, Status { cancelled, ..Status::EMPTY });
    }
}
