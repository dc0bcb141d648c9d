//! What a call says of the data that passes between its ranks, for the checker to compare.

use super::run::Collective;
use super::shape::{Operation, Root};
use crate::{Comm, Loan, Rank};

/// Whether a block is sent or received, its index among those, and its bytes.
pub(crate) type Block = (bool, usize, usize);

#[derive(Default)]
pub(crate) struct Traffic {
    /// As a world rank, unless the caller is not told who it is.
    pub root: Option<Rank>,
    pub operation: Option<String>,
    /// The block that is alike on all ranks.
    pub common: Option<Block>,
    /// The bytes that each rank gets from a reduce-scatter.
    pub shares: Vec<usize>,
    /// Each block here is in `expected` on the rank that it names. The root tells, whichever way its data goes.
    pub told: Vec<(Rank, Block)>,
    pub expected: Vec<(Rank, Block)>,
    pub reads: Vec<Loan>,
    pub writes: Vec<Loan>,
}

impl<'a> Collective<'a> {
    pub(crate) fn traffic(&self) -> (&'a Comm, Traffic) {
        use Operation::*;
        let Collective { comm, call, lists, op } = self;
        let (shape, me, peers) = (call.shape, comm.engine().rank(), comm.peers());
        let everyone = || Vec::from_iter((0..peers.len()).map(|index| peers.get(index)));
        let root = match shape.root {
            _ if !matches!(shape.operation, Broadcast | Reduce | Gather | Gatherv | Scatter | Scatterv) => {
                None
            }
            Root::Rank(rank) => peers.get(rank as usize),
            Root::Here => Some(me),
            Root::Idle => return (comm, Traffic::default()),
        };
        let (is_root, is_inter) = (root == Some(me), comm.is_inter());
        // Block `index` of one side, which has `count` even ones unless it has a list.
        let block = |is_sent: bool, index: usize, count: usize| {
            let (list, all) =
                if is_sent { (lists.inputs, shape.input) } else { (lists.outputs, shape.output) };
            (is_sent, index, list.get(index).map_or(all / count.max(1), Loan::len))
        };
        let each = |ranks: &[Option<Rank>], block: &dyn Fn(usize) -> Block| {
            Vec::from_iter(
                ranks.iter().enumerate().filter_map(|(index, rank)| Some(((*rank)?, block(index)))),
            )
        };
        let mut traffic = Traffic {
            root,
            operation: op.map(|op| op.describe()),
            shares: lists.shares.iter().map(|count| count * shape.share_unit).collect(),
            reads: [&[call.input], lists.inputs].concat(),
            writes: [&[call.output], lists.outputs].concat(),
            ..Traffic::default()
        };
        let (count, mine) = (peers.len(), comm.rank());
        let mut with_itself = |blocks: [Block; 2]| {
            if !shape.in_place && !is_inter {
                (traffic.told, traffic.expected) = (vec![(me, blocks[0])], vec![(me, blocks[1])]);
            }
        };
        match shape.operation {
            Barrier => {}
            Allreduce | Scan | Exscan | ReduceScatter | Reduce | Broadcast if !is_inter || root.is_none() => {
                traffic.common = Some((true, 0, shape.input.max(shape.output)));
            }
            Allreduce | Scan | Exscan | ReduceScatter | Reduce | Broadcast => {
                let whole = (true, 0, shape.input.max(shape.output));
                match is_root {
                    true => traffic.told = each(&everyone(), &|_| whole),
                    false => traffic.expected = each(&[root], &|_| whole),
                }
            }
            Gather | Scatter | Gatherv | Scatterv => {
                let gathers = matches!(shape.operation, Gather | Gatherv);
                let (own, at_root) = (block(gathers, 0, 1), |index| block(!gathers, index, count));
                if matches!(shape.operation, Gather | Scatter) && !is_inter {
                    is_root.then(|| with_itself([own, at_root(mine)]));
                    traffic.common = Some(if is_root { at_root(0) } else { own });
                } else if is_root {
                    traffic.told = each(&everyone(), &at_root);
                    traffic
                        .expected
                        .extend((!is_inter).then(|| (me, if shape.in_place { at_root(mine) } else { own })));
                } else {
                    traffic.expected = each(&[root], &|_| own);
                }
            }
            Allgather | Alltoall if lists.outputs.is_empty() && !is_inter => {
                let sent = block(true, 0, if shape.operation == Alltoall { count } else { 1 });
                with_itself([sent, block(false, 0, count)]);
                traffic.common = Some(block(false, 0, count));
            }
            Allgather | Alltoall | Alltoallv => {
                traffic.told = each(&everyone(), &|index| match (shape.operation, shape.in_place) {
                    (Allgather, true) => block(false, mine, count),
                    (Allgather, false) => block(true, 0, 1),
                    (_, in_place) => block(!in_place, index, count),
                });
                traffic.expected = each(&everyone(), &|index| block(false, index, count));
            }
            NeighbourAllgather | NeighbourAlltoall => {
                let super::Neighbours { sources, destinations, .. } = &comm.venue().site.neighbours;
                traffic.told = each(destinations, &|index| match shape.operation {
                    NeighbourAllgather => block(true, 0, 1),
                    _ => block(true, index, destinations.len()),
                });
                traffic.expected = each(sources, &|index| block(false, index, sources.len()));
                // The blocks of neighbours that do not exist are never touched.
                for (loans, ranks) in [(&mut traffic.reads, destinations), (&mut traffic.writes, sources)] {
                    let absent = loans[1..].iter_mut().zip(ranks).filter(|(_, rank)| rank.is_none());
                    absent.for_each(|(loan, _)| *loan = Loan::EMPTY);
                }
            }
        }
        if shape.operation == Broadcast && is_root {
            std::mem::swap(&mut traffic.reads, &mut traffic.writes);
        }
        (comm, traffic)
    }
}
