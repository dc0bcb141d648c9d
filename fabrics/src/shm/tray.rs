//! Blocks that travel with their packets and stay with the receiver, for packets of its own.
//!
//! Reading a block brings its lines to the reader's core, so writing an answer there is as quick as writing
//! private memory. A rank that has no tray uses its pool.

use super::pool::{BLOCK_BYTES, LEAD};

/// The most trays that a member adds to the node.
pub const TRAYS: usize = 16;

/// The trays that a rank holds, as offsets in the segment.
#[derive(Default)]
pub struct Trays {
    /// The next to use is last.
    held: Vec<usize>,
    /// How many of the last came with a message that has more to come.
    run: usize,
    /// How many of its own trays the rank has yet to put into use.
    pub unissued: usize,
}

/// Room in a tray that has not been given away yet.
#[derive(Clone, Copy)]
pub struct Room {
    pub tray: usize,
    pub at: usize,
}

impl Room {
    #[inline(always)]
    pub fn fits(self, len: usize) -> bool {
        self.at + len <= self.tray + BLOCK_BYTES
    }

    /// The room after a packet of `len` bytes, if another as long would fit. A message's packets lie end to
    /// end so that the receiver's core keeps fetching ahead.
    #[inline(always)]
    pub fn after(self, len: usize) -> Option<Self> {
        Some(Self { at: self.at + len.next_multiple_of(64), ..self }).filter(|room| room.fits(len))
    }
}

impl Trays {
    /// A large node gets fewer trays for each member, since even a short packet claims a whole one.
    pub fn new(members: usize) -> Self {
        Self { unissued: (64 / members).clamp(2, TRAYS), ..Self::default() }
    }

    /// Whether [`Trays::take`] would give one, or another can be issued.
    #[inline(always)]
    pub fn has_any(&self) -> bool {
        !self.held.is_empty() || self.unissued > 0
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<Room> {
        self.run = 0;
        self.held.pop().map(|tray| Room { tray, at: tray + LEAD })
    }

    /// An answer uses a message's trays in the order they came, since the last is often only partly filled.
    #[inline(always)]
    pub fn keep(&mut self, tray: usize, more: bool) {
        match self.run {
            0 => self.held.push(tray),
            run => self.held.insert(self.held.len() - run, tray),
        }
        self.run = if more { self.run + 1 } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_message_gives_its_trays_first_and_in_order() {
        let mut trays = Trays::default();
        for (tray, more) in [(1, false), (2, true), (3, true), (4, false)] {
            trays.keep(tray, more);
        }
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| trays.take()).map(|room| room.tray)), [2, 3, 4, 1]);
    }
}
