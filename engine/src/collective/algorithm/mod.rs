//! The algorithms. Each writes one member's steps, and may call others on a smaller team or part.
//!
//! An input may be the very span of the output, which is how `MPI_IN_PLACE` reaches them.

mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod broadcast;
mod cube;
mod exchange;
mod gather;
mod inter;
mod neighbour;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;
mod tree;

pub use allgather::allgather;

use super::planner::Planner;
use super::schedule::{Area, Span};
use super::shape::{Lengths, Operation, Root, Shape};
use super::team::{Neighbours, Team};
use crate::Ranks;

/// The most bytes that an algorithm takes in at once where it needs scratch memory for them.
const STAGE: usize = 1 << 20;

/// A call's buffers, as algorithms see them.
struct Spans<'a> {
    input: Span,
    output: Span,
    lengths: &'a Lengths,
}

impl Spans<'_> {
    fn inputs(&self, count: usize) -> Vec<Span> {
        blocks(self.input, &self.lengths.inputs, Area::InputPiece, count)
    }

    fn outputs(&self, count: usize) -> Vec<Span> {
        blocks(self.output, &self.lengths.outputs, Area::OutputPiece, count)
    }

    /// The blocks that a reduce-scatter cuts its input into.
    fn shares(&self, count: usize, shape: &Shape) -> Vec<Span> {
        match self.lengths.shares.as_slice() {
            [] => self.input.split(count, shape.unit),
            shares => self.input.cut(shares.iter().map(|share| share * shape.share_unit)),
        }
    }
}

fn blocks(whole: Span, pieces: &[usize], area: fn(u32) -> Area, count: usize) -> Vec<Span> {
    if pieces.is_empty() {
        return if count == 0 { Vec::new() } else { whole.split(count, 1) };
    }
    (0..).zip(pieces).map(|(index, &len)| Span::whole(area(index), len)).collect()
}

fn total(blocks: &[Span]) -> usize {
    blocks.iter().map(|block| block.len).sum()
}

fn longest(blocks: &[Span]) -> usize {
    blocks.iter().map(|block| block.len).max().unwrap_or(0)
}

/// 1, `radix`, `radix`², and so on, below `size`.
fn distances(radix: usize, size: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |distance| Some(distance * radix)).take_while(move |&d| d < size)
}

/// Writes this rank's schedule for a call. `remote` is an intercommunicator's other group.
pub fn plan(mut p: Planner, shape: &Shape, lengths: &Lengths, remote: Option<&Ranks>, edges: &Neighbours) {
    (p.unit, p.commutative) = (shape.unit, shape.commutative);
    let output = Span::whole(Area::Output, shape.output);
    let input = if shape.in_place { output } else { Span::whole(Area::Input, shape.input) };
    let spans = Spans { input, output, lengths };
    match remote {
        Some(remote) => inter::plan(&mut p, shape, &spans, remote),
        None => plan_within_group(&mut p, shape, &spans, edges),
    }
    p.finish();
}

fn plan_within_group(p: &mut Planner, shape: &Shape, spans: &Spans, edges: &Neighbours) {
    let team = &p.everyone();
    let Spans { input, output, .. } = *spans;
    let (size, me) = (team.size(), team.me);
    let root = if let Root::Rank(root) = shape.root { root as usize } else { 0 };
    let at_root = if me == root { size } else { 0 };
    p.agree_on(if shape.operation == Operation::Broadcast { output.len } else { input.len });
    match shape.operation {
        Operation::Barrier => barrier::barrier(p, team),
        Operation::Broadcast => broadcast::broadcast(p, team, output, root),
        Operation::Reduce => reduce::reduce(p, team, input, output, root),
        Operation::Allreduce => allreduce::allreduce(p, team, input, output),
        Operation::Scan => scan::scan(p, team, input, output, true),
        Operation::Exscan => scan::scan(p, team, input, output, false),
        Operation::ReduceScatter => {
            let blocks = spans.shares(size, shape);
            reduce_scatter::reduce_scatter(p, team, &blocks, output.first(blocks[me].len));
        }
        Operation::Gather | Operation::Gatherv => {
            let blocks = spans.outputs(at_root);
            let mine = if shape.in_place { blocks[me] } else { input };
            if shape.operation == Operation::Gatherv {
                return gather::uneven(p, team, mine, &blocks, root);
            }
            let block = blocks.first().unwrap_or(&mine).len;
            p.agree_on(block);
            gather::gather(p, team, mine, &blocks, block, root);
        }
        Operation::Scatter | Operation::Scatterv => {
            let input = Span::whole(Area::Input, shape.input);
            let blocks = Spans { input, ..*spans }.inputs(at_root);
            let mine = if shape.in_place { blocks[me] } else { output };
            if shape.operation == Operation::Scatterv {
                return scatter::uneven(p, team, &blocks, mine, root);
            }
            let block = blocks.first().unwrap_or(&mine).len;
            p.agree_on(block);
            scatter::scatter(p, team, &blocks, mine, block, root);
        }
        Operation::Allgather => {
            let blocks = spans.outputs(size);
            p.agree_on(total(&blocks));
            plan_allgather(p, team, if shape.in_place { blocks[me] } else { input }, &blocks);
        }
        Operation::Alltoall | Operation::Alltoallv => {
            let outputs = spans.outputs(size);
            let inputs = if shape.in_place { outputs.clone() } else { spans.inputs(size) };
            let even = shape.operation == Operation::Alltoall;
            alltoall::alltoall(p, team, &inputs, &outputs, even, shape.in_place);
        }
        Operation::NeighbourAllgather => {
            let inputs = vec![input; edges.destinations.len()];
            neighbour::along_edges(p, edges, &inputs, &spans.outputs(edges.sources.len()));
        }
        Operation::NeighbourAlltoall => {
            let inputs = spans.inputs(edges.destinations.len());
            neighbour::along_edges(p, edges, &inputs, &spans.outputs(edges.sources.len()));
        }
    }
}

/// A rank whose own block has the wrong size still takes part, so that the others are not left waiting.
fn plan_allgather(p: &mut Planner, team: &Team, mine: Span, blocks: &[Span]) {
    let home = blocks[team.me];
    if mine.len == home.len {
        return allgather(p, team, mine, blocks);
    }
    p.copy(mine, home);
    allgather(p, team, home, blocks);
}
