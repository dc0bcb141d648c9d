//! What all of a rank's connections share, and the bound that keeps its completion queue from overrunning.

use std::io;

use super::completions::Completions;
use super::library::Library;
use super::memory::{Domain, Slots};
use super::port::Port;
use super::receives::Receives;

/// The most send requests outstanding, on all queue pairs together.
const SENDS: usize = 4096;
/// The most receive buffers. Beyond them the devices themselves hold senders back.
const RECEIVES: usize = 1024;
const SEND_SLOTS: u32 = 96;

/// Fields are dropped in order, each before those that it was made from.
pub struct Device {
    pub library: &'static Library,
    /// Requests that may yet be posted. Every one counts, signalled or not, since a failure completes all.
    pub spare_sends: usize,
    most_sends: usize,
    pub free_slots: Vec<u32>,
    pub send_slots: Slots,
    pub receives: Receives,
    pub completions: Completions,
    pub domain: Domain,
    pub port: Port,
}

impl Device {
    pub fn new(library: &'static Library, port: Port) -> io::Result<Self> {
        let half_the_queue = port.limits.max_cqe as usize / 2;
        let most_sends = SENDS.min(half_the_queue);
        let most_receives = RECEIVES.min(half_the_queue).min(port.limits.max_srq_wr as usize);
        let domain = Domain::new(library, &port.context)?;
        let completions = Completions::new(library, &port.context, most_sends + most_receives)?;
        let receives = Receives::new(library, &domain, most_receives)?;
        let send_slots = domain.slots(SEND_SLOTS as usize)?;
        let free_slots = (0..SEND_SLOTS).collect();
        Ok(Self {
            library,
            spare_sends: most_sends,
            most_sends,
            free_slots,
            send_slots,
            receives,
            completions,
            domain,
            port,
        })
    }

    /// Whether every request must now be signalled. Unsignalled ones on idle connections are never given
    /// back, so they may not take all there are.
    #[inline]
    pub fn is_short_of_sends(&self) -> bool {
        self.spare_sends < self.most_sends / 2
    }
}
