//! The collectives, each described once whatever form it then runs in.
//!
//! A buffer that the call does not use at this rank is `None` or empty, and is ignored if given. Where the
//! call does use it, `None` means `MPI_IN_PLACE`. A buffer of blocks holds one for each rank, of the remote
//! group on an intercommunicator; the `v` forms take them as a list, and serve as the `w` forms too.

use weft_datatype::Datatype;

use super::call::{Call, Lists};
use super::op::{Op, Reducer};
use super::run::Collective;
use super::shape::{Operation, Root};
use crate::{Class, Comm, Error, Loan, Result};

impl<'a> Collective<'a> {
    #[inline(always)]
    pub fn barrier(comm: &'a Comm) -> Result<Self> {
        Ok(Self::new(comm, Operation::Barrier, None, None))
    }

    #[inline(always)]
    pub fn broadcast(comm: &'a Comm, buffer: Option<Loan>, root: Root) -> Result<Self> {
        check_root(comm, root)?;
        let buffer = needed(buffer, root != Root::Idle, "the buffer")?;
        Ok(Self::new(comm, Operation::Broadcast, None, buffer).rooted(root))
    }

    #[inline(always)]
    pub fn gather(comm: &'a Comm, send: Option<Loan>, receive: Option<Loan>, root: Root) -> Result<Self> {
        let role = Role::new(comm, root, send, "the send buffer")?;
        let receive = needed(receive, role.is_root, "the root's receive buffer")?;
        Ok(Self::new(comm, Operation::Gather, role.own, receive).rooted(root).placed(role.in_place))
    }

    #[inline(always)]
    pub fn gatherv(comm: &'a Comm, send: Option<Loan>, receive: &'a [Loan], root: Root) -> Result<Self> {
        let role = Role::new(comm, root, send, "the send buffer")?;
        let receive = if role.is_root { listed(receive, comm.peer_count())? } else { &[] };
        Ok(Self::new(comm, Operation::Gatherv, role.own, None)
            .rooted(root)
            .placed(role.in_place)
            .pieces(&[], receive))
    }

    #[inline(always)]
    pub fn scatter(comm: &'a Comm, send: Option<Loan>, receive: Option<Loan>, root: Root) -> Result<Self> {
        let role = Role::new(comm, root, receive, "the receive buffer")?;
        let send = needed(send, role.is_root, "the root's send buffer")?;
        Ok(Self::new(comm, Operation::Scatter, send, role.own).rooted(root).placed(role.in_place))
    }

    #[inline(always)]
    pub fn scatterv(comm: &'a Comm, send: &'a [Loan], receive: Option<Loan>, root: Root) -> Result<Self> {
        let role = Role::new(comm, root, receive, "the receive buffer")?;
        let send = if role.is_root { listed(send, comm.peer_count())? } else { &[] };
        Ok(Self::new(comm, Operation::Scatterv, None, role.own)
            .rooted(root)
            .placed(role.in_place)
            .pieces(send, &[]))
    }

    #[inline(always)]
    pub fn allgather(comm: &'a Comm, send: Option<Loan>, receive: Loan) -> Result<Self> {
        let in_place = in_place(comm, send.is_none())?;
        Ok(Self::new(comm, Operation::Allgather, send, Some(receive)).placed(in_place))
    }

    #[inline(always)]
    pub fn allgatherv(comm: &'a Comm, send: Option<Loan>, receive: &'a [Loan]) -> Result<Self> {
        let (in_place, receive) = (in_place(comm, send.is_none())?, listed(receive, comm.peer_count())?);
        Ok(Self::new(comm, Operation::Allgather, send, None).placed(in_place).pieces(&[], receive))
    }

    #[inline(always)]
    pub fn alltoall(comm: &'a Comm, send: Option<Loan>, receive: Loan) -> Result<Self> {
        let in_place = in_place(comm, send.is_none())?;
        if !comm.is_inter() {
            same_length(&send, receive.len())?;
        }
        Ok(Self::new(comm, Operation::Alltoall, send, Some(receive)).placed(in_place))
    }

    #[inline(always)]
    pub fn alltoallv(comm: &'a Comm, send: Option<&'a [Loan]>, receive: &'a [Loan]) -> Result<Self> {
        let (in_place, receive) = (in_place(comm, send.is_none())?, listed(receive, comm.peer_count())?);
        let send = send.map_or(Ok(&[][..]), |send| listed(send, comm.peer_count()))?;
        Ok(Self::new(comm, Operation::Alltoallv, None, None).placed(in_place).pieces(send, receive))
    }

