//! A caller's requests, which the engine completes in place.

use crate::abi::Abi;
use crate::argument::{Arg, Handles, Numbers};
use crate::calls::generalised;
use crate::failure::{Failure, Outcome};
use crate::registry::{handle_of, key_of, refuse};
use crate::status::Statuses;
use weft::handle::KEY_BITS;
use weft::{Class, Error, Request, RequestList, Status};

/// Requests and messages need more bits than other objects, and have a range that no ABI uses.
const FIRST_HANDLE: u32 = 0b101 << Request::BITS;
/// A generalised request is a request of the first lane's too.
const GENERALISED_TAG: u32 = 13;

#[inline(always)]
pub(crate) fn handle(request: Request) -> i32 {
    handle_from_bits(request.to_bits())
}

#[inline(always)]
pub(crate) fn handle_from_bits(bits: u32) -> i32 {
    (FIRST_HANDLE | bits) as i32
}

#[inline(always)]
pub(crate) fn bits_of(handle: i32) -> Option<u32> {
    Some(handle as u32 ^ FIRST_HANDLE).filter(|bits| bits >> Request::BITS == 0)
}

pub(crate) fn generalised_handle(request: Request) -> i32 {
    handle_of(GENERALISED_TAG, request.to_bits())
}

#[inline(always)]
pub(crate) fn is_generalised(handle: i32) -> bool {
    key_of(GENERALISED_TAG, handle) >> KEY_BITS == 0
}

/// The engine has yet to say whether it is live.
#[inline(always)]
pub(crate) fn find(handle: i32) -> Option<Request> {
    let generalised = || is_generalised(handle).then(|| key_of(GENERALISED_TAG, handle));
    bits_of(handle).or_else(generalised).map(Request::from_bits)
}

#[inline(always)]
pub(crate) fn get<A: Abi>(handle: Arg<i32>) -> Outcome<Request> {
    find(handle.value).ok_or_else(|| refuse(handle, A::REQUEST_NULL, Class::Request, "request"))
}

/// The failure of an operation on `handle`. If the handle itself is at fault, the text gives it.
#[cold]
#[inline(never)]
pub(crate) fn blame(handle: Arg<i32>, error: Error, context: Option<u64>) -> Failure {
    match error.class() {
        Class::Request => handle.refuse_handle(Class::Request, error),
        _ => Failure::of_request(error, context),
    }
}

/// An array of requests. It is not null, unless it is empty.
pub struct Requests<A: Abi> {
    pub(crate) handles: Handles<A>,
    pub(crate) count: usize,
}

/// Where the status of a request goes.
pub(crate) trait Filing {
    /// The place for the status of request `index`, which is the `finished`th to finish.
    fn place(&self, index: usize, finished: usize) -> usize;
}

/// Each request has its own status.
pub(crate) struct ByIndex;

impl Filing for ByIndex {
    #[inline(always)]
    fn place(&self, index: usize, _: usize) -> usize {
        index
    }
}

/// Statuses are in the order of finishing, and this array says whose each is.
impl Filing for Numbers {
    #[inline(always)]
    fn place(&self, index: usize, finished: usize) -> usize {
        self.set(finished, index as i64);
        finished
    }
}

/// A finished request that needs more, once the lane's lock is free.
struct Noted {
    index: usize,
    place: usize,
    need: Need,
}

enum Need {
    Report(Failure),
    Callbacks { handle: Arg<i32>, reaped: bool },
}

struct Failed {
    index: usize,
    place: usize,
    failure: Failure,
}

/// One call of the Wait or Test family.
pub(crate) struct Completion<A: Abi, F> {
    pub(crate) requests: Requests<A>,
    pub(crate) statuses: Statuses<A>,
    filing: F,
    finished: usize,
    noted: Notes,
}

/// One word, which stays in a register while all is well.
type Notes = Option<Box<Vec<Noted>>>;

impl<A: Abi, F: Filing> Completion<A, F> {
    #[inline(always)]
    pub(crate) fn new(requests: Requests<A>, statuses: Statuses<A>, filing: F) -> Self {
        Completion { requests, statuses, filing, finished: 0, noted: None }
    }

