//! What ranks say of their waits, the proof that a job is stuck, and the picture that users see.
//! The library and the launcher share it.

mod fold;
mod picture;
mod proof;
pub mod socket;

use borsh::{BorshDeserialize, BorshSerialize};

pub use fold::{Detail, fold};
pub use picture::{Line, Picture, Queues, Word};
pub use proof::{Ask, Doubt, Finding, Judge, Sum};

/// The exit status of a job that is proved stuck.
pub const STUCK_STATUS: u8 = 123;

/// To a rank.
#[derive(Debug, Clone, Copy, BorshSerialize, BorshDeserialize)]
pub enum Query {
    /// Answered once the rank is still, however long that takes.
    Wave(Ask),
    /// Answered at once.
    Status,
}

/// From a rank, or from several.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub enum Reply {
    /// The name of the rank's [`socket`]. It takes [`Ask::FIRST`] as asked.
    Listening(String),
    Still {
        wave: u32,
        sum: Sum,
    },
    Status(Picture),
}

pub fn encode(message: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(message).expect("a vector takes any bytes")
}

pub fn decode<T: BorshDeserialize>(bytes: &[u8]) -> Option<T> {
    borsh::from_slice(bytes).ok()
}