    #[inline(always)]
    pub fn reduce(
        comm: &'a Comm,
        send: Option<Loan>,
        receive: Option<Loan>,
        datatype: &'a Datatype,
        op: &'a Op,
        root: Root,
    ) -> Result<Self> {
        let role = Role::new(comm, root, send, "the send buffer")?;
        let receive = needed(receive, role.is_root, "the root's receive buffer")?;
        if let Some(receive) = &receive {
            same_length(&role.own, receive.len())?;
        }
        let call = Self::new(comm, Operation::Reduce, role.own, receive).rooted(root).placed(role.in_place);
        if root == Root::Idle { Ok(call) } else { call.reducing(datatype, op) }
    }

    #[inline(always)]
    pub fn allreduce(
        comm: &'a Comm,
        send: Option<Loan>,
        receive: Loan,
        datatype: &'a Datatype,
        op: &'a Op,
    ) -> Result<Self> {
        Self::elementwise(comm, Operation::Allreduce, send, receive)?.reducing(datatype, op)
    }

    #[inline(always)]
    pub fn scan(
        comm: &'a Comm,
        send: Option<Loan>,
        receive: Loan,
        datatype: &'a Datatype,
        op: &'a Op,
    ) -> Result<Self> {
        comm.require_intra()?;
        Self::elementwise(comm, Operation::Scan, send, receive)?.reducing(datatype, op)
    }

    /// Rank 0 gets no result, and may give an empty receive buffer unless the call is in place.
    #[inline(always)]
    pub fn exscan(
        comm: &'a Comm,
        send: Option<Loan>,
        receive: Loan,
        datatype: &'a Datatype,
        op: &'a Op,
    ) -> Result<Self> {
        comm.require_intra()?;
        if comm.rank() == 0 && send.is_some() {
            return Self::new(comm, Operation::Exscan, send, None).reducing(datatype, op);
        }
        Self::elementwise(comm, Operation::Exscan, send, receive)?.reducing(datatype, op)
    }

    /// Rank `i` of the local group gets `counts[i]` elements. In place, `receive` holds the whole input.
    #[inline(always)]
    pub fn reduce_scatter(
        comm: &'a Comm,
        send: Option<Loan>,
        receive: Loan,
        counts: &'a [usize],
        datatype: &'a Datatype,
        op: &'a Op,
    ) -> Result<Self> {
        let size = datatype.size();
        let all = listed(counts, comm.size())?.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
        let (all, mine) = (all.saturating_mul(size), counts[comm.rank()].saturating_mul(size));
        let mut call = Self::scattering(comm, send, receive, all, mine)?.reducing(datatype, op)?;
        (call.lists.shares, call.call.shape.share_unit) = (counts, size);
        Ok(call)
    }

    /// In place, `receive` holds the whole input.
    #[inline(always)]
    pub fn reduce_scatter_block(
        comm: &'a Comm,
        send: Option<Loan>,
        receive: Loan,
        datatype: &'a Datatype,
        op: &'a Op,
    ) -> Result<Self> {
        let mine = if send.is_some() { receive.len() } else { receive.len() / comm.size() };
        Self::scattering(comm, send, receive, mine.saturating_mul(comm.size()), mine)?.reducing(datatype, op)
    }

    /// `receive` holds a block for each of the topology's sources.
    #[inline(always)]
    pub fn neighbor_allgather(comm: &'a Comm, send: Loan, receive: Loan) -> Result<Self> {
        comm.degrees()?;
        Ok(Self::new(comm, Operation::NeighbourAllgather, Some(send), Some(receive)))
    }

    #[inline(always)]
    pub fn neighbor_allgatherv(comm: &'a Comm, send: Loan, receive: &'a [Loan]) -> Result<Self> {
        let receive = listed(receive, comm.degrees()?.0)?;
        Ok(Self::new(comm, Operation::NeighbourAllgather, Some(send), None).pieces(&[], receive))
    }

    /// `send` holds a block for each of the topology's destinations.
    #[inline(always)]
    pub fn neighbor_alltoall(comm: &'a Comm, send: Loan, receive: Loan) -> Result<Self> {
        comm.degrees()?;
        Ok(Self::new(comm, Operation::NeighbourAlltoall, Some(send), Some(receive)))
    }

    #[inline(always)]
    pub fn neighbor_alltoallv(comm: &'a Comm, send: &'a [Loan], receive: &'a [Loan]) -> Result<Self> {
        let (sources, destinations) = comm.degrees()?;
        let (send, receive) = (listed(send, destinations)?, listed(receive, sources)?);
        Ok(Self::new(comm, Operation::NeighbourAlltoall, None, None).pieces(send, receive))
    }

    #[inline(always)]
    fn new(comm: &'a Comm, operation: Operation, input: Option<Loan>, output: Option<Loan>) -> Self {
        Self { comm, call: Call::new(operation, input, output), lists: Lists::default(), op: None }
    }

    #[inline(always)]
    fn elementwise(comm: &'a Comm, operation: Operation, send: Option<Loan>, receive: Loan) -> Result<Self> {
        same_length(&send, receive.len())?;
        let in_place = in_place(comm, send.is_none())?;
        Ok(Self::new(comm, operation, send, Some(receive)).placed(in_place))
    }

