//! Cartesian, graph and distributed-graph topologies. Ranks are never reordered.

use crate::argument::Numbers;
use crate::calls::info::Hints;
use crate::communicator::Communicator;
use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, Failure};
use weft::{Cartesian, Class, Comm, DistributedGraph, Edges, Graph, Topology};

impl<A: Abi> Calls<A> {
    pub fn topo_test(comm: &Comm) -> Outcome<Option<i32>> {
        Ok(comm.topology().map(|topology| match topology {
            Topology::Cartesian(_) => A::CART,
            Topology::Graph(_) => A::GRAPH,
            Topology::DistributedGraph(_) => A::DIST_GRAPH,
        }))
    }

    pub fn dims_create(ranks: Arg<i32>, count: Arg<i32>, lengths: Numbers) -> Outcome {
        let mut balanced = lengths.ints(count.natural(Class::Dims)?)?;
        weft::balance_dimensions(ranks.value, &mut balanced)?;
        lengths.write_ints(count, &balanced)
    }

    pub fn cart_create(
        comm: &Communicator,
        count: Arg<i32>,
        lengths: Numbers,
        periodic: Numbers,
        _reorder: bool,
    ) -> Outcome<i32> {
        Self::child(comm, comm.create_cartesian(grid(count, lengths, periodic)?)?)
    }

    pub fn cart_map(
        comm: &Comm,
        count: Arg<i32>,
        lengths: Numbers,
        periodic: Numbers,
    ) -> Outcome<Option<usize>> {
        rank_among(comm, grid(count, lengths, periodic)?.size(), Class::Dims)
    }

    pub fn cart_sub(comm: &Communicator, kept: Numbers) -> Outcome<i32> {
        Self::child(comm, Some(comm.subgrid(&kept.flags(Self::cartdim_get(comm)?)?)?))
    }

    pub fn cartdim_get(comm: &Comm) -> Outcome<usize> {
        Ok(comm.cartesian()?.dimensions().len())
    }

    pub fn cart_get(
        comm: &Comm,
        room: Arg<i32>,
        lengths: Numbers,
        periodic: Numbers,
        coordinates: Numbers,
    ) -> Outcome {
        Self::cart_coords(comm, comm.rank(), room, coordinates)?;
        let grid = comm.cartesian()?;
        lengths.write_ints(room, grid.dimensions())?;
        periodic.write(grid.periodic().iter().map(|&flag| flag.into()))
    }

    pub fn cart_rank(comm: &Comm, coordinates: Numbers) -> Outcome<usize> {
        Ok(comm.cartesian()?.rank_at(&coordinates.ints(Self::cartdim_get(comm)?)?)?)
    }

    pub fn cart_coords(comm: &Comm, rank: usize, room: Arg<i32>, coordinates: Numbers) -> Outcome {
        let found = comm.cartesian()?.coordinates(rank as i32)?;
        if room.natural(Class::Arg)? < found.len() {
            return Err(room.refuse(Class::Arg, format_args!("the grid has {} dimensions", found.len())));
        }
        coordinates.write_ints(room, &found)
    }

    pub fn cart_shift(comm: &Comm, axis: Arg<i32>, distance: Arg<i32>) -> Outcome<(i32, i32)> {
        let (before, after) = comm.cartesian()?.shift(comm.rank(), axis.value, distance.value)?;
        Ok([before, after].map(|rank| rank.map_or(A::PROC_NULL, |rank| rank as i32)).into())
    }

    pub fn graph_create(
        comm: &Communicator,
        nodes: Arg<i32>,
        ends: Numbers,
        edges: Numbers,
        _reorder: bool,
    ) -> Outcome<i32> {
        Self::child(comm, comm.create_graph(graph(nodes, ends, edges)?)?)
    }

    pub fn graph_map(comm: &Comm, nodes: Arg<i32>, ends: Numbers, edges: Numbers) -> Outcome<Option<usize>> {
        rank_among(comm, graph(nodes, ends, edges)?.size(), Class::Arg)
    }

    pub fn graphdims_get(comm: &Comm) -> Outcome<(usize, usize)> {
        Ok(comm.graph().map(|graph| (graph.size(), graph.edges().len()))?)
    }

    pub fn graph_get(
        comm: &Comm,
        max_ends: Arg<i32>,
        max_edges: Arg<i32>,
        ends: Numbers,
        edges: Numbers,
    ) -> Outcome {
        ends.write_ints(max_ends, comm.graph()?.ends())?;
        edges.write_ints(max_edges, comm.graph()?.edges())
    }

