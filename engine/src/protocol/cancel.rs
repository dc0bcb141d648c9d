//! Withdrawing receives and sends that have not been matched.

use weft_fabrics::Rank;

use super::Protocol;
use super::peer::{Outgoing, Reply};
use super::wire::{self, Announcement, Header};
use crate::matching::Body;
use crate::request::State;
use crate::{Request, Status};

impl Protocol {
    /// Cancels a request if it is not too late. Either way it completes, and its status says which.
    pub fn cancel(&mut self, request: Request) {
        let index = request.index();
        let peer = self.requests.transit(index).peer;
        match self.requests.slot(index).state {
            State::Posted => {
                self.posted.remove(&mut self.requests.slots, index);
                self.requests.complete_with(index, Status { cancelled: true, ..Status::EMPTY });
            }
            State::Queued => {
                let queue = &mut self.peers.get(peer).outgoing;
                let place = queue
                    .iter()
                    .position(|next| matches!(next, Outgoing::Message(queued) if *queued == index));
                queue.remove(place.expect("a queued send is in its peer's queue"));
                self.requests.extra(index).cancelled = true;
                self.finish_send(index);
            }
            State::Announced => {
                self.peers.enqueue(peer, Outgoing::Cancel(request, self.requests.slot(index).envelope))
            }
            _ => {}
        }
    }

    /// Drops the message that a peer asks to withdraw, unless it has been matched.
    pub(super) fn withdraw(&mut self, peer: Rank, Announcement { header, envelope, .. }: Announcement) {
        let Some(key) = self.unexpected.find_send(envelope, peer, header.request()) else { return };
        let arrival = self.claim(key);
        if let Body::Eager(holder) = arrival.body {
            self.requests.release(holder);
        }
        if matches!(arrival.body, Body::Eager(_) | Body::Bytes(_)) {
            self.peers.refund(peer, arrival.len);
        }
        self.peers.reply(peer, Reply::Note(Header::new(wire::CANCELLED, header.request(), 0)));
    }

    pub(super) fn withdrawn(&mut self, index: u32) {
        self.requests.extra(index).cancelled = true;
        // The fabric may still hold the bytes of an eager message.
        let transit = self.requests.transit(index);
        let never_sent = if transit.offered { transit.remaining } else { 0 };
        self.count_sent(index, never_sent);
    }
}