    #[inline(always)]
    fn scattering(
        comm: &'a Comm,
        send: Option<Loan>,
        receive: Loan,
        all: usize,
        mine: usize,
    ) -> Result<Self> {
        let in_place = in_place(comm, send.is_none())?;
        let (given, room) = (send.as_ref().unwrap_or(&receive).len(), receive.len());
        if given != all || (!in_place && room != mine) {
            return Err(wrong_shares([all, mine], [given, room]));
        }
        Ok(Self::new(comm, Operation::ReduceScatter, send, Some(receive)).placed(in_place))
    }

    #[inline(always)]
    fn rooted(mut self, root: Root) -> Self {
        self.call.shape.root = root;
        self
    }

    #[inline(always)]
    fn placed(mut self, in_place: bool) -> Self {
        self.call.shape.in_place = in_place;
        self
    }

    #[inline(always)]
    fn pieces(mut self, inputs: &'a [Loan], outputs: &'a [Loan]) -> Self {
        (self.lists.inputs, self.lists.outputs) = (inputs, outputs);
        self
    }

    #[inline(always)]
    fn reducing(mut self, datatype: &'a Datatype, op: &'a Op) -> Result<Self> {
        // SAFETY: both outlive `self`, and a call that outlives `self` holds them.
        let reducer = unsafe { Reducer::new(op, datatype) }?;
        (self.call.shape.unit, self.call.shape.commutative) = (reducer.unit, op.is_commutative());
        (self.call.reducer, self.op) = (Some(reducer), Some(op));
        Ok(self)
    }
}

/// A rank's part in a gather, a scatter or a reduction to a root.
struct Role {
    is_root: bool,
    in_place: bool,
    /// The buffer with the rank's own block, if it has one.
    own: Option<Loan>,
}

impl Role {
    #[inline(always)]
    fn new(comm: &Comm, root: Root, own: Option<Loan>, name: &str) -> Result<Self> {
        check_root(comm, root)?;
        let is_root =
            if comm.is_inter() { root == Root::Here } else { root == Root::Rank(comm.rank() as u32) };
        let in_place = is_root && !comm.is_inter() && own.is_none();
        Ok(Self { is_root, in_place, own: needed(own, matches!(root, Root::Rank(_)) && !in_place, name)? })
    }
}

#[inline(always)]
fn check_root(comm: &Comm, root: Root) -> Result<()> {
    match root {
        Root::Rank(rank) if (rank as usize) < comm.peer_count() => Ok(()),
        Root::Here | Root::Idle if comm.is_inter() => Ok(()),
        _ => Err(bad_root(root, comm.peer_count())),
    }
}

#[cold]
fn bad_root(root: Root, ranks: usize) -> Error {
    let text = match root {
        Root::Rank(rank) => format!("the root is {rank}, but the ranks are 0 to {}", ranks - 1),
        _ => "only on an intercommunicator may the root be MPI_ROOT or MPI_PROC_NULL".into(),
    };
    Error::new(Class::Root, text)
}

#[inline(always)]
fn needed(buffer: Option<Loan>, used: bool, name: &str) -> Result<Option<Loan>> {
    if used && buffer.is_none() {
        return Err(not_in_place(name));
    }
    Ok(buffer.filter(|_| used))
}

#[inline(always)]
fn in_place(comm: &Comm, asked: bool) -> Result<bool> {
    if asked && comm.is_inter() { Err(not_in_place("an intercommunicator's send buffer")) } else { Ok(asked) }
}

#[cold]
fn not_in_place(name: &str) -> Error {
    Error::new(Class::Buffer, format!("{name} cannot be MPI_IN_PLACE here"))
}

#[inline(always)]
fn listed<T>(list: &[T], wanted: usize) -> Result<&[T]> {
    if list.len() == wanted {
        return Ok(list);
    }
    Err(wrong_blocks(list.len(), wanted))
}

#[cold]
fn wrong_blocks(given: usize, wanted: usize) -> Error {
    Error::new(Class::Count, format!("{given} blocks are given where {wanted} are needed"))
}

#[cold]
fn wrong_shares([all, mine]: [usize; 2], [given, room]: [usize; 2]) -> Error {
    let text = format!("the counts need buffers of {all} and {mine} bytes, not {given} and {room}");
    Error::new(Class::Count, text)
}

#[inline(always)]
fn same_length(send: &Option<Loan>, room: usize) -> Result<()> {
    match send {
        Some(send) if send.len() != room => Err(unequal(send.len(), room)),
        _ => Ok(()),
    }
}

/// The error for `len` bytes where exactly `room` are expected.
#[cold]
pub(super) fn unequal(len: usize, room: usize) -> Error {
    let class = if len > room { Class::Truncate } else { Class::Count };
    Error::new(
        class,
        format!("{len} bytes are sent where {room} are expected; the counts and datatypes must agree"),
    )
}
