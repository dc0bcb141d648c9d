//! What the connections on one port share, and the bound that keeps its completion queue from overrunning.

use std::io;

use super::completions::Completions;
use super::library::Library;
use super::memory::{Area, Domain, SLOT};
use super::port::Port;
use super::receives::Receives;
use crate::watcher::Watcher;

/// The most ports that a rank uses. A region's key has room for that many.
pub const RAILS: usize = 2;
/// The most send requests outstanding, on all of a port's queue pairs together.
pub const SENDS: usize = 3072;
/// The most receive buffers on each port. Beyond them the devices themselves hold senders back.
pub const RECEIVES: usize = 384;
pub const SEND_SLOTS: usize = 128;

/// Fields are dropped in order, each before those that it was made from.
pub struct Rail {
    pub library: &'static Library,
    /// Requests that may yet be posted. Every one counts, signalled or not, since a failure completes all.
    pub spare_sends: usize,
    /// With fewer spare, every request is signalled. Unsignalled ones on idle connections are never given
    /// back, so they may not take all there are.
    pub few_sends: usize,
    /// Offsets in `send_slots`.
    pub free_slots: Vec<u32>,
    /// One more follows them, for reads whose result is not wanted.
    pub send_slots: Area,
    pub spare_rings: Vec<Area>,
    pub receives: Receives,
    pub completions: Completions,
    pub domain: Domain,
    pub port: Port,
    /// Why the device can no longer be used.
    pub failure: Option<String>,
}

impl Rail {
    pub fn new(library: &'static Library, port: Port, watcher: &Watcher) -> io::Result<Self> {
        let limits = &port.context.limits;
        let half_the_queue = limits.max_cqe as usize / 2;
        let sends = SENDS.min(half_the_queue);
        let most_receives = RECEIVES.min(half_the_queue).min(limits.max_srq_wr as usize);
        let domain = Domain::new(library, &port.context)?;
        let completions = Completions::new(library, &port, sends + most_receives, watcher)?;
        Ok(Self {
            library,
            spare_sends: sends,
            few_sends: sends / 2,
            free_slots: (0..SEND_SLOTS).rev().map(|slot| (slot * SLOT) as u32).collect(),
            send_slots: domain.slots(SEND_SLOTS + 1)?,
            spare_rings: Vec::new(),
            receives: Receives::new(library, &domain, most_receives)?,
            completions,
            domain,
            port,
            failure: None,
        })
    }

    /// Why no connection can be made now.
    pub fn obstacle(&self) -> Option<String> {
        let is_down = || self.port.context.query_port(self.library, self.port.number).is_none();
        self.failure.clone().or_else(|| is_down().then(|| "the port is down".into()))
    }
}
