//! Moves bytes between the processes of a job. Knows nothing of tags, datatypes or MPI.

mod alarm;
mod fabric;
mod greeting;
mod job;
mod watcher;

pub mod tcp;

pub mod verbs;

pub use alarm::Alarm;
pub use fabric::*;
pub use job::{Job, Secret};
