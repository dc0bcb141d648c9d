//! How a thread waits: it spins, then yields, then sleeps until a peer or another thread wakes it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Engine, LaneGuard};
use crate::Lane;
use crate::diagnose::hang::WaitId;

/// Polls between looks at the clock.
const SPINS: u32 = 64;
pub(super) const YIELD_AFTER: Duration = Duration::from_micros(50);
/// A yield that takes this long has let something else run, which may be the awaited rank.
const SWITCH: Duration = Duration::from_micros(2);
/// Long enough that waking, which takes tens of microseconds, adds little to the wait.
pub(super) const SLEEP_AFTER: Duration = Duration::from_millis(2);

/// How long a rank is stuck before it absorbs offers of up to each length. Other MPIs buffer the first
/// kind, so programs that rely on it must not crawl. A longer one is worth its extra copy only in a deadlock.
const ABSORB_AFTER: [(Duration, usize); 2] =
    [(Duration::from_micros(1500), usize::MAX), (Duration::from_micros(20), 256 << 10)];

/// How long a waiter has seen nothing move.
#[derive(Default)]
struct Patience {
    polls: u32,
    since: Option<Instant>,
    armed: bool,
    /// Whether another lane has needed this waiter, which then looks there after every poll.
    busy_elsewhere: bool,
    wait: WaitId,
}

impl Patience {
    #[inline(always)]
    fn renew(&mut self) {
        *self = Self { wait: self.wait, ..Self::default() };
    }
}

impl Engine {
    /// Drives all progress until `ready` gives a value. `ready` runs first, and again before each sleep.
    #[inline(always)]
    pub fn wait_until<T>(&self, ready: impl FnMut(&mut Lane) -> Option<T>) -> T {
        self.wait_holding(self.lock(), ready)
    }

