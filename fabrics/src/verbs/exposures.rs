//! User memory that is open to a transfer. Each is registered for that transfer alone.

use std::ptr::NonNull;

use rdma_sys::ibv_access_flags as Rights;

use super::link::Copying;
use super::memory::{Domain, Registration};
use crate::{Access, Region, Transfer};

/// A region's key is the remote key, above its index here.
#[derive(Default)]
pub struct Exposures {
    registrations: Vec<Option<Registration>>,
    free: Vec<u32>,
}

impl Exposures {
    /// # Safety
    /// As for [`crate::Fabric::expose`].
    pub unsafe fn add(&mut self, domain: &Domain, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        let rights = match access {
            Access::Source => Rights::IBV_ACCESS_REMOTE_READ,
            Access::Target => Rights::IBV_ACCESS_LOCAL_WRITE | Rights::IBV_ACCESS_REMOTE_WRITE,
        };
        // SAFETY: the caller keeps the memory until it is removed.
        let registration = unsafe { domain.register(memory, rights) }.ok()?;
        let index = self.free.pop().unwrap_or_else(|| {
            self.registrations.push(None);
            self.registrations.len() as u32 - 1
        });
        let key = u64::from(registration.remote_key) << 32 | u64::from(index);
        self.registrations[index as usize] = Some(registration);
        Some(Region { address: memory.addr().get() as u64, key })
    }

    pub fn remove(&mut self, region: Region) {
        let index = region.key as u32;
        self.free.extend(self.registrations[index as usize].take().map(|_| index));
    }

    pub fn copying(
        &self,
        Transfer { local, remote, offset, len, token }: Transfer,
        is_read: bool,
    ) -> Copying {
        let registration =
            self.registrations[local.key as u32 as usize].as_ref().expect("the local region is exposed");
        Copying {
            is_read,
            local: local.address + offset as u64,
            local_key: registration.local_key,
            remote: remote.address + offset as u64,
            remote_key: (remote.key >> 32) as u32,
            len,
            token,
        }
    }
}
