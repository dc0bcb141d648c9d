//! Memory into which a busy peer writes its parcels, and which is polled in place of the receive queue.
//!
//! A parcel's sequence number picks its cell, so the window's credits keep it from overwriting one that is
//! unread. It is written so that it ends where the cell does. The last word of a cell therefore only ever
//! holds a trailer, and no old payload can pass for one.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use rdma_sys::ibv_access_flags as Rights;
use rdma_sys::rdma_t;

use super::memory::Area;
use super::rail::Rail;
use crate::parcel::{Trailer, Window};

/// Longer parcels go through the receive queue.
pub const CELL: usize = 1 << 10;
pub const RING_BYTES: usize = CELL * Window::SIZE;
/// The most rings that a rank polls.
pub const RINGS: usize = 16;
/// A peer is busy once it has sent this many short parcels to a rank that has not slept.
pub const BUSY_AFTER: u32 = 16;

/// Where the cell of a parcel ends.
#[inline(always)]
fn cell_end(sequence: u16) -> usize {
    (usize::from(sequence) % Window::SIZE + 1) * CELL
}

/// The receiver's side.
pub struct Ring {
    pub area: Area,
    /// When the peer was asked to stop writing.
    pub withdrawn: Option<Instant>,
    /// Nothing has come since the last check.
    pub idle: bool,
}

impl Ring {
    pub fn new(rail: &mut Rail) -> io::Result<Self> {
        let rights = Rights::IBV_ACCESS_LOCAL_WRITE | Rights::IBV_ACCESS_REMOTE_WRITE;
        let area = rail.spare_rings.pop().map_or_else(|| rail.domain.allocate(RING_BYTES, rights), Ok)?;
        Ok(Self { area, withdrawn: None, idle: false })
    }

    pub fn grant(&self) -> Grant {
        Grant { address: self.area.at(0).as_ptr() as u64, key: self.area.registration.remote_key.into() }
    }

    /// The parcel of this number, if it has come.
    ///
    /// # Safety
    /// The bytes are not used after [`Ring::clear`].
    #[inline(always)]
    pub unsafe fn peek<'a>(&self, sequence: u16) -> Option<&'a [u8]> {
        let trailer: Trailer = bytemuck::cast(self.last_word(sequence).load(Acquire));
        (trailer.kind != 0).then(|| {
            let len = usize::from(trailer.len).clamp(size_of::<Trailer>(), CELL);
            // SAFETY: the bytes are inside the cell, and the device wrote them before the trailer.
            unsafe { std::slice::from_raw_parts(self.area.at(cell_end(sequence) - len).as_ptr(), len) }
        })
    }

    #[inline(always)]
    pub fn clear(&mut self, sequence: u16) {
        self.last_word(sequence).store(0, Release);
        self.idle = false;
    }

    #[inline(always)]
    fn last_word(&self, sequence: u16) -> &AtomicU64 {
        // SAFETY: the word is aligned and inside the area, and the device is its only other user.
        unsafe { self.area.at(cell_end(sequence) - size_of::<Trailer>()).cast().as_ref() }
    }
}

/// The sender's side.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Grant {
    address: u64,
    key: u64,
}

impl Grant {
    #[inline(always)]
    pub fn place(self, sequence: u16, len: usize) -> rdma_t {
        rdma_t { remote_addr: self.address + (cell_end(sequence) - len) as u64, rkey: self.key as u32 }
    }
}
