//! Copies between two processes' own buffers: through a mapping of the peer's heap where the buffer is in
//! it, and otherwise by cross-memory attach, if that is allowed and measures faster than the pool.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapRaw};

use super::heap::{HEAP_BYTES, heap_start};
use super::segment::Segment;
use crate::{Access, Region, Transfer};

/// The key of a region outside the heap. Any other key is an offset in the node's file.
pub const PRIVATE: u64 = 0;

/// Below this, a second core costs more in packets than it saves in copying.
const SHORTEST_SPLIT: usize = 32 << 10;
/// Below this, the system call and its page pinning always lose to the pool.
const SHORTEST_ATTACH: usize = 256 << 10;
/// One large message in this many goes the slower way, to notice when that changes; at first, more do.
const TRIAL_PERIOD: u32 = 128;

pub struct Direct {
    member: usize,
    /// Views of the peer's heap, each longer than the last. Pointers into old ones stay good.
    views: Vec<MmapRaw>,
    /// `None` until it has been tried.
    pid: Option<Option<libc::pid_t>>,
    pool_cost: Cost,
    /// Whether to time the next full packet from the pool, because the last large message went by attach.
    pool_cost_is_stale: bool,
    attach_cost: Cost,
    large_messages: u32,
}

/// Seconds per byte. It follows faster samples at once and slower ones gradually, since noise only slows.
#[derive(Default, Clone, Copy)]
struct Cost(Option<f32>);

impl Cost {
    fn record(&mut self, time: Duration, len: usize) {
        let sample = time.as_secs_f32() / len as f32;
        self.0 = Some(self.0.map_or(sample, |known| sample.min(known * 1.25)));
    }
}

impl Direct {
    pub fn new(member: usize) -> Self {
        let unknown = Cost::default();
        Self {
            member,
            views: Vec::new(),
            pid: None,
            pool_cost: unknown,
            pool_cost_is_stale: true,
            attach_cost: unknown,
            large_messages: 0,
        }
    }

    /// See [`crate::Fabric::plan`].
    pub fn plan(&mut self, segment: &Segment, source: Region, target: Region, len: usize) -> Option<usize> {
        let half = (len / 2).next_multiple_of(4096);
        match (source.key != PRIVATE, target.key != PRIVATE) {
            (true, true) if len >= SHORTEST_SPLIT => Some(half),
            (true, _) => Some(len),
            (false, true) => Some(0),
            (false, false) => {
                (len >= SHORTEST_ATTACH && self.prefers_attach() && self.pid(segment).is_some())
                    .then_some(half)
            }
        }
    }

    fn prefers_attach(&mut self) -> bool {
        self.large_messages = self.large_messages.wrapping_add(1);
        // The pool's first round meets fresh pages, and says nothing of its speed.
        let Some(pool) = self.pool_cost.0.filter(|_| self.large_messages > 8) else { return false };
        let Some(attach) = self.attach_cost.0 else { return true };
        let is_trial =
            self.large_messages.is_power_of_two() || self.large_messages.is_multiple_of(TRIAL_PERIOD);
        // With attach each core copies half of the message; through the pool each copies all of it.
        let chosen = (attach / 2.0 < pool) != is_trial;
        self.pool_cost_is_stale |= chosen;
        chosen
    }

    /// Whether to time the copy of a full packet out of the pool.
    pub fn wants_sample(&self, packets_read: u64) -> bool {
        self.pool_cost_is_stale || packets_read.is_multiple_of(29)
    }

    pub fn record_pooled(&mut self, time: Duration, len: usize) {
        self.pool_cost.record(time, len);
        self.pool_cost_is_stale = false;
    }

