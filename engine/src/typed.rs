//! Messages from and to Rust slices, with no `unsafe` for the caller.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use weft_datatype::Basic;

use crate::runtime::forget_waker;
use crate::{Buffer, Channel, Engine, Mode, Request, Result, Status};

/// An element type that is one of MPI's predefined types, and for which any bytes are a value.
pub trait Plain: bytemuck::Pod + Send {
    const BASIC: Basic;
}

macro_rules! plain {
    ($($element:ty => $basic:ident),+) => {
        $(impl Plain for $element {
            const BASIC: Basic = Basic::$basic;
        })+
    };
}

plain!(u8 => Uint8, u16 => Uint16, u32 => Uint32, u64 => Uint64, f32 => Float);
plain!(i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64, f64 => Double);

impl Buffer {
    /// # Safety
    /// The slice stays borrowed until the send completes.
    #[inline(always)]
    pub(crate) unsafe fn reading<T: Plain>(data: &[T]) -> Self {
        // SAFETY: promised by the caller.
        unsafe { Self::bytes(data.as_ptr().cast(), size_of_val(data)) }
    }

    /// # Safety
    /// The slice stays borrowed until the receive completes.
    #[inline(always)]
    pub(crate) unsafe fn writing<T: Plain>(data: &mut [T]) -> Self {
        // SAFETY: promised by the caller.
        unsafe { Self::bytes(data.as_mut_ptr().cast(), size_of_val(data)) }
    }
}

/// An operation that owns its data until it is waited for or awaited. Dropping it waits too, and forgetting it
/// leaks the data, so the engine never touches freed memory.
#[must_use]
pub struct Pending<'a, T> {
    engine: &'a Arc<Engine>,
    request: Option<Request>,
    /// Whether a waker may be registered for it.
    is_awaited: bool,
    data: Vec<T>,
}

impl<T: Plain> Pending<'_, T> {
    /// Makes progress, and says whether [`Pending::wait`] would return at once.
    pub fn is_done(&self) -> bool {
        self.request.is_none_or(|request| self.engine.peek(request).is_some())
    }

    /// Asks for the operation to be cancelled; the status says whether it was.
    pub fn cancel(&self) -> Result<()> {
        self.request.map_or(Ok(()), |request| self.engine.cancel(request))
    }

    /// Gives the data back. For a receive, the status says how much of it was filled.
    pub fn wait(mut self) -> Result<(Vec<T>, Status)> {
        let status = self.take_request().map_or(Status::EMPTY, |request| self.engine.wait(request));
        Ok((std::mem::take(&mut self.data), status.ok()?))
    }
}

impl<T: Unpin> Future for Pending<'_, T> {
    type Output = Result<(Vec<T>, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let request = self.request.expect("a future is not polled after its end");
        self.is_awaited = true;
        let status = ready!(self.engine.poll_request(request, context))?;
        self.request = None;
        Poll::Ready(status.ok().map(|status| (std::mem::take(&mut self.data), status)))
    }
}

impl<T> Pending<'_, T> {
    fn take_request(&mut self) -> Option<Request> {
        self.request.filter(|_| self.is_awaited).into_iter().for_each(forget_waker);
        self.request.take()
    }
}

impl<T> Drop for Pending<'_, T> {
    fn drop(&mut self) {
        if let Some(request) = self.take_request() {
            // Nobody is left to read a receive, and it may never be matched.
            self.engine.lock().abandon_receive(request);
            self.engine.wait(request);
        }
    }
}

impl Channel {
    #[inline]
    pub fn send_slice<T: Plain>(&self, data: &[T], dest: i32, tag: i32) -> Result<()> {
        // SAFETY: the send is complete when this returns.
        self.send(unsafe { Buffer::reading(data) }, dest, tag, Mode::Standard)
    }

    #[inline]
    pub fn recv_slice<T: Plain>(&self, data: &mut [T], source: i32, tag: i32) -> Result<Status> {
        // SAFETY: the receive is complete when this returns.
        self.recv(unsafe { Buffer::writing(data) }, source, tag)?.ok()
    }

    /// Receives a message of any length.
    pub fn recv_vec<T: Plain>(&self, source: i32, tag: i32) -> Result<(Vec<T>, Status)> {
        let (message, status) = self.mprobe(source, tag)?;
        let mut data = vec![T::zeroed(); status.bytes / size_of::<T>()];
        // SAFETY: the receive is complete before the vector is used or dropped.
        let request = self.engine().imrecv(message, unsafe { Buffer::writing(&mut data) })?;
        let status = self.engine().wait(request).ok()?;
        Ok((data, status))
    }

    pub fn isend_vec<T: Plain>(
        &self,
        data: Vec<T>,
        dest: i32,
        tag: i32,
        mode: Mode,
    ) -> Result<Pending<'_, T>> {
        // SAFETY: the vector's memory stays put inside `Pending` until the send completes.
        let request = self.isend(unsafe { Buffer::reading(&data) }, dest, tag, mode)?;
        Ok(Pending { engine: self.engine(), request: Some(request), is_awaited: false, data })
    }

    pub fn irecv_vec<T: Plain>(&self, mut data: Vec<T>, source: i32, tag: i32) -> Result<Pending<'_, T>> {
        // SAFETY: the vector's memory stays put inside `Pending` until the receive completes.
        let request = self.irecv(unsafe { Buffer::writing(&mut data) }, source, tag)?;
        Ok(Pending { engine: self.engine(), request: Some(request), is_awaited: false, data })
    }
}
