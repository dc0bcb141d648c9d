//! Finds a communicator by its context, for reports.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Comm, Id, Inner};
use crate::Ranks;

static MADE: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());

impl Comm {
    pub(super) fn registered(self) -> Self {
        let mut made = MADE.lock();
        if made.len() == made.capacity() {
            made.retain(|comm| comm.strong_count() > 0);
            let live = made.len();
            made.reserve(live);
        }
        made.push(Arc::downgrade(&self.0));
        self
    }
}

/// The world ranks that a communicator addresses, if it still exists.
pub(crate) fn peers_of(context: u64) -> Option<Ranks> {
    let made = MADE.lock().clone();
    let comm = made.iter().filter_map(Weak::upgrade).find(|comm| comm.channel.context() == context)?;
    Some(comm.channel.peers().clone())
}

/// Tells apart the communicators that one rank has led, in the order of their making.
pub(crate) fn serial_number(context: u64) -> u64 {
    context % (1 << Id::RANK_SHIFT) / 4
}
