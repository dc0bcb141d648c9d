//! What a schedule depends on: everything about a call except where its buffers are.

/// The rank that a rooted collective starts from or ends at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Root {
    /// A rank of the communicator, or of an intercommunicator's remote group.
    Rank(u32),
    /// On an intercommunicator, the caller (`MPI_ROOT`).
    Here,
    /// On an intercommunicator, another rank of the caller's group (`MPI_PROC_NULL`).
    Idle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    Exscan,
    ReduceScatter,
    Gather,
    Scatter,
    /// With even or uneven blocks, since every rank knows them all.
    Allgather,
    Alltoall,
    Gatherv,
    Scatterv,
    Alltoallv,
    NeighbourAllgather,
    NeighbourAlltoall,
}

impl Operation {
    pub fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::Scan | Self::Exscan | Self::ReduceScatter)
    }

    /// Whether the data is one vector, which can be handled a segment at a time.
    pub fn divides(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Allreduce | Self::Scan | Self::Exscan)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub operation: Operation,
    pub in_place: bool,
    pub commutative: bool,
    pub root: Root,
    /// The bytes in one element of a reduction, which no algorithm may cut; otherwise 1.
    pub unit: usize,
    /// The bytes in one of the things that a reduce-scatter's shares count.
    pub share_unit: usize,
    /// The bytes in the input buffer; 0 if there is none, or it comes in pieces.
    pub input: usize,
    pub output: usize,
}

/// The sizes that a call gives rank by rank. Each list is empty where blocks are even.
#[derive(Debug, Clone, Default)]
pub struct Lengths {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// What each rank gets from a reduce-scatter.
    pub shares: Vec<usize>,
}
