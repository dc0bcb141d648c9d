//! Runs a schedule's steps on a call's buffers.

use super::board::{Boards, Found};
use super::call::{Call, Lists};
use super::describe::unequal;
use super::schedule::{Area, Schedule, Span, Step};
use crate::{Buffer, Envelope, Error, Lane, Mode, Request, Result};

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
    draft: usize,
}

/// What the steps work on.
pub struct Executor<'a> {
    pub lane: &'a mut Lane,
    pub boards: Option<&'a mut Boards>,
    pub call: &'a Call,
    pub lists: Lists<'a>,
    /// Where the segment in hand starts in the call's input and output.
    pub shift: usize,
    pub scratch: *mut u8,
    pub context: u64,
    pub tag: i32,
    /// This process's world rank, by which its messages are known.
    pub rank: u32,
    pub requests: &'a mut Vec<Request>,
    pub cursor: &'a mut Cursor,
}

/// Where a span's bytes are.
#[derive(Clone, Copy)]
enum Place<'a> {
    Run(*mut u8),
    Scattered(&'a Buffer, usize),
}

impl Place<'_> {
    #[inline(always)]
    fn buffer(self, len: usize) -> Buffer {
        match self {
            // SAFETY: spans lie inside their areas, which last until the schedule's last wait.
            Place::Run(start) => unsafe { Buffer::bytes(start, len) },
            Place::Scattered(buffer, offset) => buffer.slice(offset, len),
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
    #[inline]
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
            &Step::Send { peer, ref from } => {
                let (envelope, buffer) =
                    (self.envelope(self.rank), self.place(from, agreed)?.buffer(from.len));
                let started = self.lane.isend(peer, envelope, buffer, Mode::Ready);
                self.track(started);
            }
            &Step::Receive { peer, ref into } => {
                let (envelope, buffer) = (self.envelope(peer), self.place(into, agreed)?.buffer(into.len));
                let started = self.lane.irecv(envelope, buffer);
                self.track(started);
            }
            Step::Wait => {
                while let Some(&request) = self.requests.last() {
                    let status = self.lane.reap(request).ok_or(STUCK)?;
                    self.requests.pop();
                    if let Some(error) = status.error {
                        self.fail(error);
                    }
                }
            }
            Step::Copy { from, to } => match (self.place(from, agreed)?, self.place(to, agreed)?) {
                // The same copy, spelt out so that the usual case carries no datatype.
                (source @ Place::Run(_), target @ Place::Run(_)) => {
                    source.buffer(to.len).copy_to(&target.buffer(to.len))
                }
                (source, target) => copy_scattered(source, target, to.len),
            },
            Step::Reduce { left, right, out } => {
                let places =
                    [self.place(left, agreed)?, self.place(right, agreed)?, self.place(out, agreed)?];
                self.reduce(places, out.len)?;
            }
            &Step::Claim { round, len, readers } => {
                self.cursor.draft =
                    self.boards().claim(round, len, readers, agreed).ok_or(STUCK)?.expose_provenance();
            }
            Step::Publish => {
                self.boards.as_mut().expect(HAS_BOARDS).publish(|reader| self.lane.nudge(reader))
            }
            Step::Await { post } => _ = self.place(post, agreed)?,
            &Step::Release { below } => {
                let boards = self.boards.as_mut().expect(HAS_BOARDS);
                boards.release(below);
                schedule.writers.iter().for_each(|&writer| self.lane.nudge(boards.rank(writer)));
            }
            &Step::Truncated { len, room } => self.fail(unequal(len, room)),
        }
        Ok(())
    }

    #[inline(always)]
    fn reduce(&mut self, places: [Place; 3], len: usize) -> Result<(), Hitch> {
        let reducer = self.call.reducer.as_ref().expect("a reduction has an operation");
        if let [Place::Run(left), Place::Run(right), Place::Run(out)] = places
            && let Some((kernel, count)) = reducer.kernel_for(len)
        {
            // SAFETY: spans lie inside their areas, and `out` is one of the operands or overlaps neither.
            unsafe { kernel(left, right, out, count) };
            return Ok(());
        }
        let buffers = places.map(|place| place.buffer(len));
        if reducer.is_users() {
            return Err(Hitch::Pause(Pause::User(Box::new(buffers))));
        }
        if let Err(error) = reducer.apply(&buffers[0], &buffers[1], &buffers[2]) {
            self.fail(error);
        }
        Ok(())
    }

    #[inline(always)]
    fn place(&mut self, span: &Span, agreed: usize) -> Result<Place<'a>, Hitch> {
        let run = |start: *mut u8| Ok(Place::Run(start.wrapping_add(span.offset)));
        let (buffer, offset) = match span.area {
            Area::Input => (&self.call.input, self.shift + span.offset),
            Area::Output => (&self.call.output, self.shift + span.offset),
            Area::InputPiece(index) => (&self.lists.inputs[index as usize], span.offset),
            Area::OutputPiece(index) => (&self.lists.outputs[index as usize], span.offset),
            Area::Scratch => return run(self.scratch),
            Area::Draft => return run(std::ptr::with_exposed_provenance_mut(self.cursor.draft)),
            Area::Post { member, round } => {
                return match self.boards().find(member, round, span.offset + span.len, agreed) {
                    Found::Bytes(start) => run(start),
                    Found::Nothing if !self.cursor.estranged => Err(STUCK),
                    Found::Nothing => Err(Hitch::Skip),
                    Found::Mismatch(theirs) => {
                        self.cursor.estranged = true;
                        self.fail(unequal(theirs, agreed));
                        Err(Hitch::Skip)
                    }
                };
            }
        };
        debug_assert!(offset + span.len <= buffer.len());
        Ok(buffer
            .as_contiguous()
            .map_or(Place::Scattered(buffer, offset), |start| Place::Run(start.wrapping_add(offset))))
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

    fn envelope(&self, sender: u32) -> Envelope {
        Envelope { context: self.context, source: sender as i32, tag: self.tag }
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.cursor.error.get_or_insert(error);
    }
}

const HAS_BOARDS: &str = "only a node with boards is given steps on them";

#[inline(never)]
fn copy_scattered(source: Place, target: Place, len: usize) {
    source.buffer(len).copy_to(&target.buffer(len));
}
