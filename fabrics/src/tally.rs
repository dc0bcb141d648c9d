//! How much a rank has sent and received. Over all ranks the two are equal just when nothing is on its way.
//! They are read off the positions that the fabrics keep anyway, so sending and receiving pay nothing.

use crate::{Network, Rank};

impl Network {
    /// What has been sent to and received from the other ranks below `ranks`, in the units of
    /// [`Network::weight`]. Both wrap.
    pub fn tally(&mut self, ranks: Rank) -> [u64; 2] {
        let near = self.shm.iter().flat_map(|shm| shm.tallies());
        let far = self.paths.iter_mut().flat_map(|paths| paths.tallies(ranks));
        near.chain(far).fold([0; 2], |sum, link| [0, 1].map(|way| sum[way].wrapping_add(link[way])))
    }

    /// What a packet of `len` bytes to or from another rank adds to the tally.
    pub fn weight(&self, peer: Rank, len: usize) -> u64 {
        if self.shm.as_ref().is_some_and(|shm| shm.is_linked(peer)) {
            1
        } else {
            crate::paths::span(len) as u64
        }
    }
}
