//! Groups, communicators and topologies.

mod cartesian;
mod construct;
mod dynamic;
mod graph;
mod group;
mod inter;
mod meet;
mod partitioned;
mod register;

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub use cartesian::{Cartesian, balance_dimensions};
pub use construct::PendingComm;
pub use graph::{DistributedGraph, Edges, Graph};
pub use group::{Group, Likeness, RankRange};
pub use partitioned::Partitions;
pub(crate) use register::{peers_of, serial_number};

use crate::collective::{Commons, Layout, Neighbours, Site, Venue};
use crate::dynamic::Tie;
use crate::{Channel, Class, Engine, Error, Result};

/// A communicator's name throughout the job: its leader's world rank, then a number that the leader has
/// never used. So it takes no search, and threads cannot race for it. Its lowest bits are clear, and set
/// for the library's own messages, which no receive of the program's can then match.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Id(u64);

impl Id {
    const WORLD: Self = Self(0);
    const ALONE: Self = Self(4);
    const RANK_SHIFT: u32 = 43;

    fn fresh(engine: &Engine) -> Self {
        // At a million communicators a second, these bits last a leader for 25 days without a repeat.
        static COUNTER: AtomicU64 = AtomicU64::new(4);
        let number = COUNTER.fetch_add(4, Relaxed) % (1 << Self::RANK_SHIFT);
        Self((u64::from(engine.rank()) + 1) << Self::RANK_SHIFT | number)
    }

    /// A leader's communicators take the lanes in turn, but only the first lane reaches other jobs.
    fn lane(self, engine: &Arc<Engine>) -> &Arc<Engine> {
        engine.in_turn(if Tie::marks(self.0) { 0 } else { self.0 % (1 << Self::RANK_SHIFT) / 4 })
    }

    fn collective_context(self) -> u64 {
        self.0 | 1
    }

    /// The id of an intercommunicator's two groups taken as one.
    fn whole(self) -> Self {
        Self(self.0 | 2)
    }

    /// The context of constructors that only some ranks call. It is the point-to-point context of the
    /// whole, which has no other use.
    fn aside_context(self) -> u64 {
        self.whole().0
    }
}

/// How a communicator's ranks are arranged.
#[derive(Debug, Clone)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    DistributedGraph(DistributedGraph),
}

/// A group of processes with its own space of messages. Clones are the same communicator.
///
/// Its point-to-point calls are those of the [`Channel`] that it dereferences to.
#[derive(Clone)]
pub struct Comm(Arc<Inner>);

struct Inner {
    channel: Channel,
    id: Id,
    members: Members,
    commons: Arc<Commons>,
    /// Made by the first collective.
    venue: OnceLock<Arc<Venue>>,
    nonblocking_venue: OnceLock<Arc<Venue>>,
    whole: OnceLock<Comm>,
}

/// Everything that a duplicate shares with its original.
#[derive(Clone)]
struct Members {
    rank: usize,
    local: Group,
    remote: Option<Group>,
    topology: Option<Arc<Topology>>,
    layout: Arc<OnceLock<Arc<Layout>>>,
    /// Present if some are of other jobs.
    tie: Option<Arc<Tie>>,
}

impl Members {
    fn new(local: Group, rank: usize) -> Self {
        Self { rank, local, remote: None, topology: None, layout: Arc::default(), tie: None }
    }
}

impl Comm {
    /// All the job's ranks. Call it once for an engine, and clone the result.
    pub fn world(engine: &Arc<Engine>) -> Result<Self> {
        let commons = Commons::from_environment(engine.rank() == 0)?;
        let members = Members::new(Group::run(0, engine.size() as usize), engine.rank() as usize);
        Ok(Self::new(engine, Arc::new(commons), Id::WORLD, members))
    }

    /// This rank alone (`MPI_COMM_SELF`).
    pub fn alone(engine: &Arc<Engine>) -> Self {
        Self::new(engine, Arc::default(), Id::ALONE, Members::new(Group::run(engine.rank(), 1), 0))
    }

    fn new(engine: &Arc<Engine>, commons: Arc<Commons>, id: Id, members: Members) -> Self {
        let peers = members.remote.as_ref().unwrap_or(&members.local).ranks().clone();
        let channel = Channel::new(id.lane(engine).clone(), id.0, members.rank as u32, peers);
        Self(Arc::new(Inner {
            channel,
            id,
            members,
            commons,
            venue: OnceLock::new(),
            nonblocking_venue: OnceLock::new(),
            whole: OnceLock::new(),
        }))
        .registered()
    }

    fn child(&self, id: Id, members: Members) -> Self {
        let spans_jobs = |_: &_| members.remote.iter().chain([&members.local]).any(Group::has_strangers);
        let tie = members.tie.clone().or(self.0.members.tie.clone()).filter(spans_jobs);
        Self::new(self.engine(), self.0.commons.clone(), id, Members { tie, ..members })
    }

