//! Collectives. Each body serves the blocking, nonblocking and persistent forms, and looks only at the
//! arguments that matter on its rank.

use crate::argument::Numbers;

use crate::data::{Blocks, Operands, Side};
use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, requests};
use weft::{Buffer, Class, Collective, Comm, Root};

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// The request's handle, in the forms that have one.
type Begun = Outcome<Option<i32>>;

impl Form {
    #[inline(always)]
    fn begin(self, collective: Collective) -> Begun {
        Ok(match self {
            Form::Blocking => collective.run().map(|()| None)?,
            Form::Nonblocking => Some(requests::handle(collective.start()?)),
            Form::Persistent => Some(requests::handle(collective.persist()?)),
        })
    }
}

#[inline(always)]
fn is_root(comm: &Comm, root: Root) -> bool {
    root == Root::Here || !comm.is_inter() && root == Root::Rank(comm.rank() as u32)
}

/// The buffer with a rank's own block in a rooted collective, if it has one. Only a root's can be in place.
#[inline(always)]
fn own<A: Abi>(side: &Side<A>, comm: &Comm, root: Root) -> Outcome<Option<Buffer>> {
    match root {
        Root::Rank(_) if is_root(comm, root) => side.unless_in_place(),
        Root::Rank(_) => side.buffer().map(Some),
        Root::Here | Root::Idle => Ok(None),
    }
}

#[inline(always)]
fn at_root<A: Abi>(side: &Side<A>, comm: &Comm, root: Root) -> Outcome<Option<Buffer>> {
    if is_root(comm, root) { side.times(comm.peer_count())?.buffer().map(Some) } else { Ok(None) }
}

fn blocks_at_root<A: Abi>(blocks: &Blocks<A>, comm: &Comm, root: Root) -> Outcome<Vec<Buffer>> {
    if is_root(comm, root) { blocks.buffers(comm.peer_count()) } else { Ok(Vec::new()) }
}

impl<A: Abi> Calls<A> {
    #[inline]
    pub fn barrier(comm: &Comm, form: Form) -> Begun {
        form.begin(Collective::barrier(comm)?)
    }

    pub fn bcast(data: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let buffer = if root == Root::Idle { None } else { Some(data.buffer()?) };
        form.begin(Collective::broadcast(comm, buffer, root)?)
    }

    pub fn gather(send: Side<A>, receive: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        form.begin(Collective::gather(comm, own(&send, comm, root)?, at_root(&receive, comm, root)?, root)?)
    }

    pub fn gatherv(send: Side<A>, receive: Blocks<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let receive = blocks_at_root(&receive, comm, root)?;
        form.begin(Collective::gatherv(comm, own(&send, comm, root)?, &receive, root)?)
    }

    pub fn scatter(send: Side<A>, receive: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        form.begin(Collective::scatter(comm, at_root(&send, comm, root)?, own(&receive, comm, root)?, root)?)
    }

    pub fn scatterv(send: Blocks<A>, receive: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let send = blocks_at_root(&send, comm, root)?;
        form.begin(Collective::scatterv(comm, &send, own(&receive, comm, root)?, root)?)
    }

    pub fn allgather(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let receive = receive.times(comm.peer_count())?.buffer()?;
        form.begin(Collective::allgather(comm, send.unless_in_place()?, receive)?)
    }

    pub fn allgatherv(send: Side<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let receive = receive.buffers(comm.peer_count())?;
        form.begin(Collective::allgatherv(comm, send.unless_in_place()?, &receive)?)
    }

    pub fn alltoall(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let send = if send.is_in_place() { None } else { Some(send.times(comm.peer_count())?.buffer()?) };
        form.begin(Collective::alltoall(comm, send, receive.times(comm.peer_count())?.buffer()?)?)
    }

    pub fn alltoallv(send: Blocks<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let (send, receive) = (send.unless_in_place(comm.peer_count())?, receive.buffers(comm.peer_count())?);
        form.begin(Collective::alltoallv(comm, send.as_deref(), &receive)?)
    }

    pub fn reduce(operands: Operands<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        if root == Root::Idle {
            let nothing = weft_datatype::Datatype::basic(weft_datatype::Basic::Byte);
            return form.begin(Collective::reduce(comm, None, None, nothing, &weft::Op::MAX, root)?);
        }
        let (datatype, op) = Self::operation(&operands)?;
        let (send, receive) = match root {
            Root::Here => (None, Some(operands.receive.buffer()?)),
            _ if is_root(comm, root) => operands.buffers().map(|(send, receive)| (send, Some(receive)))?,
            _ => (Some(operands.send.buffer()?), None),
        };
        form.begin(Collective::reduce(comm, send, receive, datatype, &op, root)?)
    }

    pub fn allreduce(operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::allreduce(comm, send, receive, datatype, &op)?)
    }

    pub fn scan(operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::scan(comm, send, receive, datatype, &op)?)
    }

    pub fn exscan(operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let only_sends = comm.rank() == 0 && !operands.send.is_in_place();
        let (send, receive) =
            if only_sends { (Some(operands.send.buffer()?), Buffer::EMPTY) } else { operands.buffers()? };
        let (datatype, op) = Self::operation(&operands)?;
        form.begin(Collective::exscan(comm, send, receive, datatype, &op)?)
    }

    pub fn reduce_scatter_block(mut operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let whole = operands.whole_input();
        *whole = whole.times(comm.size())?;
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::reduce_scatter_block(comm, send, receive, datatype, &op)?)
    }

    pub fn reduce_scatter((mut operands, counts): (Operands<A>, Numbers), comm: &Comm, form: Form) -> Begun {
        let counts: Vec<usize> = counts.naturals(comm.size(), Class::Count)?;
        let all = counts.iter().fold(0_i64, |all, &count| all.saturating_add(count as i64));
        operands.receive.count.value = counts[comm.rank()] as i64;
        operands.whole_input().count = Arg::new(&"the sum of recvcounts", all);
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::reduce_scatter(comm, send, receive, &counts, datatype, &op)?)
    }

    pub fn neighbor_allgather(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, _) = comm.degrees()?;
        form.begin(Collective::neighbor_allgather(comm, send.buffer()?, receive.times(sources)?.buffer()?)?)
    }

    pub fn neighbor_allgatherv(send: Side<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, _) = comm.degrees()?;
        form.begin(Collective::neighbor_allgatherv(comm, send.buffer()?, &receive.buffers(sources)?)?)
    }

    pub fn neighbor_alltoall(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, destinations) = comm.degrees()?;
        let (send, receive) = (send.times(destinations)?.buffer()?, receive.times(sources)?.buffer()?);
        form.begin(Collective::neighbor_alltoall(comm, send, receive)?)
    }

    pub fn neighbor_alltoallv(send: Blocks<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, destinations) = comm.degrees()?;
        form.begin(Collective::neighbor_alltoallv(
            comm,
            &send.buffers(destinations)?,
            &receive.buffers(sources)?,
        )?)
    }
}
