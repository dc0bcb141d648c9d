//! Runs a schedule's steps on a call's buffers.

use super::board::{Boards, Claim, Draft, Post};
use super::call::{Call, Lists};
use super::describe::unequal;
use super::op::Reducer;
use super::schedule::{Area, BY_MESSAGE, Readers, Schedule, Span, Step};
use super::shape::Operation;
use super::stream;
use crate::buffer::{self, SHORTEST_HANDED_OVER};
use crate::diagnose::hang::{Note, note};
use crate::{Buffer, Engine, Envelope, Error, Lane, Loan, Mode, Request, Result};

const SHORTEST_STREAMED: usize = 4 << 10;

/// Why a pass over a schedule has paused.
pub enum Pause {
    Stuck,
    /// The user's operation must reduce the first two buffers into the third.
    User(Box<[Buffer; 3]>),
    Finished,
}

/// How far a pass over a schedule has come.
#[derive(Default)]
pub struct Cursor {
    pub step: usize,
    /// The first thing that went wrong. The steps go on, so that other ranks are not left waiting.
    pub error: Option<Error>,
    /// Set once a post shows that its writer runs another schedule, whose posts may never come.
    estranged: bool,
    claim: Option<Claim>,
    /// A broadcast's latest receive, and the bytes that it must get. Programs give the other collectives more
    /// room than a block needs, as other libraries allow.
    exact: Option<(Request, usize)>,
}

/// What the steps work on.
pub struct Executor<'a> {
    pub lane: &'a mut Lane,
    pub boards: Option<&'a mut Boards>,
    pub call: &'a Call,
    pub lists: &'a Lists<'a>,
    /// Where the segment in hand starts in the call's input and output.
    pub shift: usize,
    pub scratch: *mut u8,
    pub context: u64,
    pub tag: i32,
    /// This process's world rank, by which its messages are known.
    pub rank: u32,
    pub requests: &'a mut Vec<Request>,
    pub cursor: &'a mut Cursor,
    /// Whether other ranks share this one's core, and so its caches.
    pub crowded: bool,
    /// Given if the steps may wait a moment for the boards, instead of pausing at once.
    pub lingering: Option<&'a Engine>,
}

/// Where a span's bytes are.
#[derive(Clone, Copy)]
enum Place<'a> {
    Run(*mut u8),
    Scattered(&'a Loan, usize),
}

impl Place<'_> {
    #[inline(always)]
    fn buffer(self, len: usize) -> Buffer {
        match self {
            // SAFETY: spans lie inside their areas, which last until the schedule's last wait.
            Place::Run(start) => unsafe { Buffer::bytes(start, len) },
            Place::Scattered(loan, offset) => loan.as_buffer().slice(offset, len),
        }
    }
}

/// Why a step did not run.
enum Hitch {
    Pause(Pause),
    Skip,
}

const STUCK: Hitch = Hitch::Pause(Pause::Stuck);

impl<'a> Executor<'a> {
    pub fn run(&mut self, schedule: &Schedule) -> Pause {
        while let Some(step) = schedule.steps.get(self.cursor.step) {
            if let Err(Hitch::Pause(pause)) = self.step(step, schedule) {
                return pause;
            }
            self.cursor.step += 1;
        }
        Pause::Finished
    }

