//! Pairs messages with receives, in MPI's order and in constant time.

mod posted;
mod unexpected;

use bytemuck::{Pod, Zeroable};
pub(crate) use posted::Posted;
pub(crate) use unexpected::{Arrival, Body, Unexpected};

pub const ANY_SOURCE: i32 = -2;
pub const ANY_TAG: i32 = -1;
/// A rank to which sends, and from which receives, complete at once.
pub const PROC_NULL: i32 = -1;
/// The largest tag.
pub const TAG_UB: i32 = i32::MAX;

/// What a message is matched by. A receive's may hold wildcards.
#[derive(Debug, Clone, Copy, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    pub context: u64,
    pub source: i32,
    pub tag: i32,
}

/// Which fields of an envelope are wildcards: bit 0 for the source, bit 1 for the tag.
type Pattern = usize;
const PATTERNS: usize = 4;

impl Envelope {
    /// The source and tag as one word.
    #[inline(always)]
    fn address(self) -> u64 {
        u64::from(self.source as u32) | u64::from(self.tag as u32) << 32
    }

    #[inline(always)]
    fn is_exact(self) -> bool {
        self.source | self.tag >= 0
    }

    #[inline(always)]
    fn pattern(self) -> Pattern {
        usize::from(self.source < 0) | usize::from(self.tag < 0) << 1
    }

    /// The envelope with which a receive of that pattern would match this message.
    #[inline(always)]
    fn masked(self, pattern: Pattern) -> Self {
        let source = if pattern & 1 == 0 { self.source } else { ANY_SOURCE };
        Self { source, tag: if pattern & 2 == 0 { self.tag } else { ANY_TAG }, ..self }
    }
}

impl PartialEq for Envelope {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address() && self.context == other.context
    }
}

impl std::hash::Hash for Envelope {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (self.context, self.address()).hash(hasher);
    }
}
