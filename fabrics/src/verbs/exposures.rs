//! User memory that is open to transfers. A region's key is its remote key on each rail, 32 bits apiece.

use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;

use arrayvec::ArrayVec;
use rdma_sys::ibv_access_flags as Rights;

use super::memory::Registration;
use super::rail::{RAILS, Rail};
use crate::registration::{Cache, Lease};
use crate::{Access, Region};

#[derive(Default)]
pub struct Exposures {
    pub cache: Cache<ArrayVec<Option<Registration>, RAILS>>,
    /// For each key in use: its lease, and how many regions have it.
    leases: BTreeMap<u64, (Lease, usize)>,
}

impl Exposures {
    /// # Safety
    /// As for [`crate::Fabric::expose`].
    pub unsafe fn add(&mut self, rails: &[Rail], memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        // With no rail left, every region would have the same key.
        rails.iter().find(|rail| rail.failure.is_none())?;
        let register = |memory, access| -> io::Result<_> {
            let writing = Rights::IBV_ACCESS_LOCAL_WRITE | Rights::IBV_ACCESS_REMOTE_WRITE;
            let rights =
                Rights::IBV_ACCESS_REMOTE_READ | if access == Access::Target { writing } else { Rights(0) };
            // SAFETY: the cache gives out a registration only while it is true to the memory.
            let on =
                |rail: &Rail| rail.failure.is_none().then(|| unsafe { rail.domain.register(memory, rights) });
            rails.iter().map(|rail| on(rail).transpose()).collect()
        };
        // SAFETY: the caller keeps the memory until it is removed.
        let lease = unsafe { self.cache.acquire(memory, access, register) }?;
        let keys = self.cache.get(lease).iter().map(|on_rail| on_rail.as_ref().map_or(0, |it| it.remote_key));
        let key = keys.rfold(0, |key, on_rail| key << 32 | u64::from(on_rail));
        self.leases.entry(key).or_insert((lease, 0)).1 += 1;
        Some(Region { address: memory.addr().get() as u64, key })
    }

    pub fn remove(&mut self, region: Region) {
        let (lease, regions) = self.leases.get_mut(&region.key).expect("the region is exposed");
        self.cache.release(*lease);
        *regions -= 1;
        if *regions == 0 {
            self.leases.remove(&region.key);
        }
    }

    pub fn drop_idle(&mut self) -> bool {
        self.cache.drop_idle()
    }

    pub fn local_key(&self, region: Region, rail: usize) -> u32 {
        self.cache.get(self.leases[&region.key].0)[rail].as_ref().map_or(0, |it| it.local_key)
    }
}

pub fn remote_key(region: Region, rail: u8) -> u32 {
    (region.key >> (32 * (rail & 1))) as u32
}
