//! Registered buffers for datagrams, made as they are needed.

use std::io;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use super::{Registered, Span};

/// The size of a buffer.
pub const SLOT: usize = 8 << 10;
/// How many buffers share a registration.
const BATCH: usize = 32;

pub struct Slots<H> {
    /// A registration is dropped before its mapping.
    batches: Vec<(Registered<H>, MmapRaw)>,
    pub free: Vec<u32>,
}

impl<H> Slots<H> {
    pub fn new() -> Self {
        Self { batches: Vec::new(), free: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.batches.len() * BATCH
    }

    /// Adds some free slots. Their memory outlives what `register` returns.
    #[cold]
    pub fn grow(
        &mut self,
        register: impl FnOnce(NonNull<[u8]>) -> io::Result<Registered<H>>,
    ) -> io::Result<()> {
        let memory = MmapRaw::from(MmapOptions::new().len(BATCH * SLOT).populate().map_anon()?);
        let start = NonNull::new(memory.as_mut_ptr()).expect("a mapping is not at zero");
        let registered = register(NonNull::slice_from_raw_parts(start, memory.len()))?;
        let first = self.count() as u32;
        self.free.extend((first..first + BATCH as u32).rev());
        self.batches.push((registered, memory));
        Ok(())
    }

    /// The first `len` bytes of a slot.
    #[inline]
    pub fn span(&self, slot: u32, len: usize) -> Span {
        let (registered, _) = &self.batches[slot as usize / BATCH];
        // SAFETY: the slot is inside its batch.
        let start = unsafe { registered.start.add(slot as usize % BATCH * SLOT) };
        Span { start, len: len.min(SLOT), local_key: registered.local_key }
    }
}
