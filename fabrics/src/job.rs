//! What a fabric is told about its job.

use std::sync::Arc;

use crate::{Alarm, Rank};

/// Random bytes that only the job's ranks know.
pub type Secret = [u8; 32];

#[derive(Clone)]
pub struct Job {
    pub rank: Rank,
    pub size: u32,
    pub secret: Secret,
    /// This machine's name, for messages.
    pub host: String,
    pub alarm: Arc<Alarm>,
    /// The user has listed the fabrics, so each opens even where it would not be the best.
    pub named: bool,
}

impl Job {
    /// Proves knowledge of the secret without showing it. The result compares in constant time.
    pub fn prove(&self, message: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(&self.secret, message)
    }
}