    pub fn graph_neighbors_count(comm: &Comm, rank: usize) -> Outcome<usize> {
        Ok(comm.graph()?.neighbours(rank as i32)?.len())
    }

    pub fn graph_neighbors(comm: &Comm, rank: usize, room: Arg<i32>, neighbours: Numbers) -> Outcome {
        neighbours.write_ints(room, comm.graph()?.neighbours(rank as i32)?)
    }

    pub fn dist_graph_create(
        comm: &Communicator,
        count: Arg<i32>,
        sources: Numbers,
        degrees: Numbers,
        destinations: Numbers,
        weights: Numbers,
        _: Hints,
        _reorder: bool,
    ) -> Outcome<i32> {
        let count = count.natural(Class::Arg)?;
        let degrees: Vec<usize> = degrees.naturals(count, Class::Arg)?;
        let destinations = Self::edges(degrees.iter().sum(), destinations, weights)?;
        let sources = sources.ints(count)?.into_iter().zip(degrees);
        let sources: Vec<_> =
            sources.flat_map(|(source, degree)| std::iter::repeat_n(source, degree)).collect();
        Self::child(comm, Some(comm.create_distributed_graph(&sources, &destinations)?))
    }

    pub fn dist_graph_create_adjacent(
        comm: &Communicator,
        in_degree: Arg<i32>,
        sources: Numbers,
        source_weights: Numbers,
        out_degree: Arg<i32>,
        destinations: Numbers,
        destination_weights: Numbers,
        _: Hints,
        _reorder: bool,
    ) -> Outcome<i32> {
        let sources = Self::edges(in_degree.natural(Class::Arg)?, sources, source_weights)?;
        let destinations = Self::edges(out_degree.natural(Class::Arg)?, destinations, destination_weights)?;
        Self::child(comm, Some(comm.create_adjacent_graph(DistributedGraph { sources, destinations })?))
    }

    pub fn dist_graph_neighbors_count(comm: &Comm) -> Outcome<(usize, usize, bool)> {
        let DistributedGraph { sources, destinations } = comm.distributed_graph()?;
        Ok((
            sources.ranks.len(),
            destinations.ranks.len(),
            sources.weights.is_some() || destinations.weights.is_some(),
        ))
    }

    pub fn dist_graph_neighbors(
        comm: &Comm,
        max_in: Arg<i32>,
        sources: Numbers,
        source_weights: Numbers,
        max_out: Arg<i32>,
        destinations: Numbers,
        destination_weights: Numbers,
    ) -> Outcome {
        let tell = |edges: &Edges, room, ranks: Numbers, weights: Numbers| {
            ranks.write_ints(room, &edges.ranks)?;
            let wanted = edges.weights.as_ref().filter(|_| Self::is_weighted(weights));
            wanted.map_or(Ok(()), |found| weights.write_ints(room, found))
        };
        let graph = comm.distributed_graph()?;
        tell(&graph.sources, max_in, sources, source_weights)?;
        tell(&graph.destinations, max_out, destinations, destination_weights)
    }

    fn edges(count: usize, ranks: Numbers, weights: Numbers) -> Outcome<Edges> {
        let weights = Self::is_weighted(weights).then(|| weights.ints(count)).transpose()?;
        Ok(Edges { ranks: ranks.ints(count)?, weights })
    }

    fn is_weighted(weights: Numbers) -> bool {
        weights.start.value.addr() != A::unweighted()
    }
}

fn grid(count: Arg<i32>, lengths: Numbers, periodic: Numbers) -> Outcome<Cartesian> {
    let count = count.natural(Class::Dims)?;
    Ok(Cartesian::new(&lengths.ints(count)?, &periodic.flags(count)?)?)
}

fn graph(nodes: Arg<i32>, ends: Numbers, edges: Numbers) -> Outcome<Graph> {
    let ends: Vec<i32> = ends.naturals(nodes.natural(Class::Arg)?, Class::Arg)?;
    Ok(Graph::new(&ends, &edges.ints(ends.last().map_or(0, |&end| end as usize))?)?)
}

/// The caller's rank in a topology of `size` ranks, if it would be in it.
fn rank_among(comm: &Comm, size: usize, class: Class) -> Outcome<Option<usize>> {
    if size > comm.size() {
        let ranks = comm.size();
        return Err(Failure::new(
            class,
            format_args!("the topology has {size} ranks, but comm has only {ranks}"),
        ));
    }
    Ok(Some(comm.rank()).filter(|&rank| rank < size))
}
