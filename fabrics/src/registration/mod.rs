//! The registration cache of every RDMA fabric: a buffer that is used again is not registered again.
//!
//! A registration pins pages, not addresses, so it is kept only while [`unmaps`] can tell that its
//! addresses still lead to those pages. All other memory is registered for one transfer at a time.

mod limit;
mod mappings;
#[cfg(test)]
mod tests;
mod unmaps;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use slab::Slab;

pub use self::limit::{explain, raise_locked_limit};
use self::mappings::Mappings;
use self::unmaps::Unmaps;
use crate::Access;

/// The most registrations kept, and the most bytes in them.
const MOST_KEPT: usize = 1024;
const MOST_BYTES: usize = 4 << 30;
/// Below this length, copying through packets is faster than registering for a single transfer.
const SHORTEST_UNKEPT: usize = 256 << 10;

/// One use of a registration, from [`Cache::acquire`] to [`Cache::release`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease(pub u32);

struct Entry<H> {
    handle: H,
    range: Range<usize>,
    access: Access,
    leases: u32,
    last_use: u64,
    /// It is in its index. Otherwise it goes with its last lease.
    kept: bool,
}

/// `H` is a fabric's registration, which ends when it is dropped.
pub struct Cache<H> {
    entries: Slab<Entry<H>>,
    /// The kept sources and the kept targets, by start. In each, none covers another, so their ends are in order too.
    indexes: [BTreeMap<usize, usize>; 2],
    kept_bytes: usize,
    /// For all of the process's caches together. Each has an equal share, and holds one count of `sharers`.
    most_bytes: usize,
    sharers: Arc<()>,
    uses: u64,
    /// Set at the first use, so that a job of short messages starts no thread.
    unmaps: Option<&'static Unmaps>,
    changes_seen: usize,
    mappings: Mappings,
}

impl<H> Default for Cache<H> {
    /// Leaves half of the locked-memory limit for queues and packets.
    fn default() -> Self {
        let most = limit::locked_limit().map_or(MOST_BYTES, |limit| MOST_BYTES.min(limit as usize / 2));
        Self::new(if weft_settings::REGISTRATION_CACHE.get() { most } else { 0 })
    }
}

impl<H> Cache<H> {
    fn new(most_bytes: usize) -> Self {
        static SHARERS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
        Self {
            sharers: SHARERS.clone(),
            entries: Slab::new(),
            indexes: Default::default(),
            kept_bytes: 0,
            most_bytes,
            uses: 0,
            unmaps: None,
            changes_seen: 0,
            mappings: Mappings::default(),
        }
    }

    /// Finds or makes a registration that covers `memory`. `None` means that packets must carry it.
    ///
    /// Asked for a target, `register` must allow reads too, since a kept target also serves as a source.
    ///
    /// # Safety
    /// `memory` stays mapped, and writable if a target, until the lease is released.
    pub unsafe fn acquire(
        &mut self,
        memory: NonNull<[u8]>,
        access: Access,
        mut register: impl FnMut(NonNull<[u8]>, Access) -> io::Result<H>,
    ) -> Option<Lease> {
        self.uses += 1;
        let unmaps = self.settle();
        let range = addresses(memory);
        let mut nearest =
            self.indexes[access as usize..].iter().filter_map(|it| it.range(..=range.start).next_back());
        if unmaps.is_some()
            && let Some((_, &key)) = nearest.find(|&(_, &key)| covers(&self.entries[key].range, &range))
        {
            let entry = &mut self.entries[key];
            (entry.leases, entry.last_use) = (entry.leases + 1, self.uses);
            return Some(Lease(key as u32));
        }

        let kept =
            range.len() <= self.share() && unmaps.is_some_and(|unmaps| self.mappings.watch(unmaps, memory));
        if !kept && range.len() < SHORTEST_UNKEPT {
            return None;
        }
        if kept {
            self.make_room(&range, access);
        }
        let handle = match register(memory, access) {
            Ok(handle) => handle,
            Err(_) if self.drop_idle() => register(memory, access).ok()?,
            Err(_) => return None,
        };
        let key = self.entries.vacant_key();
        if kept {
            self.kept_bytes += range.len();
            self.indexes[access as usize].insert(range.start, key);
        }
        self.entries.insert(Entry { handle, range, access, leases: 1, last_use: self.uses, kept });
        Some(Lease(key as u32))
    }

