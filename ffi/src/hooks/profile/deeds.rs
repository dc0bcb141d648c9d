//! What a call's arguments say that it will move, and whom it needs.

use crate::Take;
use crate::abi::Abi;
use crate::argument::Place;
use crate::communicator::Communicator;
use crate::data::{BlockTypes, Blocks, Side};
use crate::datatypes;
use crate::failure::lock;
use crate::hooks::{Argument, Call, Function};
use crate::status::Statuses;
use smallvec::SmallVec;
use weft::diagnose::profile::Tally;
use weft::{Comm, Rank, Ranks, Root};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It waits for its source, and does nothing else.
    Receive,
    /// Any other call that may send to one peer or wait for one.
    Pairwise,
    Barrier,
    /// Each rank needs data from all.
    Pooling,
    AllToAll,
    /// A rank may have nothing for some of the others.
    UnevenAllToAll,
    Neighbourly,
    Broadcast,
    Gather,
    Scatter,
    Reduction,
    File,
    WaitAll,
    WaitSome,
    Start,
    NameComm,
    FreeComm,
    Other,
}

impl Role {
    pub(super) fn of(function: &Function) -> Self {
        match function.body {
            "recv" | "probe" | "mprobe" => Self::Receive,
            "iprobe" | "improbe" | "pack" | "unpack" | "pack_external" | "unpack_external"
            | "reduce_local" => Self::Other,
            "barrier" => Self::Barrier,
            "allreduce" | "allgather" | "allgatherv" | "reduce_scatter" | "reduce_scatter_block" => {
                Self::Pooling
            }
            "alltoall" => Self::AllToAll,
            "alltoallv" => Self::UnevenAllToAll,
            "bcast" => Self::Broadcast,
            "gather" | "gatherv" => Self::Gather,
            "scatter" | "scatterv" => Self::Scatter,
            "reduce" | "scan" | "exscan" => Self::Reduction,
            "wait" | "waitall" => Self::WaitAll,
            "waitany" | "waitsome" => Self::WaitSome,
            "start" | "startall" => Self::Start,
            "comm_set_name" => Self::NameComm,
            "comm_free" | "comm_disconnect" => Self::FreeComm,
            body if body.starts_with("neighbor_") => Self::Neighbourly,
            body if body.starts_with("file_") => Self::File,
            _ => Self::Pairwise,
        }
    }

    /// Whether no rank can leave the call before all have come.
    pub(super) fn is_meeting(self) -> bool {
        matches!(self, Self::Barrier | Self::Pooling | Self::AllToAll)
    }
}

#[derive(Default)]
pub(super) enum Peer {
    #[default]
    None,
    Known(Rank),
    AnyOf(Ranks),
}

