//! Posting receives, and joining a receive to its message.

use weft_fabrics::{Network, Rank};

use super::peer::{OVERHEAD, Reply};
use super::wire::{self, Header};
use super::{Protocol, Source};
use crate::buffer::View;
use crate::matching::{Arrival, Body};
use crate::request::{State, Transit};
use crate::{ANY_TAG, Buffer, Class, Envelope, Error, Request, Result, Status};

impl Protocol {
    #[inline(always)]
    pub fn start_receive(
        &mut self,
        network: &mut Network,
        wanted: Envelope,
        buffer: Buffer,
    ) -> Result<Request> {
        if !self.unexpected.is_empty()
            && let Some(key) = self.unexpected.find(wanted)
        {
            return self.receive_unexpected(network, key, buffer);
        }
        let request = self.requests.create(State::Posted, wanted, buffer)?;
        self.posted.push(&mut self.requests.slots, request.index());
        Ok(request)
    }

    /// [`Protocol::start_receive`], for the case that calls no function.
    #[inline(always)]
    pub fn post_now(&mut self, wanted: Envelope, buffer: &Buffer) -> Option<Request> {
        if !self.unexpected.is_empty() || buffer.as_contiguous().is_none() {
            return None;
        }
        let request = self.requests.reuse(State::Posted, wanted, buffer.view().span)?;
        self.posted.push(&mut self.requests.slots, request.index());
        Some(request)
    }

    /// Receives a short message straight from a node peer's ring, if it is the next packet there within
    /// `spins` looks and no other receive or message could come between them. It then needs no request.
    #[inline(always)]
    pub fn receive_now<const TINY: bool>(
        &mut self,
        network: &mut Network,
        peer: Rank,
        wanted: Envelope,
        buffer: &Buffer,
        spins: u32,
    ) -> Option<Status> {
        if !self.posted.is_empty()
            || !self.unexpected.is_empty() && (TINY || self.unexpected.find(wanted).is_some())
        {
            return None;
        }
        let (mut got, mut len) = (wanted, 0);
        let taken = network.take_next::<TINY>(
            peer,
            spins,
            #[inline(always)]
            |packet| {
                let Some((envelope, payload)) = wire::parse::<Envelope>(packet) else { return false };
                // With a wildcard's own value left in, a header could pass for the envelope.
                let tag = if wanted.tag == ANY_TAG { envelope.tag.max(0) } else { wanted.tag };
                let fits = envelope == Envelope { tag, ..wanted }
                    && (payload.len() == buffer.len()
                        || payload.len() < buffer.len() && buffer.as_contiguous().is_some());
                if fits {
                    buffer.unpack(0, payload);
                    (got.tag, len) = (tag, payload.len());
                }
                fits
            },
        );
        taken.then_some(())?;
        self.peers.refund(peer, len);
        Some(Status::of(got, len))
    }

    /// The oldest waiting message that `wanted` matches.
    pub fn probe(&mut self, wanted: Envelope) -> Option<(usize, Status)> {
        let key = self.unexpected.find(wanted)?;
        let arrival = self.unexpected.get(key);
        Some((key, Status::of(arrival.envelope, arrival.len)))
    }

    /// Takes a waiting message out of matching.
    pub fn claim(&mut self, key: usize) -> Arrival {
        let arrival = self.unexpected.remove(key);
        if matches!(arrival.body, Body::Offer(_)) {
            self.absorbable.remove(&(arrival.len, key));
        }
        arrival
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, network: &mut Network, key: usize, buffer: Buffer) -> Result<Request> {
        // The request comes first, so that running out of them loses no message.
        let request = self.requests.create(State::Done, self.unexpected.get(key).envelope, Buffer::EMPTY)?;
        let arrival = self.claim(key);
        Ok(self.receive_arrival(network, request, arrival, buffer))
    }

    /// Receives a claimed message, using `unused` as its request unless it has one already.
    pub fn receive_arrival(
        &mut self,
        network: &mut Network,
        unused: Request,
        arrival: Arrival,
        buffer: Buffer,
    ) -> Request {
        let Arrival { envelope, peer, len, sender, mark, body } = arrival;
        let mut index = unused.index();
        if let Body::Eager(holder) | Body::Absorbed(holder) = body {
            self.requests.release(std::mem::replace(&mut index, holder));
            let received = len - self.requests.transit(holder).remaining;
            let mut spare = self.requests.extra(holder).spare.take().expect("a holder has its own memory");
            // SAFETY: the spare lives to the end of this block.
            unsafe { spare.buffer() }.slice(0, received).copy_to(&buffer);
        }
        let (span, scatter) = buffer.into_parts();
        self.requests.slot(index).span = span;
        if scatter.is_some() {
            self.requests.extra(index).scatter = scatter;
        }
        self.check_match(index, (peer, mark), envelope, len);
        match body {
            Body::Bytes(bytes) => {
                self.fill(index, peer, envelope, &bytes);
                sender.inspect(|&send| self.release_sender(peer, send, 0));
            }
            Body::Offer(source) => {
                self.match_offer(index, peer, envelope, len, sender.unwrap_or(Request::SENT), source)
            }
            Body::Eager(_) => self.match_eager(index, peer, envelope, len, sender),
            Body::Absorbed(_) => {
                self.fit(index, envelope, len);
                self.absorbed -= len + OVERHEAD;
            }
        }
        let request = self.requests.handle(index);
        if self.has_backlog() {
            self.hasten(network, peer);
        }
        request
    }

