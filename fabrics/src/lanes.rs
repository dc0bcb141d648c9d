//! Opens the lanes after a rank's first. A lane is a whole set of fabrics, which talks to the same lane of
//! other ranks, so every rank must end up with as many.

use std::sync::Arc;

use crate::cards::damaged;
use crate::open::{Opener, Opening, new_alarm};
use crate::shm::Node;
use crate::{Alarm, Directory, Fault, Job, Network};

pub const MOST_LANES: u32 = 8;

/// How many lanes a job wants, up to [`MOST_LANES`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lanes {
    Exactly(u32),
    /// One for each CPU of a rank's share, so that a node holds no more than it would with a rank on each.
    PerCpu,
}

impl Lanes {
    pub const ONE: Self = Self::Exactly(1);

    fn count(self, cpus: u32) -> u32 {
        match self {
            Self::Exactly(count) => count,
            Self::PerCpu => cpus,
        }
        .clamp(1, MOST_LANES)
    }

    pub(crate) fn to_byte(self) -> u8 {
        if self == Self::PerCpu { 0 } else { self.count(0) as u8 }
    }

    pub(crate) fn from_byte(byte: u8) -> Self {
        if byte == 0 { Self::PerCpu } else { Self::Exactly(byte.into()) }
    }
}

type Further = Result<Vec<(Network, Arc<Alarm>)>, Fault>;

/// For a job of one rank.
pub fn alone(lanes: Lanes) -> Further {
    let cpus = rustix::thread::sched_getaffinity(None).map_or(MOST_LANES, |allowed| allowed.count());
    (1..lanes.count(cpus)).map(|_| Ok((Network::new(0, 1), new_alarm()?))).collect()
}

/// For a job that is all on one node, whose ranks count the same CPUs.
pub fn within_node(job: &Job, node: &Node, lanes: Lanes) -> Further {
    let open = |lane| {
        let job = job_of_lane(job, lane)?;
        Ok((crate::open::within_node(&job, &node.for_lane(lane))?, job.alarm))
    };
    (1..lanes.count(node.cpus_per_member())).map(open).collect()
}

/// For any other job, once every rank has its `first` lane. Ports or locked memory may run out, so the job
/// keeps only the lanes for which every rank has opened the fabrics of its first.
pub fn across_nodes(
    job: &Job,
    node: &Node,
    chosen: &[(&'static str, Option<Opener>)],
    first: &Opening,
    lanes: Lanes,
    directory: &Arc<dyn Directory>,
) -> Further {
    if lanes == Lanes::ONE {
        return Ok(Vec::new());
    }
    let names = |opening: &Opening| Vec::from_iter(opening.fabrics.iter().map(|(name, _)| *name));
    let open = |lane| {
        let (job, directory) = (job_of_lane(job, lane).ok()?, OfLane { lane, whole: directory.clone() });
        let opening = Opening::begin(&job, &node.for_lane(lane), chosen, Arc::new(directory)).ok()?;
        (names(&opening) == names(first)).then(|| (opening.finish(), job.alarm))
    };
    let mut further = Vec::from_iter((1..lanes.count(node.cpus_per_member())).map_while(open));
    further.truncate(fewest(job, further.len() as u8, &**directory)?.into());
    Ok(further)
}

/// The least of every rank's `own`. One rank reads them for all.
fn fewest(job: &Job, own: u8, directory: &dyn Directory) -> Result<u8, Fault> {
    const AGREED: &str = "weft-lanes";
    let key = |rank| format!("{AGREED}-{rank}");
    let read = |key: &str| directory.get(key)?.first().copied().ok_or_else(|| damaged(key));
    directory.put(&key(job.rank), &[own])?;
    directory.fence()?;
    if job.rank == 0 {
        let least = (1..job.size).try_fold(own, |least, rank| read(&key(rank)).map(|its| its.min(least)))?;
        directory.put(AGREED, &[least])?;
    }
    directory.fence()?;
    read(AGREED)
}

/// With a secret of its own, a lane has its own socket names and refuses another lane's connections.
fn job_of_lane(job: &Job, lane: u32) -> Result<Job, Fault> {
    let secret = job.prove(format!("lane {lane}").as_bytes()).into();
    Ok(Job { secret, alarm: new_alarm()?, ..job.clone() })
}

/// Keeps one lane's keys apart.
struct OfLane {
    lane: u32,
    whole: Arc<dyn Directory>,
}

impl OfLane {
    fn key(&self, key: &str) -> String {
        format!("{key}-lane-{}", self.lane)
    }
}

impl Directory for OfLane {
    fn put(&self, key: &str, value: &[u8]) -> Result<(), Fault> {
        self.whole.put(&self.key(key), value)
    }

    fn fence(&self) -> Result<(), Fault> {
        self.whole.fence()
    }

    fn get(&self, key: &str) -> Result<Vec<u8>, Fault> {
        self.whole.get(&self.key(key))
    }

    fn warn(&self, topic: &str, text: &str) {
        self.whole.warn(topic, text);
    }
}
