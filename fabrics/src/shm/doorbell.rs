//! Tells a rank which of the rings that it does not poll have packets, and whether it must be woken.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};

use super::ring::Apart;
use super::sync::{AtomicU32, AtomicU64, fence};

/// The most ranks that one node holds.
pub const MOST_MEMBERS: usize = if cfg!(loom) { 64 } else { 4096 };

#[repr(C)]
pub struct Doorbell {
    /// Non-zero when a caller is marked, so that an idle poll reads one word.
    rung: Apart<AtomicU32>,
    asleep: Apart<AtomicU32>,
    callers: [AtomicU64; MOST_MEMBERS / 64],
}

impl Doorbell {
    /// Marks `caller`'s ring. Returns whether the owner must be woken.
    pub fn ring(&self, caller: usize) -> bool {
        self.callers[caller / 64].fetch_or(1 << (caller % 64), AcqRel);
        self.rung.0.swap(1, AcqRel);
        fence(SeqCst);
        self.claim_wake()
    }

    pub fn sleep_flag(&self) -> &AtomicU32 {
        &self.asleep.0
    }

    /// Returns whether the owner sleeps and this caller is the one to wake it.
    #[inline]
    pub fn claim_wake(&self) -> bool {
        self.asleep.0.load(Relaxed) != 0 && self.asleep.0.swap(0, AcqRel) != 0
    }

    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        self.rung.0.load(Relaxed) != 0
    }

    /// Clears the marks of the first `members` ranks, and visits those that were set.
    pub fn answer(&self, members: usize, mut visit: impl FnMut(usize)) {
        self.rung.0.swap(0, AcqRel);
        for (index, word) in self.callers[..members.div_ceil(64)].iter().enumerate() {
            let mut marks = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, AcqRel) };
            while marks != 0 {
                visit(index * 64 + marks.trailing_zeros() as usize);
                marks &= marks - 1;
            }
        }
    }

    /// Asks to be woken; the owner then looks once more. Returns whether the request is new.
    pub fn fall_asleep(&self) -> bool {
        let was_awake = self.asleep.0.load(Relaxed) == 0;
        if was_awake {
            self.asleep.0.store(1, Release);
        }
        fence(SeqCst);
        was_awake
    }
}

#[cfg(all(loom, test))]
mod tests {
    use super::*;
    use crate::shm::ring::tests::ends;

    #[test]
    fn loom_a_packet_is_seen_or_its_receiver_is_woken() {
        loom::model(|| {
            let bell = loom::sync::Arc::new(Doorbell {
                rung: Apart::default(),
                asleep: Apart::default(),
                callers: Default::default(),
            });
            let (consumer, mut producer) = ends(2);
            let theirs = bell.clone();
            let sender = loom::thread::spawn(move || {
                producer.reserve().unwrap();
                assert!(!producer.publish(0));
                theirs.ring(3)
            });
            bell.fall_asleep();
            let mut seen = false;
            if bell.is_rung() {
                bell.answer(64, |caller| seen = caller == 3 && consumer.peek().is_some());
            }
            assert!(sender.join().unwrap() || seen);
        });
    }
}
