//! A lane, with the threads that sleep on it.

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::EventfdFlags;
use weft_fabrics::fork::Private;

use super::lock::Unbiased;
use crate::Lane;

/// Wakes one thread from [`sleep_on`].
pub struct Bell(Private<OwnedFd>);

impl Bell {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(Private::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub fn ring(&self) {
        // It fails only if the bell is ringing already.
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

/// Sleeps until a descriptor is readable, a signal comes or the time is up. Says which of the first two
/// descriptors are readable.
pub fn sleep_on(descriptors: impl IntoIterator<Item = RawFd>, most: Option<Duration>) -> [bool; 2] {
    let watch = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut watched = Vec::from_iter(descriptors.into_iter().map(watch));
    // SAFETY: the pointer and length are the vector's.
    unsafe {
        libc::poll(watched.as_mut_ptr(), watched.len() as _, most.map_or(-1, |most| most.as_millis() as _))
    };
    [0, 1].map(|index| watched.get(index).is_some_and(|entry| entry.revents != 0))
}

pub struct Station {
    lane: Lane,
    /// The bells of the program's threads that sleep. While there are any, the lock has no bias, so that
    /// whoever changes the lane also wakes them.
    pub(super) sleepers: Vec<Arc<Bell>>,
    spare_bells: Vec<Arc<Bell>>,
    /// The progress thread's bell, while that thread sleeps with no timer.
    pub(super) parked: Option<Arc<Bell>>,
    /// Whether the last yield ran another task, so that the next wait should not spin.
    pub(super) shares_core: bool,
    /// When a run of tests that moved nothing began.
    pub(super) stuck_since: Option<std::time::Instant>,
}

impl Station {
    pub(super) fn new(lane: Lane) -> Self {
        Self {
            lane,
            sleepers: Vec::new(),
            spare_bells: Vec::new(),
            parked: None,
            shares_core: false,
            stuck_since: None,
        }
    }

    /// `None` if the process is out of descriptors.
    pub(super) fn take_bell(&mut self) -> Option<Arc<Bell>> {
        self.spare_bells.pop().or_else(|| Bell::new().ok().map(Arc::new))
    }

    pub(super) fn dismiss_sleeper(&mut self, bell: &Arc<Bell>) {
        self.sleepers.retain(|other| !Arc::ptr_eq(other, bell));
    }

    pub(super) fn put_bell_back(&mut self, bell: Arc<Bell>) {
        bell.silence();
        self.spare_bells.push(bell);
    }

    pub(super) fn wake_sleepers(&mut self) {
        self.sleepers.iter().for_each(|bell| bell.ring());
    }
}

impl Unbiased for Station {
    fn entered(&mut self) {
        if !self.sleepers.is_empty() {
            self.lane.news = false;
        }
        if let Some(bell) = self.parked.take() {
            bell.ring();
        }
    }

    fn leaving(&mut self) -> bool {
        if !self.sleepers.is_empty() && (self.lane.news || !self.lane.network.arm()) {
            self.wake_sleepers();
        }
        self.sleepers.is_empty()
    }
}

impl Deref for Station {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        &self.lane
    }
}

impl DerefMut for Station {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        &mut self.lane
    }
}