    /// [`Engine::wait_until`], for a caller that holds the lock.
    #[inline(always)]
    pub fn wait_holding<'a, T>(
        &'a self,
        mut lane: LaneGuard<'a>,
        mut ready: impl FnMut(&mut Lane) -> Option<T>,
    ) -> T {
        let mut patience = Patience::default();
        loop {
            if let Some(value) = ready(&mut lane) {
                return value;
            }
            self.polled.store(true, Relaxed);
            lane.progress();
            if lane.news && lane.is_biased() {
                lane.news = false;
                patience.renew();
            } else {
                patience.polls += 1;
                lane.network.relax(patience.polls);
            }
            if patience.polls >= self.spins || !lane.is_biased() || self.needs_care(&lane) {
                lane = self.pause(lane, &mut patience);
            }
        }
    }

    /// Makes progress once, then asks `ready`.
    #[inline]
    pub fn test_once<T>(&self, ready: impl FnOnce(&mut Lane) -> Option<T>) -> Option<T> {
        let (moved, value) = self.attend(ready);
        if !moved && value.is_none() {
            self.tend_siblings();
            if self.crowded() {
                self.give_way();
            }
        }
        value
    }

    /// Gives this lane one turn. Returns whether anything moved, and what `ready` said.
    #[inline(always)]
    pub(super) fn attend<T>(&self, ready: impl FnOnce(&mut Lane) -> Option<T>) -> (bool, Option<T>) {
        let mut lane = self.lock();
        self.polled.store(true, Relaxed);
        let mut moved = lane.progress();
        if self.needs_care(&lane) {
            moved |= !lane.callbacks.is_empty();
            lane = self.take_care(lane);
        }
        let value = ready(&mut lane);
        if moved || value.is_some() || !lane.protocol.can_absorb() {
            lane.stuck_since = None;
        } else {
            let stuck = lane.stuck_since.get_or_insert_with(Instant::now).elapsed();
            relieve_senders(&mut lane, stuck);
        }
        (moved, value)
    }

    #[inline(always)]
    fn needs_care(&self, lane: &Lane) -> bool {
        self.station.is_wanted() || !lane.callbacks.is_empty() || lane.protocol.fault.is_some()
    }

    /// Ends the job on a fault, runs waiting user code, and lets other threads in.
    #[cold]
    fn take_care<'a>(&'a self, mut lane: LaneGuard<'a>) -> LaneGuard<'a> {
        self.check_fault(&mut lane);
        while let Some(mut running) = lane.callbacks.pop_front() {
            drop(lane);
            running.task.call_user();
            lane = self.lock();
            lane.step(running);
        }
        if self.station.is_wanted() { self.yield_turn(lane) } else { lane }
    }

    fn yield_turn<'a>(&'a self, lane: LaneGuard<'a>) -> LaneGuard<'a> {
        drop(lane);
        self.give_way();
        self.lock()
    }

    /// Repeats `attempt` for a moment, with the lock held, for a blocking call that waits on shared memory
    /// alone. If that is not enough, the call must wait in the ordinary way.
    #[inline(always)]
    pub(crate) fn linger<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        const LINGERING_SPINS: u32 = 64;
        const LINGERING_YIELDS: u32 = 4;
        let mut tries = 0;
        loop {
            if let Some(value) = attempt() {
                return Some(value);
            }
            tries += 1;
            match self.crowded() {
                false if tries <= LINGERING_SPINS => std::hint::spin_loop(),
                true if tries <= LINGERING_YIELDS && !self.station.is_wanted() => self.give_way(),
                _ => return None,
            }
        }
    }

    /// Inline, since after a switch of tasks every return that leads back to the caller is mispredicted.
    #[inline(always)]
    pub(super) fn give_way(&self) {
        let yields = self.yields.load(Relaxed).wrapping_add(1);
        self.yields.store(yields, Relaxed);
        if let Some(cpu) = self.home.filter(|_| yields.is_multiple_of(8)) {
            super::home::return_to(cpu);
        }
        rustix::thread::sched_yield();
    }

    #[inline(never)]
    fn pause<'a>(&'a self, mut lane: LaneGuard<'a>, patience: &mut Patience) -> LaneGuard<'a> {
        if lane.news {
            if !lane.is_biased() {
                lane.wake_sleepers();
            }
            lane.news = false;
            patience.renew();
        }
        if self.needs_care(&lane) {
            patience.armed = false;
            lane = self.take_care(lane);
        }
        if patience.polls < self.spins {
            return lane;
        }
        if self.has_siblings() && !patience.armed {
            drop(lane);
            let moved = self.tend_siblings();
            lane = self.lock();
            if moved {
                (patience.since, patience.busy_elsewhere) = (None, true);
                return lane;
            }
        }
        let waited = patience.since.get_or_insert_with(Instant::now).elapsed();
        if relieve_senders(&mut lane, waited) {
            patience.renew();
            lane
        } else if waited >= SLEEP_AFTER {
            self.doze(lane, patience)
        } else if self.crowded() {
            self.yield_turn(lane)
        } else if waited >= YIELD_AFTER || lane.shares_core {
            let before = Instant::now();
            lane = self.yield_turn(lane);
            lane.shares_core = before.elapsed() >= SWITCH;
            lane
        } else {
            patience.polls *= u32::from(patience.busy_elsewhere);
            lane
        }
    }

    /// Arms the fabrics on one round and sleeps on the next, so that the waiter looks once in between.
    fn doze<'a>(&'a self, mut lane: LaneGuard<'a>, patience: &mut Patience) -> LaneGuard<'a> {
        if !patience.armed || lane.is_biased() {
            drop(lane);
            lane = self.station.lock_mutex();
            patience.armed = lane.network.arm();
            return if patience.armed { lane } else { self.yield_turn(lane) };
        }
        patience.armed = false;
        // Out of descriptors, a waiter can still yield.
        let Some(bell) = lane.take_bell() else { return self.yield_turn(lane) };
        lane.sleepers.push(bell.clone());
        drop(lane);
        self.sleep(self.descriptors.iter().copied(), &bell, &mut patience.wait);
        lane = self.station.lock_mutex();
        lane.dismiss_sleeper(&bell);
        lane.put_bell_back(bell);
        lane
    }
}

/// Returns whether any waiting sender is now being served.
fn relieve_senders(lane: &mut Lane, stuck: Duration) -> bool {
    let longest = ABSORB_AFTER.iter().find(|(after, _)| stuck >= *after);
    let absorbing = longest.is_some_and(|&(_, longest)| lane.protocol.absorb(longest));
    if absorbing {
        lane.progress();
    }
    absorbing
}

pub(super) fn spins(crowded: bool) -> u32 {
    if crowded { 1 } else { SPINS }
}