impl Peer {
    /// `source` is asked only for a wildcard, and answers as a status does.
    pub(super) fn resolve(&self, source: impl FnOnce() -> Option<i32>) -> Option<Rank> {
        match self {
            Self::None => None,
            Self::Known(rank) => Some(*rank),
            Self::AnyOf(ranks) => ranks.get(source()?.try_into().ok()?),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    To(Rank, u64),
    From(Rank, u64),
}

/// What a call does, or each start of the request that it makes.
#[derive(Default)]
pub(super) struct Deeds {
    pub(super) context: Option<u64>,
    pub(super) awaits: Peer,
    pub(super) bytes: u64,
    pub(super) transfers: SmallVec<[Transfer; 2]>,
    is_collective: bool,
}

/// The arguments that the profiler needs again after the call.
pub(super) struct About<A: Abi> {
    pub(super) object: Option<&'static Communicator>,
    pub(super) comm: Option<Comm>,
    pub(super) tag: Option<i32>,
    pub(super) statuses: Option<Statuses<A>>,
    pub(super) request: Option<Place<A>>,
    pub(super) is_persistent: bool,
}

pub(super) fn name_of(comm: &Communicator) -> String {
    String::from_utf8_lossy(&lock(&comm.labels.name)).into()
}

/// What a call sends or receives.
enum Data<A: Abi> {
    /// For one peer, or for each.
    Even(u64),
    Blocks(Blocks<A>),
}

impl<A: Abi> Data<A> {
    fn of(side: &Side<A>, times: usize) -> Option<Self> {
        let size = (!side.is_in_place()).then(|| datatypes::get::<A>(side.datatype).ok())??.size();
        Some(Self::Even(
            u64::try_from(side.count.value).ok()?.saturating_mul(size.saturating_mul(times) as u64),
        ))
    }

    fn even(&self) -> Option<u64> {
        if let Self::Even(bytes) = self { Some(*bytes) } else { None }
    }

    fn for_peer(&self, at: usize) -> Option<u64> {
        let Self::Blocks(Blocks { counts, types, .. }) = self else { return self.even() };
        // Programs leave the rest of an empty block's description unset.
        let count = counts.expect(at + 1).and_then(|()| counts.count(at)).ok().filter(|&count| count > 0)?;
        let datatype = match types {
            BlockTypes::Same(datatype) => *datatype,
            BlockTypes::Each(datatypes) => datatypes.expect(at + 1).map(|()| datatypes.get(at)).ok()?,
        };
        Some(count.saturating_mul(datatypes::get::<A>(datatype).ok()?.size()) as u64)
    }
}

impl Deeds {
    pub(super) fn of<A: Abi>(call: &Call<A>, role: Role) -> (Self, About<A>) {
        let mut about = About::<A> {
            object: None,
            comm: None,
            tag: None,
            statuses: None,
            request: None,
            is_persistent: false,
        };
        let (mut sent, mut received, mut window) = (None, None, None);
        let (mut dest, mut source, mut root) = (None, None, None);
        for argument in call.arguments() {
            match argument {
                Argument::Comm(object) if about.object.is_none() => {
                    (about.object, about.comm) = (Some(object), object.if_ready().cloned());
                }
                Argument::Window(win) => window = Some(win.window.comm()),
                Argument::Sent(side) | Argument::Broadcast(side) => sent = Data::of(&side, 1),
                Argument::SentPartitions(side, partitions) => sent = Data::of(&side, partitions),
                Argument::Operands(mut operands) => sent = Data::of(operands.whole_input(), 1),
                Argument::Received(side) => received = Data::of(&side, 1),
                Argument::SentBlocks(blocks) if !crate::data::is_in_place::<A>(blocks.base) => {
                    sent = Some(Data::Blocks(blocks))
                }
                Argument::ReceivedBlocks(blocks) => received = Some(Data::Blocks(blocks)),
                Argument::Dest(rank) | Argument::Target(weft::Place { rank, .. }) => dest = Some(rank),
                Argument::Source(rank) => source = Some(rank),
                Argument::Tag(tag) => about.tag = Some(tag),
                Argument::Root(rank) => root = Some(rank),
                Argument::Statuses(statuses) => about.statuses = Some(statuses),
                Argument::NewRequest(place) => {
                    (about.request, about.is_persistent) =
                        (Some(place), call.function.name.contains("_init"));
                }
                _ => {}
            }
        }
        let mut deeds = Self { context: about.comm.as_ref().map(|comm| comm.context()), ..Self::default() };
        let [sent_bytes, received_bytes] = [&sent, &received].map(|data| data.as_ref().and_then(Data::even));
        // A receive that is going to be refused must not first wait for its message.
        about.tag.take_if(|_| call.function.body == "recv" && received.is_none());
        match (role, about.comm.as_ref().or(window)) {
            (Role::File, _) => deeds.bytes = sent_bytes.or(received_bytes).unwrap_or(0),
            (Role::Receive | Role::Pairwise, Some(comm)) => {
                // A call that replaces its buffer's contents has the one buffer.
                let sent = sent_bytes.or(received_bytes.filter(|_| window.is_none()));
                deeds.add_pairwise(comm, [dest, source], [sent, received_bytes.filter(|_| window.is_some())]);
            }
            (Role::Barrier | Role::NameComm | Role::FreeComm | Role::Other, _) | (_, None) => {}
            (_, Some(comm)) => {
                let root = root.and_then(|root| match Take::<A>::root(root, comm).ok()? {
                    Root::Rank(rank) if comm.is_inter() || rank as usize != comm.rank() => {
                        comm.peers().get(rank as usize)
                    }
                    _ => None,
                });
                deeds.add_collective(comm, role, root, [sent, received]);
            }
        }
        (deeds, about)
    }

    fn add(&mut self, transfer: Transfer) {
        let (Transfer::To(_, bytes) | Transfer::From(_, bytes)) = transfer;
        self.bytes = self.bytes.saturating_add(bytes);
        self.transfers.push(transfer);
    }

    fn add_pairwise(
        &mut self,
        comm: &Comm,
        [dest, source]: [Option<i32>; 2],
        [sent, fetched]: [Option<u64>; 2],
    ) {
        let peer = |rank: Option<i32>| comm.peers().get(rank?.try_into().ok()?);
        if let Some(peer) = peer(dest) {
            sent.into_iter().for_each(|bytes| self.add(Transfer::To(peer, bytes)));
            fetched.into_iter().for_each(|bytes| self.add(Transfer::From(peer, bytes)));
        }
        self.awaits = match source {
            Some(weft::ANY_SOURCE) => Peer::AnyOf(comm.peers().clone()),
            _ => peer(source).or(peer(dest)).map_or(Peer::None, Peer::Known),
        };
    }

    /// `root` is absent on the root itself. Each of the others counts what passes between the two.
    fn add_collective<A: Abi>(
        &mut self,
        comm: &Comm,
        role: Role,
        root: Option<Rank>,
        [sent, received]: [Option<Data<A>>; 2],
    ) {
        self.is_collective = true;
        let (own, taken) = (sent.as_ref().and_then(Data::even), received.as_ref().and_then(Data::even));
        let given = sent.as_ref().or(received.as_ref());
        let mut spread = |peers: &mut dyn Iterator<Item = Option<Rank>>| {
            let blocks = peers.enumerate().filter_map(|(at, peer)| Some((peer?, given?.for_peer(at)?)));
            blocks.for_each(|(peer, bytes)| self.add(Transfer::To(peer, bytes)));
        };
        match (role, root) {
            (Role::AllToAll | Role::UnevenAllToAll, _) => {
                spread(
                    &mut comm
                        .peers()
                        .iter()
                        .map(|peer| Some(peer).filter(|&peer| peer != comm.engine().rank())),
                );
            }
            (Role::Neighbourly, _) => spread(&mut comm.destinations()),
            (Role::Gather, Some(root)) => self.add(Transfer::To(root, own.unwrap_or(0))),
            (Role::Scatter, Some(root)) => self.add(Transfer::From(root, taken.unwrap_or(0))),
            _ => self.bytes = own.or(taken).unwrap_or(0),
        }
        if let (Role::Broadcast | Role::Scatter | Role::Gather, Some(root)) = (role, root) {
            self.awaits = Peer::Known(root);
        }
    }

    pub(super) fn count(&self, tally: &mut Tally) {
        for &transfer in &self.transfers {
            let (Transfer::To(_, bytes) | Transfer::From(_, bytes)) = transfer;
            match transfer {
                Transfer::To(peer, _) => tally.sent(peer, bytes),
                Transfer::From(peer, _) => tally.took(peer, bytes),
            }
            if !self.is_collective {
                tally.message_of(bytes);
            }
        }
        if self.is_collective {
            tally.collective_of(self.bytes);
        }
    }
}