    /// Records what a receive has matched. Returns how many of the message's bytes it has room for.
    #[inline(always)]
    fn fit(&mut self, index: u32, envelope: Envelope, len: usize) -> usize {
        let slot = self.requests.slot(index);
        slot.envelope = envelope;
        if len > slot.span.len {
            return self.truncate(index, len);
        }
        if len < std::mem::replace(&mut slot.span.len, len) && slot.has_extra {
            self.require_whole_elements(index, len);
        }
        len
    }

    #[inline(never)]
    fn require_whole_elements(&mut self, index: u32, len: usize) {
        let Envelope { source, tag, .. } = self.requests.slot(index).envelope;
        let extra = self.requests.extra(index);
        if extra.scatter.as_ref().is_some_and(|scatter| scatter.splits_an_element(len)) {
            let message = format!(
                "a message of {len} bytes from rank {source} with tag {tag} ends inside an element of the \
                 receive's datatype, so it was sent as another type"
            );
            extra.error = Some(Error::new(Class::Type, message));
        }
    }

    #[cold]
    fn truncate(&mut self, index: u32, len: usize) -> usize {
        let slot = self.requests.slot(index);
        let (room, Envelope { source, tag, .. }) = (slot.span.len, slot.envelope);
        let message = format!(
            "a message of {len} bytes from rank {source} with tag {tag} is truncated: the buffer holds {room}"
        );
        self.requests.extra(index).error = Some(Error::new(Class::Truncate, message));
        room
    }

    /// Completes a receive with a message that came in one packet.
    #[inline(always)]
    pub(super) fn fill(&mut self, index: u32, peer: Rank, envelope: Envelope, payload: &[u8]) {
        let slot = self.requests.slot(index);
        if !slot.has_extra && payload.len() <= slot.span.len {
            (slot.envelope, slot.span.len, slot.state) = (envelope, payload.len(), State::Done);
            View { span: slot.span, scatter: None }.unpack(0, payload);
        } else {
            slot.envelope = envelope;
            self.fill_with_care(index, payload);
        }
        self.peers.refund(peer, payload.len());
    }

    #[inline(never)]
    fn fill_with_care(&mut self, index: u32, payload: &[u8]) {
        let envelope = self.requests.slot(index).envelope;
        let len = self.fit(index, envelope, payload.len());
        self.requests.view(index).unpack(0, &payload[..len]);
        self.requests.complete(index);
    }

    /// Makes a request wait for `remaining` bytes from `peer`, which come unasked if they are `eager`.
    pub(super) fn expect(&mut self, index: u32, peer: Rank, remaining: usize, eager: bool) {
        let invited = if eager { remaining } else { 0 };
        *self.requests.transit(index) = Transit { peer, remaining, invited, ..Transit::default() };
        self.requests.slot(index).state = State::Receiving;
        self.count_received(index, 0);
    }

    pub(super) fn match_eager(
        &mut self,
        index: u32,
        peer: Rank,
        envelope: Envelope,
        len: usize,
        sender: Option<Request>,
    ) {
        self.fit(index, envelope, len);
        self.peers.refund(peer, len);
        if let Some(sender) = sender {
            self.release_sender(peer, sender, 0);
        }
    }

    pub(super) fn match_offer(
        &mut self,
        receive: u32,
        peer: Rank,
        envelope: Envelope,
        len: usize,
        send: Request,
        source: Source,
    ) {
        let wanted = self.fit(receive, envelope, len);
        if wanted < len || len == 0 {
            self.release_sender(peer, send, len - wanted);
        }
        if wanted > 0 {
            self.peers.reply(peer, Reply::Accept { receive, send, source });
        }
        self.expect(receive, peer, wanted, false);
    }

    /// Tells a send that it is matched, and that `unwanted` of its bytes need not come.
    pub(super) fn release_sender(&mut self, peer: Rank, send: Request, unwanted: usize) {
        self.peers.reply(peer, Reply::Note(Header::new(wire::TAKEN, send, unwanted)));
    }

    pub(super) fn count_received(&mut self, index: u32, len: usize) {
        let transit = self.requests.transit(index);
        transit.remaining -= len;
        if transit.remaining == 0 {
            self.retire(index);
            self.requests.complete(index);
        }
    }
}
