//! The three forms of a collective, all of which run the same schedules.

use std::borrow::Borrow;
use std::cell::Cell;
use std::sync::Arc;

use super::brief::Addresses;
use super::call::{Call, Held, Kept, Lists};
use super::execute::{Cursor, Executor, Pause};
use super::meeting::Meeting;
use super::op::{Line, Op, grow};
use super::shape::{Operation, Shape};
use super::team::Reach;
use super::venue::{Plan, Seating, State, Venue};
use crate::{Buffer, Comm, Engine, Lane, Request, Result, Step, Task};

/// The most bytes of a vector that one pass over a schedule takes, which bounds scratch memory.
pub const SEGMENT: usize = 4 << 20;

/// Scratch memory up to this size stays with its plan. Larger needs share one block per thread.
pub const PLAN_SCRATCH: usize = 8 << 10;
const SPARE_SCRATCH: usize = 8 * SEGMENT;

/// How many calls go by messages before boards are worth setting up.
const PATIENCE: u32 = 2;

thread_local! {
    static SPARE: Cell<Vec<Line>> = Cell::default();
}

/// One collective call, checked and ready to run in any of three forms.
#[must_use = "a collective does nothing until it is run, started or made persistent"]
pub struct Collective<'a> {
    pub(super) comm: &'a Comm,
    pub(super) call: Call,
    pub(super) lists: Lists<'a>,
    pub(super) op: Option<&'a Op>,
}

impl Collective<'_> {
    /// Returns when this rank's part is done.
    #[inline(always)]
    pub fn run(self) -> Result<()> {
        run(&self)
    }

    /// Starts the call; its buffers are in use until the request completes.
    pub fn start(self) -> Result<Request> {
        self.start_owning(())
    }

    /// Starts the call, which keeps `memory` alive until it is done.
    pub(crate) fn start_owning(self, memory: impl Send + 'static) -> Result<Request> {
        let (venue, kept) =
            (self.comm.nonblocking_venue().clone(), Kept::new(&self.call, self.lists, self.op));
        let task = Started { venue, call: self.call, kept, run: Run::default(), _memory: memory };
        self.comm.engine().lock().spawn(self.comm.context(), Box::new(task))
    }

    /// Returns an inactive request that runs the call each time it is started.
    pub fn persist(self) -> Result<Request> {
        let (series, context) = (self.comm.venue(), self.comm.context());
        let (call, kept) = (self.call, Arc::new(Kept::new(&self.call, self.lists, self.op)));
        let mut lane = self.comm.engine().lock();
        // SAFETY: the lane is locked.
        let venue = Arc::new(series.for_persistent_request(unsafe { series.state() }));
        lane.persist(
            context,
            Box::new(move |lane| {
                let (venue, kept) = (venue.clone(), kept.clone());
                lane.spawn(context, Box::new(Started { venue, call, kept, run: Run::default(), _memory: () }))
            }),
        )
    }
}

/// A short call that has been made before, and finds the boards free, runs its brief.
#[inline(never)]
fn run(collective @ Collective { comm, call, lists, .. }: &Collective) -> Result<()> {
    let (venue, engine) = (comm.venue(), comm.engine());
    let mut addresses = Addresses::EMPTY;
    let Some(mut lane) = engine.try_biased() else { return wait(collective, None) };
    // SAFETY: the lane is locked, and nothing below comes back to the venue.
    let state = unsafe { venue.state() };
    let ticket = state.tickets;
    let ready = state.ready_plan(call, lists, &mut addresses).filter(|_| lane.may_hurry());
    let Some((boards, plan @ Plan { brief: Some(brief), schedule, .. })) = ready else {
        drop(lane);
        return wait(collective, None);
    };
    let kernel =
        call.reducer.as_ref().and_then(|reducer| reducer.kernel_for(call.shape.input.max(call.shape.output)));
    // SAFETY: the plan is the call's, and so are the addresses.
    let Err(step) =
        (unsafe { brief.run(&mut addresses, kernel, &schedule.writers, boards, (engine, &mut lane)) })
    else {
        boards.pass(schedule.rounds);
        (state.tickets, state.turn) = (ticket + 1, ticket + 1);
        return Ok(());
    };
    let node = plan.node;
    let mut plan = state.take_plan(&venue.site, &call.shape, *lists, node);
    state.tickets += 1;
    drop(lane);
    let mut run = Run { ticket: Some(ticket), node: Some(node), ..Run::default() };
    (run.scratch, run.cursor.step) = (plan.scratch.as_mut_ptr().expose_provenance(), step as usize);
    wait(collective, Some(&mut Run { plan: Some(plan), ..run }))
}

