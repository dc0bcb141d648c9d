//! What one rank is doing, in words among which the numbers stay numbers, so that ranks can be compared.

use borsh::{BorshDeserialize, BorshSerialize};

#[derive(Debug, Clone, Default, BorshSerialize, BorshDeserialize)]
pub struct Picture {
    pub rank: u32,
    /// Its host and process id.
    pub process: String,
    /// The first follows the rank's number, and the others stand below it.
    pub lines: Vec<Line>,
    pub queues: Option<Queues>,
}

pub type Line = Vec<Word>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Word {
    Text(String),
    /// A world rank.
    Rank(u32),
    Tag(u32),
    /// The ranks that a collective call needs next, or else all. Those that are in the same call on the same context only
    /// pass the wait on, and so are not shown.
    Absent {
        call: String,
        context: u64,
        ranks: Option<Vec<u32>>,
    },
}

impl<T: Into<String>> From<T> for Word {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

#[derive(Debug, Clone, Copy, Default, BorshSerialize, BorshDeserialize)]
pub struct Queues {
    /// Receives that no message has matched.
    pub posted: u32,
    /// Messages that no receive has matched.
    pub unexpected: u32,
    /// Sends that are not complete.
    pub sending: u32,
}

impl Picture {
    /// For a rank that cannot speak for itself.
    pub fn plain(rank: u32, process: String, state: &str) -> Self {
        Self { rank, process, lines: vec![vec![state.into()]], queues: None }
    }
}
