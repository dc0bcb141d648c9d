//! What a link carries: a stream of orders one way, and a stream of answers, in the same order, the other.
//! Both are records, cut into packets at any byte.

use std::mem::MaybeUninit;

use bytemuck::{Contiguous, Pod, Zeroable};

use crate::Buffer;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub enum Verb {
    Put,
    Get,
    /// The bytes travel as a message, on the window's communicator.
    PutLong,
    GetLong,
    Update,
    Fetch,
    /// The payload describes the layout that later records name by this record's `layout`.
    Define,
    /// Asks for regions through which to read and write the window.
    Expose,
    /// Asks for an answer once all earlier orders are carried out.
    Confirm,
    // Each of the next four holds up later orders until the target can let them in.
    LockShared,
    LockExclusive,
    Fence,
    Start,
    Unlock,
    Complete,
    /// The answer to the oldest order that wants one.
    Answer,
    /// Says that an access, which an answer may yet follow, lay outside the window.
    Refusal,
}

/// Followed by a [`Slice`] if it is an access with a layout, and then by `payload` bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub offset: i64,
    /// The bytes of the window to access, or else those of the payload.
    pub len: u32,
    verb: u8,
    /// Zero for one run.
    pub layout: u8,
    pub update: [u8; 2],
}

/// Which bytes of a layout's packed stream a record is about.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slice {
    pub count: u64,
    pub start: u64,
}

impl Record {
    #[inline(always)]
    pub fn new(verb: Verb, len: usize) -> Self {
        Self { verb: verb as u8, len: len as u32, ..Self::zeroed() }
    }

    #[inline(always)]
    pub fn verb(&self) -> Option<Verb> {
        Verb::from_integer(self.verb)
    }
}

/// Bytes that wait to be sent, or to be understood.
#[derive(Default)]
pub struct Stream {
    bytes: Vec<u8>,
    head: usize,
}

impl Stream {
    #[inline(always)]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.head..]
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline(always)]
    pub fn push(&mut self, value: impl Pod) {
        self.extend(bytemuck::bytes_of(&value));
    }

    #[inline(always)]
    pub fn pack(&mut self, data: &Buffer) {
        self.bytes.reserve(data.len());
        let room: &mut [MaybeUninit<u8>] = &mut self.bytes.spare_capacity_mut()[..data.len()];
        data.pack(0, room);
        // SAFETY: those bytes have just been written.
        unsafe { self.bytes.set_len(self.bytes.len() + data.len()) };
    }

    #[inline(always)]
    pub fn consume(&mut self, len: usize) {
        self.head += len;
        if self.head == self.bytes.len() {
            self.bytes.clear();
            self.head = 0;
        } else if self.head >= (64 << 10).max(4 * (self.bytes.len() - self.head)) {
            self.bytes.drain(..std::mem::take(&mut self.head));
        }
    }
}

/// Takes a value off the front of `bytes`, if all of it is there.
#[inline(always)]
pub fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
