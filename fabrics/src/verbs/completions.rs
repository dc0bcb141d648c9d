//! The completion queue, the device's events, and one descriptor to sleep on for both.

use std::os::fd::{BorrowedFd, RawFd};
use std::{io, ptr};

use rdma_sys::ibv_event_type::*;
use rdma_sys::*;
use rustix::event::epoll::EventFlags;

use super::library::{Event, Library, Owned, blank, check};
use crate::watcher::{NOTHING, Watcher};

/// The most completions taken at once.
const BATCH: usize = 32;

/// A failure that the device reported by itself.
pub struct Mishap {
    pub text: String,
    /// The queue pair that it befell, if only one.
    pub queue_pair: Option<*mut ibv_qp>,
}

pub struct Completions {
    library: &'static Library,
    pub watcher: Watcher,
    pub queue: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
}

impl Completions {
    pub fn new(library: &'static Library, context: &Owned<ibv_context>, depth: usize) -> io::Result<Self> {
        // SAFETY: the context is open, and so is each descriptor while it is borrowed.
        unsafe {
            let channel = Owned::new(
                (library.ibv_create_comp_channel)(context.raw()),
                library.ibv_destroy_comp_channel,
            )?;
            let queue =
                (library.ibv_create_cq)(context.raw(), depth as i32, ptr::null_mut(), channel.raw(), 0);
            let queue = Owned::new(queue, library.ibv_destroy_cq)?;
            let watcher = Watcher::new()?;
            for descriptor in
                [(*channel.raw()).fd, (*context.raw()).async_fd].map(|fd: RawFd| BorrowedFd::borrow_raw(fd))
            {
                rustix::io::ioctl_fionbio(descriptor, true)?;
                watcher.change(descriptor, 0, NOTHING, EventFlags::IN)?;
            }
            Ok(Self { library, watcher, queue, channel })
        }
    }

    /// Adds a batch of completions to `taken`.
    #[inline]
    pub fn take(&mut self, taken: &mut Vec<ibv_wc>) -> io::Result<()> {
        taken.reserve(BATCH);
        // SAFETY: there is room for a batch, of which the device fills as many as it says.
        unsafe {
            let count = ibv_poll_cq(self.queue.raw(), BATCH as i32, taken.as_mut_ptr().add(taken.len()));
            let count =
                usize::try_from(count).map_err(|_| io::Error::other("its completion queue failed"))?;
            taken.set_len(taken.len() + count);
        }
        Ok(())
    }

    /// Makes the next completion wake the watcher. Earlier ones do not, so take them afterwards.
    pub fn notify(&mut self) -> io::Result<()> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and its one queue are live.
        unsafe {
            while (self.library.ibv_get_cq_event)(self.channel.raw(), &mut queue, &mut context) == 0 {
                (self.library.ibv_ack_cq_events)(queue, 1);
            }
            check(ibv_req_notify_cq(self.queue.raw(), 0))
        }
    }

    /// Reads events up to the next that is fatal. A port that goes down may come back in time, so that
    /// is left for the connections to judge.
    pub fn next_mishap(&mut self) -> Option<Mishap> {
        const OF_A_QUEUE_PAIR: [ibv_event_type; 3] =
            [IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR];
        const OF_ALL: [ibv_event_type; 3] = [IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR, IBV_EVENT_DEVICE_FATAL];
        loop {
            let mut event: Event = blank();
            // SAFETY: the channel's context is open, and the event acknowledged is the one just read.
            unsafe {
                check((self.library.ibv_get_async_event)((*self.channel.raw()).context, &mut event)).ok()?;
                (self.library.ibv_ack_async_event)(&mut event);
            }
            let is_among = |kinds: [ibv_event_type; 3]| kinds.iter().any(|&kind| kind as u32 == event.kind);
            let queue_pair = is_among(OF_A_QUEUE_PAIR).then_some(event.element.cast());
            if queue_pair.is_some() || is_among(OF_ALL) {
                return Some(Mishap { text: self.library.event_text(event.kind), queue_pair });
            }
        }
    }
}
