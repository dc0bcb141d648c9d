//! Generalised requests: the program does the work, and its callbacks supply the status.

use crate::argument::Arg;
use crate::attribute::Language;
use crate::failure::{Failure, Outcome, lock};
use crate::status::Statuses;
use crate::{Abi, Calls, requests, runtime};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::transmute;
use std::sync::Mutex;
use weft::Class;

/// The addresses of a program's functions, each as the standard declares it in `language`.
#[derive(Clone, Copy)]
pub struct Functions {
    pub(crate) language: Language,
    pub(crate) query: usize,
    pub(crate) free: usize,
    pub(crate) cancel: usize,
}

#[derive(Clone, Copy)]
struct Generalised {
    functions: Functions,
    state: usize,
    /// The address of the Fortran variable that `state` came from.
    variable: usize,
    complete: bool,
    freed: bool,
}

static REQUESTS: Mutex<BTreeMap<i32, Generalised>> = Mutex::new(BTreeMap::new());

impl Generalised {
    /// Changes a request, and returns what it was. One that is both complete and freed is forgotten.
    fn change(handle: Arg<i32>, change: impl FnOnce(&mut Self)) -> Outcome<Self> {
        let mut all = lock(&REQUESTS);
        let unknown = || handle.refuse_handle(Class::Request, "no generalised request has that handle");
        let request = all.get_mut(&handle.value).ok_or_else(unknown)?;
        let before = *request;
        change(request);
        if request.complete && request.freed {
            all.remove(&handle.value);
        }
        Ok(before)
    }

    /// Runs a Fortran callback on the state. Other libraries pass the program's own variable, which may have changed
    /// or gone by now; so it is touched only if the callback assigns to the state.
    fn in_fortran(&mut self, callback: impl FnOnce(&mut usize)) {
        let mut state = self.state;
        callback(&mut state);
        if state != self.state {
            // SAFETY: a program whose callback assigns to its argument keeps that variable alive.
            unsafe { std::ptr::with_exposed_provenance_mut::<usize>(self.variable).write(state) };
            lock(&REQUESTS)
                .values_mut()
                .filter(|it| it.variable == self.variable)
                .for_each(|it| it.state = state);
            self.state = state;
        }
    }

    fn query(&mut self, status: *mut u8) -> Outcome {
        let (function, mut code) = (self.functions.query, 0);
        // SAFETY: see `Functions`.
        unsafe {
            match self.functions.language {
                Language::C => {
                    code = transmute::<usize, extern "C" fn(usize, *mut u8) -> c_int>(function)(
                        self.state, status,
                    )
                }
                _ => self.in_fortran(|state| {
                    transmute::<usize, extern "C" fn(&mut usize, *mut u8, &mut c_int)>(function)(
                        state, status, &mut code,
                    )
                }),
            }
        }
        Failure::of_callback("a generalised request's query function", code)
    }

    fn free(mut self) -> Outcome {
        let (function, mut code) = (self.functions.free, 0);
        // SAFETY: see `Functions`.
        unsafe {
            match self.functions.language {
                Language::C => code = transmute::<usize, extern "C" fn(usize) -> c_int>(function)(self.state),
                _ => self.in_fortran(|state| {
                    transmute::<usize, extern "C" fn(&mut usize, &mut c_int)>(function)(state, &mut code)
                }),
            }
        }
        Failure::of_callback("a generalised request's free function", code)
    }

    fn cancel(mut self) -> Outcome {
        let (function, complete, mut code) = (self.functions.cancel, self.complete.into(), 0);
        // SAFETY: see `Functions`.
        unsafe {
            match self.functions.language {
                Language::C => {
                    code = transmute::<usize, extern "C" fn(usize, c_int) -> c_int>(function)(
                        self.state, complete,
                    )
                }
                _ => self.in_fortran(|state| {
                    transmute::<usize, extern "C" fn(&mut usize, &c_int, &mut c_int)>(function)(
                        state, &complete, &mut code,
                    )
                }),
            }
        }
        Failure::of_callback("a generalised request's cancel function", code)
    }
}

/// Asks a complete request for its status, then frees it if the engine has `reaped` it. No lock may be held.
#[cold]
#[inline(never)]
pub(crate) fn conclude<A: Abi>(
    handle: Arg<i32>,
    reaped: bool,
    statuses: &Statuses<A>,
    place: usize,
) -> Outcome {
    let mut request = Generalised::change(handle, |request| request.freed = reaped)?;
    let queried = statuses.filled_by(place, |status| request.query((&raw mut *status).cast()));
    queried.and(if reaped { request.free() } else { Ok(()) })
}

#[cold]
pub(crate) fn cancel(handle: Arg<i32>) -> Outcome {
    Generalised::change(handle, |_| ())?.cancel()
}

#[cold]
pub(crate) fn free(handle: Arg<i32>) -> Outcome {
    let request = Generalised::change(handle, |request| request.freed = true)?;
    if request.complete { request.free() } else { Ok(()) }
}

impl<A: Abi> Calls<A> {
    pub fn grequest_start(functions: Functions, given: usize) -> Outcome<i32> {
        let (state, variable) = match functions.language {
            Language::C => (given, 0),
            // SAFETY: Fortran's wrapper passes its argument's address.
            _ => (unsafe { *std::ptr::with_exposed_provenance(given) }, given),
        };
        let handle = requests::generalised_handle(runtime::engine()?.lock().open_request()?);
        lock(&REQUESTS)
            .insert(handle, Generalised { functions, state, variable, complete: false, freed: false });
        Ok(handle)
    }

    pub fn grequest_complete(handle: Arg<i32>) -> Outcome {
        let request = Generalised::change(handle, |request| request.complete = true)?;
        if request.complete {
            return Err(handle.refuse_handle(Class::Request, "that request is complete already"));
        }
        runtime::engine()?.lock().close_request(requests::get::<A>(handle)?);
        if request.freed { request.free() } else { Ok(()) }
    }
}
