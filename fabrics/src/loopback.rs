//! A rank's path to itself.

use std::os::fd::RawFd;
use std::ptr::NonNull;

use crate::{Access, Fabric, Fault, Limits, Post, Rank, Region, Sink, Transfer};

const PACKET: usize = crate::PACKET_HEADER + (16 << 10);
const MOST_QUEUED_WORDS: usize = 8 << 10;

pub struct Loopback {
    rank: Rank,
    /// Each packet's length, then its bytes in whole words.
    queue: Vec<u64>,
}

impl Loopback {
    pub fn new(rank: Rank) -> Self {
        Self { rank, queue: Vec::new() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

impl Fabric for Loopback {
    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _peer: Rank, _card: &[u8]) -> Result<Limits, Fault> {
        Ok(Limits { packet: PACKET, eager: 4 << 10, stream: usize::MAX, slice: PACKET })
    }

    fn reserve(&mut self, _peer: Rank, len: usize) -> Option<NonNull<u8>> {
        let start = self.queue.len();
        if start >= MOST_QUEUED_WORDS {
            return None;
        }
        self.queue.push(len as u64);
        self.queue.resize(start + 1 + len.div_ceil(8), 0);
        Some(NonNull::from(&mut self.queue[start + 1..]).cast())
    }

    fn commit(&mut self, _peer: Rank, _len: usize, _more: bool) {}

    unsafe fn expose(&mut self, _peer: Rank, memory: NonNull<[u8]>, _access: Access) -> Option<Region> {
        Some(Region { address: memory.cast::<u8>().expose_provenance().get() as u64, key: 0 })
    }

    unsafe fn read(&mut self, _peer: Rank, transfer: Transfer) -> Post {
        // SAFETY: both regions are this process's, and exposed.
        unsafe { copy_within_process(transfer.remote, transfer.local, transfer.offset, transfer.len) };
        Post::Done
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        let mut rest = &self.queue[..];
        while let Some((&len, words)) = rest.split_first() {
            sink.packet(self.rank, &bytemuck::cast_slice(words)[..len as usize]);
            rest = &words[len.div_ceil(8) as usize..];
        }
        let moved = !self.is_empty();
        self.queue.clear();
        Ok(moved)
    }

    fn arm(&mut self) -> bool {
        self.is_empty()
    }

    fn descriptor(&self) -> Option<RawFd> {
        None
    }

    fn close(&mut self) -> bool {
        true
    }
}

/// # Safety
/// Both regions are live memory of this process that covers the range, and `to` is writable.
pub unsafe fn copy_within_process(from: Region, to: Region, offset: usize, len: usize) {
    let at = |region: Region| std::ptr::with_exposed_provenance_mut::<u8>(region.address as usize + offset);
    // SAFETY: promised by the caller.
    unsafe { at(to).copy_from(at(from), len) };
}
