//! Which rings are polled, and how a rank goes to sleep and is woken.
//!
//! A sender stores its packet and then loads a flag, with no fence between: one would cost more than
//! the rest of the send. So a receiver that changes the flag can miss a packet stored at that instant.
//! It therefore looks again after a grace period far longer than any store stays hidden.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::link::Attention;
use super::{Shm, linked, node};
use crate::{Fault, Rank, Sink};

const GRACE: Duration = Duration::from_micros(500);
const POLLS_PER_SWEEP: u32 = 1 << 10;
/// This many quiet rings cost less to poll than their doorbells would.
const ALWAYS_POLLED: usize = 8;

impl Shm {
    /// Delivers what has arrived. Returns whether there was anything.
    #[inline(always)]
    pub(crate) fn deliver<S: Sink + ?Sized>(&mut self, sink: &mut S) -> bool {
        self.awaited.clear();
        if self.doorbell().is_rung() {
            self.answer_doorbell();
        }
        let mut moved = false;
        let mut index = 0;
        while let Some(&peer) = self.polled.get(index) {
            index += 1;
            let link = linked(&mut self.links, peer);
            if link.drain(sink, &mut self.trays) {
                moved = true;
                if link.take_starved() {
                    self.wake(peer);
                }
            }
        }
        if index > ALWAYS_POLLED {
            self.polls = self.polls.wrapping_add(1);
            if self.polls.is_multiple_of(POLLS_PER_SWEEP) {
                self.cool_rings(false);
            }
        }
        moved
    }

    #[inline(always)]
    pub(crate) fn take_fault(&mut self) -> Option<Fault> {
        if self.fault.is_some() { self.fault.take() } else { None }
    }

    #[cold]
    fn answer_doorbell(&mut self) {
        // SAFETY: the doorbell is in the segment, which nothing below replaces.
        let doorbell = unsafe { self.doorbell.as_ref() };
        doorbell.answer(self.members.len(), |member| {
            let peer = self.members[member];
            match self.link(peer) {
                Ok(link) => {
                    let was_idle = link.attention == Attention::Idle;
                    link.set_attention(Attention::Watched);
                    self.polled.extend(was_idle.then_some(peer));
                }
                Err(fault) => self.fault = Some(fault),
            }
        });
    }

    /// Moves quiet rings, or all of them, a step towards not being polled.
    #[cold]
    fn cool_rings(&mut self, all: bool) {
        let now = Instant::now();
        self.polled.retain(|&peer| {
            let link = linked(&mut self.links, peer);
            let quiet = std::mem::replace(&mut link.read_at_sweep, link.end.packets_read())
                == link.end.packets_read();
            match link.attention {
                Attention::Watched if all || quiet => link.set_attention(Attention::Cooling(now)),
                Attention::Cooling(since) if now - since >= GRACE && link.end.peek().is_none() => {
                    link.set_attention(Attention::Idle);
                }
                _ => {}
            }
            link.attention != Attention::Idle
        });
    }

    /// Notes that a refused packet waits for `peer` to read.
    #[cold]
    pub(super) fn await_reader(&mut self, peer: Rank) {
        if !self.awaited.contains(&peer) {
            self.awaited.push(peer);
        }
    }

    pub(super) fn prepare_to_sleep(&mut self) -> bool {
        let was_woken = std::iter::from_fn(|| self.waker.recv(&mut [0]).ok()).count() > 0;
        self.cool_rings(true);
        let mut unsettled = !self.polled.is_empty();
        for &peer in &self.awaited {
            unsettled |= linked(&mut self.links, peer).end.out.control().starved.0.swap(1, Relaxed) == 0;
        }
        unsettled |= self.doorbell().fall_asleep();
        if unsettled {
            self.job.alarm.within(2 * GRACE);
        }
        let has_room = self.awaited.iter().any(|&peer| linked(&mut self.links, peer).end.refresh());
        let has_packet = self.polled.iter().any(|&peer| linked(&mut self.links, peer).end.peek().is_some());
        !(was_woken || has_room || has_packet || self.doorbell().is_rung() || self.fault.is_some())
    }

    #[cold]
    pub(super) fn ring_doorbell(&mut self, peer: Rank) {
        if self.segment.mailbox(linked(&mut self.links, peer).member).doorbell.ring(self.member) {
            self.send_wake(peer);
        }
    }

    pub(crate) fn sleep_flag(&self, peer: Rank) -> Option<std::ptr::NonNull<std::sync::atomic::AtomicU32>> {
        let member = self.members.binary_search(&peer).ok()?;
        Some(std::ptr::NonNull::from(self.segment.mailbox(member).doorbell.sleep_flag()).cast())
    }

    /// Wakes `peer` if it sleeps.
    #[inline]
    pub(crate) fn wake(&mut self, peer: Rank) {
        let member = match self.links.get(peer as usize) {
            Some(Some(link)) => Some(link.member),
            _ => self.members.binary_search(&peer).ok(),
        };
        if member.is_some_and(|member| self.segment.mailbox(member).doorbell.claim_wake()) {
            self.send_wake(peer);
        }
    }

    #[cold]
    fn send_wake(&self, peer: Rank) {
        let Ok(name) = node::socket_name(&self.job, &peer.to_string()) else { return };
        // Unread wake-ups count against their sender's socket, so a rank that wakes hundreds of peers can
        // fill its own. A new socket then fails only if the peer has a wake-up waiting, or has ended.
        if self
            .waker
            .send_to_addr(&[0], &name)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        {
            _ = std::os::unix::net::UnixDatagram::unbound().and_then(|spare| {
                spare.set_nonblocking(true)?;
                spare.send_to_addr(&[0], &name)
            });
        }
    }
}
