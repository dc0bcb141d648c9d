//! What the doctor and its probes say to each other, through the agents.

use borsh::{BorshDeserialize, BorshSerialize};
use weft_fabrics::trial::{Offer, Speed, Step, Terms};

/// The number of the task with which each host begins, unasked.
pub const SURVEY: u32 = 0;

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub enum Order {
    Survey {
        host: String,
        directory: Option<crate::job::Word>,
    },
    /// Be one end of a link.
    Try {
        terms: Terms,
        dials: bool,
    },
    /// The other end's.
    Cards(Vec<Vec<u8>>),
    Rest,
}

#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub enum Answer {
    Surveyed(Survey),
    Cards(Vec<Vec<u8>>),
    Begins(Step),
    Measured(Speed),
    Failed(String),
}

/// What a rank would find on a host.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Survey {
    /// Which build of the library it has, or why it has none.
    pub library: Result<String, String>,
    /// Why it could not run in the doctor's directory.
    pub homeless: Option<String>,
    pub fabrics: Vec<(String, Offer)>,
    /// In bytes, if there is a limit.
    pub locked_memory: Option<u64>,
}

impl Survey {
    pub fn open_fabrics(&self) -> impl Iterator<Item = &str> {
        self.fabrics.iter().filter(|(_, offer)| matches!(offer, Offer::Open(_))).map(|(name, _)| &**name)
    }

    /// Whether any fabric that it has, working or not, locks memory.
    pub fn locks_memory(&self) -> bool {
        self.fabrics.iter().any(|(name, offer)| name != "tcp" && !matches!(offer, Offer::Absent(_)))
    }
}
