//! Making and merging intercommunicators.

use super::meet::Line;
use super::{Comm, Group, Id, Members};
use crate::collective::Collective;
use crate::{Class, Error, Loan, Result};

/// Stands for a group's size where the two groups need a bridge of their own.
const ACROSS_JOBS: u64 = u64::MAX;

enum Met {
    /// The new communicator's id, and the other group's world ranks.
    WithinJob(Id, Vec<u32>),
    /// A communicator of the two leaders.
    AcrossJobs(Comm),
}

impl Comm {
    /// Joins this communicator's group to another. Only `leader` needs `bridge`: a communicator that it
    /// shares with the other group's leader, and that leader's rank in it.
    pub fn connect_groups(&self, leader: usize, bridge: Option<(&Comm, usize)>, tag: i32) -> Result<Comm> {
        self.require_intra()?;
        self.group().check(leader as i64)?;
        let met = (self.rank() == leader).then(|| self.meet_other_leader(bridge, tag));
        // A size of zero tells the others that their leader failed.
        let (mut header, mut ranks) = match &met {
            Some(Ok(Met::WithinJob(id, ranks))) => ([id.0, ranks.len() as u64], ranks.clone()),
            Some(Ok(Met::AcrossJobs(_))) => ([0, ACROSS_JOBS], Vec::new()),
            _ => ([0; 2], Vec::new()),
        };
        self.broadcast(&mut header, leader)?;
        let met = met.transpose()?;
        if header[1] == ACROSS_JOBS {
            return self.meet(leader, Class::Comm, || match met {
                Some(Met::AcrossJobs(leaders)) => Ok(Line::Leaders(leaders)),
                _ => unreachable!("the leader has said so"),
            });
        }
        if header[1] == 0 {
            return Err(Error::new(
                Class::Comm,
                format!("the leader, rank {leader}, could not reach the other group"),
            ));
        }
        ranks.resize(header[1] as usize, 0);
        self.broadcast(&mut ranks, leader)?;
        if let Some(rank) = ranks.iter().find(|&&rank| self.group().rank_of(rank).is_some()) {
            return Err(Error::new(Class::Comm, format!("world rank {rank} is in both groups")));
        }
        let members = Members { remote: Some(Group::of(ranks)), topology: None, ..self.0.members.clone() };
        Ok(self.child(Id(header[0]), members))
    }

    fn meet_other_leader(&self, bridge: Option<(&Comm, usize)>, tag: i32) -> Result<Met> {
        let (bridge, other) =
            bridge.ok_or_else(|| Error::new(Class::Comm, "the leader needs a peer communicator"))?;
        let peers = bridge.remote_group().unwrap_or(bridge.group());
        let (me, other) = (self.engine().rank(), peers.world_rank(peers.check(other as i64)?));
        if self.group().rank_of(other).is_some() {
            return Err(Error::new(
                Class::Rank,
                format!("the other leader, world rank {other}, is in this group"),
            ));
        }
        let mut pair = vec![me, other];
        pair.sort_by_key(|&leader| bridge.seniority(leader));
        let leaders = bridge.aside(self.members_among(Group::of(pair)).expect("it is one of them"), tag)?;
        let spans_jobs = [self, &leaders].iter().any(|comm| comm.0.members.tie.is_some());
        let size = if spans_jobs { ACROSS_JOBS } else { self.size() as u64 };
        let mut headers = [0; 4];
        leaders.allgather(&[Id::fresh(self.engine()).0, size], &mut headers)?;
        if headers[1] == ACROSS_JOBS || headers[3] == ACROSS_JOBS {
            return Ok(Met::AcrossJobs(leaders));
        }
        let ours: Vec<_> = self.group().world_ranks().collect();
        let partner = 1 - leaders.rank();
        let mut theirs = vec![0u32; headers[2 * partner + 1] as usize];
        let [mut sends, mut receives] = [(); 2].map(|()| [Loan::EMPTY, Loan::EMPTY]);
        (sends[partner], receives[partner]) = (Loan::reading(&ours), Loan::writing(&mut theirs));
        Collective::alltoallv(&leaders, Some(&sends), &receives)?.run()?;
        Ok(Met::WithinJob(Id(headers[0]), theirs))
    }

    /// One communicator of both groups. Those that ask to be `high` come last.
    pub fn merge(&self, high: bool) -> Result<Comm> {
        if !self.is_inter() {
            return Err(Error::new(Class::Comm, "only an intercommunicator can be merged"));
        }
        Ok(self.whole().split(Some(0), high.into())?.expect("every rank has a colour"))
    }

    /// All the processes as one group, for constructors to agree over: an intercommunicator's two groups
    /// in an order that both know, or else this communicator itself.
    pub(crate) fn whole(&self) -> &Comm {
        let Some(remote) = self.remote_group() else { return self };
        self.0.whole.get_or_init(|| {
            let mut groups = [self.group(), remote];
            groups.sort_by_key(|group| self.seniority(group.world_rank(0)));
            let members =
                self.members_among(groups[0].union(groups[1])).expect("this process is in the local group");
            self.child(self.0.id.whole(), members)
        })
    }
}