    #[inline(always)]
    fn step(&mut self, step: &Step, schedule: &Schedule) -> Result<(), Hitch> {
        let agreed = schedule.agreed;
        match step {
            Step::Send { peer, from } => self.send(*peer, from),
            Step::Receive { peer, into } => self.receive(*peer, into),
            Step::Wait => {
                while let Some(&request) = self.requests.last() {
                    let status = self.lane.reap(request).ok_or(STUCK)?;
                    self.requests.pop();
                    if let Some(error) = status.error {
                        self.fail(error);
                    }
                    match self.cursor.exact.take_if(|(exact, _)| *exact == request) {
                        Some((_, room)) if status.bytes < room => self.fail(unequal(status.bytes, room)),
                        _ => {}
                    }
                }
            }
            Step::Copy { from, to } => match (self.place(from, agreed)?, to.area, self.cursor.claim) {
                (source, Area::Draft, Some(Claim { draft, .. })) => {
                    fill(Draft { start: draft.start.wrapping_add(to.offset), ..draft }, source, to.len);
                }
                (source, ..) => self.deliver(source, to, to.len),
            },
            Step::Reduce { left, right, out } => {
                let places =
                    [self.place(left, agreed)?, self.place(right, agreed)?, self.place(out, agreed)?];
                self.reduce(places, out)?;
            }
            &Step::Claim { round, len, readers } => {
                self.cursor.claim = Some(self.claim(round, len, readers, agreed as u32)?);
            }
            Step::Publish => {
                let claim = self.cursor.claim.take().expect("a claim comes first");
                self.publish(claim);
            }
            &Step::Post { round, ref from, readers, label } => {
                let source = self.place(from, agreed)?;
                let claim = self.claim(round, from.len, readers, label)?;
                fill(claim.draft, source, from.len);
                self.publish(claim);
            }
            &Step::Repost { round, readers, label } => {
                let claim = self.attempt(None, |boards| boards.claim_again(round, readers, label))?;
                self.publish(claim);
            }
            &Step::Take { member, round, ref into, window: [start, end], length } => {
                let length = self.scratch.wrapping_add(length as usize).cast::<u32>();
                // SAFETY: the planner set that scratch memory aside, and the first window has written it.
                if start > 0 && unsafe { length.read() } <= start {
                    return Ok(());
                }
                let post = self.find(member, round)?;
                let sent = if post.label == BY_MESSAGE { 0 } else { post.label };
                // SAFETY: as above.
                unsafe { length.write(sent) };
                if post.label == BY_MESSAGE {
                    let peer = self.boards().rank(member);
                    self.receive(peer, into);
                } else if sent as usize > into.len {
                    self.fail(unequal(sent as usize, into.len));
                }
                let to = into.part(start as usize..end.min(sent).max(start) as usize);
                self.deliver(Place::Run(post.start), &to, to.len.min(post.room));
            }
            Step::Await { post } => _ = self.place(post, agreed)?,
            &Step::Release { below } => {
                let boards = self.boards.as_mut().expect(HAS_BOARDS);
                boards.release(below, &schedule.writers, |writer| writer.wake(self.lane));
            }
            &Step::Truncated { len, room } => self.fail(unequal(len, room)),
        }
        Ok(())
    }

    #[inline(always)]
    fn reduce(&mut self, places: [Place; 3], target: &Span) -> Result<(), Hitch> {
        let len = target.len;
        let reducer = self.call.reducer.as_ref().expect("a reduction has an operation");
        if let [Place::Run(left), Place::Run(right), Place::Run(out)] = places
            && let Some(kernel) = reducer.kernel_for(len)
        {
            // SAFETY: spans lie inside their areas, and `out` is one of the operands or overlaps neither.
            unsafe {
                if len >= SHORTEST_STREAMED && out != left && out != right && self.outgrows_caches(target) {
                    stream::reduce(kernel, reducer.unit, [left, right], out, len);
                } else {
                    kernel(left, right, out, len / reducer.unit);
                }
            }
            return Ok(());
        }
        let [left, right, out] = places;
        self.reduce_with_care(reducer, left, right, out, len)
    }

    #[inline(never)]
    fn reduce_with_care(
        &mut self,
        reducer: &Reducer,
        left: Place,
        right: Place,
        out: Place,
        len: usize,
    ) -> Result<(), Hitch> {
        let buffers = [left, right, out].map(|place| place.buffer(len));
        if reducer.is_users() {
            return Err(Hitch::Pause(Pause::User(Box::new(buffers))));
        }
        if let Err(error) = reducer.apply(&buffers[0], &buffers[1], &buffers[2]) {
            self.fail(error);
        }
        Ok(())
    }

    #[inline(always)]
    fn deliver(&self, source: Place, to: &Span, len: usize) {
        match (source, self.own_place(to)) {
            (Place::Run(from), Place::Run(start)) if len >= SHORTEST_STREAMED && self.outgrows_caches(to) => {
                // SAFETY: spans lie inside their areas, and a copy's two do not overlap.
                unsafe { stream::copy(from, start, len) }
            }
            (source, target) => copy(source, target, len),
        }
    }

    /// Whether the span is in an output so long that its start will have left the caches before its end.
    fn outgrows_caches(&self, span: &Span) -> bool {
        let longest = if self.crowded { 2 << 20 } else { 8 << 20 };
        match span.area {
            Area::Output => self.call.output.len() >= longest,
            Area::OutputPiece(index) => {
                self.lists.outputs[index as usize].len() >= longest / self.lists.outputs.len().min(16)
            }
            _ => false,
        }
    }

    #[inline(never)]
    fn send(&mut self, peer: u32, from: &Span) {
        let (sender, _) = self.signs(peer);
        let (envelope, buffer) = (self.envelope(sender), self.own_place(from).buffer(from.len));
        let started = self.lane.isend(peer, envelope, buffer, Mode::Ready);
        self.track(started);
    }

    #[inline(never)]
    fn receive(&mut self, peer: u32, into: &Span) {
        let (_, sender) = self.signs(peer);
        let (envelope, buffer) = (self.envelope(sender), self.own_place(into).buffer(into.len));
        let started = self.lane.irecv(envelope, buffer);
        if self.call.shape.operation == Operation::Broadcast {
            self.cursor.exact = started.as_ref().ok().map(|&request| (request, into.len));
        }
        self.track(started);
    }