#[inline(never)]
fn wait(Collective { comm, call, lists, op }: &Collective, begun: Option<&mut Run>) -> Result<()> {
    let (venue, engine) = (comm.venue(), comm.engine());
    // Another thread may free them meanwhile.
    let _held = Held::new(call, lists, *op);
    // A rank that never has to wait here must still serve the rest of its traffic.
    let may_hurry = engine.test_once(|lane| Some(lane.may_hurry()));
    let mut lingering = (begun.is_none() && may_hurry == Some(true)).then_some(&**engine);
    let mut fresh = Run::default();
    let run = begun.unwrap_or(&mut fresh);
    loop {
        let advance = |lane: &mut Lane| match run.advance(venue, call, *lists, lane, lingering.take()) {
            Step::Idle => None,
            Step::Moved => {
                lane.moved();
                None
            }
            step => Some(step),
        };
        match engine.wait_until(advance) {
            Step::Done(result) => return result,
            _ => run.call_user(call),
        }
    }
}

struct Started<Keeping, Memory> {
    venue: Arc<Venue>,
    call: Call,
    kept: Keeping,
    run: Run,
    _memory: Memory,
}

impl<Keeping: Borrow<Kept> + Send, Memory: Send> Task for Started<Keeping, Memory> {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        self.run.advance(&self.venue, &self.call, self.kept.borrow().lists(), lane, None)
    }

    fn call_user(&mut self) {
        self.run.call_user(&self.call);
    }
}

/// One run of a call.
#[derive(Default)]
struct Run {
    ticket: Option<u64>,
    /// How the node is reached, settled when the call's turn comes.
    node: Option<Reach>,
    plan: Option<Box<Plan>>,
    scratch: usize,
    /// The bytes in the segments that are done.
    shift: usize,
    cursor: Cursor,
    for_user: Option<Box<[Buffer; 3]>>,
}

impl Run {
    #[inline]
    fn ticket(&mut self, state: &mut State) -> u64 {
        *self.ticket.get_or_insert_with(|| {
            state.tickets += 1;
            state.tickets - 1
        })
    }

    fn advance(
        &mut self,
        venue: &Venue,
        call: &Call,
        lists: Lists,
        lane: &mut Lane,
        lingering: Option<&Engine>,
    ) -> Step {
        // SAFETY: the lane is locked, and nothing below comes back to the venue.
        let state = unsafe { venue.state() };
        let ticket = self.ticket(state);
        let step = self
            .proceed(venue, state, call, lists, lane, lingering)
            .unwrap_or_else(|error| Step::Done(Err(error)));
        if matches!(step, Step::Done(_)) {
            pass_turn(state, ticket);
        }
        step
    }

    #[inline(always)]
    fn proceed(
        &mut self,
        venue: &Venue,
        state: &mut State,
        call: &Call,
        lists: Lists,
        lane: &mut Lane,
        lingering: Option<&Engine>,
    ) -> Result<Step> {
        let ticket = self.ticket(state);
        let (site, tag) = (&venue.site, venue.tag(ticket));
        if self.node.is_none() && state.turn == ticket {
            self.node = settle_node(venue, state, call.shape.operation, tag, lane)?;
        }
        let Some(node) = self.node else { return Ok(Step::Idle) };
        let mut moved = false;
        loop {
            let plan = match &mut self.plan {
                Some(plan) => plan,
                none => {
                    let mut plan = state.take_plan(site, &segment(&call.shape, self.shift), lists, node);
                    self.scratch = lend_scratch(&mut plan)?.expose_provenance();
                    if node == Reach::Messages {
                        pass_turn(state, ticket);
                    }
                    moved = true;
                    none.insert(plan)
                }
            };
            let start = self.cursor.step;
            let mut executor = Executor {
                lane,
                boards: if let Seating::Seated(seat) = &mut state.seating { seat.boards() } else { None },
                call,
                lists: &lists,
                shift: self.shift,
                scratch: std::ptr::with_exposed_provenance_mut(self.scratch),
                context: site.context,
                tag,
                rank: site.rank,
                requests: &mut plan.requests,
                cursor: &mut self.cursor,
                crowded: site.crowded,
                lingering,
            };
            match executor.run(&plan.schedule) {
                Pause::Stuck => {
                    return Ok(if moved || self.cursor.step > start { Step::Moved } else { Step::Idle });
                }
                Pause::User(buffers) => {
                    self.for_user = Some(buffers);
                    return Ok(Step::NeedsUser);
                }
                Pause::Finished => {}
            }
            if let Some(boards) = executor.boards {
                boards.pass(plan.schedule.rounds);
            }
            return_scratch(plan);
            state.keep_plan(self.plan.take().expect("it has just run"));
            let len = call.shape.input.max(call.shape.output);
            if len <= SEGMENT
                || !call.shape.operation.divides()
                || len - self.shift <= segment_len(&call.shape)
            {
                return Ok(Step::Done(self.cursor.error.take().map_or(Ok(()), Err)));
            }
            (self.shift, self.cursor.step) = (self.shift + segment_len(&call.shape), 0);
        }
    }

