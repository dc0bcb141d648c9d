//! Wakes event loops, which cannot sleep in a call of MPI's.
//!
//! A thread sleeps on every lane in their stead, for as long as a waker is registered. It never spins, and it
//! wakes them with no lock held.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Engine;
use super::station::{Bell, sleep_on};
use crate::{Class, Error, Phase, Request, Result, Status};

/// How long nothing must have moved before waiting senders are relieved.
const ABSORB_AFTER: Duration = Duration::from_millis(2);

struct Events {
    /// Rung by whoever changes a lane, while it is among that lane's sleepers.
    bell: Arc<Bell>,
    is_listening: bool,
    /// Rung when the thread has more to watch, or must end.
    call: Arc<Bell>,
    /// With no request, a waker is for whatever happens next.
    wakers: HashMap<Option<Request>, Waker>,
    thread: JoinHandle<()>,
}

/// Locked before any lane.
static EVENTS: Mutex<Option<Events>> = Mutex::new(None);

impl Events {
    fn start(engine: Arc<Engine>) -> io::Result<Self> {
        let (bell, call) = (Arc::new(Bell::new()?), Arc::new(Bell::new()?));
        let bells = [bell.clone(), call.clone()];
        let thread = weft_fabrics::fork::spawn_deaf("weft-events", move || engine.serve_event_loops(&bells))?;
        Ok(Self { bell, is_listening: false, call, wakers: HashMap::new(), thread })
    }

    /// Leaving a lane that has sleepers arms its fabrics, or else rings their bells.
    fn listen(&mut self, engine: &Engine, is_wanted: bool) {
        if std::mem::replace(&mut self.is_listening, is_wanted) != is_wanted {
            for mut lane in engine.lanes().map(|lane| lane.station.lock_mutex()) {
                lane.news = false;
                if is_wanted {
                    lane.sleepers.push(self.bell.clone())
                } else {
                    lane.dismiss_sleeper(&self.bell)
                }
            }
        }
    }
}

impl Engine {
    /// [`Engine::test`] for a future.
    pub(crate) fn poll_request(
        self: &Arc<Self>,
        request: Request,
        context: &mut Context,
    ) -> Poll<Result<Status>> {
        let found =
            self.test(request).map(Ok).or_else(|| match self.register(Some(request), context.waker()) {
                // It may have completed just before.
                Ok(()) => self.test(request).map(Ok),
                Err(error) => Some(Err(error)),
            });
        found.map_or(Poll::Pending, |status| Poll::Ready(status.inspect(|_| forget_waker(request))))
    }

    /// Wakes `waker` once, when next anything happens that a test or a probe could see. It may also wake it
    /// for nothing. A later call takes this one's place.
    pub(crate) fn wake_on_news(self: &Arc<Self>, waker: &Waker) -> Result<()> {
        self.register(None, waker)
    }

    fn register(self: &Arc<Self>, request: Option<Request>, waker: &Waker) -> Result<()> {
        let (waker, mut guard) = (waker.clone(), EVENTS.lock());
        let events = match &mut *guard {
            Some(events) => events,
            none => none.insert(Events::start(self.clone()).map_err(|error| {
                Error::new(Class::Other, format!("cannot start a thread for the event loop: {error}"))
            })?),
        };
        if !events.is_listening {
            events.listen(self, true);
            events.call.ring();
        }
        let replaced = events.wakers.insert(request, waker);
        // Dropping a waker may drop a future, which comes back here.
        drop(guard);
        drop(replaced);
        Ok(())
    }

    fn serve_event_loops(&self, [bell, call]: &[Arc<Bell>; 2]) {
        let (mut is_listening, mut has_senders) = (false, false);
        loop {
            let fabrics =
                self.lanes().filter(|_| is_listening).flat_map(|lane| lane.descriptors.iter().copied());
            let bells = [bell.descriptor(), call.descriptor()].into_iter();
            let began = Instant::now();
            let [is_rung, is_called] = sleep_on(bells.chain(fabrics), has_senders.then_some(ABSORB_AFTER));
            let is_stuck = has_senders && began.elapsed() >= ABSORB_AFTER;
            let mut guard = EVENTS.lock();
            let Some(events) = &mut *guard else { return };
            [(bell, is_rung), (call, is_called)].iter().filter(|it| it.1).for_each(|it| it.0.silence());
            let mut due = Vec::new();
            has_senders = false;
            for engine in self.lanes().filter(|_| events.is_listening) {
                let mut lane = engine.station.lock_mutex();
                let moved = (is_stuck && lane.protocol.absorb(usize::MAX)) | lane.progress();
                self.check_fault(&mut lane);
                has_senders |= lane.protocol.can_absorb();
                // Only a thread of the program's may run its code, as it does in any test.
                let needs_program = !lane.callbacks.is_empty();
                let is_due = |request: &Option<Request>, _: &mut Waker| match *request {
                    _ if needs_program => true,
                    Some(request) => {
                        std::ptr::eq(engine.owner(request), engine) && lane.phase(request) != Phase::Pending
                    }
                    None => moved || is_rung,
                };
                due.extend(events.wakers.extract_if(is_due).map(|(_, waker)| waker));
            }
            is_listening = !events.wakers.is_empty();
            events.listen(self, is_listening);
            has_senders &= is_listening;
            drop(guard);
            due.into_iter().for_each(Waker::wake);
        }
    }
}

/// Drops the waker of a request that nobody awaits any more.
pub(crate) fn forget_waker(request: Request) {
    let waker = EVENTS.lock().as_mut().and_then(|events| events.wakers.remove(&Some(request)));
    drop(waker);
}

pub(super) fn stop(engine: &Engine) {
    let Some(mut events) = EVENTS.lock().take() else { return };
    events.listen(engine, false);
    events.call.ring();
    _ = events.thread.join();
}
