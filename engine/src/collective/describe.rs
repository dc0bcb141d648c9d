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
use crate::{Buffer, Class, Comm, Error, Result};

impl<'a> Collective<'a> {
    #[inline]
    pub fn barrier(comm: &'a Comm) -> Result<Self> {
        Ok(Self::new(comm, Operation::Barrier, None, None))
    }

    #[inline]
    pub fn broadcast(comm: &'a Comm, buffer: Option<Buffer>, root: Root) -> Result<Self> {
        check_root(comm, root)?;
        let buffer = needed(buffer, root != Root::Idle, "the buffer")?;
        Ok(Self::new(comm, Operation::Broadcast, None, buffer).rooted(root))
    }

    #[inline]
    pub fn gather(comm: &'a Comm, send: Option<Buffer>, receive: Option<Buffer>, root: Root) -> Result<Self> {
        let role = Role::new(comm, root, send, "the send buffer")?;
        let receive = needed(receive, role.is_root, "the root's receive buffer")?;
        Ok(Self::new(comm, Operation::Gather, role.own, receive).rooted(root).placed(role.in_place))
    }

    #[inline]
    pub fn gatherv(comm: &'a Comm, send: Option<Buffer>, receive: &'a [Buffer], root: Root) -> Result<Self> {
        let role = Role::new(comm, root, send, "the send buffer")?;
        let receive = if role.is_root { listed(receive, comm.peer_count())? } else { &[] };
        Ok(Self::new(comm, Operation::Gatherv, role.own, None)
            .rooted(root)
            .placed(role.in_place)
            .pieces(&[], receive))
    }

    #[inline]
    pub fn scatter(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Option<Buffer>,
        root: Root,
    ) -> Result<Self> {
        let role = Role::new(comm, root, receive, "the receive buffer")?;
        let send = needed(send, role.is_root, "the root's send buffer")?;
        Ok(Self::new(comm, Operation::Scatter, send, role.own).rooted(root).placed(role.in_place))
    }

    #[inline]
    pub fn scatterv(comm: &'a Comm, send: &'a [Buffer], receive: Option<Buffer>, root: Root) -> Result<Self> {
        let role = Role::new(comm, root, receive, "the receive buffer")?;
        let send = if role.is_root { listed(send, comm.peer_count())? } else { &[] };
        Ok(Self::new(comm, Operation::Scatterv, None, role.own)
            .rooted(root)
            .placed(role.in_place)
            .pieces(send, &[]))
    }

    #[inline]
    pub fn allgather(comm: &'a Comm, send: Option<Buffer>, receive: Buffer) -> Result<Self> {
        let in_place = in_place(comm, send.is_none())?;
        Ok(Self::new(comm, Operation::Allgather, send, Some(receive)).placed(in_place))
    }

    #[inline]
    pub fn allgatherv(comm: &'a Comm, send: Option<Buffer>, receive: &'a [Buffer]) -> Result<Self> {
        let (in_place, receive) = (in_place(comm, send.is_none())?, listed(receive, comm.peer_count())?);
        Ok(Self::new(comm, Operation::Allgather, send, None).placed(in_place).pieces(&[], receive))
    }

    #[inline]
    pub fn alltoall(comm: &'a Comm, send: Option<Buffer>, receive: Buffer) -> Result<Self> {
        let in_place = in_place(comm, send.is_none())?;
        if !comm.is_inter() {
            same_length(&send, receive.len())?;
        }
        Ok(Self::new(comm, Operation::Alltoall, send, Some(receive)).placed(in_place))
    }

    #[inline]
    pub fn alltoallv(comm: &'a Comm, send: Option<&'a [Buffer]>, receive: &'a [Buffer]) -> Result<Self> {
        let (in_place, receive) = (in_place(comm, send.is_none())?, listed(receive, comm.peer_count())?);
        let send = send.map_or(Ok(&[][..]), |send| listed(send, comm.peer_count()))?;
        Ok(Self::new(comm, Operation::Alltoallv, None, None).placed(in_place).pieces(send, receive))
    }

