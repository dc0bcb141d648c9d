//! The queues on which a provider reports, and sleeping on them.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::RawFd;
use std::{io, ptr};

use super::domain::Domain;
use super::library::{Object, call, text};
use super::sys::*;

pub struct Queues {
    pub completions: Object<fid_cq>,
    /// EFA aborts the process on an error that it has no event queue for.
    pub events: Option<Object<fid_eq>>,
    pub descriptor: Option<RawFd>,
}

impl Queues {
    pub fn open(domain: &Domain, size: usize, with_events: bool) -> io::Result<Self> {
        let Domain { library, domain, fabric, .. } = domain;
        // SAFETY: each call gets attributes of its own type, and `FI_GETWAIT` stores a descriptor.
        unsafe {
            let open = |wait_obj| {
                let mut wanted =
                    fi_cq_attr { size, format: FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
                library.make(
                    |out| call!(domain, ops => cq_open(domain.raw(), &mut wanted, out, ptr::null_mut())),
                )
            };
            let mut descriptor: c_int = -1;
            let waitable = open(FI_WAIT_FD)
                .ok()
                .filter(|queue| queue.control(FI_GETWAIT, ptr::from_mut(&mut descriptor).cast()) == 0);
            let descriptor = waitable.is_some().then_some(descriptor);
            let completions = waitable.map_or_else(|| open(FI_WAIT_NONE), Ok)?;

            let mut wanted = fi_eq_attr { size: 16, wait_obj: FI_WAIT_NONE, ..Default::default() };
            let open = |out| call!(fabric, ops => eq_open(fabric.raw(), &mut wanted, out, ptr::null_mut()));
            let events = with_events.then(|| library.make(open)).transpose()?;
            Ok(Self { completions, events, descriptor })
        }
    }

    /// The number of entries stored, or a negative error.
    #[inline]
    pub fn read(&self, entries: &mut [std::mem::MaybeUninit<fi_cq_msg_entry>]) -> isize {
        let queue = &self.completions;
        // SAFETY: the entries have the format that the queue was opened with.
        unsafe { call!(queue, ops => read(queue.raw(), entries.as_mut_ptr().cast(), entries.len())) }
    }

    /// The context of the failed operation that is next in the queue, and words for its error.
    #[cold]
    pub fn read_failure(&self, domain: &Domain) -> Option<(*mut c_void, String)> {
        let queue = &self.completions;
        // Later versions have a field more.
        let mut room = [fi_cq_err_entry::default(); 2];
        let mut words: [c_char; 512] = [0; 512];
        // SAFETY: the provider lends its own error data until the next read, and the text keeps its last zero.
        unsafe {
            (call!(queue, ops => readerr(queue.raw(), room.as_mut_ptr(), 0)) > 0).then_some(())?;
            let fi_cq_err_entry { op_context, err, prov_errno, err_data, .. } = room[0];
            let mut why = domain.library.error(err).to_string();
            if prov_errno != 0 && prov_errno.abs() != err.abs() {
                let (buffer, len) = (words.as_mut_ptr(), words.len() - 1);
                why += ": ";
                why += &text(call!(queue, ops => strerror(queue.raw(), prov_errno, err_data, buffer, len)));
            }
            Some((op_context, why))
        }
    }

    /// An error that concerns no one operation.
    pub fn check_events(&self, domain: &Domain) -> io::Result<()> {
        let Some(queue) = &self.events else { return Ok(()) };
        let mut entry = fi_eq_err_entry::default();
        // SAFETY: the entry is of the type that the call fills.
        let count = unsafe { call!(queue, ops => readerr(queue.raw(), &mut entry, 0)) };
        if count > 0 { Err(domain.library.error(entry.err)) } else { Ok(()) }
    }

    /// Whether it is safe to sleep on the descriptor.
    pub fn try_wait(&self, domain: &Domain) -> bool {
        let fabric = &domain.fabric;
        // SAFETY: the queue has a wait object, and is of this fabric.
        self.descriptor.is_none()
            || unsafe { call!(fabric, ops => trywait(fabric.raw(), &mut self.completions.fid(), 1)) }
                != -libc::EAGAIN
    }
}
