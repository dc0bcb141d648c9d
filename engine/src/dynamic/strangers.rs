//! The processes of other jobs, by the peer numbers that follow the job's own ranks.
//!
//! A number stands for one way to a process, so a process that is met twice has two. Its first is its identity.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use weft_fabrics::Rank;
use weft_fabrics::bridge::{Introduction, JobId};

static FIRST: AtomicU32 = AtomicU32::new(Rank::MAX);
static KNOWN: LazyLock<RwLock<Known>> = LazyLock::new(RwLock::default);

#[derive(Default)]
struct Known {
    by_number: Vec<Stranger>,
    identities: HashMap<(JobId, Rank), Rank>,
}

#[derive(Clone, Copy, Default)]
struct Stranger {
    identity: Rank,
    node: Rank,
}

/// Records a bridge's members, of which those numbered from `job_size` up are strangers.
pub fn enrol(job_size: u32, members: &[Introduction], numbers: &[Rank]) {
    let (mut known, mut nodes) = (KNOWN.write(), HashMap::new());
    FIRST.store(job_size, Relaxed);
    for (member, &number) in members.iter().zip(numbers) {
        let Some(place) = number.checked_sub(job_size).map(|place| place as usize) else { continue };
        let identity = *known.identities.entry((member.job, member.rank)).or_insert(number);
        let node = *nodes.entry((member.job, member.node)).or_insert(number);
        if known.by_number.len() <= place {
            known.by_number.resize(place + 1, Stranger::default());
        }
        known.by_number[place] = Stranger { identity, node };
    }
}

#[inline]
pub fn is_stranger(number: Rank) -> bool {
    number >= FIRST.load(Relaxed)
}

fn find(number: Rank) -> Option<Stranger> {
    number
        .checked_sub(FIRST.load(Relaxed))
        .and_then(|place| KNOWN.read().by_number.get(place as usize).copied())
}

/// The same for all of a process's numbers. A rank of this job is its own.
#[inline]
pub fn identity(number: Rank) -> Rank {
    find(number).map_or(number, |stranger| stranger.identity)
}

/// The same for the members of a bridge that are of one job and one node.
pub fn node(number: Rank) -> Rank {
    find(number).map_or(number, |stranger| stranger.node)
}