    #[inline(always)]
    fn publish(&mut self, claim: Claim) {
        self.boards.as_mut().expect(HAS_BOARDS).publish(claim, |reader| reader.wake(self.lane));
    }

    fn find(&mut self, member: u32, round: u32) -> Result<Post, Hitch> {
        if self.cursor.estranged {
            return self.boards().find(member, round).ok_or(Hitch::Skip);
        }
        self.attempt(Some(member), |boards| boards.find(member, round))
    }

    fn claim(&mut self, round: u32, len: usize, readers: Readers, label: u32) -> Result<Claim, Hitch> {
        self.attempt(None, |boards| boards.claim(round, len, readers, label))
    }

    fn attempt<T>(
        &mut self,
        awaited: Option<u32>,
        mut action: impl FnMut(&mut Boards) -> Option<T>,
    ) -> Result<T, Hitch> {
        match self.lingering.filter(|_| self.requests.is_empty()) {
            Some(engine) => engine.linger(|| action(self.boards())),
            None => action(self.boards()),
        }
        .ok_or_else(|| {
            note(|| Note::Member { context: self.context, rank: awaited.map(|it| self.boards().rank(it)) });
            STUCK
        })
    }

    #[inline(always)]
    fn place(&mut self, span: &Span, agreed: usize) -> Result<Place<'a>, Hitch> {
        let Area::Post { member, round } = span.area else { return Ok(self.own_place(span)) };
        let post = self.find(member, round)?;
        if post.label != agreed as u32 || span.offset + span.len > post.room {
            self.cursor.estranged = true;
            self.fail(unequal(post.label as usize, agreed));
            return Err(Hitch::Skip);
        }
        Ok(Place::Run(post.start.wrapping_add(span.offset)))
    }

    #[inline(always)]
    fn own_place(&self, span: &Span) -> Place<'a> {
        let (buffer, offset) = match span.area {
            Area::Input => (&self.call.input, self.shift + span.offset),
            Area::Output => (&self.call.output, self.shift + span.offset),
            Area::InputPiece(index) => (&self.lists.inputs[index as usize], span.offset),
            Area::OutputPiece(index) => (&self.lists.outputs[index as usize], span.offset),
            Area::Scratch => return Place::Run(self.scratch.wrapping_add(span.offset)),
            Area::Draft | Area::Post { .. } => unreachable!("the span is on a board"),
        };
        debug_assert!(offset + span.len <= buffer.len());
        buffer
            .as_contiguous()
            .map_or(Place::Scattered(buffer, offset), |start| Place::Run(start.wrapping_add(offset)))
    }

    #[inline(always)]
    fn boards(&mut self) -> &mut Boards {
        self.boards.as_mut().expect(HAS_BOARDS)
    }

    #[inline(always)]
    fn track(&mut self, started: Result<Request>) {
        match started {
            Ok(Request::SENT) => {}
            Ok(request) => self.requests.push(request),
            Err(error) => self.fail(error),
        }
    }

    /// The sources that this process and `peer` write in their envelopes to each other. World ranks serve
    /// within a job, and between jobs the places on their bridge, moved past all world ranks.
    #[inline(always)]
    fn signs(&mut self, peer: u32) -> (u32, u32) {
        const PAST_RANKS: u32 = 1 << 29;
        let places =
            (peer >= self.lane.network.size()).then(|| self.lane.network.bridges.places(peer)).flatten();
        places.map_or((self.rank, peer), |(ours, theirs)| (PAST_RANKS + ours, PAST_RANKS + theirs))
    }

    fn envelope(&self, sender: u32) -> Envelope {
        Envelope { context: self.context, source: sender as i32, tag: self.tag }
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.cursor.error.get_or_insert(error);
    }
}

const HAS_BOARDS: &str = "only a node with boards is given steps on them";

#[inline(always)]
fn copy(source: Place, target: Place, len: usize) {
    match (source, target) {
        // SAFETY: spans lie inside their areas, and a copy's two do not overlap.
        (Place::Run(from), Place::Run(to)) => unsafe { buffer::copy(from, to, len) },
        _ => copy_scattered(source, target, len),
    }
}

#[inline(always)]
fn fill(draft: Draft, source: Place, len: usize) {
    if draft.is_cold && len >= SHORTEST_HANDED_OVER {
        // SAFETY: the draft has room for the bytes, and lies apart from the call's buffers.
        unsafe { source.buffer(len).view().hand_over(0, draft.start, len) }
    } else {
        copy(source, Place::Run(draft.start), len);
    }
}

#[inline(never)]
fn copy_scattered(source: Place, target: Place, len: usize) {
    source.buffer(len).copy_to(&target.buffer(len));
}
