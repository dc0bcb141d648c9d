//! Operations in flight: their handles, their results and the table that holds them.

use weft_fabrics::{MOST_LANES, Rank, Region};

use crate::buffer::{Scatter, Span, Spare, View};
use crate::lane::Starter;
use crate::matching::Arrival;
use crate::{ANY_SOURCE, ANY_TAG, Buffer, Class, Envelope, Error, Mode, PROC_NULL, Result};

const INDEX_BITS: u32 = 22;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
/// A handle holds an index, a generation and a lane, from its lowest bits up.
const LANE_SHIFT: u32 = 26;
/// Set in a free slot's handle, which therefore equals no real one.
const FREE: u32 = 1 << 31;

/// The index that ends a list. Its slot belongs to [`Request::SENT`], which is never in one.
pub(crate) const NIL: u32 = 0;

/// A handle to an operation: an index, a generation and a lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct Request(u32);

impl Request {
    /// Stands for every send that was complete when its call returned.
    pub const SENT: Self = Self(0);
    /// How many bits a handle takes. One of the first lane takes only 26.
    pub const BITS: u32 = LANE_SHIFT + MOST_LANES.ilog2();

    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        self.0
    }

    /// Any bits are safe: a handle that names nothing is an error where it is used.
    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits % (1 << Self::BITS))
    }

    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        self.0 & INDEX_MASK
    }

    #[inline(always)]
    pub(crate) fn lane(self) -> u32 {
        self.0 >> LANE_SHIFT
    }
}

/// How an operation ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    /// The bytes received, or the length of a probed message.
    pub bytes: usize,
    /// The context of the channel that the operation ran on; `None` for a bad handle or a send.
    pub context: Option<u64>,
    pub cancelled: bool,
    /// Whether the request is persistent, and so still exists.
    pub persistent: bool,
    pub error: Option<Error>,
}

impl Status {
    pub const EMPTY: Self = Self {
        source: ANY_SOURCE,
        tag: ANY_TAG,
        bytes: 0,
        context: None,
        cancelled: false,
        persistent: false,
        error: None,
    };

    /// The status of a receive from [`PROC_NULL`].
    pub const NO_PROCESS: Self = Self::of(Envelope { context: 0, source: PROC_NULL, tag: ANY_TAG }, 0);

    #[inline(always)]
    pub(crate) const fn of(envelope: Envelope, bytes: usize) -> Self {
        let Envelope { context, source, tag } = envelope;
        Self { source, tag, bytes, context: Some(context), cancelled: false, persistent: false, error: None }
    }

    pub(crate) fn failed(error: Error) -> Self {
        Self { error: Some(error), ..Self::EMPTY }
    }

    /// The status itself, or its error.
    #[inline(always)]
    pub fn ok(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Done,
    /// A receive that no message has matched.
    Posted,
    /// A matched receive whose bytes are on their way.
    Receiving,
    /// A send that has not left its peer's queue.
    Queued,
    /// A send whose receiver has its envelope and has not answered.
    Announced,
    /// A send that waits only for its bytes to go.
    Sending,
    Task,
    Persistent,
    /// A message taken by a matched probe.
    Message,
}

/// What a short receive needs, in one cache line.
#[repr(align(64))]
pub(crate) struct Slot {
    /// Once a receive is matched, its length is the bytes that it takes.
    pub span: Span,
    /// What a receive wants; once matched, what it got.
    pub envelope: Envelope,
    /// When a receive was posted, among all others.
    pub order: u64,
    handle: u32,
    /// The next receive for the same envelope, or the next free slot.
    pub next: u32,
    /// In the first receive for an envelope: the last one, and the first for the bucket's next envelope.
    pub last: u32,
    pub chain: u32,
    pub state: State,
    /// Whether the slot's [`Extra`] holds something that completion must look at.
    pub has_extra: bool,
}

/// What only longer operations need, kept apart so that short ones never touch it.
#[derive(Default)]
pub(crate) struct Transit {
    pub peer: Rank,
    pub mode: Mode,
    /// What the checker knows the send by, or zero.
    pub mark: u32,
    /// Bytes yet to be sent or received.
    pub remaining: usize,
    /// How many of a receive's bytes its sender may now deliver, and how many of a send's its receiver has
    /// spoken for. A peer that oversteps these could end a request that a flow still uses.
    pub invited: usize,
    pub claimed: usize,
    /// Whether the bytes wait for the receiver to ask for them.
    pub offered: bool,
    /// Whether the send follows another with no poll between. Its receiver is then busy already, and
    /// cutting it into slices would only add packets.
    pub in_burst: bool,
    pub region: Option<Region>,
}

#[derive(Default)]
pub(crate) struct Extra {
    pub scatter: Option<Scatter>,
    pub error: Option<Error>,
    pub cancelled: bool,
    /// Nobody holds the handle, so the slot is freed on completion.
    pub detached: bool,
    /// The memory that the span points into, if it is the engine's.
    pub spare: Option<Spare>,
    pub rare: Option<Box<Rare>>,
}

pub(crate) enum Rare {
    /// `start` is absent only while it runs.
    Persistent {
        start: Option<Starter>,
        active: Option<Request>,
    },
    Message(Arrival),
    /// See [`crate::Lane::spawn_with_errand`].
    Errand(Box<dyn FnOnce() + Send>),
}

pub(crate) struct Requests {
    pub slots: Vec<Slot>,
    details: Vec<(Transit, Extra)>,
    free: u32,
    /// This lane's number, where a handle has it.
    lane_bits: u32,
    lanes: u32,
}

impl Requests {
    pub fn new() -> Self {
        let mut requests = Self { slots: Vec::new(), details: Vec::new(), free: NIL, lane_bits: 0, lanes: 1 };
        requests.push(0);
        requests
    }

