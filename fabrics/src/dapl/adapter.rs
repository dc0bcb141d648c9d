//! An open adapter: its event queues, its listener, and the memory registered with it.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustix::event::EventfdFlags;

use super::library::{self, Handle};
use super::sys::*;
use crate::carrier::{Purpose, Registered};
use crate::{Access, Region};

/// Where an adapter listens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    /// Room for an IPv6 socket address. Some providers keep their own things in it.
    pub socket: [u32; 7],
    pub qualifier: u32,
}

/// Fields are dropped in order: each object before those that it uses.
pub struct Adapter {
    pub dat: &'static Dat,
    _listener: Handle,
    pub calls: Handle,
    pub connections: Handle,
    pub transfers: Handle,
    notifier: Handle,
    pub zone: Handle,
    pub device: Device,
    /// The provider's thread writes to it.
    pub bell: OwnedFd,
    pub address: Address,
    /// How many completions `transfers` holds.
    pub room: usize,
    pub reads_at_once: DAT_COUNT,
    pub longest_copy: u32,
}

pub struct Device {
    pub handle: Handle,
    /// The queue of its errors, which goes with it.
    pub errors: DAT_EVD_HANDLE,
}

// SAFETY: as for `Handle`.
unsafe impl Send for Device {}
// SAFETY: as for `Handle`.
unsafe impl Sync for Device {}

/// Keeps the adapter open for as long as the registration.
pub struct Pin {
    _region: Handle,
    _adapter: Arc<Adapter>,
}

unsafe extern "C" fn close_device(handle: DAT_HANDLE) -> DAT_RETURN {
    let Ok(dat) = library::get() else { return DAT_SUCCESS };
    // SAFETY: the caller owns the handle, which the library made.
    library::alone(|| unsafe { dat.dat_ia_close(handle, DAT_CLOSE_ABRUPT_FLAG) })
}

unsafe extern "C" fn ring(bell: DAT_PVOID, _queue: DAT_EVD_HANDLE) {
    // SAFETY: the bell is closed after the adapter.
    _ = rustix::io::write(unsafe { BorrowedFd::borrow_raw(bell.addr() as _) }, &1u64.to_ne_bytes());
}

impl Adapter {
    /// `completions` and `calls` are the most that may wait in their queues.
    pub fn open(dat: &'static Dat, name: &CStr, completions: usize, calls: usize) -> io::Result<Self> {
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // SAFETY: each call gets live handles and room of its own types, and objects are freed in reverse.
        unsafe {
            let (name, mut errors) = (name.as_ptr().cast_mut(), ptr::null_mut());
            let open = |out| dat.dat_ia_openv(name, 16, &mut errors, out, DAT_VERSION_MAJOR, 0, DAT_FALSE);
            let handle = dat.make(close_device, |out| library::alone(|| { open }(out)))?;
            let (ia, device) = (handle.raw, Device { handle, errors });

            let (mut limits, mut provider) = (DAT_IA_ATTR::default(), DAT_PROVIDER_ATTR::default());
            let (all_limits, all_of_provider) = ((1 << 38) - 1, (1 << 31) - 1);
            dat.check(dat.dat_ia_query(
                ia,
                &mut errors,
                all_limits,
                &mut limits,
                all_of_provider,
                &mut provider,
            ))?;

            let zone = dat.make(dat.dat_pz_free, |out| dat.dat_pz_create(ia, out))?;
            let notifier = dat.make(dat.dat_cno_free, |out| dat.dat_cno_create(ia, agent(&bell), out))?;
            let fit = |len: usize| len.min(limits.max_evd_qlen as usize);
            let queue = |len, kind| {
                dat.make(dat.dat_evd_free, |out| {
                    dat.dat_evd_create(ia, fit(len) as _, notifier.raw, kind, out)
                })
            };
            let transfers = queue(completions, DAT_EVD_DTO_FLAG)?;
            let connections = queue(completions / 4, DAT_EVD_CONNECTION_FLAG)?;
            let calls = queue(calls, DAT_EVD_CR_FLAG)?;
            dat.check(dat.dat_evd_disable(transfers.raw))?;
            let (listener, qualifier) = listen(dat, ia, &calls)?;
            Ok(Self {
                dat,
                _listener: listener,
                calls,
                connections,
                transfers,
                notifier,
                zone,
                device,
                bell,
                address: Address {
                    socket: limits.ia_address_ptr.cast::<[u32; 7]>().read_unaligned(),
                    qualifier,
                },
                room: fit(completions),
                reads_at_once: limits.max_rdma_read_per_ep_in.min(limits.max_rdma_read_per_ep_out).min(4),
                // Memory that is not coherent with the adapter would need a flush at both ends of each copy.
                longest_copy: if provider.lmr_sync_req == DAT_TRUE { 0 } else { limits.max_rdma_size },
            })
        }
    }

