//! A device, and the memory registered with it.

use std::ffi::c_int;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::library::{Library, Object, call};
use super::offer::Offer;
use super::sys::*;
use crate::carrier::{Purpose, Registered};
use crate::{Access, Region};

pub struct Domain {
    pub library: &'static Library,
    pub domain: Object<fid_domain>,
    pub fabric: Object<fid_fabric>,
    memory_mode: u32,
    /// For providers that leave keys to their user, and how many bits those may have.
    next_key: AtomicU64,
    key_mask: u64,
}

/// Keeps the domain open for as long as the registration.
pub struct Pin {
    _region: Option<Object<fid_mr>>,
    _domain: Arc<Domain>,
}

impl Domain {
    pub fn open(library: &'static Library, offer: &Offer) -> io::Result<Arc<Self>> {
        // SAFETY: the offer is the library's own, and the fabric is dropped after the domain.
        unsafe {
            let fabric =
                library.make(|out| (library.fabric)(offer.info().fabric_attr, out, ptr::null_mut()))?;
            let domain = library
                .make(|out| call!(fabric, ops => domain(fabric.raw(), offer.raw(), out, ptr::null_mut())))?;
            let attributes = &*offer.info().domain_attr;
            let key_mask = u64::MAX >> (64 - 8 * attributes.mr_key_size.clamp(1, 8));
            let memory_mode = attributes.mr_mode as u32;
            Ok(Arc::new(Self { library, domain, fabric, memory_mode, next_key: AtomicU64::new(0), key_mask }))
        }
    }

    /// # Safety
    /// As for [`crate::carrier::Carrier::register`].
    pub unsafe fn register(
        self: &Arc<Self>,
        endpoint: &Object<fid_ep>,
        memory: NonNull<[u8]>,
        purpose: Purpose,
    ) -> io::Result<Registered<Pin>> {
        let start = memory.cast();
        let pin = |region| Pin { _region: region, _domain: self.clone() };
        let rights = match purpose {
            Purpose::Datagrams if !self.asks(FI_MR_LOCAL) => {
                return Ok(Registered { start, local_key: 0, remote: Region::default(), _handle: pin(None) });
            }
            Purpose::Datagrams => FI_SEND | FI_RECV,
            Purpose::Exposure(Access::Source) => FI_REMOTE_READ,
            Purpose::Exposure(Access::Target) => FI_READ | FI_REMOTE_READ,
        };
        // SAFETY: the caller answers for the memory, and an endpoint outlasts the regions bound to it.
        unsafe {
            let region = self.library.make(|out| self.register_under_a_free_key(memory, rights, out))?;
            if self.asks(FI_MR_ENDPOINT) {
                self.library.check(region.bind(endpoint, 0))?;
                self.library.check(region.control(FI_ENABLE, ptr::null_mut()))?;
            }
            if self.asks(FI_MR_MMU_NOTIFY) {
                let whole = iovec { iov_base: memory.as_ptr().cast(), iov_len: memory.len() };
                let mut change = fi_mr_modify::default();
                // The fields that name the range are the first two in every version of the headers.
                ptr::from_mut(&mut change.attr).cast::<[usize; 2]>().write([&raw const whole as usize, 1]);
                self.library.check(region.control(FI_REFRESH, ptr::from_mut(&mut change).cast()))?;
            }
            let fid_mr { mem_desc, key, .. } = *region.raw();
            let address = if self.asks(FI_MR_VIRT_ADDR) { memory.addr().get() as u64 } else { 0 };
            let remote = Region { address, key };
            Ok(Registered { start, local_key: mem_desc as u64, remote, _handle: pin(Some(region)) })
        }
    }

    unsafe fn register_under_a_free_key(
        &self,
        memory: NonNull<[u8]>,
        rights: u32,
        out: *mut *mut fid_mr,
    ) -> c_int {
        let (domain, start) = (&self.domain, memory.as_ptr().cast());
        let attempt = |_| {
            let key = self.next_key.fetch_add(1, Relaxed) & self.key_mask;
            // SAFETY: the caller answers for the memory.
            unsafe {
                call!(domain, mr => reg(domain.fid(), start, memory.len(), rights.into(), 0, key, 0, out, ptr::null_mut()))
            }
        };
        // Short keys wrap around to some that are still in use.
        (0..256).map(attempt).find(|&code| code != -(FI_ENOKEY as c_int)).unwrap_or(-(FI_ENOKEY as c_int))
    }

    fn asks(&self, mode: u32) -> bool {
        self.memory_mode & mode != 0
    }
}
