//! Opens a bridge, together with its other members.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};

use super::{Bridge, JobId, ROUND};
use crate::open::{broken, parse_choice};
use crate::paths::{Paths, World};
use crate::shm::{Gathering, Shm};
use crate::{Alarm, Directory, Fault, Job, Network, Rank, Secret};

/// What each member first tells the others.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Introduction {
    pub job: JobId,
    /// In its job.
    pub rank: Rank,
    /// The lowest rank of its job that it shares memory with.
    pub node: Rank,
    pub host: String,
    /// Its `WEFT_FABRICS`.
    pub choice: Option<String>,
}

impl fmt::Display for Introduction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "rank {} of a connected job, on {}", self.rank, self.host)
    }
}

pub struct Plan {
    pub members: Arc<[Introduction]>,
    /// This process's place among them.
    pub place: Rank,
    pub secret: Secret,
    pub alarm: Arc<Alarm>,
    /// For warnings.
    pub launcher: Arc<dyn Directory>,
}

/// For each network fabric that all allow, a member's card, if it could open it.
type Cards = Vec<Option<Vec<u8>>>;

impl Plan {
    /// `exchange` gives every member's bytes to all, or else the first failure. Each member calls it as often.
    pub fn open(
        self,
        mut exchange: impl FnMut(Result<Vec<u8>, Fault>) -> Result<Vec<Vec<u8>>, Fault>,
    ) -> Result<Bridge, Fault> {
        let (own, size) = (&self.members[self.place as usize], self.members.len() as u32);
        let mut chosen = parse_choice(self.members[0].choice.as_deref())?;
        for members in self.members.chunk_by(|one, next| one.choice == next.choice) {
            let allowed = parse_choice(members[0].choice.as_deref())?;
            chosen.retain(|(name, _)| allowed.iter().any(|(other, _)| name == other));
        }
        if chosen.is_empty() {
            return Err(Fault::Broken("the jobs' WEFT_FABRICS have no fabric in common".into()));
        }
        let job = Job {
            rank: self.place,
            size,
            secret: self.secret,
            host: own.host.clone(),
            alarm: self.alarm.clone(),
            named: self.members.iter().filter_map(|it| it.choice.as_ref()).any(|list| !list.starts_with('^')),
        };
        // Only one user's processes share memory, so each user's gather under a name of their own.
        let user = rustix::process::geteuid().as_raw();
        let at_home = Job { secret: job.prove(&user.to_ne_bytes()).into(), ..job.clone() };
        let gathering = Gathering::join(&at_home).map_err(broken("cannot join this node's shared memory"));
        exchange(gathering.as_ref().map(|_| Vec::new()).map_err(Fault::clone))?;
        let node = gathering?.finish();

        let mut network = Network::new(self.place, size);
        let needs_no_more = chosen[0].0 == "shm" && node.members.len() == size as usize;
        let (mut fabrics, mut cards, mut outcome) = (Vec::new(), Cards::new(), Ok(()));
        for &(name, opener) in &chosen {
            match opener {
                None if node.members.len() == 1 => {}
                None => {
                    outcome = Shm::without_heap(&at_home, &node).map(|shm| network.shm = Some(shm));
                    network.before_shm = fabrics.len();
                }
                Some(_) if needs_no_more => {}
                Some(open) => {
                    let fabric = open(&job).inspect_err(|fault| self.warn_of(name, fault)).ok();
                    cards.push(fabric.as_ref().map(|fabric| fabric.card()));
                    fabrics.extend(fabric.map(|fabric| (name, fabric)));
                }
            }
        }
        let outcome = outcome.map_err(broken("cannot open shared memory")).and_then(|()| {
            let reaches_all =
                !fabrics.is_empty() || network.shm.is_some() && node.members.len() == size as usize;
            let why = "the jobs are on different nodes, and no network fabric is open; check WEFT_FABRICS";
            if reaches_all { Ok(()) } else { Err(Fault::Broken(why.into())) }
        });
        let published = exchange(outcome.map(|()| borsh::to_vec(&cards).expect("a vector takes any bytes")))?;
        if !fabrics.is_empty() {
            let world = Meeting {
                members: self.members.clone(),
                own_job: own.job,
                published,
                open: cards.iter().map(Option::is_some).collect(),
                alarm: self.alarm.clone(),
                launcher: self.launcher.clone(),
                began: Instant::now(),
            };
            network.paths = Some(Box::new(Paths::new(self.place, size, fabrics, Box::new(world))));
        }
        let neighbours = if network.shm.is_some() { &node.members[..] } else { &[] };
        Ok(self.assemble(network, neighbours))
    }

    /// Random bits that every member knows, and that say nothing of the secret.
    pub fn salt(&self) -> u64 {
        bytemuck::pod_read_unaligned(&blake3::derive_key("salt", &self.secret)[..8])
    }

    fn warn_of(&self, fabric: &str, fault: &Fault) {
        if let Fault::Broken(why) = fault {
            self.launcher.warn(fabric, &format!("{fabric} is not used towards another job: {why}"));
        }
    }

    fn assemble(self, network: Network, node: &[Rank]) -> Bridge {
        let job_of = |member: Rank| self.members[member as usize].job;
        let is_stranger = |&member: &Rank| job_of(member) != job_of(self.place);
        let strangers = Vec::from_iter((0..network.size()).filter(is_stranger));
        let neighbours = Vec::from_iter(node.iter().copied().filter(is_stranger));
        let mut unwatched = BTreeMap::<_, Vec<_>>::new();
        strangers.iter().for_each(|&member| unwatched.entry(job_of(member)).or_default().push(member));
        neighbours.iter().for_each(|&member| _ = unwatched.remove(&job_of(member)));
        Bridge {
            network,
            numbers: self.members.iter().map(|member| member.rank).collect(),
            sentries: unwatched
                .values()
                .map(|members| members[self.place as usize % members.len()])
                .collect(),
            members: self.members,
            strangers,
            first: 0,
            addressed: 0,
            neighbours,
            hand: self.place as usize * super::LOOKS,
            alarm: self.alarm,
            next_round: Instant::now() + ROUND,
            polls: 0,
            closing: false,
            fault: None,
        }
    }
}

struct Meeting {
    members: Arc<[Introduction]>,
    own_job: JobId,
    published: Vec<Vec<u8>>,
    /// Which of the network fabrics are open in this process.
    open: Vec<bool>,
    alarm: Arc<Alarm>,
    launcher: Arc<dyn Directory>,
    began: Instant,
}

impl World for Meeting {
    fn cards(&mut self, peer: Rank) -> Result<Cards, Fault> {
        let damaged = |_| Fault::Broken(format!("{} gave a damaged address", self.members[peer as usize]));
        let cards: Cards = borsh::from_slice(&self.published[peer as usize]).map_err(damaged)?;
        Ok(cards.into_iter().zip(&self.open).filter(|(_, open)| **open).map(|(card, _)| card).collect())
    }

    fn name(&mut self, member: Rank) -> String {
        match &self.members[member as usize] {
            Introduction { job, rank, host, .. } if *job == self.own_job => format!("rank {rank} on {host}"),
            stranger => stranger.to_string(),
        }
    }

    fn warn(&mut self, topic: &str, text: &str) {
        self.launcher.warn(topic, text);
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn wake_within(&self, delay: Duration) {
        self.alarm.within(delay);
    }
}