    /// Maps part of the peer's heap, by its offset in the node's file.
    pub fn map(&mut self, segment: &Segment, offset: u64, len: usize) -> Option<NonNull<u8>> {
        let start = offset.checked_sub(heap_start(self.member))?;
        let end = start.checked_add(len as u64).filter(|&end| end <= HEAP_BYTES)? as usize;
        if self.views.last().is_none_or(|view| view.len() < end) {
            let view =
                segment.file.map(heap_start(self.member), end.next_power_of_two().max(16 << 20)).ok()?;
            view.advise(Advice::DontDump).ok()?;
            self.views.push(view);
        }
        NonNull::new(self.views.last()?.as_mut_ptr().wrapping_add(start as usize))
    }

    /// Copies to or from the peer, as `local` says of this rank's buffer. Returns whether it could.
    ///
    /// # Safety
    /// The transfer's range lies inside the local region, which is exposed.
    pub unsafe fn copy(&mut self, segment: &Segment, transfer: Transfer, local: Access) -> bool {
        let Transfer { remote, offset, len, .. } = transfer;
        let mine = std::ptr::with_exposed_provenance_mut::<u8>(transfer.local.address as usize + offset);
        if remote.key != PRIVATE {
            let Some(theirs) = self.map(segment, remote.key.saturating_add(offset as u64), len) else {
                return false;
            };
            let (from, to) =
                if local == Access::Source { (mine, theirs.as_ptr()) } else { (theirs.as_ptr(), mine) };
            // SAFETY: one range is the caller's and the other is inside a view of another process's heap.
            unsafe { to.copy_from_nonoverlapping(from, len) };
            return true;
        }
        let Some(pid) = self.pid(segment) else { return false };
        let start = Instant::now();
        // SAFETY: the caller vouches for the local range, and the kernel checks the remote one.
        let copied = unsafe { attach(pid, mine, remote.address.wrapping_add(offset as u64), len, local) };
        if !copied {
            self.pid = Some(None);
        } else if local == Access::Target {
            self.attach_cost.record(start.elapsed(), len);
        }
        copied
    }

    /// The peer's process id, proved by reading its nonce: in another pid namespace it may have none.
    fn pid(&mut self, segment: &Segment) -> Option<libc::pid_t> {
        *self.pid.get_or_insert_with(|| {
            let mailbox = segment.mailbox(self.member);
            let pid = segment.file.claimant(self.member)?;
            let (address, mut found) = (mailbox.nonce_address.load(Acquire), 0u64);
            // SAFETY: `found` has room for the eight bytes.
            let read = unsafe { attach(pid, (&raw mut found).cast(), address, 8, Access::Target) };
            (read && found == mailbox.nonce.load(Acquire)).then_some(pid)
        })
    }
}

/// # Safety
/// `mine` is valid for `len` bytes, and writable if it is the target.
unsafe fn attach(pid: libc::pid_t, mine: *mut u8, theirs: u64, len: usize, local: Access) -> bool {
    let call = if local == Access::Source { libc::process_vm_writev } else { libc::process_vm_readv };
    let mut done = 0;
    // One call moves at most 2 GiB.
    while done < len {
        let here = libc::iovec { iov_base: mine.wrapping_add(done).cast(), iov_len: len - done };
        let there = libc::iovec { iov_base: (theirs as usize).wrapping_add(done) as _, iov_len: len - done };
        // SAFETY: promised by the caller.
        match unsafe { call(pid, &here, 1, &there, 1, 0) } {
            moved @ 1.. => done += moved as usize,
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cheaper_way_is_taken_and_the_other_is_retried_rarely() {
        for (attach_micros, attach_wins) in [(15, true), (30, false)] {
            let mut direct = Direct::new(0);
            direct.pool_cost.record(Duration::from_micros(10), 1 << 20);
            assert!((0..16).any(|_| direct.prefers_attach()), "an unmeasured way gets a trial");
            direct.large_messages = 1000;
            direct.attach_cost.record(Duration::from_micros(attach_micros), 1 << 20);
            direct.attach_cost.record(Duration::from_secs(1), 1 << 20);
            assert_eq!((0..TRIAL_PERIOD).filter(|_| direct.prefers_attach() != attach_wins).count(), 1);
        }
    }
}
