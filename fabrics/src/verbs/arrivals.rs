//! What comes in: completions, parcels from the receive queue and from rings, and the notes about rings.

use std::time::{Duration, Instant};

use rdma_sys::{ibv_wc, ibv_wc_status};

use super::Verbs;
use super::link::*;
use super::meeting::Visit;
use super::ring::{self, Ring};
use super::work::{LinkId, Work};
use crate::parcel::{self, Trailer, Window};
use crate::{Rank, Sink};

const GARBLED: &str = "it delivered garbled data";

/// How long a rank stays awake for a peer to confirm that it has stopped writing to a ring. The confirmation
/// wakes a sleeper too, but a peer that computes is slow to send it, and a last write would wait as long.
const WITHDRAWAL_WAIT: Duration = Duration::from_millis(20);

impl Link {
    /// Delivers the next parcel of packets. Returns whether the sink wants more, or `None` if it is garbled.
    #[inline(always)]
    fn deliver(
        &mut self,
        peer: Rank,
        trailer: Trailer,
        contents: &[u8],
        sink: &mut dyn Sink,
    ) -> Option<bool> {
        let mut wants_more = true;
        (trailer.sequence == self.window.taken).then_some(())?;
        parcel::unpack(trailer, contents, |packet| wants_more &= sink.packet(peer, packet))?;
        self.window.refund(trailer);
        self.window.count_taken();
        Some(wants_more)
    }

    /// As [`Link::deliver`], for the ring's next parcel if it has come.
    #[inline(always)]
    fn deliver_from_ring(&mut self, peer: Rank, sink: &mut dyn Sink) -> Option<Option<bool>> {
        let sequence = self.window.taken;
        // SAFETY: the bytes are done with before the cell is cleared.
        let bytes = unsafe { self.ring.as_ref()?.peek(sequence) }?;
        let outcome =
            parcel::open(bytes).and_then(|(trailer, contents)| self.deliver(peer, trailer, contents, sink));
        self.ring.as_mut()?.clear(sequence);
        Some(outcome)
    }
}

impl Verbs {
    /// Returns whether anything came.
    #[inline(always)]
    pub(super) fn poll_rings(&mut self, sink: &mut dyn Sink) -> bool {
        let (mut moved, mut index) = (false, 0);
        while let Some(&id) = self.polled.get(index) {
            index += 1;
            let Some(link) = self.links.get(id) else { continue };
            let Some(mut outcome) = link.deliver_from_ring(id.peer(), sink) else { continue };
            moved = true;
            for _ in 1..Window::SIZE {
                let next = outcome.filter(|&more| more).and_then(|_| link.deliver_from_ring(id.peer(), sink));
                let Some(next) = next else { break };
                outcome = next;
            }
            match outcome {
                None => self.lose(id, GARBLED),
                Some(_) if link.is_behind() => self.catch_up(id),
                Some(_) => {}
            }
        }
        moved
    }

    /// Returns whether anything came.
    #[inline(always)]
    pub(super) fn poll_rail(&mut self, rail: usize, sink: &mut dyn Sink) -> bool {
        if let Err(error) = self.rails[rail].receives.restock(None) {
            self.lose_rail(rail, error);
        }
        self.rails[rail].completions.take();
        let mut count = 0;
        // Ending a connection takes more.
        while let Some(completion) = self.rails[rail].completions.taken.get(count) {
            // SAFETY: a completion is plain numbers.
            let completion = unsafe { std::ptr::read(completion) };
            self.handle(rail, &completion, sink);
            count += 1;
        }
        self.rails[rail].completions.taken.clear();
        count > 0
    }

    #[inline(always)]
    fn handle(&mut self, rail: usize, completion: &ibv_wc, sink: &mut dyn Sink) {
        let succeeded = completion.status == ibv_wc_status::IBV_WC_SUCCESS;
        let outcome = match Work::from(completion.wr_id) {
            Work::Receive(slot) => {
                let sender = if succeeded { self.receive(rail, slot, completion, sink) } else { None };
                // All buffers but this one go back before the credit for them does.
                let outcome = self.rails[rail].receives.restock(Some(slot));
                match sender {
                    Some(id) => self.catch_up(id),
                    None if !succeeded => self.explain_failure(rail, completion),
                    None => {}
                }
                outcome
            }
            Work::Greeting(slot) => self.porches[rail].sent(&mut self.rails[rail], slot, succeeded),
            Work::Send(id, serial) => {
                match self.links.get(id).filter(|link| link.serial == serial) {
                    Some(link) if succeeded => {
                        let count = link.sends.complete(&mut self.rails[rail]) as usize;
                        link.copies
                            .posted
                            .drain(..count)
                            .for_each(|part| self.transfers.finish_part(part, sink));
                    }
                    Some(_) => self.explain_failure(rail, completion),
                    None => {}
                }
                Ok(())
            }
        };
        if let Err(error) = outcome {
            self.lose_rail(rail, error);
        }
    }

