//! `WEFT_PROFILE`: tells the engine's profiler how long each call took, and whom it waited for.

mod deeds;

use self::deeds::{About, Deeds, Peer, Role};
use super::{Argument, Call, FUNCTIONS};
use crate::abi::{Abi, RawStatus};
use crate::failure::{codes, lock};
use crate::requests::{self, Requests};
use crate::status::{SOURCE, Statuses};
use crate::{classes, runtime};
use smallvec::SmallVec;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;
use weft::diagnose::profile::Profiler;
use weft::{Class, Comm};

struct Session {
    profiler: Profiler,
    /// By the function's number.
    roles: Vec<Role>,
    /// What each request does, by its handle. The engine reuses handles, which bounds these.
    requests: [Mutex<BTreeMap<i32, Deeds>>; 16],
    threads: AtomicU32,
}

static SESSION: OnceLock<Option<Session>> = OnceLock::new();

thread_local! {
    /// A call from one of the program's callbacks is part of the call that ran it.
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
    static THREAD: u32 = session().map_or(0, |session| session.threads.fetch_add(1, Relaxed));
}

fn session() -> Option<&'static Session> {
    SESSION.get()?.as_ref()
}

/// Says whether a profile is wanted.
pub(super) fn start(world: &Comm) -> bool {
    let start = || {
        let profiler = Profiler::start(world, FUNCTIONS.iter().map(|function| function.name))?;
        let roles = FUNCTIONS.iter().map(Role::of).collect();
        Some(Session { profiler, roles, requests: Default::default(), threads: AtomicU32::new(0) })
    };
    SESSION.get_or_init(start).is_some()
}

pub(crate) fn finish() -> weft::Result<()> {
    session().map_or(Ok(()), |session| session.profiler.finish(session.threads.load(Relaxed).max(1)))
}

pub(super) fn around<A: Abi>(call: &Call<A>, body: &mut dyn FnMut() -> c_int) -> c_int {
    let Some(session) = session().filter(|_| !IS_IN_CALL.replace(true)) else { return body() };
    let code = match session.roles[call.function.number] {
        role @ (Role::WaitAll | Role::WaitSome | Role::Start) => session.on_requests(call, role, body),
        role => session.on_data(call, role, body),
    };
    IS_IN_CALL.set(false);
    code
}

fn since(start: Instant) -> u64 {
    start.elapsed().as_nanos() as u64
}

/// The source in a status that the program has not chosen to ignore.
fn source_in<A: Abi>(statuses: Option<&Statuses<A>>, at: usize) -> Option<i32> {
    let mut source = None;
    statuses?.change(at, |status| source = Some(status.envelope()[SOURCE]));
    source
}

/// Waits for the message of a wildcard receive that would not say whose it was, and returns its source.
fn peek_at_source<A: Abi>(deeds: &Deeds, about: &About<A>) -> Option<i32> {
    if !matches!(deeds.awaits, Peer::AnyOf(_)) || source_in(about.statuses.as_ref(), 0).is_some() {
        return None;
    }
    Some(about.comm.as_ref()?.probe(weft::ANY_SOURCE, about.tag?).ok()?.source)
}

