//! The commonest calls, for good arguments and no wait.
//!
//! Each either does the whole call or does nothing and returns `None`, and the ordinary body then runs.
//! What limits a stream of short messages is how many stores lie between two that miss the cache, and a
//! function with no error paths keeps its values in registers.

mod one_sided;

use crate::abi::Abi;
use crate::communicator::Communicator;
use crate::data::{ordinary_loan, plain_buffer, plain_loan};
use crate::registry::Object;
use crate::status::Statuses;
use crate::{requests, runtime};
use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use weft::{Buffer, Comm, Loan, Request};

/// With `TINY`, messages are limited to what fits in one cache line, and a node peer's call no function.
pub struct Express<A, const TINY: bool>(PhantomData<A>);

#[inline(always)]
fn ready<A: Abi>(comm: A::Handle) -> Option<&'static Comm> {
    match A::to_int(comm) {
        comm if comm == A::COMM_WORLD => runtime::express_world(),
        comm => runtime::is_express_open().then(|| Communicator::find(comm)?.if_ready())?,
    }
}

#[expect(clippy::missing_safety_doc, reason = "each asks what MPI asks of its caller")]
impl<A: Abi, const TINY: bool> Express<A, TINY> {
    /// For a call that is over when it returns, which need not keep a derived datatype alive.
    #[inline(always)]
    unsafe fn lend(base: *mut u8, count: i64, datatype: A::Handle) -> Option<ManuallyDrop<Buffer>> {
        let lend = if TINY { plain_loan::<A> } else { ordinary_loan::<A> };
        // SAFETY: the caller's promise.
        unsafe { lend(base, count, A::to_int(datatype)) }.map(Loan::as_buffer)
    }

    #[inline(always)]
    pub unsafe fn send(
        base: *mut u8,
        count: impl Into<i64>,
        datatype: A::Handle,
        dest: c_int,
        tag: c_int,
        comm: A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let data = unsafe { Self::lend(base, count.into(), datatype) }?;
        ready::<A>(comm)?.send_now::<TINY>(&data, dest, tag).then_some(())
    }

    #[inline(always)]
    pub unsafe fn isend(
        base: *mut u8,
        count: impl Into<i64>,
        datatype: A::Handle,
        dest: c_int,
        tag: c_int,
        comm: A::Handle,
        request: *mut A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            // Stored first, which frees a register. The ordinary body stores its own.
            *request.as_mut()? = A::from_int(requests::handle(Request::SENT));
            Self::send(base, count, datatype, dest, tag, comm)
        }
    }

    #[inline(always)]
    pub unsafe fn recv(
        base: *mut u8,
        count: impl Into<i64>,
        datatype: A::Handle,
        source: c_int,
        tag: c_int,
        comm: A::Handle,
        status: *mut A::Status,
    ) -> Option<()> {
        if A::STATUS_IGNORE != 0 && status.is_null() {
            return None;
        }
        // SAFETY: the caller's promise.
        let (data, status) =
            unsafe { (Self::lend(base, count.into(), datatype)?, Statuses::<A>::new(status)) };
        let tag = if tag == A::ANY_TAG { weft::ANY_TAG } else { (tag >= 0).then_some(tag)? };
        status.set(0, &ready::<A>(comm)?.recv_now::<TINY>(&data, source, tag)?);
        Some(())
    }

    #[inline(always)]
    pub unsafe fn irecv(
        base: *mut u8,
        count: impl Into<i64>,
        datatype: A::Handle,
        source: c_int,
        tag: c_int,
        comm: A::Handle,
        request: *mut A::Handle,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        let (data, request) =
            unsafe { (plain_buffer::<A>(base, count.into(), A::to_int(datatype))?, request.as_mut()?) };
        *request = A::from_int(requests::handle(ready::<A>(comm)?.irecv_now(&data, source, tag)?));
        Some(())
    }
}
