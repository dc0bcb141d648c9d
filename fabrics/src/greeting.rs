//! How ranks on a network introduce themselves: cards, and messages signed with the job's secret.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::{Fault, Job, Rank};

/// Changes whenever the layout or meaning of anything sent between hosts does.
const WIRE_VERSION: u32 = 2;

/// A value used once, so that a recorded answer is no good later.
pub type Nonce = [u8; 16];

pub fn nonce() -> Nonce {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).expect("the kernel that made the job's secret has random bytes");
    nonce
}

/// A rank and its host, as messages name them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Name {
    pub rank: Rank,
    /// Padded with zeros. Linux allows no longer name.
    host: [u8; 64],
}

impl Name {
    pub fn of(job: &Job) -> Self {
        let mut host = [0; 64];
        host.iter_mut().zip(job.host.bytes()).for_each(|(to, byte)| *to = byte);
        Self { rank: job.rank, host }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "rank {} on {}", self.rank, String::from_utf8_lossy(&self.host).trim_end_matches('\0'))
    }
}

/// The start of every card. No version may change it, so that any two can tell that they differ.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    version: u32,
    name: Name,
}

/// A card that carries a fabric's own `entries`.
pub fn write_card<T: Pod>(job: &Job, entries: &[T]) -> Vec<u8> {
    let heading = Heading { version: WIRE_VERSION, name: Name::of(job) };
    [bytemuck::bytes_of(&heading), bytemuck::cast_slice(entries)].concat()
}

/// The owner of `peer`'s card, and its entries, of which there is at least one.
pub fn read_card<T: Pod>(job: &Job, peer: Rank, card: &[u8]) -> Result<(Name, Vec<T>), Fault> {
    let damaged = || Fault::Broken(format!("the launcher gave a damaged address for rank {peer}"));
    let (heading, entries) = card.split_at_checked(size_of::<Heading>()).ok_or_else(damaged)?;
    let Heading { version, name } = bytemuck::pod_read_unaligned(heading);
    if version != WIRE_VERSION {
        return Err(Fault::Broken(format!(
            "{name} speaks wire version {version}, but {} speaks version {WIRE_VERSION}; \
             install the same Weft on every host",
            Name::of(job)
        )));
    }
    if name.rank != peer || entries.is_empty() || entries.len() % size_of::<T>() != 0 {
        return Err(damaged());
    }
    Ok((name, entries.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()))
}

/// One step of a handshake. Its sender is known to be alive, and not a recording, once `echo` holds a
/// nonce that the receiver made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Greeting {
    proof: [u8; 32],
    version: u32,
    /// Which step of which fabric's handshake this is.
    pub step: [u8; 4],
    pub from: Name,
    to: Rank,
    pub nonce: Nonce,
    pub echo: Nonce,
    /// The fabric's own.
    pub terms: [u8; 64],
}

impl Greeting {
    pub const LEN: usize = size_of::<Self>();

    pub fn new(job: &Job, step: [u8; 4], to: Rank, nonce: Nonce, echo: Nonce) -> Self {
        let from = Name::of(job);
        Self { proof: [0; 32], version: WIRE_VERSION, step, from, to, nonce, echo, terms: [0; 64] }
    }

    pub fn signed(mut self, job: &Job) -> [u8; Self::LEN] {
        self.proof = self.right_proof(job).into();
        bytemuck::cast(self)
    }

    /// `None` unless a rank of this job, of this version, signed `bytes` for this rank.
    pub fn verified(job: &Job, bytes: &[u8]) -> Option<Self> {
        let greeting: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let sound = greeting.right_proof(job) == greeting.proof && greeting.version == WIRE_VERSION;
        let from_a_peer = greeting.from.rank < job.size && greeting.from.rank != job.rank;
        (sound && from_a_peer && greeting.to == job.rank).then_some(greeting)
    }

    fn right_proof(&self, job: &Job) -> blake3::Hash {
        job.prove(&bytemuck::bytes_of(self)[self.proof.len()..])
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Alarm;

    fn job(rank: Rank, secret: u8) -> Job {
        let alarm = Arc::new(Alarm::new().unwrap());
        Job { rank, size: 3, secret: [secret; 32], host: format!("node{rank}"), alarm, named: false }
    }

    #[test]
    fn a_damaged_card_is_refused_or_has_the_right_owner() {
        let (mut random, receiver, mut refused) = (fastrand::Rng::with_seed(1), job(1, 7), 0);
        let whole = write_card(&job(0, 7), &[[1u32; 5]; 2]);
        for _ in 0..5000 {
            let mut card = whole.clone();
            crate::sim::garble(&mut random, &mut card, usize::MAX);
            match read_card::<[u32; 5]>(&receiver, 0, &card) {
                Ok((name, entries)) => {
                    assert!(name.to_string().starts_with("rank 0 on") && !entries.is_empty())
                }
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 500);
    }

    #[test]
    fn only_an_untouched_greeting_from_the_job_to_this_rank_is_believed() {
        let greeting = Greeting::new(&job(0, 7), *b"test", 1, nonce(), nonce());
        let bytes = greeting.signed(&job(0, 7));
        let receiver = job(1, 7);
        assert_eq!(Greeting::verified(&receiver, &bytes).unwrap().from.to_string(), "rank 0 on node0");
        assert!(Greeting::verified(&job(1, 8), &bytes).is_none());
        assert!(Greeting::verified(&job(2, 7), &bytes).is_none());
        let newer = Greeting { version: WIRE_VERSION + 1, ..greeting }.signed(&job(0, 7));
        assert!(Greeting::verified(&receiver, &newer).is_none());
        for at in 0..bytes.len() {
            let mut changed = bytes;
            changed[at] ^= 1;
            assert!(Greeting::verified(&receiver, &changed).is_none(), "byte {at}");
        }
    }
}