impl Session {
    fn requests_near(&self, handle: i32) -> MutexGuard<'_, BTreeMap<i32, Deeds>> {
        lock(&self.requests[handle as usize % self.requests.len()])
    }

    fn on_data<A: Abi>(&self, call: &Call<A>, role: Role, body: &mut dyn FnMut() -> c_int) -> c_int {
        let (mut deeds, about) = Deeds::of(call, role);
        // The name goes with the handle.
        let last_name = about.object.filter(|_| role == Role::FreeComm).map(deeds::name_of);
        let began = Instant::now();
        let peeked = (role == Role::Receive).then(|| peek_at_source(&deeds, &about)).flatten();
        let code = body();
        let time = since(began);
        let succeeded = code == A::SUCCESS;

        let mut tally = self.profiler.tally(deeds.context.unwrap_or(THREAD.with(|&number| number.into())));
        let moves_data = succeeded && !about.is_persistent;
        tally.call(call.function.number, time, if moves_data { deeds.bytes } else { 0 });
        if let Some((comm, object)) = about.comm.as_ref().zip(about.object) {
            tally.used(comm, || last_name.unwrap_or_else(|| deeds::name_of(object)), time);
            match role {
                Role::NameComm => tally.rename(comm.context(), deeds::name_of(object)),
                Role::FreeComm if succeeded => tally.retire(comm.context()),
                _ => {}
            }
        }
        if moves_data {
            deeds.count(&mut tally);
        }
        if succeeded && about.request.is_none() {
            let source = || peeked.or_else(|| source_in(about.statuses.as_ref(), 0));
            deeds.awaits.resolve(source).into_iter().for_each(|peer| tally.waited(peer, time));
        }
        drop(tally);

        match (&about.request, &about.comm) {
            (Some(request), _) if succeeded => {
                if !about.is_persistent {
                    deeds.transfers = SmallVec::new();
                }
                let handle = request.get().value;
                self.requests_near(handle).insert(handle, deeds);
            }
            // Every rank must count the same calls, and one that finds its buffer too short has taken part.
            (None, Some(comm)) if role.is_meeting() && (succeeded || is_truncation::<A>(code)) => {
                let met = self.profiler.met(comm, time);
                met.unwrap_or_else(|error| runtime::abort(1, &format!("the profiler has failed: {error}")));
            }
            _ => {}
        }
        code
    }

    fn on_requests<A: Abi>(&self, call: &Call<A>, role: Role, body: &mut dyn FnMut() -> c_int) -> c_int {
        let (mut list, mut statuses) = (None::<Requests<A>>, None);
        for argument in call.arguments() {
            match argument {
                Argument::Requests(requests) => list = Some(requests),
                Argument::Statuses(given) => statuses = Some(given),
                _ => {}
            }
        }
        let handles = || list.iter().flat_map(|list| (0..list.count).map(|at| list.handles.get(at)));
        let before = SmallVec::<[_; 32]>::from_iter(handles().map(|handle| handle.value));
        let (began, mut bytes) = (Instant::now(), 0);
        if let Some(engine) = runtime::if_running().filter(|_| role == Role::WaitAll) {
            // One request at a time, each for as long as it outlasts those before it.
            let mut last = began;
            for handle in handles().filter(|handle| handle.value != A::REQUEST_NULL) {
                let Ok(request) = requests::get::<A>(handle) else { continue };
                if let Some(status) = engine.outwait(request) {
                    self.charge(handle.value, since(last), || Some(status.source));
                    last = Instant::now();
                }
            }
        }
        let code = body();
        let time = since(began);
        if code == A::SUCCESS && role == Role::Start {
            for &handle in &before {
                if let Some(deeds) = self.requests_near(handle).get(&handle) {
                    deeds.count(&mut self.profiler.tally(deeds.context.unwrap_or(0)));
                    bytes += deeds.bytes;
                }
            }
        } else if code == A::SUCCESS && role == Role::WaitSome {
            let finished = || before.iter().zip(handles()).filter(|(before, after)| **before != after.value);
            let share = time / finished().count().max(1) as u64;
            for (at, (&handle, _)) in finished().enumerate() {
                self.charge(handle, share, || source_in(statuses.as_ref(), at));
            }
        }
        self.profiler.tally(THREAD.with(|&number| number.into())).call(call.function.number, time, bytes);
        code
    }

    /// Puts a wait down to a request's communicator and peer.
    fn charge(&self, handle: i32, time: u64, source: impl FnOnce() -> Option<i32>) {
        if let Some(Deeds { context, awaits, .. }) = self.requests_near(handle).get(&handle) {
            let mut tally = self.profiler.tally(context.unwrap_or(0));
            context.iter().for_each(|&context| tally.prolong(context, time));
            awaits.resolve(source).into_iter().for_each(|peer| tally.waited(peer, time));
        }
    }
}

fn is_truncation<A: Abi>(code: c_int) -> bool {
    codes().class(code) == Some(classes::number::<A>(Class::Truncate))
}
