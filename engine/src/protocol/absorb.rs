//! Taking in messages that have no receive yet.
//!
//! Many programs send before they receive, and run only because their MPI buffered the message. A rank
//! that is stuck therefore takes up the standard-mode offers that wait on it.

use weft_fabrics::Rank;

use super::Protocol;
use super::peer::OVERHEAD;
use crate::buffer::Spare;
use crate::matching::Body;
use crate::request::State;
use crate::{Envelope, Request, Result};

/// The most memory that absorbed messages take in one lane.
pub const MOST_ABSORBED: usize = 64 << 20;

impl Protocol {
    /// Makes a request that receives a message into the engine's own memory.
    pub(super) fn hold(
        &mut self,
        peer: Rank,
        envelope: Envelope,
        len: usize,
        eager: bool,
    ) -> Result<Request> {
        let mut spare = Spare::new(len)?;
        // SAFETY: the request owns the spare for as long as its span points there.
        let holder = self.requests.create(State::Receiving, envelope, unsafe { spare.buffer() })?;
        self.requests.extra(holder.index()).spare = Some(spare);
        self.expect(holder.index(), peer, len, eager);
        Ok(holder)
    }

    #[inline(always)]
    pub fn can_absorb(&self) -> bool {
        self.absorbable.first().is_some_and(|&(len, _)| self.has_room_for(len))
    }

    fn has_room_for(&self, len: usize) -> bool {
        self.absorbed + len + OVERHEAD <= MOST_ABSORBED
    }

    /// Takes up waiting offers of at most `longest` bytes, shortest first. Returns whether it took any.
    pub fn absorb(&mut self, longest: usize) -> bool {
        let before = self.absorbed;
        while let Some(&(len, key)) = self.absorbable.first()
            && len <= longest
            && self.has_room_for(len)
        {
            let (peer, envelope) = (self.unexpected.get(key).peer, self.unexpected.get(key).envelope);
            // Without memory the sender just goes on waiting.
            let Ok(holder) = self.hold(peer, envelope, len, false) else { break };
            self.absorbable.pop_first();
            self.absorbed += len + OVERHEAD;
            let arrival = self.unexpected.get(key);
            arrival.body = Body::Absorbed(holder.index());
            let send = arrival.sender.take().expect("an offer names its send");
            // Packets come in order, so a receive that takes over midway knows which bytes are here.
            if len == 0 {
                self.release_sender(peer, send, 0);
            } else {
                self.pull(peer, holder.index(), send, 0..len, None);
            }
        }
        self.absorbed > before
    }
}
