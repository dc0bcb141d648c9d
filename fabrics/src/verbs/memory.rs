//! Memory that the device may touch.

use std::io;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};
use rdma_sys::*;

use super::library::{Library, Owned};

/// The size of a buffer for one packet.
pub const SLOT: usize = 8 << 10;

pub struct Domain {
    library: &'static Library,
    pub protection: Owned<ibv_pd>,
}

impl Domain {
    pub fn new(library: &'static Library, context: &Owned<ibv_context>) -> io::Result<Self> {
        // SAFETY: the context is open.
        let protection =
            unsafe { Owned::new((library.ibv_alloc_pd)(context.raw()), library.ibv_dealloc_pd) }?;
        Ok(Self { library, protection })
    }

    /// # Safety
    /// `memory` stays mapped, and may be used as `access` says, while the registration lives.
    pub unsafe fn register(
        &self,
        memory: NonNull<[u8]>,
        access: ibv_access_flags,
    ) -> io::Result<Registration> {
        // SAFETY: the domain is live, and the caller answers for the memory.
        unsafe {
            let region = (self.library.ibv_reg_mr)(
                self.protection.raw(),
                memory.as_ptr().cast(),
                memory.len(),
                access.0,
            );
            let region = Owned::new(region, self.library.ibv_dereg_mr)?;
            Ok(Registration {
                local_key: (*region.raw()).lkey,
                remote_key: (*region.raw()).rkey,
                _region: region,
            })
        }
    }

    pub fn slots(&self, count: usize) -> io::Result<Slots> {
        let memory = MmapRaw::from(MmapOptions::new().len(count * SLOT).map_anon()?);
        let start = NonNull::new(memory.as_mut_ptr()).expect("a mapping is not at zero");
        let bytes = NonNull::slice_from_raw_parts(start, memory.len());
        // SAFETY: `Slots` drops the registration before the mapping.
        let registration = unsafe { self.register(bytes, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE) }?;
        Ok(Slots { registration, memory })
    }
}

pub struct Registration {
    pub local_key: u32,
    pub remote_key: u32,
    _region: Owned<ibv_mr>,
}

/// Packet buffers, which no peer can address.
pub struct Slots {
    registration: Registration,
    memory: MmapRaw,
}

impl Slots {
    #[inline]
    pub fn start(&self, index: usize) -> NonNull<u8> {
        assert!(index < self.memory.len() / SLOT);
        // SAFETY: the slot is inside the mapping.
        unsafe { NonNull::new_unchecked(self.memory.as_mut_ptr().add(index * SLOT)) }
    }

    /// The first `len` bytes of a slot, as the device is told of them.
    #[inline]
    pub fn span(&self, index: usize, len: usize) -> ibv_sge {
        ibv_sge {
            addr: self.start(index).as_ptr() as u64,
            length: len as u32,
            lkey: self.registration.local_key,
        }
    }
}
