//! Where each member's mailbox, pool and rings lie in the node's file.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use memmap2::{Advice, MmapRaw};

use super::doorbell::Doorbell;
use super::file::SharedFile;
use super::node::{Node, ROSTER_BYTES};
use super::pool::{BLOCK_BYTES, POOL_BYTES};
use super::ring::{Cell, Control, Ring};
use super::tray::TRAYS;

/// A member's pool, then its trays.
const BLOCKS_BYTES: usize = POOL_BYTES + TRAYS * BLOCK_BYTES;

#[repr(C)]
pub struct Mailbox {
    pub doorbell: Doorbell,
    /// Where the member keeps a random number in private memory, and that number.
    pub nonce_address: AtomicU64,
    pub nonce: AtomicU64,
    pub has_left: AtomicBool,
}

pub struct Segment {
    pub file: Arc<SharedFile>,
    start: u64,
    map: MmapRaw,
    members: usize,
    cells: usize,
}

impl Segment {
    pub fn map(node: &Node) -> io::Result<Self> {
        let members = node.members.len();
        // Rings shrink as members grow, since an all-to-all touches one per pair.
        let cells = (8192 / members.next_power_of_two()).clamp(32, 1024);
        let len = mailboxes_bytes(members) + members * (BLOCKS_BYTES + members * ring_bytes(cells));
        let start = ROSTER_BYTES + u64::from(node.lane) * (len as u64).next_multiple_of(ROSTER_BYTES);
        let map = node.file.map(start, len)?;
        // A core dump would otherwise fill every hole.
        map.advise(Advice::DontDump)?;
        let segment = Self { file: node.file.clone(), start, map, members, cells };
        segment.provide(0, members * size_of::<Mailbox>())?;
        segment.provide(len - 1, 1)?;
        Ok(segment)
    }

    pub fn provide(&self, offset: usize, len: usize) -> io::Result<()> {
        self.file.provide(self.start + offset as u64, len)
    }

    /// Provides memory that is about to be written, with one system call for all its pages.
    pub fn populate(&self, offset: usize, len: usize) -> io::Result<()> {
        // Older kernels refuse, and fault the pages in one by one.
        self.provide(offset, len).inspect(|()| _ = self.map.advise_range(Advice::PopulateWrite, offset, len))
    }

    pub fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.map.len());
        NonNull::new(self.map.as_mut_ptr().wrapping_add(offset)).expect("a mapping is not null")
    }

    pub fn mailbox(&self, member: usize) -> &Mailbox {
        // SAFETY: mailboxes come first in the mapping, start zeroed and hold only atomics.
        unsafe { self.at(member * size_of::<Mailbox>()).cast().as_ref() }
    }

    pub fn pool_offset(&self, member: usize) -> usize {
        mailboxes_bytes(self.members) + member * BLOCKS_BYTES
    }

    pub fn tray_offset(&self, member: usize, tray: usize) -> usize {
        self.pool_offset(member) + POOL_BYTES + tray * BLOCK_BYTES
    }

    /// The segment up to the end of the last member's trays.
    pub fn blocks(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.at(0), self.pool_offset(self.members))
    }

    /// # Safety
    /// The ring gets one producer and one consumer, and is not used after the segment is gone.
    pub unsafe fn ring(&self, from: usize, to: usize) -> io::Result<Ring> {
        let offset = self.pool_offset(self.members) + (to * self.members + from) * ring_bytes(self.cells);
        self.provide(offset, ring_bytes(self.cells))?;
        let cells = self.at(offset + size_of::<Control>()).cast::<Cell>();
        // SAFETY: the file starts zeroed; the caller promises the rest.
        Ok(unsafe { Ring::new(self.at(offset).cast(), NonNull::slice_from_raw_parts(cells, self.cells)) })
    }
}

fn mailboxes_bytes(members: usize) -> usize {
    (members * size_of::<Mailbox>()).next_multiple_of(4096)
}

fn ring_bytes(cells: usize) -> usize {
    size_of::<Control>() + cells * size_of::<Cell>()
}
