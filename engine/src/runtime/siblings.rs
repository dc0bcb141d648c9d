//! What the engines of one process owe each other.
//!
//! MPI promises that a call which waits advances everything, whatever its communicator. So a waiter also
//! polls the lanes that it was the last to use, and leaves those of other threads alone. A lane that nobody
//! polls falls to its progress thread, which pleads for a waiter when there is user code to run or a sender
//! to relieve.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::Engine;
use super::station::{Bell, sleep_on};
use super::wait::{SLEEP_AFTER, YIELD_AFTER};
use crate::diagnose::hang::{WaitId, lie_down};
use crate::{Lane, Request};

/// The engines hold this and it holds them, so they last as long as the process.
#[derive(Default)]
pub(super) struct Siblings {
    engines: OnceLock<Box<[Arc<Engine>]>>,
    /// A bit for each lane that needs a thread of the program's.
    pleas: AtomicU32,
    /// The threads that sleep, on any lane.
    sleepers: Mutex<Vec<Arc<Bell>>>,
}

impl Siblings {
    pub(super) fn introduce(&self, engines: &[Arc<Engine>]) {
        self.engines.get_or_init(|| engines.into());
    }
}

/// Some of a process's engines.
#[derive(Clone, Copy)]
pub(crate) struct Engines<'a> {
    any: &'a Engine,
    bits: u32,
}

impl<'a> Iterator for Engines<'a> {
    type Item = &'a Engine;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a Engine> {
        let number = (self.bits != 0).then(|| self.bits.trailing_zeros())?;
        self.bits &= self.bits - 1;
        Some(self.any.numbered(number))
    }
}

impl<'a> Engines<'a> {
    #[inline(always)]
    pub(crate) fn only(mut self) -> Option<&'a Engine> {
        self.next().filter(|_| self.bits == 0)
    }

    pub(crate) fn vigil(self) -> Vigil<'a> {
        Vigil { engines: self, since: Instant::now(), wait: WaitId::default() }
    }
}

impl Engine {
    /// Every engine of this process, this one included.
    pub fn lanes(&self) -> impl Iterator<Item = &Engine> {
        Engines { any: self, bits: (1 << self.family().len().max(1)) - 1 }
    }

    #[inline(always)]
    pub(crate) fn has_siblings(&self) -> bool {
        self.siblings.is_some()
    }

    /// Empty for a process's only engine.
    #[inline(always)]
    fn family(&self) -> &[Arc<Engine>] {
        self.siblings.as_ref().and_then(|siblings| siblings.engines.get()).map_or(&[], |engines| engines)
    }

    /// The engine that comes up on this turn, if they take turns from the first.
    pub(crate) fn in_turn(self: &Arc<Self>, turn: u64) -> &Arc<Self> {
        turn.checked_rem(self.family().len() as u64).map_or(self, |number| &self.family()[number as usize])
    }

    /// The one that talks to other jobs.
    pub(crate) fn first_lane(&self) -> &Self {
        self.numbered(0)
    }

    /// A number that no lane has comes from a wild handle, which any lane refuses.
    #[inline(always)]
    fn numbered(&self, number: u32) -> &Self {
        if number == self.number { self } else { self.family().get(number as usize).map_or(self, |it| it) }
    }

    #[inline(always)]
    pub(crate) fn owner(&self, request: Request) -> &Self {
        self.numbered(request.lane())
    }

    /// The engines that hold `requests`: at least one.
    #[inline(always)]
    pub(crate) fn owners(&self, requests: impl Iterator<Item = Request>) -> Engines<'_> {
        let held = requests.take_while(|_| self.has_siblings()).filter(|&request| request != Request::SENT);
        let bits = held.fold(0, |bits, request| bits | 1 << request.lane());
        Engines { any: self, bits: if bits == 0 { 1 << self.number } else { bits } }
    }

    /// Gives a turn to the other lanes that look to this thread, which holds no lock. Returns whether
    /// anything moved.
    #[inline(always)]
    pub(super) fn tend_siblings(&self) -> bool {
        self.siblings.as_ref().is_some_and(|siblings| self.tend(siblings))
    }

    #[inline(never)]
    fn tend(&self, siblings: &Siblings) -> bool {
        let pleas = if siblings.pleas.load(Relaxed) == 0 { 0 } else { siblings.pleas.swap(0, SeqCst) };
        let mut moved = pleas != 0;
        for other in self.lanes().filter(|other| other.number != self.number) {
            if pleas & 1 << other.number != 0 || other.station.was_last_mine() {
                // A sender is relieved only after a delay, which the waiter must stay awake for.
                let mut has_senders = false;
                moved |= other
                    .attend(|lane| -> Option<()> {
                        has_senders = lane.protocol.can_absorb();
                        None
                    })
                    .0;
                if has_senders {
                    siblings.pleas.fetch_or(1 << other.number, SeqCst);
                }
            }
        }
        moved
    }

    /// For the progress thread, which runs no user code and does not know whether the program is stuck.
    pub(super) fn plead_if_needy(&self, lane: &Lane) {
        if let Some(siblings) = &self.siblings
            && (!lane.callbacks.is_empty() || lane.protocol.can_absorb())
        {
            siblings.pleas.fetch_or(1 << self.number, SeqCst);
            siblings.sleepers.lock().iter().for_each(|bell| bell.ring());
        }
    }

    /// Sleeps until a descriptor is readable, the bell rings or another lane pleads.
    pub(super) fn sleep(
        &self,
        descriptors: impl Iterator<Item = RawFd>,
        bell: &Arc<Bell>,
        wait: &mut WaitId,
    ) {
        let siblings = self.siblings.as_deref();
        siblings.inspect(|siblings| siblings.sleepers.lock().push(bell.clone()));
        if siblings.is_none_or(|siblings| siblings.pleas.load(SeqCst) == 0) {
            let _asleep = lie_down(wait, bell);
            sleep_on(descriptors.chain([bell.descriptor()]), None);
        }
        siblings.inspect(|siblings| siblings.sleepers.lock().retain(|other| !Arc::ptr_eq(other, bell)));
    }
}

/// How a thread that tests several lanes in a loop spends the time between rounds.
pub(crate) struct Vigil<'a> {
    engines: Engines<'a>,
    since: Instant,
    wait: WaitId,
}

impl Vigil<'_> {
    /// Returns soon after `is_ready` holds for one of the lanes, or earlier.
    pub(crate) fn pause(&mut self, is_ready: impl Fn(&mut Lane) -> bool) {
        let (any, waited) = (self.engines.clone().next().unwrap_or(self.engines.any), self.since.elapsed());
        let bell = if waited >= SLEEP_AFTER { any.lock().take_bell() } else { None };
        let Some(bell) = bell else {
            if waited >= YIELD_AFTER {
                any.give_way();
            }
            return;
        };
        for engine in self.engines {
            let mut lane = engine.station.lock_mutex();
            if !lane.network.arm() || lane.progress() || !lane.callbacks.is_empty() || is_ready(&mut lane) {
                bell.ring();
            }
            if std::mem::take(&mut lane.news) {
                lane.wake_sleepers();
            }
            lane.sleepers.push(bell.clone());
        }
        any.sleep(self.engines.flat_map(|engine| engine.descriptors.iter().copied()), &bell, &mut self.wait);
        self.engines.for_each(|engine| engine.station.lock_mutex().dismiss_sleeper(&bell));
        any.lock().put_bell_back(bell);
        self.since = Instant::now();
    }
}
