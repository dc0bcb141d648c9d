//! Memory that the device may touch.

use std::io;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};
use rdma_sys::ibv_access_flags as Rights;
use rdma_sys::*;

use super::library::{Library, Owned};
use super::port::Context;

/// The size of a buffer for one parcel: 8 KiB of a message, with its header and its announcement.
pub const SLOT: usize = (8 << 10) + 128;

pub struct Domain {
    library: &'static Library,
    pub protection: Owned<ibv_pd>,
}

impl Domain {
    pub fn new(library: &'static Library, context: &Context) -> io::Result<Self> {
        // SAFETY: the context is open.
        let protection =
            unsafe { Owned::new((library.ibv_alloc_pd)(context.device.raw()), library.ibv_dealloc_pd) }?;
        Ok(Self { library, protection })
    }

    /// # Safety
    /// Nothing is posted for `memory`, and no peer is told its key, except while it is mapped and may be
    /// used as `rights` say.
    pub unsafe fn register(&self, memory: NonNull<[u8]>, rights: Rights) -> io::Result<Registration> {
        let (start, len) = (memory.as_ptr().cast(), memory.len());
        // SAFETY: the domain is live, and the caller answers for the memory.
        unsafe {
            let region = (self.library.ibv_reg_mr)(self.protection.raw(), start, len, rights.0);
            let region = Owned::new(region, self.library.ibv_dereg_mr)?;
            Ok(Registration {
                local_key: (*region.raw()).lkey,
                remote_key: (*region.raw()).rkey,
                _region: region,
            })
        }
    }

    /// Zeroed memory.
    pub fn allocate(&self, len: usize, rights: Rights) -> io::Result<Area> {
        let memory = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        let start = NonNull::new(memory.as_mut_ptr()).expect("a mapping is not at zero");
        // SAFETY: an area drops the registration before the mapping.
        let registration = unsafe { self.register(NonNull::slice_from_raw_parts(start, len), rights) }?;
        Ok(Area { registration, memory })
    }

    /// Buffers for parcels, which no peer can address.
    pub fn slots(&self, count: usize) -> io::Result<Area> {
        self.allocate(count * SLOT, Rights::IBV_ACCESS_LOCAL_WRITE)
    }
}

pub struct Registration {
    pub local_key: u32,
    pub remote_key: u32,
    _region: Owned<ibv_mr>,
}

/// Registered memory of the fabric's own.
pub struct Area {
    pub registration: Registration,
    memory: MmapRaw,
}

impl Area {
    #[inline(always)]
    pub fn at(&self, offset: usize) -> NonNull<u8> {
        debug_assert!(offset < self.memory.len());
        // SAFETY: no mapping lies at either end of the address space.
        unsafe { NonNull::new_unchecked(self.memory.as_mut_ptr().wrapping_add(offset)) }
    }

    /// Some of its bytes, as the device is told of them.
    #[inline(always)]
    pub fn span(&self, offset: usize, len: usize) -> ibv_sge {
        ibv_sge {
            addr: self.at(offset).as_ptr() as u64,
            length: len as u32,
            lkey: self.registration.local_key,
        }
    }
}
