//! Makes an intercommunicator of two groups that may be of different jobs, given a line between their leaders.

use std::sync::{Arc, LazyLock};

use borsh::{BorshDeserialize, BorshSerialize};
use weft_fabrics::bridge::Introduction;
use weft_fabrics::{Fault, Rank, Secret, port};

use super::{Comm, Group, Id, Members};
use crate::collective::Commons;
use crate::dynamic::strangers::is_stranger;
use crate::dynamic::{Meeting, Tie};
use crate::{Class, Error, Predefined, Result};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The jobs' settings may differ, and all members must choose the same algorithms.
static COMMONS: LazyLock<Arc<Commons>> = LazyLock::new(Arc::default);

/// What leads from one leader to the other.
pub(super) enum Line {
    Socket(port::Line),
    /// A communicator of the two.
    Leaders(Comm),
}

impl Line {
    fn swap(&self, ours: &[u8]) -> Result<Vec<u8>, String> {
        match self {
            Self::Socket(line) => {
                line.swap(ours).map_err(|error| format!("lost the other group's leader: {error}"))
            }
            Self::Leaders(pair) => {
                let both = [0, 1].map(|root| pair.broadcast_bytes(ours.to_vec(), root));
                both.into_iter()
                    .nth(1 - pair.rank())
                    .expect("there are two")
                    .map_err(|error| error.to_string())
            }
        }
    }

    /// Opens the talk, in words that no version may change.
    fn greet(&self, size: usize) -> Result<Terms, String> {
        let theirs = self.swap(VERSION.as_bytes())?;
        if theirs != VERSION.as_bytes() {
            let theirs = String::from_utf8_lossy(&theirs);
            return Err(format!("this job runs Weft {VERSION}, but the other runs Weft {theirs}"));
        }
        let their_size = decode(&self.swap(&encode(&(size as u32)))?)?;
        let (is_first, secret) = match self {
            Self::Socket(line) => (line.is_first, line.secret),
            Self::Leaders(pair) => {
                let ours = weft_fabrics::new_secret().map_err(|fault| fault.to_string())?;
                let theirs = decode(&self.swap(&ours)?)?;
                (pair.rank() == 0, if pair.rank() == 0 { ours } else { theirs })
            }
        };
        Ok(Terms { is_first, their_size, secret })
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Terms {
    /// Whether this group's members come first among those of both.
    is_first: bool,
    their_size: u32,
    secret: Secret,
}

/// What each member of both groups has said, in order; or else the first failure.
type Sayings = Result<Vec<Vec<u8>>, String>;

fn encode(value: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).expect("a vector takes any bytes")
}

fn decode<T: BorshDeserialize>(mut bytes: &[u8]) -> Result<T, String> {
    T::deserialize(&mut bytes).map_err(|_| "the other group sent something that makes no sense".into())
}

struct Talk<'a> {
    comm: &'a Comm,
    leader: usize,
    /// Only the leader has it.
    line: Option<Line>,
    is_first: bool,
}

impl Talk<'_> {
    fn exchange(&self, mine: Result<Vec<u8>, String>) -> Sayings {
        let text = |error: Error| error.to_string();
        let gathered = self.comm.gather_padded(encode(&mine), self.leader).map_err(text)?;
        let both = self.line.as_ref().map(|line| -> Sayings {
            let ours: Sayings = gathered.iter().map(|said| decode(said)?).collect();
            let theirs: Sayings = decode(&line.swap(&encode(&ours))?)?;
            let (ours, theirs) = (ours?, theirs.map_err(|why| format!("in the other group: {why}"))?);
            Ok(if self.is_first { [ours, theirs] } else { [theirs, ours] }.concat())
        });
        let both = both.map(|both| encode(&both)).unwrap_or_default();
        decode(&self.comm.broadcast_bytes(both, self.leader).map_err(text)?)?
    }
}

impl Comm {
    /// Only the leader calls `reach`. If that fails, every member gets an error of `class`.
    pub(super) fn meet(
        &self,
        leader: usize,
        class: Class,
        reach: impl FnOnce() -> Result<Line>,
    ) -> Result<Comm> {
        self.require_intra()?;
        self.group().check(leader as i64)?;
        let _meeting = Meeting::begin();
        self.engine().release_other_jobs();
        let line = (self.rank() == leader).then(reach).transpose();
        let terms = match &line {
            Ok(line) => line.as_ref().map(|line| line.greet(self.size())),
            Err(error) => Some(Err(error.to_string())),
        };
        let terms = self.broadcast_bytes(terms.map(|terms| encode(&terms)).unwrap_or_default(), leader)?;
        let line = line?;
        let made = decode(&terms).flatten().and_then(|terms: Terms| {
            self.introduce(&Talk { comm: self, leader, line, is_first: terms.is_first }, &terms)
        });
        made.map_err(|why| Error::new(class, why)).inspect_err(|_| self.engine().release_other_jobs())
    }

