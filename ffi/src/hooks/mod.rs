//! The hooks through which a tool inside the library sees every call, from C or Fortran.
//!
//! With the hooks off, a call that [`Express`](crate::Express) finishes never asks about them. With them on,
//! `Express` finds no communicator and no open window, so every call comes here.

mod call;
pub(crate) mod check;
pub(crate) mod profile;
mod trace;

use crate::abi::Abi;
pub(crate) use call::{Argument, Call};
pub use call::{FUNCTIONS, Function};
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// On until MPI starts, so that a tool sees that call too.
static ON: AtomicBool = AtomicBool::new(true);

#[inline(always)]
pub fn are_on() -> bool {
    ON.load(Relaxed)
}

/// Leaves the hooks on only if a tool wants them. MPI is starting.
pub(crate) fn settle(world: &weft::Comm) {
    ON.store(check::start(world) | profile::start(world) | trace::is_wanted(), Relaxed);
}

/// Runs `body`, which is all of the call to `FUNCTIONS[number]` and gives its error code.
///
/// # Safety
/// `words` are the call's parameters, and keep the promise that [`Take`](crate::Take) asks for.
#[inline(never)]
pub unsafe fn around<A: Abi>(number: usize, words: &[i64], body: &mut dyn FnMut() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let call = unsafe { Call::<A>::new(&FUNCTIONS[number], words) };
    if trace::is_wanted() { trace::around(&call, &mut || examine(&call, body)) } else { examine(&call, body) }
}

/// A job is checked or profiled, but never both.
#[inline(always)]
fn examine<A: Abi>(call: &Call<A>, body: &mut dyn FnMut() -> c_int) -> c_int {
    if check::is_on() { check::around(call, body) } else { profile::around(call, body) }
}
