//! How a job that goes wrong explains itself.

pub mod caller;
pub mod check;
pub mod hang;
pub mod profile;
