//! A port's completion queue and its events.

use std::os::fd::BorrowedFd;
use std::{io, ptr};

use rdma_sys::ibv_event_type::*;
use rdma_sys::*;
use rustix::event::epoll::EventFlags;

use super::library::{Event, Library, Owned, blank, check};
use super::port::Port;
use crate::fork::Private;
use crate::watcher::{NOTHING, Watcher};

/// The most completions taken at once.
const BATCH: usize = 32;

/// What a failure that the device reports by itself has befallen.
pub enum Victim {
    QueuePair(*mut ibv_qp),
    /// Its connections, though the port may come back.
    Port,
    Device,
}

pub struct Completions {
    library: &'static Library,
    port: u8,
    /// Out of the queue, and not yet handled.
    pub taken: Vec<ibv_wc>,
    pub queue: Owned<ibv_cq>,
    _descriptor: Private<i32>,
    channel: Owned<ibv_comp_channel>,
}

impl Completions {
    /// `watcher` becomes readable with each event, and with a completion after [`Completions::notify`].
    pub fn new(library: &'static Library, port: &Port, depth: usize, watcher: &Watcher) -> io::Result<Self> {
        let context = port.context.device.raw();
        // SAFETY: the context is open, and so is each descriptor while it is borrowed.
        unsafe {
            let channel =
                Owned::new((library.ibv_create_comp_channel)(context), library.ibv_destroy_comp_channel)?;
            let queue = (library.ibv_create_cq)(context, depth as i32, ptr::null_mut(), channel.raw(), 0);
            let queue = Owned::new(queue, library.ibv_destroy_cq)?;
            for descriptor in [(*channel.raw()).fd, (*context).async_fd].map(|fd| BorrowedFd::borrow_raw(fd))
            {
                rustix::io::ioctl_fionbio(descriptor, true)?;
                watcher.change(descriptor, 0, NOTHING, EventFlags::IN)?;
            }
            let _descriptor = Private::new((*channel.raw()).fd);
            Ok(Self { library, port: port.number, taken: Vec::new(), queue, _descriptor, channel })
        }
    }

    /// Adds a batch to those taken, and says whether more may wait. An event tells if the queue has failed.
    #[inline]
    pub fn take(&mut self) -> bool {
        self.taken.reserve(BATCH);
        // SAFETY: there is room for a batch, of which the device fills as many as it says.
        unsafe {
            let room = self.taken.as_mut_ptr().add(self.taken.len());
            let count = ibv_poll_cq(self.queue.raw(), BATCH as i32, room).max(0) as usize;
            self.taken.set_len(self.taken.len() + count);
            count == BATCH
        }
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

    /// Reads events up to the next that is a failure.
    pub fn next_mishap(&mut self) -> Option<(Victim, String)> {
        loop {
            let mut event: Event = blank();
            // SAFETY: the channel's context is open, and the event acknowledged is the one just read.
            unsafe {
                check((self.library.ibv_get_async_event)((*self.channel.raw()).context, &mut event)).ok()?;
                (self.library.ibv_ack_async_event)(&mut event);
            }
            let is_among = |kinds: [ibv_event_type; 3]| kinds.iter().any(|&kind| kind as u32 == event.kind);
            let victim = if is_among([IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR]) {
                Victim::QueuePair(event.element.cast())
            } else if is_among([IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR, IBV_EVENT_DEVICE_FATAL]) {
                Victim::Device
            } else if event.kind == IBV_EVENT_PORT_ERR as u32 && event.element.addr() as u8 == self.port {
                return Some((Victim::Port, "the port went down".into()));
            } else {
                continue;
            };
            return Some((victim, self.library.event_text(event.kind)));
        }
    }
}
