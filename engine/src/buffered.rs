//! The room that a program gives to buffered sends, and waiting for them to leave.

use std::sync::Arc;

use crate::{Engine, Lane, Mode, Request, Result, Step, Task};

impl Lane {
    fn holds_buffered(&mut self, send: Request) -> bool {
        let requests = &mut self.protocol.requests;
        requests.find(send).is_some_and(|slot| slot.has_extra)
            && requests.peek_extra(send.index()).spare.is_some()
            && requests.transit(send.index()).mode == Mode::Buffered
    }

    /// Each buffered send that has yet to leave, with its context.
    fn buffered_sends(&mut self) -> Vec<(Request, u64)> {
        let slots = if self.protocol.buffered == 0 { 0 } else { self.protocol.requests.slots.len() };
        let held = |index| {
            let send = self.protocol.requests.handle(index);
            self.holds_buffered(send).then(|| (send, self.protocol.requests.slot(index).envelope.context))
        };
        (1..slots as u32).filter_map(held).collect()
    }
}

impl Engine {
    /// Gives buffered sends `room` more bytes, in each lane.
    pub fn attach(&self, room: usize) {
        self.lanes().for_each(|engine| engine.lock().protocol.buffer_room += room);
    }

    /// Takes back the room that one [`Engine::attach`] gave.
    pub fn detach(&self, room: usize) {
        self.lanes().for_each(|engine| engine.lock().protocol.buffer_room -= room);
    }

    /// Waits for all buffered sends to leave.
    pub fn flush_buffered(&self) {
        self.lanes().for_each(|engine| engine.wait_until(|lane| (lane.protocol.buffered == 0).then_some(())));
    }

    /// A request that completes once the buffered sends made so far in the `chosen` contexts have left.
    pub fn start_flush(self: &Arc<Self>, mut chosen: impl FnMut(u64) -> bool) -> Result<Request> {
        let request = self.lock().open_request()?;
        let whole = Arc::new(Whole { engine: self.clone(), request });
        for engine in self.lanes() {
            let mut sends = engine.lock().buffered_sends();
            sends.retain(|&(_, context)| chosen(context));
            if !sends.is_empty() {
                let mut lane = engine.lock();
                let part = lane.spawn(0, Box::new(Flush { sends, whole: Some(whole.clone()) }))?;
                lane.free(part)?;
            }
        }
        Ok(request)
    }
}

/// Completes a flush's request when the last lane lets go of it.
struct Whole {
    engine: Arc<Engine>,
    request: Request,
}

impl Drop for Whole {
    fn drop(&mut self) {
        self.engine.lock().close_request(self.request);
    }
}

/// One lane's part of a flush.
struct Flush {
    sends: Vec<(Request, u64)>,
    whole: Option<Arc<Whole>>,
}

impl Task for Flush {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        while self.sends.pop_if(|(send, _)| !lane.holds_buffered(*send)).is_some() {}
        match (&self.sends[..], &self.whole) {
            ([], None) => Step::Done(Ok(())),
            // Letting go may take a lock, so it waits until none is held.
            ([], Some(_)) => Step::NeedsUser,
            _ => Step::Idle,
        }
    }

    fn call_user(&mut self) {
        self.whole = None;
    }
}
