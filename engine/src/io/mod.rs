//! Files that a group of ranks opens together.
//!
//! A [`view`] turns a call into an [`access`]: a range of the view's stream, and the memory for it. A rank carries
//! that out by itself ([`alone`]) or with the others in [`two_phase`]s, now or on a [`worker`] thread.

mod access;
mod agree;
mod alone;
mod disk;
mod file;
mod hints;
mod mode;
mod representation;
mod shared_pointer;
mod stripes;
#[cfg(test)]
mod tests;
mod transfer;
mod two_phase;
mod view;
mod worker;

pub use access::{Data, Direction};
pub use file::{File, Whence, delete};
pub use mode::Mode;
pub use representation::{Conversion, Representation};
pub use transfer::{Company, Position};
pub use view::View;
