//! Reads and writes as the caller sees them. A long one is striped over both connections to its peer.

use slab::Slab;

use super::Verbs;
use super::copies::Copying;
use super::exposures::remote_key;
use super::link::Link;
use super::memory::SLOT;
use super::rail::SEND_SLOTS;
use super::work::LinkId;
use crate::{Post, Rank, Sink, Token, Transfer};

/// Shorter transfers are not striped, and may wait for the next poll to share a request or a doorbell.
const LONG: usize = 256 << 10;

struct Progress {
    peer: Rank,
    token: Token,
    parts: u8,
}

#[derive(Default)]
pub struct Transfers {
    under_way: Slab<Progress>,
    /// Not yet reported.
    pub failed: Vec<Token>,
}

impl Transfers {
    pub fn is_empty(&self) -> bool {
        self.under_way.is_empty() && self.failed.is_empty()
    }

    #[inline]
    pub fn finish_part(&mut self, transfer: usize, sink: &mut dyn Sink) {
        self.under_way[transfer].parts -= 1;
        if self.under_way[transfer].parts == 0 {
            sink.completed(self.under_way.remove(transfer).token);
        }
    }

    pub fn fail_all(&mut self, peer: Rank) {
        self.under_way.retain(|_, transfer| {
            self.failed.extend((transfer.peer == peer).then_some(transfer.token));
            transfer.peer != peer
        });
    }
}

impl Link {
    pub fn is_copying(&self) -> bool {
        self.copies.is_waiting() || !self.copies.posted.is_empty()
    }
}

impl Verbs {
    /// # Safety
    /// As for [`crate::Fabric::read`].
    pub(super) unsafe fn copy(&mut self, peer: Rank, transfer: Transfer, is_read: bool) -> Post {
        let Transfer { local, remote, offset, len, token } = transfer;
        let (main, extra) = (LinkId::main(peer), LinkId::new(peer, true));
        if len == 0 {
            return Post::Done;
        }
        let Some(link) = self.links.get(main).filter(|link| link.open && !link.copies.is_full()) else {
            return Post::Retry;
        };
        let (pairing, may_wait) = (link.pairing, len < LONG && link.is_copying());
        if len >= LONG && self.rails.len() > 1 && self.links.get(extra).is_none() {
            self.dial_extra(peer, pairing);
        }
        let is_striped =
            len >= LONG && self.links.get(extra).is_some_and(|it| it.open && !it.copies.is_full());
        let split = if is_striped { (len / 2).next_multiple_of(4096) } else { len };

        let transfer = self.transfers.under_way.insert(Progress { peer, token, parts: 0 });
        for (id, start, end) in [(main, 0, split), (extra, split, len)] {
            let Some(link) = self.links.get(id).filter(|_| start < end) else { continue };
            let copy = Copying {
                is_read,
                local: local.address + (offset + start) as u64,
                local_key: self.exposures.local_key(local, link.rail()),
                remote: remote.address + (offset + start) as u64,
                remote_key: remote_key(remote, link.pairing.theirs),
                len: end - start,
                transfer,
            };
            // A write completes when the peer's device has it, perhaps not yet its memory, and a packet
            // through another device could get there first. A read cannot pass the write.
            let scratch = self.rails[link.rail()].send_slots.span(SEND_SLOTS * SLOT, 1);
            let flush =
                Copying { is_read: true, local: scratch.addr, local_key: scratch.lkey, len: 1, ..copy };
            for part in [copy].into_iter().chain((id == extra && !is_read).then_some(flush)) {
                // SAFETY: the caller keeps the local region exposed until the token comes back.
                unsafe { link.copies.push(part) };
                self.transfers.under_way[transfer].parts += 1;
            }
        }
        if self.transfers.under_way[transfer].parts == 0 {
            self.transfers.fail_all(peer);
        } else if may_wait {
            self.attend_soon(main);
        } else {
            [main, extra].into_iter().for_each(|id| self.catch_up(id));
        }
        Post::Posted
    }
}