    fn call_user(&mut self, call: &Call) {
        if let (Some(buffers), Some(reducer)) = (self.for_user.take(), &call.reducer) {
            let [left, right, out] = &*buffers;
            self.cursor.error = self.cursor.error.take().or(reducer.apply(left, right, out).err());
            self.cursor.step += 1;
        }
    }
}

#[inline]
fn pass_turn(state: &mut State, ticket: u64) {
    state.turn = state.turn.max(ticket + 1);
}

/// Says how this call reaches the ranks of its node, or `None` while they are still finding out.
#[inline]
fn settle_node(
    venue: &Venue,
    state: &mut State,
    operation: Operation,
    tag: i32,
    lane: &mut Lane,
) -> Result<Option<Reach>> {
    match &state.seating {
        Seating::Seated(seat) => Ok(Some(seat.reach)),
        Seating::Refused => Ok(Some(Reach::Messages)),
        Seating::Unasked | Seating::Meeting(_) => meet(venue, state, operation, tag, lane),
    }
}

#[cold]
fn meet(
    venue: &Venue,
    state: &mut State,
    operation: Operation,
    tag: i32,
    lane: &mut Lane,
) -> Result<Option<Reach>> {
    match &mut state.seating {
        Seating::Unasked if venue.site.layout.node.size() == 1 => state.seating = Seating::Refused,
        // A reduction cannot wait: its first call must add in the same order as its later ones.
        Seating::Unasked if state.missed < PATIENCE && !operation.reduces() => {
            state.missed += 1;
            return Ok(Some(Reach::Messages));
        }
        Seating::Meeting(meeting) => match meeting.advance(&venue.site, tag, lane)? {
            Some(outcome) => state.seating = outcome,
            None => return Ok(None),
        },
        _ => state.seating = Seating::Meeting(Box::new(Meeting::new(venue, lane))),
    }
    settle_node(venue, state, operation, tag, lane)
}

fn segment_len(shape: &Shape) -> usize {
    (SEGMENT / shape.unit).max(1) * shape.unit
}

/// The shape of the pass that starts `shift` bytes into the call's vector.
#[inline]
fn segment(shape: &Shape, shift: usize) -> Shape {
    if shape.input.max(shape.output) <= SEGMENT || !shape.operation.divides() {
        return *shape;
    }
    let part = |len: usize| len.saturating_sub(shift).min(segment_len(shape));
    Shape { input: part(shape.input), output: part(shape.output), ..*shape }
}

#[inline]
fn lend_scratch(plan: &mut Plan) -> Result<*mut u8> {
    if plan.schedule.scratch > PLAN_SCRATCH {
        plan.scratch = SPARE.take();
    }
    grow(&mut plan.scratch, plan.schedule.scratch)
}

#[inline]
fn return_scratch(plan: &mut Plan) {
    if plan.schedule.scratch > PLAN_SCRATCH {
        let scratch = std::mem::take(&mut plan.scratch);
        if size_of_val(&scratch[..]) <= SPARE_SCRATCH {
            SPARE.set(scratch);
        }
    }
}
