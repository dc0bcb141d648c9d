//! What to do with each packet. Nothing here posts: answers are queued until the poll is over.

use std::ptr::NonNull;

use weft_fabrics::{Fault, Label, Rank, Sink, Token};

use super::Protocol;
use super::peer::{Flow, MOST_CREDIT, Way};
use super::wire::{self, Announcement, Header, Pull};
use crate::buffer::View;
use crate::matching::{Arrival, Body};
use crate::request::State;
use crate::{Envelope, Request};

/// A shorter run is not worth a system call of its own.
const SHORTEST_LANDING: usize = 2048;

impl Sink for Protocol {
    #[inline(always)]
    fn packet(&mut self, peer: Rank, bytes: &[u8]) -> bool {
        if let Some((envelope, payload)) = wire::parse::<Envelope>(bytes)
            && envelope.tag >= 0
            && let Some(slot) = self.posted.take_oldest(&mut self.requests.slots, envelope, |slot| {
                !slot.has_extra && payload.len() <= slot.span.len
            })
        {
            (slot.span.len, slot.state) = (payload.len(), State::Done);
            View { span: slot.span, scatter: None }.unpack(0, payload);
            self.peers.refund(peer, payload.len());
            return self.expects_more();
        }
        self.sort(peer, bytes)
    }

    fn piece(&mut self, peer: Rank, label: Label, bytes: &[u8]) {
        let stored = self.store(peer, label, bytes);
        self.require(peer, stored);
    }

    fn landing(&mut self, peer: Rank, label: Label) -> Option<NonNull<[u8]>> {
        let index = self.receiver(peer, label.flow, 1)?;
        self.requests.view(index).run(label.offset as usize, usize::MAX, SHORTEST_LANDING)
    }

    fn landed(&mut self, peer: Rank, label: Label, len: usize) {
        let counted = self.receiver(peer, label.flow, len).map(|index| self.count_delivered(index, len));
        self.require(peer, counted);
    }

    fn completed(&mut self, token: Token) {
        if self.end_window_post(token, true) {
            return;
        }
        let (peer, flow) = self.in_flight.remove(token as usize);
        self.finish_flow(peer, flow);
    }

    /// Posted again, the flow is refused, and so goes in packets.
    fn failed(&mut self, token: Token) {
        if self.end_window_post(token, false) {
            return;
        }
        let (peer, flow) = self.in_flight.remove(token as usize);
        self.peers.engage(peer).flows.push_back(flow);
    }

    fn rerouted(&mut self, peer: Rank) {
        let peer = self.peers.get(peer);
        (peer.limits, peer.express) = (None, 0);
    }
}

impl Protocol {
    /// Once the last receive is matched, later messages are better left where they are: theirs may be
    /// posted before the next poll, which saves a copy.
    #[inline(always)]
    fn expects_more(&self) -> bool {
        !self.posted.is_empty()
    }

    #[inline(never)]
    fn sort(&mut self, peer: Rank, bytes: &[u8]) -> bool {
        match wire::parse::<Envelope>(bytes) {
            Some((envelope, payload)) if envelope.tag >= 0 => {
                match self.posted.take(&mut self.requests.slots, envelope) {
                    Some(index) => self.fill(index, peer, envelope, payload),
                    None => return self.keep(peer, bytes),
                }
                self.expects_more()
            }
            _ => self.control(peer, bytes),
        }
    }

    /// Keeps a short message that has no receive yet. The peer's next ones are better left where they are,
    /// since their receives may be posted before the next poll.
    #[inline(never)]
    fn keep(&mut self, peer: Rank, packet: &[u8]) -> bool {
        let Some((envelope, payload)) = wire::parse::<Envelope>(packet) else { return false };
        let body = Body::Bytes(payload.into());
        self.unexpected.push(Arrival { envelope, peer, len: payload.len(), sender: None, mark: 0, body });
        false
    }

    #[inline(never)]
    fn control(&mut self, peer: Rank, bytes: &[u8]) -> bool {
        let go_on = self.obey(peer, bytes);
        self.require(peer, go_on).unwrap_or(false)
    }

    pub fn require<T>(&mut self, peer: Rank, outcome: Option<T>) -> Option<T> {
        if outcome.is_none() && self.fault.is_none() {
            self.fault = Some(Fault::nonsense(peer));
        }
        outcome
    }

    /// Returns whether to go on with the peer's packets, or `None` if this one is malformed.
    fn obey(&mut self, peer: Rank, bytes: &[u8]) -> Option<bool> {
        let (header, payload) = wire::parse::<Header>(bytes)?;
        let amount = usize::try_from(header.amount).ok()?;
        match header.kind {
            wire::DATA => {
                let finished =
                    self.store(peer, Label { flow: header.request, offset: header.amount }, payload)?;
                return Some(!finished || header.request != wire::EAGER_FLOW || self.expects_more());
            }
            wire::ANNOUNCE => return self.announced(peer, wire::parse(bytes)?.0),
            wire::PULL => self.pulled(peer, wire::parse(bytes)?.0)?,
            wire::FETCH => self.fetch(peer, wire::parse(bytes)?.0)?,
            wire::WRITTEN => {
                let index = self.receiver(peer, header.request, amount)?;
                self.count_delivered(index, amount);
            }
            wire::TAKEN => {
                let index = self.answered(peer, header.request(), amount)?;
                self.count_sent(index, amount);
            }
            wire::CREDIT => {
                let credit = &mut self.peers.get(peer).credit;
                *credit = credit.checked_add(amount)?;
            }
            wire::CANCEL => self.withdraw(peer, wire::parse(bytes)?.0),
            wire::CANCELLED => {
                self.requests.find(header.request()).filter(|slot| slot.state == State::Announced)?;
                let index = self.answered(peer, header.request(), 0)?;
                self.withdrawn(index);
            }
            wire::ORDERS | wire::ANSWERS => return self.pass_to_window(peer, bytes),
            wire::WAVE => self.mailbox.deliver(peer, bytes),
            wire::MARKED => return self.marked(peer, bytes),
            wire::NOTE => self.hear(peer, payload, amount)?,
            _ => return None,
        }
        Some(true)
    }

