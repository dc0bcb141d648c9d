//! Collectives. Each body serves the blocking, nonblocking and persistent forms, and looks only at the
//! arguments that matter on its rank.

use crate::argument::Numbers;

use crate::data::{Blocks, List, Operands, Side, refuse_alias};
use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, requests};
use weft::{Collective, Comm, Loan, Root};

#[derive(Clone, Copy)]
pub enum Form<'a> {
    Blocking,
    Nonblocking,
    Persistent,
    /// The call is only shown to this function.
    Described(&'a dyn Fn(&Collective)),
}

/// The request's handle, in the forms that have one.
type Begun = Outcome<Option<i32>>;

impl Form<'_> {
    #[inline(always)]
    fn begin(self, collective: Collective) -> Begun {
        Ok(match self {
            Form::Blocking => collective.run().map(|()| None)?,
            Form::Nonblocking => Some(requests::handle(collective.start()?)),
            Form::Persistent => Some(requests::handle(collective.persist()?)),
            Form::Described(show) => {
                show(&collective);
                None
            }
        })
    }
}

#[inline(always)]
fn is_root(comm: &Comm, root: Root) -> bool {
    root == Root::Here || !comm.is_inter() && root == Root::Rank(comm.rank() as u32)
}

/// The buffer with a rank's own block in a rooted collective, if it has one. Only a root's can be in place.
#[inline(always)]
fn own<A: Abi>(side: &Side<A>, comm: &Comm, root: Root) -> Outcome<Option<Loan>> {
    match root {
        Root::Rank(_) if is_root(comm, root) => side.unless_in_place(),
        Root::Rank(_) => side.loan().map(Some),
        Root::Here | Root::Idle => Ok(None),
    }
}

#[inline(always)]
fn at_root<A: Abi>(side: &Side<A>, comm: &Comm, root: Root) -> Outcome<Option<Loan>> {
    if is_root(comm, root) { side.times(comm.peer_count())?.loan().map(Some) } else { Ok(None) }
}

#[inline(always)]
fn blocks_at_root<'a, A: Abi>(
    blocks: &Blocks<A>,
    comm: &Comm,
    root: Root,
    list: &'a mut List,
) -> Outcome<&'a [Loan]> {
    if is_root(comm, root) { blocks.buffers(comm.peer_count(), list) } else { Ok(&[]) }
}

/// Refuses a buffer that is the rank's own block of the other buffer, which lies at `block`.
#[inline(always)]
fn apart<A: Abi>(
    side: &Side<A>,
    own: Option<Loan>,
    comm: &Comm,
    block: impl FnOnce(usize) -> Option<*mut u8>,
) -> Outcome<Option<Loan>> {
    let is_block = |own: Loan| own.as_contiguous().is_some_and(|start| Some(start) == block(own.len()));
    match own {
        Some(loan) if is_block(loan) && !loan.is_empty() && !comm.is_inter() => Err(refuse_alias(side.base)),
        _ => Ok(own),
    }
}

/// Where the rank's block lies in a buffer of equal blocks, given their length.
#[inline(always)]
fn among(whole: Option<Loan>, comm: &Comm) -> impl FnOnce(usize) -> Option<*mut u8> {
    move |len| Some(whole?.as_contiguous()?.wrapping_add(comm.rank().wrapping_mul(len)))
}

#[inline(always)]
fn listed(blocks: &[Loan], comm: &Comm) -> impl FnOnce(usize) -> Option<*mut u8> {
    move |_| blocks.get(comm.rank())?.as_contiguous()
}

impl<A: Abi> Calls<A> {
    #[inline(always)]
    pub fn barrier(comm: &Comm, form: Form) -> Begun {
        form.begin(Collective::barrier(comm)?)
    }

    #[inline(always)]
    pub fn bcast(data: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let buffer = if root == Root::Idle { None } else { Some(data.loan()?) };
        form.begin(Collective::broadcast(comm, buffer, root)?)
    }

    #[inline(always)]
    pub fn gather(send: Side<A>, receive: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let (own, receive) = (own(&send, comm, root)?, at_root(&receive, comm, root)?);
        form.begin(Collective::gather(comm, apart(&send, own, comm, among(receive, comm))?, receive, root)?)
    }

    #[inline(always)]
    pub fn gatherv(send: Side<A>, receive: Blocks<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let list = &mut List::new();
        let receive = blocks_at_root(&receive, comm, root, list)?;
        let send = apart(&send, own(&send, comm, root)?, comm, listed(receive, comm))?;
        form.begin(Collective::gatherv(comm, send, receive, root)?)
    }

    #[inline(always)]
    pub fn scatter(send: Side<A>, receive: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let (send, own) = (at_root(&send, comm, root)?, own(&receive, comm, root)?);
        form.begin(Collective::scatter(comm, send, apart(&receive, own, comm, among(send, comm))?, root)?)
    }

    #[inline(always)]
    pub fn scatterv(send: Blocks<A>, receive: Side<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        let list = &mut List::new();
        let send = blocks_at_root(&send, comm, root, list)?;
        let receive = apart(&receive, own(&receive, comm, root)?, comm, listed(send, comm))?;
        form.begin(Collective::scatterv(comm, send, receive, root)?)
    }

