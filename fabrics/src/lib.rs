//! Moves bytes between the processes of a job. Knows nothing of tags, datatypes or MPI.

mod alarm;
pub mod bridge;
mod cards;
mod carrier;
mod fabric;
pub mod fork;
mod greeting;
mod job;
mod lanes;
mod layout;
mod limits;
mod loopback;
mod nearest;
mod network;
mod open;
pub mod parcel;
mod paths;
pub mod port;
pub mod registration;
pub mod shm;
pub mod sim;
mod tally;
mod vendor;
mod watcher;

pub mod dapl;
pub mod ofi;
pub mod tcp;
pub mod trial;

pub mod verbs;

pub use alarm::Alarm;
pub use fabric::*;
pub use job::{Job, Secret};
pub use lanes::{Lanes, MOST_LANES};
pub use limits::with_limits;
pub use network::Network;
pub use open::{Directory, Opened, new_secret, open, survey};
