//! What a series of collectives keeps between calls: its turn, its schedules and its boards.

use std::cell::UnsafeCell;
use std::sync::{Arc, Mutex};

use super::algorithm;
use super::board::Boards;
use super::brief::{Addresses, Brief};
use super::call::{Call, Lists};
use super::meeting::{Meeting, Pool, Seat};
use super::op::Line;
use super::planner::Planner;
use super::run::PLAN_SCRATCH;
use super::schedule::Schedule;
use super::shape::{Lengths, Root, Shape};
use super::table::Table;
use super::team::{Layout, Neighbours, Reach};
use crate::{Ranks, Request, Result};

/// How many schedules a venue keeps.
const PLANS: usize = 64;

/// A communicator's blocking calls take this many tags, its nonblocking calls the next as many, and its
/// persistent requests the rest.
const TAGS: u32 = 1 << 29;
const PERSISTENT_TAGS: u32 = 2 * TAGS;

/// What all of a process's communicators share.
#[derive(Default)]
pub struct Commons {
    pub(super) table: Table,
    pub(super) pool: Mutex<Pool>,
}

impl Commons {
    /// Reads the settings. `announces` is set in the one process that prints for the job.
    pub fn from_environment(announces: bool) -> Result<Self> {
        let table = Table::parse(&weft_settings::COLLECTIVES.get().unwrap_or_default())?;
        if announces && weft_settings::DEBUG.get() >= 2 {
            eprint!("{table}");
        }
        Ok(Self { table, pool: Mutex::default() })
    }
}

/// The part of a communicator that collectives need.
#[derive(Clone)]
pub struct Site {
    pub commons: Arc<Commons>,
    pub context: u64,
    /// This process's world rank.
    pub rank: u32,
    pub layout: Arc<Layout>,
    pub remote: Option<Ranks>,
    pub neighbours: Neighbours,
    /// Whether this process has to share its core.
    pub crowded: bool,
}

/// A series of collectives that all ranks start in one order: a communicator's blocking calls, its
/// nonblocking ones, or the starts of one persistent request.
pub struct Venue {
    pub site: Site,
    /// Without one, each call has a tag of its own.
    fixed_tag: Option<u32>,
    first_tag: u32,
    state: UnsafeCell<State>,
}

// SAFETY: the state is reached only under the lane's lock.
unsafe impl Sync for Venue {}

#[derive(Default)]
pub(super) struct State {
    /// Calls that use the boards run one at a time, in the order of their tickets.
    pub tickets: u64,
    pub turn: u64,
    pub seating: Seating,
    /// Calls so far that boards would have served.
    pub missed: u32,
    persistent_requests: u32,
    plans: Vec<Option<Box<Plan>>>,
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one, and every call reads it")]
pub(super) enum Seating {
    #[default]
    Unasked,
    Meeting(Box<Meeting>),
    Seated(Seat),
    Refused,
}

/// A schedule, what it was written for, and the memory that running it takes.
pub(super) struct Plan {
    shape: Shape,
    pub node: Reach,
    lengths: Lengths,
    pub schedule: Schedule,
    is_repeated: bool,
    /// Compiled when the plan is first repeated.
    pub brief: Option<Brief>,
    pub requests: Vec<Request>,
    pub scratch: Vec<Line>,
}

impl Venue {
    pub fn new(site: Site) -> Self {
        Self { site, fixed_tag: None, first_tag: 0, state: UnsafeCell::default() }
    }

    /// MPICH lets ranks differ in how their nonblocking calls fall among their blocking ones, and programs do.
    pub fn for_nonblocking_calls(site: Site) -> Self {
        Self { first_tag: TAGS, ..Self::new(site) }
    }

    /// A series that uses no boards.
    pub fn with_one_tag(site: Site, tag: u32) -> Self {
        let state = State { seating: Seating::Refused, ..State::default() };
        Self { site, fixed_tag: Some(tag), first_tag: 0, state: UnsafeCell::new(state) }
    }

