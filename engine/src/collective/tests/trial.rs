//! Sets up one collective on the model, and works out naively what it must give.

use fastrand::Rng;

use super::model::{Job, Operator, Rank, combine};
use crate::Ranks;
use crate::collective::algorithm::plan;
use crate::collective::planner::Planner;
use crate::collective::shape::Operation::{self, *};
use crate::collective::shape::{Lengths, Root, Shape};
use crate::collective::table::Table;
use crate::collective::team::{Layout, Neighbours, Reach};

/// Composes maps `x -> a x + b`, which is associative but not commutative.
pub fn compose(left: u64, right: u64) -> u64 {
    let [(a, b), (c, d)] = [left, right].map(|map| ((map >> 32) as u32 | 1, map as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// A job's ranks and their nodes.
pub struct Cluster {
    layouts: Vec<Layout>,
    reaches: Vec<Reach>,
    pub job: Job,
}

impl Cluster {
    /// `reach` says how each node's ranks meet.
    pub fn new(node_of: &[u32], reach: impl Fn(u32) -> Reach) -> Self {
        let ranks = Ranks::range(0, node_of.len() as u32);
        let layout = |me| Layout::new(ranks.clone(), me, |rank| node_of[rank as usize]);
        let layouts: Vec<_> = (0..node_of.len()).map(layout).collect();
        let reach = |(layout, &node): (&Layout, _)| {
            if layout.node.size() > 1 { reach(node) } else { Reach::Messages }
        };
        let reaches = layouts.iter().zip(node_of).map(reach).collect();
        let mates = |Layout { node, .. }: &Layout| (0..node.size()).map(|member| node.rank(member)).collect();
        Self { job: Job::new(layouts.iter().map(mates).collect()), layouts, reaches }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Trial {
    pub operation: Operation,
    /// The 8-byte words in a block; in the longest, if they are uneven.
    pub words: usize,
    pub uneven: bool,
    pub root: usize,
    pub in_place: bool,
    pub commutative: bool,
    pub seed: u64,
}

impl Trial {
    pub fn plain(operation: Operation, words: usize) -> Self {
        Self { operation, words, uneven: false, root: 0, in_place: false, commutative: true, seed: 1 }
    }

    /// Runs the collective and compares every rank's result with the naive one.
    pub fn check(&self, cluster: &mut Cluster, table: &Table) {
        let operator = if self.commutative { u64::wrapping_add } else { compose };
        let expected = self.run(cluster, table, operator, self.seed);
        for (me, (rank, expected)) in cluster.job.ranks.iter().zip(expected).enumerate() {
            let result = [&rank.output[..], &rank.outputs.concat()].concat();
            assert!(result.starts_with(&expected), "rank {me} has the wrong result");
        }
    }

    /// Returns what each rank's output must start with.
    pub fn run(&self, cluster: &mut Cluster, table: &Table, operator: Operator, turns: u64) -> Vec<Vec<u8>> {
        let size = cluster.layouts.len();
        let data = Data::new(self, size, operator);
        let prepare = |me| {
            let (mut rank, shape, lengths, expected) = self.prepare(&data, me);
            let planner = Planner::new(&mut rank.schedule, table, &cluster.layouts[me], cluster.reaches[me]);
            plan(planner, &shape, &lengths, None, &Neighbours::default());
            (rank, expected)
        };
        let (ranks, expected) = (0..size).map(prepare).unzip();
        cluster.job.run(ranks, operator, &mut Rng::with_seed(turns));
        expected
    }

    fn prepare(&self, data: &Data, me: usize) -> (Rank, Shape, Lengths, Vec<u8>) {
        let (size, is_root) = (data.vectors.len(), me == self.root);
        let all = |block: &dyn Fn(usize) -> Vec<u8>| (0..size).map(block).collect::<Vec<_>>();
        let at_root = |blocks: &dyn Fn() -> Vec<Vec<u8>>| if is_root { blocks() } else { Vec::new() };
        let mine = || vec![data.vectors[me].clone()];
        let (mut inputs, results) = match self.operation {
            Barrier => (vec![], vec![]),
            Broadcast => (at_root(&mine), vec![data.vectors[self.root].clone()]),
            Reduce => (mine(), at_root(&|| vec![data.sums[size].clone()])),
            Allreduce => (mine(), vec![data.sums[size].clone()]),
            Scan => (mine(), vec![data.sums[me + 1].clone()]),
            Exscan => (mine(), vec![data.sums[me].clone()]),
            ReduceScatter => (mine(), vec![data.sums[size][data.start(me)..][..data.len(me, me)].to_vec()]),
            Gather | Gatherv => (vec![data.block(me, me)], at_root(&|| all(&|from| data.block(from, from)))),
            Scatter | Scatterv => (at_root(&|| all(&|to| data.block(to, to))), vec![data.block(me, me)]),
            Allgather => (vec![data.block(me, me)], all(&|from| data.block(from, from))),
            _ => (all(&|to| data.block(me, to)), all(&|from| data.block(from, me))),
        };
        let rooted = matches!(self.operation, Reduce | Gather | Gatherv | Scatter | Scatterv);
        let in_place =
            self.in_place && (is_root || !rooted) && !matches!(self.operation, Barrier | Broadcast);
        let mut expected = results.concat();
        let mut outputs: Vec<_> = results.iter().map(|block| vec![0xdd; block.len()]).collect();
        match self.operation {
            Broadcast if is_root => outputs = std::mem::take(&mut inputs),
            _ if !in_place => {}
            Gather | Gatherv | Allgather => outputs[me] = inputs.remove(0),
            Scatter | Scatterv => (outputs, expected) = Default::default(),
            _ => outputs = std::mem::take(&mut inputs),
        }

        let (mut rank, mut lengths) = (Rank::default(), Lengths::default());
        let lens = |blocks: &[Vec<u8>]| blocks.iter().map(Vec::len).collect();
        match self.operation {
            Scatterv | Alltoallv => (lengths.inputs, rank.inputs) = (lens(&inputs), inputs),
            _ => rank.input = inputs.concat(),
        }
        match self.operation {
            Gatherv | Alltoallv => (lengths.outputs, rank.outputs) = (lens(&outputs), outputs),
            Allgather if self.uneven => (lengths.outputs, rank.outputs) = (lens(&outputs), outputs),
            _ => rank.output = outputs.concat(),
        }
        if self.operation == ReduceScatter && self.uneven {
            lengths.shares = (0..size).map(|owner| data.len(owner, owner) / 8).collect();
        }
        let shape = Shape {
            operation: self.operation,
            in_place,
            commutative: self.commutative || !self.operation.reduces(),
            root: Root::Rank(self.root as u32),
            unit: if self.operation.reduces() { 8 } else { 1 },
            share_unit: 8,
            input: rank.input.len(),
            output: rank.output.len(),
        };
        (rank, shape, lengths, expected)
    }
}

/// What the ranks start with.
struct Data {
    trial: Trial,
    vectors: Vec<Vec<u8>>,
    /// The reduction of the first so many vectors.
    sums: Vec<Vec<u8>>,
}

impl Data {
    fn new(trial: &Trial, size: usize, operator: Operator) -> Self {
        let mut data = Self { trial: *trial, vectors: Vec::new(), sums: vec![Vec::new()] };
        let len = if trial.operation == ReduceScatter { data.start(size) } else { trial.words * 8 };
        for rank in 0..size {
            let vector = data.random(rank, usize::MAX, len);
            let sum = if rank == 0 { vector.clone() } else { combine(&data.sums[rank], &vector, operator) };
            data.sums.push(sum);
            data.vectors.push(vector);
        }
        data
    }

    fn rng(&self, from: usize, to: usize) -> Rng {
        Rng::with_seed(self.trial.seed ^ (from as u64) << 20 ^ (to as u64) << 40)
    }

    /// The same both ways, as an exchange in place needs. A third of uneven blocks are empty.
    fn len(&self, from: usize, to: usize) -> usize {
        let Trial { words, uneven, .. } = self.trial;
        8 * if uneven {
            self.rng(from.min(to), from.max(to)).usize(0..=words * 3 / 2).saturating_sub(words / 2)
        } else {
            words
        }
    }

    fn start(&self, owner: usize) -> usize {
        (0..owner).map(|before| self.len(before, before)).sum()
    }

    fn block(&self, from: usize, to: usize) -> Vec<u8> {
        self.random(from, to, self.len(from, to))
    }

    fn random(&self, from: usize, to: usize, len: usize) -> Vec<u8> {
        // A short odd period is quick to make, and still shows bytes that land in the wrong place.
        let mut period = vec![0; len.min(1021)];
        self.rng(from, to).fill(&mut period);
        let mut bytes = period.repeat(len.div_ceil(1021));
        bytes.truncate(len);
        bytes
    }
}
