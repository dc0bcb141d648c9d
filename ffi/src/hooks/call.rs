//! One call as a tool sees it: its function, its arguments and its place in the program.

use crate::Take;
use crate::abi::Abi;
use crate::argument::{Arg, Handles, Numbers, Place};
use crate::communicator::Communicator;
use crate::data::{BlockTypes, Blocks, Operands, Side};
use crate::file::OpenFile;
use crate::requests::Requests;
use crate::status::Statuses;
use crate::window::Win;
use std::cell::OnceCell;
use std::marker::PhantomData;
use weft::diagnose::caller;

include!(concat!(env!("OUT_DIR"), "/functions.rs"));

pub struct Function {
    pub name: &'static str,
    /// Its index in [`FUNCTIONS`].
    pub number: usize,
    /// The name of its body in `Calls`, which its large-count form and a collective's other forms share.
    pub body: &'static str,
    /// Whether it is one of a collective's three forms.
    pub is_collective: bool,
    parameters: &'static [Parameter],
    /// Each with the index of its first parameter.
    arguments: &'static [(Meaning, u8)],
}

struct Parameter {
    name: &'static str,
    /// Whether it is, or leads to, integers of 64 bits.
    is_wide: bool,
}

/// The table's `meanings.txt` gives each kind one of these.
#[derive(Clone, Copy)]
enum Meaning {
    Comm,
    CommPlace,
    NewComm,
    Window,
    WindowPlace,
    NewWindow,
    File,
    DatatypePlace,
    NewDatatype,
    Sent,
    Received,
    Broadcast,
    SentBlocks,
    ReceivedBlocks,
    SentMixed,
    ReceivedMixed,
    SentPartitions,
    ReceivedPartitions,
    Operands,
    Shares,
    Dest,
    Source,
    Tag,
    Root,
    Target,
    Request,
    Requests,
    NewRequest,
    Message,
    NewMessage,
    Statuses,
    Other,
}

