//! Reads and writes of exposed memory, and the rest of what makes [`Paths`] look like one fabric.
//!
//! A region carries, in its address's top byte, the stamp of the connection that it was exposed for. Over
//! any other it is refused, so its bytes travel as packets.

use std::os::fd::RawFd;
use std::ptr::NonNull;

use super::Paths;
use super::peer::Stage;
use crate::{Access, Fabric, Fault, Grain, Label, Limits, Post, Rank, Region, Sink, Token, Transfer};

const STAMP_SHIFT: u32 = 56;

fn unstamp(region: Region) -> (u8, Region) {
    (
        (region.address >> STAMP_SHIFT) as u8,
        Region { address: region.address & ((1 << STAMP_SHIFT) - 1), ..region },
    )
}

impl Paths {
    /// The fabric's own form of two regions, if both belong to the current connection.
    fn regions(&mut self, rank: Rank, local: Region, remote: Region) -> Option<(Region, Region)> {
        let ((ours, local), (theirs, remote)) = (unstamp(local), unstamp(remote));
        let peer = self.peers.get(rank);
        (ours == peer.stamp() && Some(theirs) == peer.inflow.stamp).then_some((local, remote))
    }

    fn current(&mut self, rank: Rank) -> &mut dyn Fabric {
        &mut *self.carriers[self.peers.get(rank).current].fabric
    }

    fn transfer(
        &mut self,
        rank: Rank,
        transfer: Transfer,
        post: impl FnOnce(&mut dyn Fabric, Transfer) -> Post,
    ) -> Post {
        let ready = self.is_ready(rank);
        let Some((local, remote)) = self.regions(rank, transfer.local, transfer.remote) else {
            return Post::Refused;
        };
        if !ready {
            return Post::Retry;
        }
        let token = self.posts.next();
        let post = post(self.current(rank), Transfer { local, remote, token, ..transfer });
        if post == Post::Posted {
            self.posts.add_transfer(rank, transfer.token);
            self.peers.get(rank).posts += 1;
        }
        post
    }
}

impl Fabric for Paths {
    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Gives the limits of the best way that is left, and may be called again when that changes.
    fn connect(&mut self, rank: Rank, _card: &[u8]) -> Result<Limits, Fault> {
        let best = self.best_way(rank)?;
        let peer = self.peers.get(rank);
        peer.announced = best.unwrap_or(peer.current);
        if peer.stage == Stage::Idle {
            peer.current = peer.announced;
        }
        peer.ways[peer.announced].limits.ok_or_else(|| self.no_path(rank))
    }

    fn reserve(&mut self, rank: Rank, len: usize) -> Option<NonNull<u8>> {
        self.slot(rank, len)
    }

    fn commit(&mut self, rank: Rank, len: usize, more: bool) {
        self.send(rank, len, more);
    }

    unsafe fn stream(&mut self, rank: Rank, label: Label, data: NonNull<[u8]>, token: Token) -> Post {
        // SAFETY: promised by the caller.
        unsafe { self.post_stream(rank, label, data, token) }
    }

    unsafe fn expose(&mut self, rank: Rank, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        let stamp = u64::from(self.peers.get(rank).stamp()) << STAMP_SHIFT;
        // SAFETY: promised by the caller.
        let region = unsafe { self.current(rank).expose(rank, memory, access) }?;
        if region.address >> STAMP_SHIFT != 0 {
            self.current(rank).conceal(region);
            return None;
        }
        Some(Region { address: region.address | stamp, ..region })
    }

    fn grain(&mut self, rank: Rank) -> Option<Grain> {
        self.current(rank).grain(rank)
    }

    fn conceal(&mut self, region: Region) {
        let (stamp, region) = unstamp(region);
        self.carriers[usize::from(stamp & 7)].fabric.conceal(region);
    }

    fn plan(&mut self, rank: Rank, source: Region, target: Region, len: usize) -> Option<usize> {
        let (target, source) = self.regions(rank, target, source)?;
        self.current(rank).plan(rank, source, target, len)
    }

    unsafe fn read(&mut self, rank: Rank, transfer: Transfer) -> Post {
        // SAFETY: promised by the caller.
        self.transfer(rank, transfer, |fabric, transfer| unsafe { fabric.read(rank, transfer) })
    }

    unsafe fn write(&mut self, rank: Rank, transfer: Transfer) -> Post {
        // SAFETY: promised by the caller.
        self.transfer(rank, transfer, |fabric, transfer| unsafe { fabric.write(rank, transfer) })
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        self.deliver(sink)
    }

    fn arm(&mut self) -> bool {
        self.brief_polls = 0;
        !self.has_chores
            && self.carriers.iter_mut().all(|carrier| carrier.fabric.arm() || carrier.fault.is_some())
    }

    /// Each fabric has its own: see [`Paths::descriptors`].
    fn descriptor(&self) -> Option<RawFd> {
        None
    }

    fn close(&mut self) -> bool {
        self.take_leave()
    }
}