    /// # Safety
    /// The caller holds the lane's lock, and drops the result before it lets go or calls this again.
    #[expect(clippy::mut_from_ref, reason = "the lane's lock guards it")]
    #[inline]
    pub(super) unsafe fn state(&self) -> &mut State {
        // SAFETY: promised by the caller.
        unsafe { &mut *self.state.get() }
    }

    /// Persistent requests may start in any order, so each is a series of its own.
    pub(super) fn for_persistent_request(&self, state: &mut State) -> Self {
        state.persistent_requests = state.persistent_requests.wrapping_add(1);
        let fixed_tag = Some(PERSISTENT_TAGS + state.persistent_requests % PERSISTENT_TAGS);
        Self { site: self.site.clone(), fixed_tag, first_tag: 0, state: UnsafeCell::default() }
    }

    pub(super) fn is_persistent(&self) -> bool {
        self.fixed_tag.is_some()
    }

    #[inline]
    pub(super) fn tag(&self, ticket: u64) -> i32 {
        self.fixed_tag.unwrap_or(self.first_tag + ticket as u32 % TAGS) as i32
    }
}

impl State {
    /// The boards and the plan for a call, if no other call is using the first and the second is at hand.
    #[inline(always)]
    pub fn ready_plan(
        &mut self,
        call: &Call,
        lists: &Lists,
        at: &mut Addresses,
    ) -> Option<(&mut Boards, &Plan)> {
        let Seating::Seated(seat) = &mut self.seating else { return None };
        let plan = self.plans.get_mut(place_of(&call.shape))?.as_deref_mut()?;
        let Lengths { inputs, outputs, shares } = &plan.lengths;
        (self.turn == self.tickets && plan.shape == call.shape && lists.shares.iter().eq(shares))
            .then_some(())?;
        let pieces = [(lists.inputs, &inputs[..]), (lists.outputs, &outputs[..])];
        at.fill([&call.input, &call.output], pieces, plan.scratch.as_mut_ptr().cast())?;
        Some((seat.boards()?, plan))
    }

    /// Lends the plan for a call, writing it only if it is not the last one kept in its place.
    #[inline]
    pub fn take_plan(&mut self, site: &Site, shape: &Shape, lists: Lists, node: Reach) -> Box<Plan> {
        match self.plans.get_mut(place_of(shape)).and_then(Option::take) {
            Some(mut plan) if plan.shape == *shape && plan.node == node && lists.have(&plan.lengths) => {
                if !std::mem::replace(&mut plan.is_repeated, true) && node.has_boards() {
                    plan.brief = Brief::compile(&plan.schedule, shape.unit)
                        .filter(|_| plan.schedule.scratch <= PLAN_SCRATCH);
                }
                plan
            }
            stale => write_plan(stale, site, shape, lists, node),
        }
    }

    #[inline]
    pub fn keep_plan(&mut self, plan: Box<Plan>) {
        if self.plans.is_empty() {
            self.plans.resize_with(PLANS, || None);
        }
        let place = place_of(&plan.shape);
        self.plans[place] = Some(plan);
    }
}

/// Calls that differ only in their root get neighbouring places, so that a moving root evicts nothing.
#[inline]
fn place_of(shape: &Shape) -> usize {
    let root = if let Root::Rank(root) = shape.root { root as usize } else { 0 };
    let key = (shape.input.max(shape.output) as u64) << 5 | shape.operation as u64;
    ((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize + root) % PLANS
}

#[inline(never)]
fn write_plan(stale: Option<Box<Plan>>, site: &Site, shape: &Shape, lists: Lists, node: Reach) -> Box<Plan> {
    let mut plan = stale.unwrap_or_else(|| {
        let (lengths, schedule, requests, scratch) = Default::default();
        Box::new(Plan {
            shape: *shape,
            node,
            lengths,
            schedule,
            is_repeated: false,
            brief: None,
            requests,
            scratch,
        })
    });
    (plan.shape, plan.node, plan.is_repeated, plan.brief) = (*shape, node, false, None);
    lists.measure(&mut plan.lengths);
    let planner = Planner::new(&mut plan.schedule, &site.commons.table, &site.layout, node);
    algorithm::plan(planner, shape, &plan.lengths, site.remote.as_ref(), &site.neighbours);
    plan
}
