//! Blocks that travel with their packet and stay with its receiver, for a packet of its own.
//!
//! Reading a block brings its lines to the reader's core, so writing an answer there is as quick as writing
//! private memory. A rank that has no tray uses its pool.

/// How many trays each member adds to the node.
pub const TRAYS: usize = 16;

/// The trays that a rank holds, as offsets in the segment.
#[derive(Default)]
pub struct Trays {
    /// The last is the likeliest to be in this core's cache.
    pub held: Vec<usize>,
    /// How many of its own trays the rank has put into use.
    pub issued: usize,
}