    /// Returns the sender's link if it now has something to post.
    #[inline(always)]
    fn receive(
        &mut self,
        rail: usize,
        slot: u32,
        completion: &ibv_wc,
        sink: &mut dyn Sink,
    ) -> Option<LinkId> {
        // SAFETY: the slot is posted again only after this returns.
        let bytes = unsafe { self.rails[rail].receives.bytes(slot, completion.byte_len) };
        if completion.qp_num == self.porches[rail].door.number {
            self.welcome(rail, &Visit::verified(&self.job, bytes)?);
            return None;
        }
        // SAFETY: both views are a plain number.
        let id = LinkId(u32::from_be(unsafe { completion.imm_data_invalidated_rkey_union.imm_data }));
        // A connection that has ended may have left parcels behind.
        let link = self
            .links
            .get(id)
            .filter(|it| (it.rail(), it.sends.queue.number) == (rail, completion.qp_num))?;
        if !link.open {
            self.open(id);
        }
        self.tell(sink);
        let is_behind = self.accept(id, bytes, sink);
        if is_behind.is_none() {
            self.lose(id, GARBLED);
        }
        is_behind?.then_some(id)
    }

    /// Takes a parcel from the receive queue. Says whether its link is behind; `None` if it is garbled.
    #[inline(always)]
    fn accept(&mut self, id: LinkId, bytes: &[u8], sink: &mut dyn Sink) -> Option<bool> {
        let (link, (trailer, contents)) = (self.links.get(id)?, parcel::open(bytes)?);
        // Those that went before it through the ring are in memory by now.
        while trailer.sequence.wrapping_sub(link.window.taken) as i16 > 0 {
            link.deliver_from_ring(id.peer(), sink)??;
        }
        if trailer.kind == PACKETS {
            link.deliver(id.peer(), trailer, contents, sink)?;
            if bytes.len() <= ring::CELL {
                link.heat =
                    (if link.heat.1 == self.sleeps { link.heat.0.wrapping_add(1) } else { 1 }, self.sleeps);
                if link.heat.0 == ring::BUSY_AFTER && self.has_rings {
                    self.offer_ring(id);
                }
            }
        } else {
            link.window.refund(trailer);
            self.obey(id, trailer.kind, contents)?;
        }
        Some(self.links.get(id)?.is_behind())
    }

    #[inline(never)]
    fn obey(&mut self, id: LinkId, kind: u8, contents: &[u8]) -> Option<()> {
        let link = self.links.get(id)?;
        match kind {
            CREDITS => {}
            GRANT if link.said_goodbye.is_some() => {}
            GRANT => link.grant = Some(bytemuck::try_pod_read_unaligned(contents).ok()?),
            WITHDRAW => {
                link.grant = None;
                link.notes.push_back(WITHDRAWN);
            }
            WITHDRAWN | GOODBYE => {
                let rail = &mut self.rails[link.rail()];
                rail.spare_rings.extend(link.ring.take().map(|ring| ring.area));
                link.heat.0 = 0;
                link.heard_goodbye |= kind == GOODBYE;
                self.polled.retain(|&other| other != id);
            }
            _ => return None,
        }
        Some(())
    }

    #[cold]
    fn offer_ring(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id).filter(|link| link.ring.is_none() && !link.heard_goodbye) else {
            return;
        };
        if self.polled.len() == ring::RINGS {
            link.heat.0 = 0;
        } else if let Ok(ring) = Ring::new(&mut self.rails[link.rail()]) {
            link.ring = Some(ring);
            link.notes.push_back(GRANT);
            self.polled.push(id);
        }
    }

    /// Asks peers to stop writing to rings, since no write wakes a sleeper. Says whether to sleep.
    pub(super) fn withdraw_rings(&mut self) -> bool {
        self.sleeps = self.sleeps.wrapping_add(1);
        self.withdraw_if(|_| true);
        self.polled.iter().all(|&id| {
            let Some(Link { ring: Some(ring), window, .. }) = self.links.get(id) else {
                return true;
            };
            let has_waited = ring.withdrawn.is_some_and(|when| when.elapsed() >= WITHDRAWAL_WAIT);
            // SAFETY: the bytes are not used.
            has_waited && unsafe { ring.peek(window.taken) }.is_none()
        })
    }

    /// Makes way for busier peers, once all rings are taken.
    pub(super) fn withdraw_idle_rings(&mut self) {
        if self.polled.len() == ring::RINGS {
            self.withdraw_if(|ring| std::mem::replace(&mut ring.idle, true));
        }
    }

    fn withdraw_if(&mut self, mut is_unwanted: impl FnMut(&mut Ring) -> bool) {
        for id in self.polled.clone() {
            if let Some(Link { ring: Some(ring), notes, .. }) = self.links.get(id)
                && ring.withdrawn.is_none()
                && is_unwanted(ring)
            {
                ring.withdrawn = Some(Instant::now());
                notes.push_back(WITHDRAW);
                self.catch_up(id);
            }
        }
    }

    #[cold]
    fn explain_failure(&mut self, rail: usize, completion: &ibv_wc) {
        let mut why = self.rails[rail].library.status_text(completion.status);
        if completion.status == ibv_wc_status::IBV_WC_RETRY_EXC_ERR {
            why += " (the other rank has ended, or the network between the hosts is down)";
        }
        // A completion may be only the consequence of what an event tells.
        self.check_events();
        self.lose_each(|link| (link.rail(), link.sends.queue.number) == (rail, completion.qp_num), why);
    }
}