    #[inline(always)]
    pub fn allgather(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let receive = receive.times(comm.peer_count())?.loan()?;
        let send = apart(&send, send.unless_in_place()?, comm, among(Some(receive), comm))?;
        form.begin(Collective::allgather(comm, send, receive)?)
    }

    #[inline(always)]
    pub fn allgatherv(send: Side<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let list = &mut List::new();
        let receive = receive.buffers(comm.peer_count(), list)?;
        let send = apart(&send, send.unless_in_place()?, comm, listed(receive, comm))?;
        form.begin(Collective::allgatherv(comm, send, receive)?)
    }

    #[inline(always)]
    pub fn alltoall(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let all = if send.is_in_place() { None } else { Some(send.times(comm.peer_count())?.loan()?) };
        let receive = receive.times(comm.peer_count())?.loan()?;
        form.begin(Collective::alltoall(
            comm,
            apart(&send, all, comm, |_| receive.as_contiguous())?,
            receive,
        )?)
    }

    #[inline(always)]
    pub fn alltoallv(send: Blocks<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let (peers, sends, receives) = (comm.peer_count(), &mut List::new(), &mut List::new());
        let alias = send.is_same_as(&receive).then_some(send.base);
        let (send, receive) = (send.unless_in_place(peers, sends)?, receive.buffers(peers, receives)?);
        if let Some(alias) = alias.filter(|_| receive.iter().any(|block| !block.is_empty())) {
            return Err(refuse_alias(alias));
        }
        form.begin(Collective::alltoallv(comm, send, receive)?)
    }

    #[inline(always)]
    pub fn reduce(operands: Operands<A>, root: Root, comm: &Comm, form: Form) -> Begun {
        if root == Root::Idle {
            let nothing = weft_datatype::Datatype::basic(weft_datatype::Basic::Byte);
            return form.begin(Collective::reduce(comm, None, None, nothing, &weft::Op::MAX, root)?);
        }
        let (datatype, op) = Self::operation(&operands)?;
        let (send, receive) = match root {
            Root::Here => (None, Some(operands.receive.loan()?)),
            _ if is_root(comm, root) => operands.buffers().map(|(send, receive)| (send, Some(receive)))?,
            _ => (Some(operands.send.loan()?), None),
        };
        form.begin(Collective::reduce(comm, send, receive, datatype, &op, root)?)
    }

    #[inline(always)]
    pub fn allreduce(operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::allreduce(comm, send, receive, datatype, &op)?)
    }

    #[inline(always)]
    pub fn scan(operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::scan(comm, send, receive, datatype, &op)?)
    }

    #[inline(always)]
    pub fn exscan(operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let only_sends = comm.rank() == 0 && !operands.send.is_in_place() && !operands.is_aliased();
        let (send, receive) =
            if only_sends { (Some(operands.send.loan()?), Loan::EMPTY) } else { operands.buffers()? };
        let (datatype, op) = Self::operation(&operands)?;
        form.begin(Collective::exscan(comm, send, receive, datatype, &op)?)
    }

    #[inline(always)]
    pub fn reduce_scatter_block(mut operands: Operands<A>, comm: &Comm, form: Form) -> Begun {
        let whole = operands.whole_input();
        *whole = whole.times(comm.size())?;
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::reduce_scatter_block(comm, send, receive, datatype, &op)?)
    }

    #[inline(always)]
    pub fn reduce_scatter((mut operands, counts): (Operands<A>, Numbers), comm: &Comm, form: Form) -> Begun {
        let list = &mut smallvec::SmallVec::<[usize; 16]>::new();
        counts.expect(comm.size())?;
        for rank in 0..comm.size() {
            list.push(counts.count(rank)?);
        }
        let counts = &list[..];
        let all = counts.iter().fold(0_i64, |all, &count| all.saturating_add(count as i64));
        operands.receive.count.value = counts[comm.rank()] as i64;
        operands.whole_input().count = Arg::new(&"the sum of recvcounts", all);
        let ((send, receive), (datatype, op)) = (operands.buffers()?, Self::operation(&operands)?);
        form.begin(Collective::reduce_scatter(comm, send, receive, counts, datatype, &op)?)
    }

    #[inline(always)]
    pub fn neighbor_allgather(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, _) = comm.degrees()?;
        form.begin(Collective::neighbor_allgather(comm, send.loan()?, receive.times(sources)?.loan()?)?)
    }

    #[inline(always)]
    pub fn neighbor_allgatherv(send: Side<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, _) = comm.degrees()?;
        form.begin(Collective::neighbor_allgatherv(
            comm,
            send.loan()?,
            receive.buffers(sources, &mut List::new())?,
        )?)
    }

    #[inline(always)]
    pub fn neighbor_alltoall(send: Side<A>, receive: Side<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, destinations) = comm.degrees()?;
        let (send, receive) = (send.times(destinations)?.loan()?, receive.times(sources)?.loan()?);
        form.begin(Collective::neighbor_alltoall(comm, send, receive)?)
    }

    #[inline(always)]
    pub fn neighbor_alltoallv(send: Blocks<A>, receive: Blocks<A>, comm: &Comm, form: Form) -> Begun {
        let (sources, destinations) = comm.degrees()?;
        form.begin(Collective::neighbor_alltoallv(
            comm,
            send.buffers(destinations, &mut List::new())?,
            receive.buffers(sources, &mut List::new())?,
        )?)
    }
}
