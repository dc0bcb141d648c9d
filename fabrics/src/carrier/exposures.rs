//! User memory that is open to transfers.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use super::{Carrier, Purpose, Registered, Span};
use crate::registration::{Cache, Lease};
use crate::{Access, Region, Transfer};

pub struct Exposures<C: Carrier> {
    cache: Cache<Registered<C::Handle>>,
    /// How often each lease is held, under its remote key. That key can fill a region's, leaving no room
    /// for the lease.
    held: BTreeMap<(u64, u32), usize>,
}

impl<C: Carrier> Exposures<C> {
    pub fn new() -> Self {
        Self { cache: Cache::default(), held: BTreeMap::new() }
    }

    #[inline]
    pub fn tidy(&mut self) {
        self.cache.tidy();
    }

    pub fn describe(&self) -> String {
        self.cache.describe()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// # Safety
    /// As for [`crate::Fabric::expose`].
    pub unsafe fn add(&mut self, carrier: &mut C, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        // SAFETY: the caller keeps the memory while it is exposed, and the cache lends no stale registration.
        let lease = unsafe {
            self.cache
                .acquire(memory, access, |memory, access| carrier.register(memory, Purpose::Exposure(access)))
        }?;
        let Registered { start, remote, .. } = self.cache.get(lease);
        *self.held.entry((remote.key, lease.0)).or_default() += 1;
        Some(Region {
            address: remote.address + (memory.addr().get() - start.addr().get()) as u64,
            ..*remote
        })
    }

    fn lease(&self, region: Region) -> Option<Lease> {
        self.held.range((region.key, 0)..=(region.key, u32::MAX)).next().map(|(&(_, lease), _)| Lease(lease))
    }

    pub fn remove(&mut self, region: Region) {
        let Some(lease) = self.lease(region) else { return };
        if let Some(count @ 2..) = self.held.remove(&(region.key, lease.0)) {
            self.held.insert((region.key, lease.0), count - 1);
        }
        self.cache.release(lease);
    }

    /// The local side of a transfer; `None` if its region is not exposed.
    ///
    /// # Safety
    /// The range lies inside the region.
    pub unsafe fn span(&self, Transfer { local, offset, len, .. }: Transfer) -> Option<Span> {
        let Registered { start, local_key, remote, .. } = *self.cache.get(self.lease(local)?);
        // SAFETY: the caller's promise.
        let start = unsafe { start.add((local.address - remote.address) as usize + offset) };
        Some(Span { start, len, local_key })
    }
}