    /// # Safety
    /// As for [`crate::carrier::Carrier::register`].
    pub unsafe fn register(
        self: &Arc<Self>,
        memory: NonNull<[u8]>,
        purpose: Purpose,
    ) -> io::Result<Registered<Pin>> {
        let rights = match purpose {
            Purpose::Datagrams => DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
            Purpose::Exposure(Access::Source) => DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG,
            Purpose::Exposure(Access::Target) => DAT_MEM_PRIV_ALL_FLAG,
        };
        let (mut local_key, mut remote_key) = (0, 0);
        // SAFETY: the caller answers for the memory.
        let region = unsafe {
            self.dat.make(self.dat.dat_lmr_free, |out| {
                self.dat.dat_lmr_create(
                    self.device.handle.raw,
                    DAT_MEM_TYPE_VIRTUAL,
                    DAT_REGION_DESCRIPTION { for_va: memory.as_ptr().cast() },
                    memory.len() as _,
                    self.zone.raw,
                    rights,
                    DAT_VA_TYPE_VA,
                    out,
                    &mut local_key,
                    &mut remote_key,
                    &mut 0,
                    &mut 0,
                )
            })
        }?;
        Ok(Registered {
            start: memory.cast(),
            local_key: local_key.into(),
            remote: Region { address: memory.addr().get() as u64, key: remote_key.into() },
            _handle: Pin { _region: region, _adapter: self.clone() },
        })
    }

    /// The oldest event of one of this adapter's queues.
    #[inline]
    pub fn next_event(&self, queue: DAT_EVD_HANDLE) -> io::Result<Option<DAT_EVENT>> {
        let mut event = MaybeUninit::zeroed();
        // SAFETY: the queue is live, and all zeros is an event.
        unsafe {
            match self.dat.dat_evd_dequeue(queue, event.as_mut_ptr()) {
                code if library::is(code, DAT_QUEUE_EMPTY) => Ok(None),
                code => self.dat.check(code).map(|()| Some(event.assume_init())),
            }
        }
    }

    /// Has the next event ring the bell. Those that have come already may not.
    pub fn arm(&self) -> io::Result<()> {
        let dat = self.dat;
        // SAFETY: the handles are live.
        unsafe {
            // A notifier calls its agent once, and stays triggered until it is waited on. The new agent
            // goes in first, so that no trigger finds none.
            if rustix::io::read(&self.bell, &mut [0; 8]).is_ok() {
                dat.check(dat.dat_cno_modify_agent(self.notifier.raw, agent(&self.bell)))?;
                dat.dat_cno_wait(self.notifier.raw, 0, &mut ptr::null_mut());
            }
            dat.check(dat.dat_evd_enable(self.transfers.raw))
        }
    }

    /// Spares a rank that polls an interrupt for each completion.
    pub fn disarm(&self) {
        // SAFETY: the queue is live.
        unsafe { self.dat.dat_evd_disable(self.transfers.raw) };
    }
}

fn agent(bell: &OwnedFd) -> DAT_OS_WAIT_PROXY_AGENT {
    let instance_data = ptr::without_provenance_mut(bell.as_raw_fd() as usize);
    DAT_OS_WAIT_PROXY_AGENT { instance_data, proxy_agent_func: Some(ring) }
}

/// Listens on a free qualifier. `dat_psp_create_any` is no use: it loops for ever on most errors.
///
/// # Safety
/// `calls` is a queue of the open adapter `ia`.
unsafe fn listen(dat: &Dat, ia: DAT_HANDLE, calls: &Handle) -> io::Result<(Handle, u32)> {
    let mut qualifiers = std::iter::repeat_with(|| fastrand::u32(10_000..30_000)).take(200);
    let (mut qualifier, mut code) = (0, DAT_CONN_QUAL_IN_USE);
    let create = |out| {
        while library::is(code, DAT_CONN_QUAL_IN_USE)
            && let Some(next) = qualifiers.next()
        {
            qualifier = next;
            // SAFETY: the caller's promise.
            code = unsafe { dat.dat_psp_create(ia, next.into(), calls.raw, DAT_PSP_CONSUMER_FLAG, out) };
        }
        code
    };
    // SAFETY: the last call made a listener, unless it failed.
    Ok((unsafe { dat.make(dat.dat_psp_free, create) }?, qualifier))
}