    fn introduce(&self, talk: &Talk, terms: &Terms) -> Result<Comm, String> {
        let engine = self.engine().first_lane();
        let said = talk.exchange(Ok(encode(&(engine.introduction(), Id::fresh(engine).0))))?;
        let said: Vec<(Introduction, u64)> = said.iter().map(|it| decode(it)).collect::<Result<_, _>>()?;
        let (members, ids): (Vec<_>, Vec<_>) = said.into_iter().unzip();
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) = members.iter().find(|member| !seen.insert((member.job, member.rank))) {
            return Err(format!("world rank {} on {} is in both groups", twice.rank, twice.host));
        }
        let start = if terms.is_first { 0 } else { terms.their_size as usize };
        let (id, mut numbers, tie) = if members.iter().all(|member| member.job == members[0].job) {
            (ids[0], Vec::from_iter(members.iter().map(|member| member.rank)), None)
        } else {
            let tie = self.open_bridge(talk, members.into(), (start + self.rank()) as Rank, terms.secret)?;
            (tie.first_id(), tie.numbers().to_vec(), Some(tie))
        };
        let local = Group::of(numbers.drain(start..start + self.size()).collect());
        let members = Members { remote: Some(Group::of(numbers)), tie, ..Members::new(local, self.rank()) };
        Ok(Self::new(self.engine(), COMMONS.clone(), Id(id), members))
    }

    fn open_bridge(
        &self,
        talk: &Talk,
        members: Arc<[Introduction]>,
        place: Rank,
        secret: Secret,
    ) -> Result<Arc<Tie>, String> {
        let engine = self.engine().first_lane();
        let blame = |fault: Fault| format!("rank {} on {}: {fault}", engine.rank(), engine.host());
        let plan = engine.plan_bridge(members.clone(), place, secret);
        let salt = plan.salt();
        let bridge = plan.open(|mine| talk.exchange(mine.map_err(blame)).map_err(Fault::Broken));
        let bridge = bridge.map_err(|fault| fault.to_string())?;
        // A member that has its bridge may send at once, and may close it soon after.
        let tie = Tie::new(engine, bridge, &members, place, salt).map_err(blame);
        talk.exchange(tie.as_ref().map(|_| Vec::new()).map_err(String::clone)).and(tie)
    }

    /// A communicator to make one of `group` from: this one, or if the group has processes of other jobs,
    /// one of all who were there when they were met.
    pub fn reaching(&self, group: &Group) -> Result<Comm> {
        let Some(stranger) = group.world_ranks().find(|&number| is_stranger(number)) else {
            return Ok(self.clone());
        };
        let apart =
            || Error::new(Class::Group, "the group has a process of a job that is no longer connected");
        let tie = Tie::to(stranger).ok_or_else(apart)?;
        let members = self.members_among(Group::of(tie.numbers().to_vec())).ok_or_else(apart)?;
        Ok(Self::new(
            self.engine(),
            COMMONS.clone(),
            Id(tie.first_id()),
            Members { tie: Some(tie), ..members },
        ))
    }

    fn broadcast_bytes(&self, mut bytes: Vec<u8>, root: usize) -> Result<Vec<u8>> {
        let mut len = [bytes.len() as u64];
        self.broadcast(&mut len, root)?;
        bytes.resize(len[0] as usize, 0);
        self.broadcast(&mut bytes, root).map(|()| bytes)
    }

    /// Gives the root everyone's bytes, with zeros after the shorter ones.
    fn gather_padded(&self, mut mine: Vec<u8>, root: usize) -> Result<Vec<Vec<u8>>> {
        let mut longest = [mine.len() as u64];
        self.allreduce(&mut longest, Predefined::Max)?;
        mine.resize(longest[0] as usize, 0);
        let mut all = vec![0; if self.rank() == root { mine.len() * self.size() } else { 0 }];
        self.gather(&mine, &mut all, root)?;
        Ok(all.chunks(mine.len()).map(<[u8]>::to_vec).collect())
    }
}
