//! Moves bytes between the processes of a job. Knows nothing of tags, datatypes or MPI.

mod alarm;
mod cards;
mod fabric;
pub mod fork;
mod greeting;
mod job;
mod loopback;
mod network;
mod open;
pub mod parcel;
mod paths;
pub mod registration;
pub mod shm;
pub mod sim;
mod vendor;
mod watcher;

pub mod tcp;

pub mod verbs;

pub use alarm::Alarm;
pub use fabric::*;
pub use job::{Job, Secret};
pub use network::Network;
pub use open::{Directory, Opened, open};

/// Waits between two looks at a line that another core is about to write. Looking more often would take
/// the line back between that core's read and its answer.
#[inline(always)]
pub fn relax() {
    std::hint::spin_loop();
    std::hint::spin_loop();
}
