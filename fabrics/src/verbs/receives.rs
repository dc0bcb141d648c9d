//! The shared receive queue, whose buffers grow with the peers in use, up to a cap.

use std::{io, ptr};

use rdma_sys::*;

use super::library::{Library, Owned, blank, check};
use super::memory::{Area, Domain, SLOT};
use super::work::Work;

/// How many buffers are added at a time.
const BATCH: usize = 32;

pub struct Receives {
    pub queue: Owned<ibv_srq>,
    batches: Vec<Area>,
    most: usize,
    /// The buffer last read. It goes back at the next poll, so that an answer to its packet leaves first.
    spent: Option<u32>,
}

impl Receives {
    pub fn new(library: &Library, domain: &Domain, most: usize) -> io::Result<Self> {
        let mut wanted: ibv_srq_init_attr = blank();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (most as u32, 1);
        // SAFETY: the domain is live.
        let queue = unsafe {
            Owned::new(
                (library.ibv_create_srq)(domain.protection.raw(), &mut wanted),
                library.ibv_destroy_srq,
            )
        }?;
        let mut receives = Self { queue, batches: Vec::new(), most, spent: None };
        receives.grow(domain, BATCH)?;
        Ok(receives)
    }

    /// Adds buffers until there are `wanted`, or the most allowed.
    pub fn grow(&mut self, domain: &Domain, wanted: usize) -> io::Result<()> {
        while self.batches.len() < wanted.div_ceil(BATCH).min(self.most / BATCH) {
            let first = self.batches.len() * BATCH;
            self.batches.push(domain.slots(BATCH)?);
            (first..first + BATCH).try_for_each(|slot| self.post(slot as u32))?;
        }
        Ok(())
    }

    /// # Safety
    /// A completion has given `slot` back, and it is neither posted again nor dropped while the bytes are in use.
    #[inline]
    pub unsafe fn bytes<'a>(&self, slot: u32, len: u32) -> &'a [u8] {
        let start = self.batches[slot as usize / BATCH].at(slot as usize % BATCH * SLOT);
        // SAFETY: the length is within the slot, which the device has finished with.
        unsafe { std::slice::from_raw_parts(start.as_ptr(), SLOT.min(len as usize)) }
    }

    /// Posts the spent buffer, if there is one, and puts `next` in its place.
    #[inline(always)]
    pub fn restock(&mut self, next: Option<u32>) -> io::Result<()> {
        std::mem::replace(&mut self.spent, next).map_or(Ok(()), |slot| self.post(slot))
    }

    fn post(&mut self, slot: u32) -> io::Result<()> {
        let mut span = self.batches[slot as usize / BATCH].span(slot as usize % BATCH * SLOT, SLOT);
        let mut request = ibv_recv_wr {
            wr_id: Work::Receive(slot).into(),
            next: ptr::null_mut(),
            sg_list: &mut span,
            num_sge: 1,
        };
        // SAFETY: the buffer outlives the queue, and the request is copied.
        check(unsafe { ibv_post_srq_recv(self.queue.raw(), &mut request, &mut ptr::null_mut()) })
    }
}
