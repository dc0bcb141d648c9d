//! Takes each call to the engine's checker, when `WEFT_CHECK` is on.
//!
//! A call whose arguments cannot be decoded runs unchecked, and so fails as it always does.

mod collectives;
mod messages;
mod roles;

use self::roles::Role;
use super::{Argument, Call, FUNCTIONS};
use crate::abi::Abi;
use crate::communicator::Communicator;
use crate::datatypes::Derived;
use crate::failure::Outcome;
use crate::registry::Object;
use crate::requests::{self, Requests};
use crate::runtime;
use crate::window::Win;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use weft::diagnose::caller;
use weft::diagnose::check::{Check, ERROR_STATUS, Kind, Patience, Site, has_found_errors};
use weft::{Class, Comm, Request};

type Body<'a> = &'a mut dyn FnMut() -> c_int;

struct Checking {
    check: Check,
    /// By the number of the function.
    roles: Vec<Role>,
}

static CHECKING: OnceLock<Checking> = OnceLock::new();

/// Returns whether the checker is on.
pub(super) fn start(world: &Comm) -> bool {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    if !weft_settings::CHECK.get() {
        return false;
    }
    let name_of = |context| Communicator::with_context(context, Communicator::name).flatten();
    CHECKING.get_or_init(|| Checking {
        check: Check::start(world, name_of)
            .unwrap_or_else(|error| world.engine().abort(1, &error.to_string())),
        roles: FUNCTIONS.iter().map(Role::of).collect(),
    });
    // SAFETY: the library is never unloaded, and the argument is only a number.
    unsafe { on_exit(fail_for_errors, std::ptr::without_provenance_mut(std::process::id() as usize)) };
    true
}

extern "C" fn fail_for_errors(status: c_int, process: *mut c_void) {
    if status == 0 && has_found_errors() && process.addr() == std::process::id() as usize {
        // SAFETY: from a handler, glibc runs the remaining handlers and then ends with the new status.
        unsafe { libc::exit(ERROR_STATUS) }
    }
}

/// The rank is leaving the job.
pub(crate) fn finish(world: &Comm) -> Outcome {
    let site = || Site { call: "MPI_Finalize", address: caller::address() };
    Ok(CHECKING.get().map_or(Ok(()), |it| it.check.finish(site(), world))?)
}

/// The error of `call` on `object` is on its way to a handler.
pub(crate) fn failing(call: &str, object: i32, class: Class, text: &str) {
    if let Some(Checking { check, roles }) = running()
        && let Some(function) = FUNCTIONS.iter().find(|function| function.name == call)
    {
        let is_collective = matches!(roles[function.number], Role::Collective);
        check.failed(
            Site { call: function.name, address: caller::address() },
            object,
            class,
            text,
            is_collective,
        );
    }
}

#[inline(always)]
fn running() -> Option<&'static Checking> {
    CHECKING.get().filter(|_| runtime::if_running().is_some())
}

#[inline(always)]
pub(super) fn is_on() -> bool {
    CHECKING.get().is_some()
}

#[inline(always)]
pub(super) fn around<A: Abi>(call: &Call<A>, body: Body) -> c_int {
    let Some(Checking { check, roles }) = running() else { return body() };
    let role = roles[call.function.number];
    if matches!(role, Role::Aloof) {
        return body();
    }
    let site = Site { call: call.function.name, address: call.caller() };
    let code = match role {
        Role::Send(mode) => messages::send(check, site, call, mode),
        Role::Receive => messages::receive(check, site, call),
        Role::Transfer(shape, form) => messages::transfer(check, site, call, shape, form),
        Role::Collective => collectives::run(check, site, call, body),
        _ => Some(watch(check, site, call, role, body)),
    };
    code.unwrap_or_else(body)
}

/// A call whose own body runs.
#[inline(never)]
fn watch<A: Abi>(check: &Check, site: Site, call: &Call<A>, role: Role, body: Body) -> c_int {
    // The call may free its object, so only the handle and the context are kept.
    let (mut list, mut subject) = (None, None);
    for argument in call.arguments() {
        let mut about = |handle, comm: &Comm| {
            if matches!(role, Role::Together | Role::Fence | Role::FreeWindow) {
                check.together(site, comm);
            }
            subject = Some((handle, Some(comm.context())));
        };
        match argument {
            Argument::Requests(requests) => list = Some(requests),
            // A duplicate that is still being made must not be finished by a look at it.
            Argument::Comm(comm) if matches!(role, Role::Free) => {
                subject = Some((comm.handle, comm.if_ready().map(|comm| comm.context())));
            }
            Argument::Comm(comm) if matches!(role, Role::Together) => about(comm.handle, comm),
            Argument::Window(win) => about(win.handle, win.window.comm()),
            Argument::Datatype(place) => subject = Some((place.get().value, None)),
            Argument::Other(handle) if matches!(role, Role::Inquire) && list.is_none() => {
                let request = requests::get::<A>(handle.with(handle.value as i32)).ok();
                let awaited =
                    check.before_completion(site, Patience::Peeks, request.map(|it| (0, it)).into_iter());
                let code = body();
                check.after_completion(awaited, |_| false);
                return code;
            }
            _ => {}
        }
    }
    if let (Role::Complete(patience), Some(list)) = (role, &list) {
        let awaited = check.before_completion(site, patience, each(list));
        let code = body();
        check.after_completion(awaited, |at| list.handles.get(at).value == A::REQUEST_NULL);
        return code;
    }
    if !matches!(role, Role::Together) {
        check.enter(site);
    }
    if let (Role::FreeRequest, Some(list)) = (role, &list) {
        each(list).for_each(|(_, request)| check.forget(request));
    }
    let code = body();
    match (role, subject, &list) {
        (Role::Start, _, Some(list)) => each(list).for_each(|(_, request)| check.started(request)),
        _ if code != A::SUCCESS => {}
        (Role::Free | Role::FreeWindow, Some((handle, context)), _) => check.freed(site, handle, context),
        (Role::Fence | Role::EndEpoch, Some((handle, _)), _) => check.accessed(None, handle),
        (Role::Access, Some((handle, _)), _) => check.accessed(Some(site), handle),
        _ => {}
    }
    if code == A::SUCCESS {
        call.arguments().for_each(|argument| note_new(check, site, argument));
    }
    code
}

fn note_new<A: Abi>(check: &Check, site: Site, argument: Argument<A>) {
    match argument {
        Argument::NewRequest(place) => _ = requests::get::<A>(place.get()).map(|it| check.track(site, it)),
        Argument::NewComm(place) => {
            if let Some(comm) = Communicator::find(place.get().value) {
                check.made(site, Kind::Communicator, comm.handle, comm.if_ready().map(|comm| comm.context()));
            }
        }
        Argument::NewDatatype(place) if Derived::find(place.get().value).is_some() => {
            check.made(site, Kind::Datatype, place.get().value, None);
        }
        Argument::NewWindow(place) => {
            if let Some(win) = Win::find(place.get().value) {
                check.made(site, Kind::Window, win.handle, Some(win.window.comm().context()));
            }
        }
        _ => {}
    }
}

/// With their places in the array.
fn each<A: Abi>(list: &Requests<A>) -> impl Iterator<Item = (usize, Request)> {
    (0..list.count).filter_map(|at| Some((at, requests::find(list.handles.get(at).value)?)))
}