    #[inline]
    pub fn get(&self, lease: Lease) -> &H {
        &self.entries[lease.0 as usize].handle
    }

    pub fn release(&mut self, lease: Lease) {
        let entry = &mut self.entries[lease.0 as usize];
        entry.leases -= 1;
        if entry.leases == 0 && !entry.kept {
            self.entries.remove(lease.0 as usize);
        }
    }

    /// Unpins memory that the program has given up. Costs one load if there is none, so call it in polls.
    #[inline]
    pub fn tidy(&mut self) {
        if let Some(unmaps) = self.unmaps
            && unmaps.count() != self.changes_seen
        {
            self.follow(unmaps);
        }
    }

    /// Ends the registrations that are not in use, to make room for something else. Says if there were any.
    pub fn drop_idle(&mut self) -> bool {
        let idle = Vec::from_iter(self.kept().filter(|&key| self.entries[key].leases == 0));
        idle.iter().for_each(|&key| self.stop_keeping(key));
        !idle.is_empty()
    }

    /// A line for `weft info`.
    pub fn describe(&self) -> String {
        match Unmaps::get() {
            _ if self.most_bytes == 0 => "registration cache: off".into(),
            Ok(_) => format!("registration cache: {MOST_KEPT} buffers, {} MiB", self.most_bytes >> 20),
            Err(error) => format!("registration cache: off, for want of userfaultfd: {error}"),
        }
    }

    fn kept(&self) -> impl Iterator<Item = usize> {
        self.indexes.iter().flat_map(BTreeMap::values).copied()
    }

    fn share(&self) -> usize {
        self.most_bytes / (Arc::strong_count(&self.sharers) - 1)
    }

    /// Brings the indexes up to date. `None` if they cannot be trusted now.
    fn settle(&mut self) -> Option<&'static Unmaps> {
        if self.most_bytes > 0 {
            self.unmaps = Unmaps::get().ok();
        }
        let unmaps = self.unmaps.filter(|unmaps| unmaps.settle())?;
        self.tidy();
        Some(unmaps)
    }

    #[cold]
    fn follow(&mut self, unmaps: &Unmaps) {
        let count = unmaps.count();
        let first = self.changes_seen.max(count.saturating_sub(unmaps::REMEMBERED));
        for changed in (first..count).map(|number| unmaps.change(number)) {
            self.mappings.forget(&changed);
            for index in 0..self.indexes.len() {
                while let Some((_, &key)) = self.indexes[index].range(..changed.end).next_back()
                    && overlaps(&self.entries[key].range, &changed)
                {
                    self.stop_keeping(key);
                }
            }
        }
        self.changes_seen = count;
    }

    /// Lets go of the entries that a new one makes needless, then of the least recently used until it fits.
    fn make_room(&mut self, range: &Range<usize>, access: Access) {
        for index in 0..=access as usize {
            while let Some((_, &key)) = self.indexes[index].range(range.start..).next()
                && covers(range, &self.entries[key].range)
            {
                self.stop_keeping(key);
            }
        }
        while (self.indexes.iter().map(BTreeMap::len).sum::<usize>() >= MOST_KEPT
            || self.kept_bytes + range.len() > self.share())
            && let Some(key) = { self.kept().min_by_key(|&key| self.entries[key].last_use) }
        {
            self.stop_keeping(key);
        }
    }

    fn stop_keeping(&mut self, key: usize) {
        let entry = &mut self.entries[key];
        entry.kept = false;
        self.indexes[entry.access as usize].remove(&entry.range.start);
        self.kept_bytes -= entry.range.len();
        if entry.leases == 0 {
            self.entries.remove(key);
        }
    }
}

fn addresses(memory: NonNull<[u8]>) -> Range<usize> {
    memory.addr().get()..memory.addr().get() + memory.len()
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn overlaps(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}