    /// An id for a communicator of some of this one's processes.
    fn fresh_id(&self) -> Id {
        self.0.members.tie.as_ref().map_or_else(|| Id::fresh(self.engine()), |tie| Id(tie.fresh_id()))
    }

    /// Puts this communicator's processes in an order that they all know.
    fn seniority(&self, process: u32) -> usize {
        let place = |tie: &Arc<Tie>| tie.numbers().iter().position(|&number| number == process);
        self.0.members.tie.as_ref().and_then(place).unwrap_or(process as usize)
    }

    /// A passing communicator of some ranks, whose collectives all travel as messages with one tag.
    fn aside(&self, members: Members, tag: i32) -> Result<Self> {
        if tag < 0 {
            return Err(Error::new(Class::Tag, format!("the tag is {tag}, which is negative")));
        }
        let comm = self.child(self.0.id, members);
        let site = Site { context: self.0.id.aside_context(), ..comm.site() };
        comm.0.venue.get_or_init(|| Arc::new(Venue::with_one_tag(site, tag as u32)));
        Ok(comm)
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.0.members.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    #[inline]
    pub fn group(&self) -> &Group {
        &self.0.members.local
    }

    /// An intercommunicator's other group.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.0.members.remote.as_ref()
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote_group().is_some()
    }

    /// How many ranks a message can go to: the remote group's, if there is one.
    #[inline]
    pub fn peer_count(&self) -> usize {
        self.remote_group().unwrap_or(self.group()).size()
    }

    #[inline]
    pub fn topology(&self) -> Option<&Topology> {
        self.0.members.topology.as_deref()
    }

    pub fn compare(&self, other: &Comm) -> Likeness {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Likeness::Identical;
        }
        let remote = match (self.remote_group(), other.remote_group()) {
            (None, None) => Likeness::Identical,
            (Some(ours), Some(theirs)) => ours.compare(theirs),
            _ => Likeness::Unequal,
        };
        self.group().compare(other.group()).max(remote).max(Likeness::Congruent)
    }

    /// How many sources and destinations this rank has in the topology.
    #[inline]
    pub fn degrees(&self) -> Result<(usize, usize)> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok((2 * grid.dimensions().len(), 2 * grid.dimensions().len())),
            Some(Topology::Graph(graph)) => {
                graph.neighbours(self.rank() as i32).map(|all| (all.len(), all.len()))
            }
            Some(Topology::DistributedGraph(graph)) => {
                Ok((graph.sources.ranks.len(), graph.destinations.ranks.len()))
            }
            None => Err(Error::new(Class::Topology, "the communicator has no topology")),
        }
    }

    #[inline]
    pub(crate) fn require_intra(&self) -> Result<()> {
        if self.is_inter() {
            return Err(Error::new(Class::Comm, "this call does not take an intercommunicator"));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn venue(&self) -> &Arc<Venue> {
        self.0.venue.get_or_init(|| Arc::new(Venue::new(self.site())))
    }

    #[inline]
    pub(crate) fn nonblocking_venue(&self) -> &Arc<Venue> {
        self.0.nonblocking_venue.get_or_init(|| Arc::new(Venue::for_nonblocking_calls(self.site())))
    }

    fn site(&self) -> Site {
        let (engine, members) = (self.engine(), &self.0.members);
        let lay_out =
            || Layout::new(members.local.ranks().clone(), members.rank, |rank| engine.node_of(rank));
        Site {
            commons: self.0.commons.clone(),
            context: self.0.id.collective_context(),
            rank: engine.rank(),
            layout: members.layout.get_or_init(|| Arc::new(lay_out())).clone(),
            remote: self.remote_group().map(|group| group.ranks().clone()),
            neighbours: self.neighbours(),
            crowded: engine.crowded(),
        }
    }

    /// The world ranks to which a neighbourhood collective sends, in the order of its blocks.
    pub fn destinations(&self) -> impl Iterator<Item = Option<u32>> {
        self.neighbours().destinations.into_iter()
    }

    fn neighbours(&self) -> Neighbours {
        let world = |rank: usize| self.group().world_rank(rank);
        let all = |ranks: &[i32]| ranks.iter().map(|&rank| Some(world(rank as usize))).collect::<Vec<_>>();
        let both_ways =
            |ranks: Vec<_>, facing| Neighbours { sources: ranks.clone(), destinations: ranks, facing };
        match self.topology() {
            None => Neighbours::default(),
            Some(Topology::Cartesian(grid)) => {
                both_ways(grid.neighbours(self.rank()).map(|rank| rank.map(world)).collect(), true)
            }
            Some(Topology::Graph(graph)) => {
                both_ways(all(graph.neighbours(self.rank() as i32).unwrap_or(&[])), false)
            }
            Some(Topology::DistributedGraph(DistributedGraph { sources, destinations })) => Neighbours {
                sources: all(&sources.ranks),
                destinations: all(&destinations.ranks),
                facing: false,
            },
        }
    }
}

impl Deref for Comm {
    type Target = Channel;

    #[inline]
    fn deref(&self) -> &Channel {
        &self.0.channel
    }
}
