//! Waiting without blocking a thread: futures for any executor, and a descriptor for `epoll`.

use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use crate::runtime::{Bell, forget_waker};
use crate::{Class, Engine, Error, Request, Result, Status};

/// Gives a request's status. If it is dropped before, the request is left as it is.
#[must_use]
pub struct Completion<'a> {
    engine: &'a Arc<Engine>,
    request: Option<Request>,
}

impl Engine {
    /// [`Engine::wait`] as a future.
    pub fn completion(self: &Arc<Self>, request: Request) -> Completion<'_> {
        Completion { engine: self, request: Some(request) }
    }
}

impl Future for Completion<'_> {
    type Output = Result<Status>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<Status>> {
        let request = self.request.expect("a future is not polled after its end");
        let status = ready!(self.engine.poll_request(request, context))?;
        self.request = None;
        Poll::Ready(status.ok())
    }
}

impl Drop for Completion<'_> {
    fn drop(&mut self) {
        self.request.into_iter().for_each(forget_waker);
    }
}

/// A descriptor that says when to test again. Arm it, make all tests and probes, and if none succeeds wait
/// until it is readable. A process has use for only one, since arming it disarms any other.
pub struct EventDescriptor {
    engine: Arc<Engine>,
    bell: Arc<Bell>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

impl EventDescriptor {
    pub fn new(engine: &Arc<Engine>) -> Result<Self> {
        let bell = Bell::new()
            .map_err(|error| Error::new(Class::Other, format!("cannot make a descriptor: {error}")))?;
        Ok(Self { engine: engine.clone(), bell: Arc::new(bell) })
    }

    /// Makes it unreadable, until anything happens that a test or a probe could see.
    pub fn arm(&self) -> Result<()> {
        self.bell.silence();
        self.engine.wake_on_news(&Waker::from(self.bell.clone()))
    }
}

impl AsRawFd for EventDescriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.bell.descriptor()
    }
}
