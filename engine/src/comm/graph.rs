//! Graphs of ranks, known whole to everyone or in part to each.

use super::{Comm, Group, Topology};
use crate::collective::Collective;
use crate::{Class, Error, Loan, Result};

/// A graph that every rank holds whole.
#[derive(Debug, Clone)]
pub struct Graph {
    ends: Vec<i32>,
    edges: Vec<i32>,
}

impl Graph {
    /// Rank `i`'s neighbours are those in `edges` from `ends[i - 1]` up to `ends[i]`.
    pub fn new(ends: &[i32], edges: &[i32]) -> Result<Self> {
        let counted = ends.first().is_none_or(|&end| end >= 0) && ends.is_sorted();
        if !counted || ends.last().map_or(0, |&end| end as usize) != edges.len() {
            return Err(Error::new(Class::Arg, "a graph's index must rise from 0 to its number of edges"));
        }
        check_ranks(&Group::run(0, ends.len()), edges)?;
        Ok(Self { ends: ends.to_vec(), edges: edges.to_vec() })
    }

    pub fn size(&self) -> usize {
        self.ends.len()
    }

    pub fn ends(&self) -> &[i32] {
        &self.ends
    }

    pub fn edges(&self) -> &[i32] {
        &self.edges
    }

    pub fn neighbours(&self, rank: i32) -> Result<&[i32]> {
        let rank = Group::run(0, self.size()).check(rank.into())?;
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before]);
        Ok(&self.edges[start as usize..self.ends[rank] as usize])
    }
}

/// The ranks at the far ends of some edges.
#[derive(Debug, Clone, Default)]
pub struct Edges {
    pub ranks: Vec<i32>,
    /// One for each rank, unless the graph is unweighted.
    pub weights: Option<Vec<i32>>,
}

impl Edges {
    fn check(&self, group: &Group) -> Result<()> {
        check_ranks(group, &self.ranks)?;
        match &self.weights {
            Some(weights)
                if weights.len() != self.ranks.len() || weights.iter().any(|&weight| weight < 0) =>
            {
                Err(Error::new(Class::Arg, "each edge needs a weight that is not negative"))
            }
            _ => Ok(()),
        }
    }
}

/// One rank's edges in a graph that no rank holds whole.
#[derive(Debug, Clone)]
pub struct DistributedGraph {
    pub sources: Edges,
    pub destinations: Edges,
}

fn check_ranks(group: &Group, ranks: &[i32]) -> Result<()> {
    ranks.iter().try_for_each(|&rank| group.check(rank.into()).map(drop))
}

impl Comm {
    /// Ranks beyond the graph's size get no communicator.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Comm>> {
        self.arrange(graph.size(), Topology::Graph(graph))
    }

    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(Error::new(Class::Topology, "the communicator has no graph topology")),
        }
    }

    pub fn distributed_graph(&self) -> Result<&DistributedGraph> {
        match self.topology() {
            Some(Topology::DistributedGraph(graph)) => Ok(graph),
            _ => Err(Error::new(Class::Topology, "the communicator has no distributed graph topology")),
        }
    }

    /// Each rank gives its own edges.
    pub fn create_adjacent_graph(&self, graph: DistributedGraph) -> Result<Comm> {
        graph.sources.check(self.group())?;
        graph.destinations.check(self.group())?;
        Ok(self.arrange(self.size(), Topology::DistributedGraph(graph))?.expect("every rank is in it"))
    }

    /// Each rank gives any edges: the `i`th leads from `sources[i]` to the `i`th of `destinations`.
    pub fn create_distributed_graph(&self, sources: &[i32], destinations: &Edges) -> Result<Comm> {
        const LEAVING: i32 = 0;
        const ARRIVING: i32 = 1;
        self.require_intra()?;
        check_ranks(self.group(), sources)?;
        destinations.check(self.group())?;
        if sources.len() != destinations.ranks.len() {
            return Err(Error::new(Class::Arg, "each edge needs one source and one destination"));
        }
        let mut notices = vec![Vec::new(); self.size()];
        for (edge, (&from, &to)) in sources.iter().zip(&destinations.ranks).enumerate() {
            let weight = destinations.weights.as_ref().map_or(1, |weights| weights[edge]);
            notices[from as usize].extend([LEAVING, to, weight]);
            notices[to as usize].extend([ARRIVING, from, weight]);
        }
        let received = self.deliver(&notices)?.concat();
        let edges = |direction| {
            let mine = received.as_chunks().0.iter().filter(|[way, _, _]| *way == direction);
            let (ranks, weights) = mine.map(|&[_, rank, weight]| (rank, weight)).unzip();
            Edges { ranks, weights: destinations.weights.is_some().then_some(weights) }
        };
        self.create_adjacent_graph(DistributedGraph {
            sources: edges(ARRIVING),
            destinations: edges(LEAVING),
        })
    }

    /// Sends each rank its list, and returns the list from each.
    fn deliver(&self, lists: &[Vec<i32>]) -> Result<Vec<Vec<i32>>> {
        let mut lengths = vec![0u64; self.size()];
        self.alltoall(&lists.iter().map(|list| list.len() as u64).collect::<Vec<_>>(), &mut lengths)?;
        let mut received: Vec<_> = lengths.iter().map(|&len| vec![0; len as usize]).collect();
        let sends: Vec<_> = lists.iter().map(|list| Loan::reading(list)).collect();
        let receives: Vec<_> = received.iter_mut().map(|list| Loan::writing(list)).collect();
        Collective::alltoallv(self, Some(&sends), &receives)?.run()?;
        Ok(received)
    }
}