    /// The receive that `flow` names, if it awaits at least `len` bytes from `peer`.
    #[inline]
    fn receiver(&mut self, peer: Rank, flow: u32, len: usize) -> Option<u32> {
        let request =
            if flow == wire::EAGER_FLOW { self.peers.get(peer).inflow? } else { Request::from_bits(flow) };
        let receiving = self.requests.find(request)?.state == State::Receiving;
        let transit = self.requests.transit(request.index());
        (receiving && transit.peer == peer && transit.invited >= len).then_some(request.index())
    }

    fn count_delivered(&mut self, index: u32, len: usize) {
        self.requests.transit(index).invited -= len;
        self.count_received(index, len);
    }

    /// Notes that `peer` has answered a send, and spoken for `len` more of its bytes.
    pub(super) fn answered(&mut self, peer: Rank, send: Request, len: usize) -> Option<u32> {
        matches!(self.requests.find(send)?.state, State::Announced | State::Sending).then_some(())?;
        let whole = self.requests.slot(send.index()).span.len;
        let transit = self.requests.transit(send.index());
        let unclaimed = if transit.offered { whole - transit.claimed } else { 0 };
        (transit.peer == peer && unclaimed >= len).then(|| {
            self.requests.transit(send.index()).claimed += len;
            self.requests.slot(send.index()).state = State::Sending;
            send.index()
        })
    }

    /// Returns whether these were the message's last bytes.
    #[inline]
    fn store(&mut self, peer: Rank, label: Label, bytes: &[u8]) -> Option<bool> {
        let index = self.receiver(peer, label.flow, bytes.len())?;
        let view = self.requests.view(index);
        // A truncated eager message still arrives whole.
        if let Some(room) = view.span.len.checked_sub(label.offset as usize) {
            view.unpack(label.offset as usize, &bytes[..bytes.len().min(room)]);
        }
        let finished = self.requests.transit(index).remaining == bytes.len();
        self.count_delivered(index, bytes.len());
        Some(finished)
    }

    fn announced(
        &mut self,
        peer: Rank,
        Announcement { header, envelope, terms }: Announcement,
    ) -> Option<bool> {
        let (len, eager) = (usize::try_from(header.amount).ok()?, terms.has(wire::EAGER));
        if envelope.source < 0
            || envelope.tag < 0
            || len > if eager { MOST_CREDIT } else { isize::MAX as usize }
        {
            return None;
        }
        let sender = terms.has(wire::AWAITS_MATCH).then_some(header.request());
        if let Some(index) = self.posted.take(&mut self.requests.slots, envelope) {
            self.check_match(index, (peer, terms.mark()), envelope, len);
            if eager {
                self.peers.get(peer).inflow = Some(self.requests.handle(index));
                self.match_eager(index, peer, envelope, len, sender);
                self.expect(index, peer, len, true);
            } else {
                self.match_offer(index, peer, envelope, len, sender?, terms.source());
            }
            return Some(true);
        }
        let body = if eager {
            let holder = self.hold(peer, envelope, len, true);
            let holder = holder.map_err(|error| self.fault = Some(Fault::Broken(error.to_string()))).ok()?;
            self.peers.get(peer).inflow = Some(holder);
            Body::Eager(holder.index())
        } else {
            sender.map(|_| Body::Offer(terms.source()))?
        };
        let key = self.unexpected.push(Arrival { envelope, peer, len, sender, mark: terms.mark(), body });
        if !eager && terms.has(wire::ABSORBABLE) {
            self.absorbable.insert((len, key));
        }
        Some(!eager)
    }

    fn pulled(&mut self, peer: Rank, pull: Pull) -> Option<()> {
        let range = pull.range()?;
        let local = self.answered(peer, pull.header.request(), range.len())?;
        let exposed = self.requests.transit(local).region.is_some();
        let way = match pull.terms.region() {
            Some(remote) if exposed => Way::Write(remote),
            Some(remote) => Way::Gather { remote, from: range.start },
            None if pull.terms.has(wire::IN_PIECES) => Way::Lend,
            None => Way::Packets,
        };
        self.queue_flow(peer, way, local, pull)
    }

    fn fetch(&mut self, peer: Rank, pull: Pull) -> Option<()> {
        let range = pull.range()?;
        let local = self.receiver(peer, pull.header.request, range.len())?;
        self.requests.transit(local).invited -= range.len();
        self.queue_flow(peer, Way::Scatter { remote: pull.terms.region()?, from: range.start }, local, pull)
    }

    fn queue_flow(&mut self, peer: Rank, way: Way, local: u32, pull: Pull) -> Option<()> {
        let range = pull.range().filter(|range| range.end <= self.requests.slot(local).span.len)?;
        let flow =
            Flow { way, local, remote: pull.asker.try_into().ok()?, offset: range.start, end: range.end };
        self.peers.engage(peer).flows.push_back(flow);
        Some(())
    }
}