/// Ranks and tags have the engine's special values. Data is not checked yet, since in a collective it may
/// mean nothing on this rank. What is `New` holds a handle only once the call has succeeded.
#[allow(dead_code, reason = "each tool reads what it needs")]
pub(crate) enum Argument<A: Abi> {
    Comm(&'static Communicator),
    NewComm(Place<A>),
    Window(&'static Win),
    NewWindow(Place<A>),
    File(&'static OpenFile),
    /// One that the call commits or frees.
    Datatype(Place<A>),
    NewDatatype(Place<A>),
    Sent(Side<A>),
    Received(Side<A>),
    Broadcast(Side<A>),
    SentBlocks(Blocks<A>),
    ReceivedBlocks(Blocks<A>),
    /// One partition, and how many there are.
    SentPartitions(Side<A>, usize),
    ReceivedPartitions(Side<A>, usize),
    Operands(Operands<A>),
    /// The operands' count is zero; each rank's is in the array.
    Shares(Operands<A>, Numbers),
    Dest(i32),
    Source(i32),
    Tag(i32),
    /// As the program gave it, for [`Take::root`].
    Root(Arg<i32>),
    Target(weft::Place<'static>),
    Requests(Requests<A>),
    NewRequest(Place<A>),
    Message(Place<A>),
    NewMessage(Place<A>),
    Statuses(Statuses<A>),
    /// An integer, a handle or an address.
    Other(Arg<i64>),
}

/// Data, a rank, a tag and a communicator.
type Transfer<A> = (Side<A>, i32, i32, &'static Communicator);

pub(crate) struct Call<'a, A> {
    pub function: &'static Function,
    words: &'a [i64],
    caller: OnceCell<usize>,
    abi: PhantomData<A>,
}

impl<'a, A: Abi> Call<'a, A> {
    /// # Safety
    /// As for [`around`](super::around).
    pub(super) unsafe fn new(function: &'static Function, words: &'a [i64]) -> Self {
        Call { function, words, caller: OnceCell::new(), abi: PhantomData }
    }

    /// Where the call returns to in the program. [`caller::place`] finds its source line.
    pub fn caller(&self) -> usize {
        *self.caller.get_or_init(caller::address)
    }

    /// The arguments in order, less those that the call will refuse. They are read afresh each time, so
    /// after the body they show what it has stored.
    #[inline]
    pub fn arguments(&self) -> impl Iterator<Item = Argument<A>> {
        self.function.arguments.iter().filter_map(|&(meaning, first)| self.decode(meaning, first.into()))
    }

    /// The arguments of a function that has those of `MPI_Send`, without a search.
    #[inline(always)]
    pub fn as_send(&self) -> Option<Transfer<A>> {
        self.as_transfer(Take::<A>::dest(self.int(3)).ok()?)
    }

    /// The same for `MPI_Recv`.
    #[inline(always)]
    pub fn as_receive(&self) -> Option<(Transfer<A>, Statuses<A>)> {
        let Argument::Statuses(status) = self.decode(Meaning::Statuses, 6)? else { return None };
        Some((self.as_transfer(Take::<A>::source(self.int(3)).ok()?)?, status))
    }

    #[inline(always)]
    fn as_transfer(&self, peer: i32) -> Option<Transfer<A>> {
        match (self.decode(Meaning::Sent, 0)?, self.decode(Meaning::Tag, 4)?, self.decode(Meaning::Comm, 5)?)
        {
            (Argument::Sent(side), Argument::Tag(tag), Argument::Comm(comm)) => Some((side, peer, tag, comm)),
            _ => None,
        }
    }

    #[inline(always)]
    fn word(&self, at: usize) -> Arg<i64> {
        Arg::new(&self.function.parameters[at].name, self.words[at])
    }

    #[inline(always)]
    fn int(&self, at: usize) -> Arg<i32> {
        self.word(at).with(self.words[at] as i32)
    }

    #[inline(always)]
    fn handle(&self, at: usize) -> Arg<A::Handle> {
        self.word(at).with(A::from_int(self.words[at] as i32))
    }

    #[inline(always)]
    fn pointer<T>(&self, at: usize) -> Arg<*mut T> {
        self.word(at).with(std::ptr::with_exposed_provenance_mut(self.words[at] as usize))
    }

    #[inline(always)]
    fn decode(&self, meaning: Meaning, at: usize) -> Option<Argument<A>> {
        // SAFETY: the promise made to `new`; and the table gives each meaning only to kinds of this form.
        unsafe {
            let place = || Take::<A>::place(self.pointer(at)).ok();
            let held = || place().map(|place| place.get().with(A::from_int(place.get().value)));
            let side = |skip| Side::new(self.pointer(at), self.word(at + skip + 1), self.int(at + skip + 2));
            let numbers = |at: usize| match self.function.parameters[at].is_wide {
                true => Numbers::new(self.pointer::<i64>(at)),
                false => Numbers::new(self.pointer::<i32>(at)),
            };
            let blocks = |types| Blocks {
                base: self.pointer(at),
                counts: numbers(at + 1),
                displacements: numbers(at + 2),
                types,
            };
            let same = || blocks(BlockTypes::Same(self.int(at + 3)));
            let mixed = || blocks(BlockTypes::Each(Handles::new(self.pointer(at + 3))));
            let partitions = || usize::try_from(self.words[at + 1]).ok();
            let operands = |count| {
                let buffers = [self.pointer(at), self.pointer(at + 1)];
                Operands::new(buffers, self.word(at + 2).with(count), self.int(at + 3), self.int(at + 4))
            };
            Some(match meaning {
                Meaning::Comm => Argument::Comm(Communicator::lookup::<A>(self.int(at).value)?),
                Meaning::CommPlace => Argument::Comm(Take::<A>::comm_object(held()?).ok()?),
                Meaning::NewComm => Argument::NewComm(place()?),
                Meaning::Window => Argument::Window(Take::<A>::win_object(self.handle(at)).ok()?),
                Meaning::WindowPlace => Argument::Window(Take::<A>::win_object(held()?).ok()?),
                Meaning::NewWindow => Argument::NewWindow(place()?),
                Meaning::File => {
                    Argument::File(Take::<A>::file(self.word(at).with(self.words[at] as isize)).ok()?)
                }
                Meaning::DatatypePlace => Argument::Datatype(place()?),
                Meaning::NewDatatype => Argument::NewDatatype(place()?),
                Meaning::Sent => Argument::Sent(side(0)),
                Meaning::Received => Argument::Received(side(0)),
                Meaning::Broadcast => Argument::Broadcast(side(0)),
                Meaning::SentBlocks => Argument::SentBlocks(same()),
                Meaning::ReceivedBlocks => Argument::ReceivedBlocks(same()),
                Meaning::SentMixed => Argument::SentBlocks(mixed()),
                Meaning::ReceivedMixed => Argument::ReceivedBlocks(mixed()),
                Meaning::SentPartitions => Argument::SentPartitions(side(1), partitions()?),
                Meaning::ReceivedPartitions => Argument::ReceivedPartitions(side(1), partitions()?),
                Meaning::Operands => Argument::Operands(operands(self.words[at + 2])),
                Meaning::Shares => Argument::Shares(operands(0), numbers(at + 2)),
                Meaning::Dest => Argument::Dest(Take::<A>::dest(self.int(at)).ok()?),
                Meaning::Source => Argument::Source(Take::<A>::source(self.int(at)).ok()?),
                Meaning::Tag => Argument::Tag(Take::<A>::any_tag(self.int(at)).ok()?),
                Meaning::Root => Argument::Root(self.int(at)),
                Meaning::Target => Argument::Target(
                    Take::<A>::target(
                        self.int(at),
                        self.word(at + 1),
                        self.word(at + 2),
                        self.handle(at + 3),
                    )
                    .ok()?,
                ),
                Meaning::Request => Argument::Requests(Requests { handles: place()?.0, count: 1 }),
                Meaning::Requests => {
                    Argument::Requests(Take::<A>::requests(self.int(at), self.pointer(at + 1)).ok()?)
                }
                Meaning::NewRequest => Argument::NewRequest(place()?),
                Meaning::Message => Argument::Message(place()?),
                Meaning::NewMessage => Argument::NewMessage(place()?),
                Meaning::Statuses => Argument::Statuses(Take::<A>::statuses(self.pointer(at)).ok()?),
                Meaning::Other => Argument::Other(self.word(at)),
            })
        }
    }
}
