//! Waiting for requests, testing them, and what else a program does with one.

use crate::argument::{Number, Numbers, Place};
use crate::calls::generalised;
use crate::failure::Outcome;
use crate::requests::{self, ByIndex, Completion, Filing, Requests, blame, is_bad_handle, is_generalised};
use crate::status::Statuses;
use crate::{Abi, Arg, Calls, runtime};
use weft::{Engine, Phase, Request, RequestList, Status};

impl<A: Abi> Calls<A> {
    #[inline(always)]
    pub fn wait(place: Place<A>, status: Statuses<A>) -> Outcome {
        match Self::unless_null(place.get(), &status)? {
            Some(request) => Self::reaped(&place, runtime::engine()?.wait(request), &status),
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub fn test(place: Place<A>, flag: Number, status: Statuses<A>) -> Outcome {
        flag.set(1);
        let Some(request) = Self::unless_null(place.get(), &status)? else { return Ok(()) };
        match runtime::engine()?.test(request) {
            Some(done) => return Self::reaped(&place, done, &status),
            None => flag.set(0),
        }
        Ok(())
    }

    pub fn request_get_status(handle: Arg<i32>, flag: Number, status: Statuses<A>) -> Outcome {
        flag.set(1);
        let Some(request) = Self::unless_null(handle, &status)? else { return Ok(()) };
        match runtime::engine()?.peek(request) {
            Some(done) => return Self::tell(handle, done, &status, false),
            None => flag.set(0),
        }
        Ok(())
    }

    /// A null request is complete, with an empty status.
    #[inline(always)]
    fn unless_null(handle: Arg<i32>, status: &Statuses<A>) -> Outcome<Option<Request>> {
        if handle.value == A::REQUEST_NULL {
            status.set_empty(0);
            return Ok(None);
        }
        requests::get::<A>(handle).map(Some)
    }

    #[inline(always)]
    fn reaped(place: &Place<A>, done: Status, status: &Statuses<A>) -> Outcome {
        let handle = place.get();
        if !done.persistent && !is_bad_handle(&done) {
            place.set(A::REQUEST_NULL);
        }
        Self::tell(handle, done, status, true)
    }

    #[inline(always)]
    fn tell(handle: Arg<i32>, done: Status, status: &Statuses<A>, reaped: bool) -> Outcome {
        status.set(0, &done);
        match done.error {
            Some(error) => Err(blame(handle, error, done.context)),
            None if is_generalised(handle.value) => generalised::conclude(handle, reaped, status, 0),
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub fn waitall(requests: Requests<A>, statuses: Statuses<A>) -> Outcome {
        let (count, mut all) = (requests.count, Completion::new(requests, statuses, ByIndex));
        runtime::engine()?.wait_all(&mut all);
        all.outcome_in_statuses(&"MPI_Waitall", count)
    }

    pub fn testall(requests: Requests<A>, flag: Number, statuses: Statuses<A>) -> Outcome {
        let (count, mut all) = (requests.count, Completion::new(requests, statuses, ByIndex));
        flag.set(runtime::engine()?.test_all(&mut all).into());
        all.outcome_in_statuses(&"MPI_Testall", count)
    }

    pub fn request_get_status_all(requests: Requests<A>, flag: Number, statuses: Statuses<A>) -> Outcome {
        let (count, mut all) = (requests.count, Completion::new(requests, statuses, ByIndex));
        let engine = runtime::engine()?;
        let peek = |index| all.get(index).map_or(Some(Status::EMPTY), |request| engine.peek(request));
        let done = (0..count).map(peek).collect::<Option<Vec<_>>>();
        flag.set(done.is_some().into());
        done.into_iter().flatten().enumerate().for_each(|(index, status)| all.record(index, status, false));
        all.outcome_in_statuses(&"MPI_Request_get_status_all", count)
    }

    pub fn waitany(requests: Requests<A>, index: Number, status: Statuses<A>) -> Outcome {
        Self::any(requests, index, None, status, |engine, list| Some(engine.wait_some(list, 1)))
    }

    pub fn testany(requests: Requests<A>, index: Number, flag: Number, status: Statuses<A>) -> Outcome {
        Self::any(requests, index, Some(flag), status, |engine, list| engine.test_some(list, 1))
    }

    pub fn request_get_status_any(
        requests: Requests<A>,
        index: Number,
        flag: Number,
        status: Statuses<A>,
    ) -> Outcome {
        Self::any(requests, index, Some(flag), status, |engine, list| peek_some(engine, list, 1))
    }

    pub fn waitsome(
        requests: Requests<A>,
        count: Number,
        indices: Numbers,
        statuses: Statuses<A>,
    ) -> Outcome {
        let wait = |engine: &Engine, list: &mut _| Some(engine.wait_some(list, usize::MAX));
        Self::some(&"MPI_Waitsome", requests, count, indices, statuses, wait)
    }

    pub fn testsome(
        requests: Requests<A>,
        count: Number,
        indices: Numbers,
        statuses: Statuses<A>,
    ) -> Outcome {
        let test = |engine: &Engine, list: &mut _| engine.test_some(list, usize::MAX);
        Self::some(&"MPI_Testsome", requests, count, indices, statuses, test)
    }

    pub fn request_get_status_some(
        requests: Requests<A>,
        count: Number,
        indices: Numbers,
        statuses: Statuses<A>,
    ) -> Outcome {
        let peek = |engine: &Engine, list: &mut _| peek_some(engine, list, usize::MAX);
        Self::some(&"MPI_Request_get_status_some", requests, count, indices, statuses, peek)
    }

    /// `finish` answers as `Engine::test_some` does.
    fn any(
        requests: Requests<A>,
        index: Number,
        flag: Option<Number>,
        status: Statuses<A>,
        finish: impl FnOnce(&Engine, &mut Completion<A, Numbers>) -> Option<usize>,
    ) -> Outcome {
        index.set(A::UNDEFINED.into());
        let mut one = Completion::new(requests, status, index.0);
        let finished = finish(runtime::engine()?, &mut one);
        flag.inspect(|flag| flag.set(finished.is_some().into()));
        if finished == Some(0) {
            one.statuses.set_empty(0);
        }
        one.outcome()
    }

    fn some(
        call: &'static &'static str,
        requests: Requests<A>,
        count: Number,
        indices: Numbers,
        statuses: Statuses<A>,
        finish: impl FnOnce(&Engine, &mut Completion<A, Numbers>) -> Option<usize>,
    ) -> Outcome {
        indices.expect(requests.count)?;
        let mut some = Completion::new(requests, statuses, indices);
        let finished = finish(runtime::engine()?, &mut some);
        count.set(if finished == Some(0) { A::UNDEFINED.into() } else { finished.unwrap_or(0) as i64 });
        some.outcome_in_statuses(call, finished.unwrap_or(0))
    }

    pub fn start(place: Place<A>) -> Outcome {
        Self::act(place.get(), Engine::start_request)
    }

    pub fn startall(requests: Requests<A>) -> Outcome {
        (0..requests.count)
            .try_for_each(|index| Self::act(requests.handles.get(index), Engine::start_request))
    }

    pub fn cancel(place: Place<A>) -> Outcome {
        let handle = place.get();
        if is_generalised(handle.value) {
            return generalised::cancel(handle);
        }
        Self::act(handle, Engine::cancel)
    }

    pub fn request_free(place: Place<A>) -> Outcome {
        let handle = place.get();
        Self::act(handle, Engine::free)?;
        place.set(A::REQUEST_NULL);
        if is_generalised(handle.value) { generalised::free(handle) } else { Ok(()) }
    }

    #[inline]
    fn act(handle: Arg<i32>, action: impl FnOnce(&Engine, Request) -> weft::Result<()>) -> Outcome {
        action(runtime::engine()?, requests::get::<A>(handle)?).map_err(|error| blame(handle, error, None))
    }
}

/// Like `Engine::test_some`, but the requests stay as they are.
fn peek_some<A: Abi>(engine: &Engine, list: &mut Completion<A, impl Filing>, most: usize) -> Option<usize> {
    let (mut found, mut pending) = (0, false);
    for index in 0..list.count() {
        match list.get(index).filter(|_| found < most).map(|request| engine.inspect(request)) {
            Some(Some((Phase::Done, status))) => {
                list.record(index, status, false);
                found += 1;
            }
            Some(None) => pending = true,
            _ => {}
        }
    }
    (found > 0 || !pending).then_some(found)
}