    /// Files a request's status, and leaves its handle alone.
    #[inline(always)]
    pub(crate) fn record(&mut self, index: usize, status: Status, reaped: bool) {
        let place = self.filing.place(index, self.finished);
        self.finished += 1;
        self.statuses.set(place, &status);
        let handle = self.requests.handles.get(index);
        if let Some(error) = status.error {
            self.noted =
                note(self.noted.take(), index, place, failure_of(handle, index, error, status.context));
        } else if is_generalised(handle.value) {
            self.noted = note(self.noted.take(), index, place, Need::Callbacks { handle, reaped });
        } else if handle.value == A::REQUEST_NULL {
            self.statuses.set_error(place, A::SUCCESS);
        }
    }

    /// The outcome of a call with one status.
    #[inline(always)]
    pub(crate) fn outcome(self) -> Outcome {
        self.noted
            .and_then(|noted| attend_to(noted, &self.statuses).pop())
            .map_or(Ok(()), |failed| Err(failed.failure))
    }

    /// The outcome of `call`, which has filled `filled` statuses and reports failures in them.
    #[inline(always)]
    pub(crate) fn outcome_in_statuses(self, call: &'static &'static str, filled: usize) -> Outcome {
        self.noted
            .map_or(Ok(()), |noted| report(attend_to(noted, &self.statuses), self.statuses, call, filled))
    }
}

#[cold]
#[inline(never)]
fn note(noted: Notes, index: usize, place: usize, need: Need) -> Notes {
    let mut noted = noted.unwrap_or_default();
    noted.push(Noted { index, place, need });
    Some(noted)
}

#[cold]
#[inline(never)]
fn failure_of(handle: Arg<i32>, index: usize, error: Error, context: Option<u64>) -> Need {
    Need::Report(match error.class() {
        Class::Request => handle.refuse_element(
            index,
            &format_args!("{:#010x}", handle.value),
            Class::Request,
            &error.to_string(),
        ),
        _ => Failure::of_request(error, context),
    })
}

#[cold]
#[inline(never)]
#[allow(clippy::boxed_local, clippy::box_collection, reason = "the caller has only the box")]
fn attend_to<A: Abi>(noted: Box<Vec<Noted>>, statuses: &Statuses<A>) -> Vec<Failed> {
    let failed = |Noted { index, place, need }| {
        let failure = match need {
            Need::Report(failure) => failure,
            Need::Callbacks { handle, reaped } => {
                generalised::conclude(handle, reaped, statuses, place).err()?
            }
        };
        Some(Failed { index, place, failure })
    };
    noted.into_iter().filter_map(failed).collect()
}

#[cold]
#[inline(never)]
fn report<A: Abi>(mut failed: Vec<Failed>, statuses: Statuses<A>, call: &&str, filled: usize) -> Outcome {
    if failed.is_empty() {
        return Ok(());
    }
    (0..filled).for_each(|place| statuses.set_error(place, A::SUCCESS));
    for Failed { place, failure, .. } in &failed {
        statuses.set_error(*place, failure.code::<A>(call));
    }
    // A bad handle is a bad argument, not a failed request.
    Err(match failed.iter().position(|it| it.failure.class() == Class::Request) {
        Some(at) => failed.swap_remove(at).failure,
        None => {
            let first = failed.swap_remove(0);
            first.failure.in_status::<A>(first.index)
        }
    })
}

impl<A: Abi, F: Filing> RequestList for Completion<A, F> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.requests.count
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Option<Request> {
        /// The slot of `Request::SENT` never changes its generation, so the engine refuses this.
        const NEVER_LIVE: u32 = 1 << (KEY_BITS - 1);
        let handle = self.requests.handles.get(index).value;
        find(handle).or_else(|| (handle != A::REQUEST_NULL).then(|| Request::from_bits(NEVER_LIVE)))
    }

    #[inline(always)]
    fn finish(&mut self, index: usize, status: Status) {
        let survives = status.persistent || is_bad_handle(&status);
        self.record(index, status, true);
        if !survives {
            self.requests.handles.set(index, A::REQUEST_NULL);
        }
    }
}

#[inline(always)]
pub(crate) fn is_bad_handle(status: &Status) -> bool {
    status.error.as_ref().is_some_and(|error| error.class() == Class::Request)
}