    /// Makes this the table of one of several lanes, before it holds any request.
    pub fn number(&mut self, lane: u32, lanes: u32) {
        (self.lane_bits, self.lanes) = (lane << LANE_SHIFT, lanes);
    }

    /// Whether only another lane can say anything of `request`.
    pub fn is_foreign(&self, request: Request) -> bool {
        request != Request::SENT
            && request.lane() != self.lane_bits >> LANE_SHIFT
            && request.lane() < self.lanes
    }

    fn push(&mut self, handle: u32) {
        let envelope = Envelope { context: 0, source: ANY_SOURCE, tag: ANY_TAG };
        let (span, state) = (Span::EMPTY, State::Done);
        self.slots.push(Slot {
            span,
            envelope,
            order: 0,
            handle,
            next: NIL,
            last: NIL,
            chain: NIL,
            state,
            has_extra: false,
        });
        self.details.push(Default::default());
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let index = self.slots.len() as u32;
        if index > INDEX_MASK {
            let message = format!("{INDEX_MASK} requests are live, which is the most; complete or free some");
            return Err(Error::new(Class::NoMem, message));
        }
        self.push(index | FREE);
        self.free = index;
        Ok(())
    }

    #[inline(always)]
    pub fn create(&mut self, state: State, envelope: Envelope, buffer: Buffer) -> Result<Request> {
        if self.free == NIL {
            self.grow()?;
        }
        let (span, scatter) = buffer.into_parts();
        let request = self.reuse(state, envelope, span).expect("a slot is free");
        if scatter.is_some() {
            self.extra(request.index()).scatter = scatter;
        }
        Ok(request)
    }

    /// Makes a request in a free slot, if there is one.
    #[inline(always)]
    pub fn reuse(&mut self, state: State, envelope: Envelope, span: Span) -> Option<Request> {
        let slot = self.slots.get_mut(self.free as usize).filter(|_| self.free != NIL)?;
        self.free = std::mem::replace(&mut slot.next, NIL);
        slot.handle = (slot.handle % (1 << LANE_SHIFT)) | self.lane_bits;
        (slot.state, slot.envelope, slot.span) = (state, envelope, span);
        Some(Request(slot.handle))
    }

    /// The slot of a live request.
    #[inline(always)]
    pub fn find(&self, request: Request) -> Option<&Slot> {
        self.slots.get(request.index() as usize).filter(|slot| slot.handle == request.0)
    }

    /// The state of a request that the program may name.
    pub fn state(&self, request: Request) -> Result<State> {
        let slot =
            self.find(request).filter(|slot| !slot.has_extra || !self.peek_extra(request.index()).detached);
        let unknown =
            || Error::new(Class::Request, "the request does not exist: it has completed or was freed");
        slot.map(|slot| slot.state).ok_or_else(unknown)
    }

    #[inline(always)]
    pub fn slot(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }

    pub fn handle(&self, index: u32) -> Request {
        Request(self.slots[index as usize].handle)
    }

    #[inline]
    pub fn transit(&mut self, index: u32) -> &mut Transit {
        &mut self.details[index as usize].0
    }

    #[inline]
    pub fn extra(&mut self, index: u32) -> &mut Extra {
        self.slot(index).has_extra = true;
        &mut self.details[index as usize].1
    }

    #[inline]
    pub fn peek_extra(&self, index: u32) -> &Extra {
        &self.details[index as usize].1
    }

    #[inline]
    pub fn view(&self, index: u32) -> View<'_> {
        View { span: self.slots[index as usize].span, scatter: self.peek_extra(index).scatter.as_ref() }
    }

    /// The status of a request that is done.
    pub fn status(&self, index: u32) -> Status {
        let (slot, extra) = (&self.slots[index as usize], self.peek_extra(index));
        Status {
            cancelled: extra.cancelled,
            error: extra.error.clone(),
            ..Status::of(slot.envelope, slot.span.len)
        }
    }

    /// Marks a request done, which frees it if it is detached.
    #[inline]
    pub fn complete(&mut self, index: u32) {
        let slot = self.slot(index);
        slot.state = State::Done;
        if slot.has_extra && self.peek_extra(index).detached {
            self.release(index);
        }
    }

    /// Completes a request that has no buffer left to fill.
    pub fn complete_with(&mut self, index: u32, status: Status) {
        let slot = self.slot(index);
        (slot.envelope.source, slot.envelope.tag, slot.span.len) = (status.source, status.tag, status.bytes);
        if status.cancelled || status.error.is_some() {
            let extra = self.extra(index);
            (extra.cancelled, extra.error) = (status.cancelled, status.error);
        }
        self.complete(index);
    }

    #[inline(always)]
    pub fn release(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        slot.handle = (slot.handle + (1 << INDEX_BITS)) | FREE;
        slot.next = std::mem::replace(&mut self.free, index);
        if slot.has_extra {
            self.clear_extra(index);
        }
    }

    #[inline(never)]
    fn clear_extra(&mut self, index: u32) {
        self.slot(index).has_extra = false;
        self.details[index as usize].1 = Extra::default();
    }

    /// The requests that may yet move bytes.
    pub fn unfinished(&self) -> impl Iterator<Item = (&Slot, &Transit)> {
        let all = self.slots.iter().zip(&self.details).map(|(slot, (transit, _))| (slot, transit));
        all.filter(|(slot, _)| slot.handle & FREE == 0 && slot.state != State::Done)
    }

    pub fn live(&self) -> usize {
        self.indexes().count()
    }

    /// Those of the live requests.
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        (1..).zip(&self.slots[1..]).filter(|(_, slot)| slot.handle & FREE == 0).map(|(index, _)| index)
    }
}