    #[inline]
    pub fn reduce(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Option<Buffer>,
        datatype: &Datatype,
        op: &Op,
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

    #[inline]
    pub fn allreduce(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Buffer,
        datatype: &Datatype,
        op: &Op,
    ) -> Result<Self> {
        Self::elementwise(comm, Operation::Allreduce, send, receive)?.reducing(datatype, op)
    }

    #[inline]
    pub fn scan(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Buffer,
        datatype: &Datatype,
        op: &Op,
    ) -> Result<Self> {
        comm.require_intra()?;
        Self::elementwise(comm, Operation::Scan, send, receive)?.reducing(datatype, op)
    }

    /// Rank 0 gets no result, and may give an empty receive buffer unless the call is in place.
    #[inline]
    pub fn exscan(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Buffer,
        datatype: &Datatype,
        op: &Op,
    ) -> Result<Self> {
        comm.require_intra()?;
        if comm.rank() == 0 && send.is_some() {
            return Self::new(comm, Operation::Exscan, send, None).reducing(datatype, op);
        }
        Self::elementwise(comm, Operation::Exscan, send, receive)?.reducing(datatype, op)
    }

    /// Rank `i` of the local group gets `counts[i]` elements. In place, `receive` holds the whole input.
    #[inline]
    pub fn reduce_scatter(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Buffer,
        counts: &'a [usize],
        datatype: &Datatype,
        op: &Op,
    ) -> Result<Self> {
        let size = datatype.size();
        let all = listed(counts, comm.size())?.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
        let (all, mine) = (all.saturating_mul(size), counts[comm.rank()].saturating_mul(size));
        let mut call = Self::scattering(comm, send, receive, all, mine)?.reducing(datatype, op)?;
        (call.lists.shares, call.call.shape.share_unit) = (counts, size);
        Ok(call)
    }

    /// In place, `receive` holds the whole input.
    #[inline]
    pub fn reduce_scatter_block(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Buffer,
        datatype: &Datatype,
        op: &Op,
    ) -> Result<Self> {
        let mine = if send.is_some() { receive.len() } else { receive.len() / comm.size() };
        Self::scattering(comm, send, receive, mine.saturating_mul(comm.size()), mine)?.reducing(datatype, op)
    }

    /// `receive` holds a block for each of the topology's sources.
    #[inline]
    pub fn neighbor_allgather(comm: &'a Comm, send: Buffer, receive: Buffer) -> Result<Self> {
        comm.degrees()?;
        Ok(Self::new(comm, Operation::NeighbourAllgather, Some(send), Some(receive)))
    }

    #[inline]
    pub fn neighbor_allgatherv(comm: &'a Comm, send: Buffer, receive: &'a [Buffer]) -> Result<Self> {
        let receive = listed(receive, comm.degrees()?.0)?;
        Ok(Self::new(comm, Operation::NeighbourAllgather, Some(send), None).pieces(&[], receive))
    }

    /// `send` holds a block for each of the topology's destinations.
    #[inline]
    pub fn neighbor_alltoall(comm: &'a Comm, send: Buffer, receive: Buffer) -> Result<Self> {
        comm.degrees()?;
        Ok(Self::new(comm, Operation::NeighbourAlltoall, Some(send), Some(receive)))
    }

    #[inline]
    pub fn neighbor_alltoallv(comm: &'a Comm, send: &'a [Buffer], receive: &'a [Buffer]) -> Result<Self> {
        let (sources, destinations) = comm.degrees()?;
        let (send, receive) = (listed(send, destinations)?, listed(receive, sources)?);
        Ok(Self::new(comm, Operation::NeighbourAlltoall, None, None).pieces(send, receive))
    }

    #[inline]
    fn new(comm: &'a Comm, operation: Operation, input: Option<Buffer>, output: Option<Buffer>) -> Self {
        Self { comm, call: Call::new(operation, input, output), lists: Lists::default() }
    }

    #[inline]
    fn elementwise(
        comm: &'a Comm,
        operation: Operation,
        send: Option<Buffer>,
        receive: Buffer,
    ) -> Result<Self> {
        same_length(&send, receive.len())?;
        let in_place = in_place(comm, send.is_none())?;
        Ok(Self::new(comm, operation, send, Some(receive)).placed(in_place))
    }

    #[inline]
    fn scattering(
        comm: &'a Comm,
        send: Option<Buffer>,
        receive: Buffer,
        all: usize,
        mine: usize,
    ) -> Result<Self> {
        let in_place = in_place(comm, send.is_none())?;
        let (given, room) = (send.as_ref().unwrap_or(&receive).len(), receive.len());
        if given != all || (!in_place && room != mine) {
            let text = format!("the counts need buffers of {all} and {mine} bytes, not {given} and {room}");
            return Err(Error::new(Class::Count, text));
        }
        Ok(Self::new(comm, Operation::ReduceScatter, send, Some(receive)).placed(in_place))
    }

    #[inline]
    fn rooted(mut self, root: Root) -> Self {
        self.call.shape.root = root;
        self
    }

    #[inline]
    fn placed(mut self, in_place: bool) -> Self {
        self.call.shape.in_place = in_place;
        self
    }

    #[inline]
    fn pieces(mut self, inputs: &'a [Buffer], outputs: &'a [Buffer]) -> Self {
        (self.lists.inputs, self.lists.outputs) = (inputs, outputs);
        self
    }

    #[inline]
    fn reducing(mut self, datatype: &Datatype, op: &Op) -> Result<Self> {
        let reducer = Reducer::new(op, datatype)?;
        (self.call.shape.unit, self.call.shape.commutative) = (reducer.unit, op.is_commutative());
        self.call.reducer = Some(reducer);
        Ok(self)
    }
}

/// A rank's part in a gather, a scatter or a reduction to a root.
struct Role {
    is_root: bool,
    in_place: bool,
    /// The buffer with the rank's own block, if it has one.
    own: Option<Buffer>,
}

impl Role {
    #[inline]
    fn new(comm: &Comm, root: Root, own: Option<Buffer>, name: &str) -> Result<Self> {
        check_root(comm, root)?;
        let is_root =
            if comm.is_inter() { root == Root::Here } else { root == Root::Rank(comm.rank() as u32) };
        let in_place = is_root && !comm.is_inter() && own.is_none();
        Ok(Self { is_root, in_place, own: needed(own, matches!(root, Root::Rank(_)) && !in_place, name)? })
    }
}

#[inline]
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

#[inline]
fn needed(buffer: Option<Buffer>, used: bool, name: &str) -> Result<Option<Buffer>> {
    if used && buffer.is_none() {
        return Err(not_in_place(name));
    }
    Ok(buffer.filter(|_| used))
}

#[inline]
fn in_place(comm: &Comm, asked: bool) -> Result<bool> {
    if asked && comm.is_inter() { Err(not_in_place("an intercommunicator's send buffer")) } else { Ok(asked) }
}

#[cold]
fn not_in_place(name: &str) -> Error {
    Error::new(Class::Buffer, format!("{name} cannot be MPI_IN_PLACE here"))
}

#[inline]
fn listed<T>(list: &[T], wanted: usize) -> Result<&[T]> {
    if list.len() == wanted {
        return Ok(list);
    }
    Err(Error::new(Class::Count, format!("{} blocks are given where {wanted} are needed", list.len())))
}

#[inline]
fn same_length(send: &Option<Buffer>, room: usize) -> Result<()> {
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
