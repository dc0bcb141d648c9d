//! The room that a program gives to buffered sends, and waiting for them to leave.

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
    /// Gives buffered sends `room` more bytes.
    pub fn attach(&self, room: usize) {
        self.lock().protocol.buffer_room += room;
    }

    /// Takes back the room that one [`Engine::attach`] gave.
    pub fn detach(&self, room: usize) {
        self.lock().protocol.buffer_room -= room;
    }

    /// Waits for all buffered sends to leave.
    pub fn flush_buffered(&self) {
        self.wait_until(|lane| (lane.protocol.buffered == 0).then_some(()));
    }

    /// A request that completes once the buffered sends made so far in the `chosen` contexts have left.
    pub fn start_flush(&self, mut chosen: impl FnMut(u64) -> bool) -> Result<Request> {
        let sends = self.lock().buffered_sends();
        let sends = sends.into_iter().filter(|&(_, context)| chosen(context)).map(|(send, _)| send).collect();
        self.lock().spawn(0, Box::new(Flush(sends)))
    }
}

struct Flush(Vec<Request>);

impl Task for Flush {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        while self.0.pop_if(|send| !lane.holds_buffered(*send)).is_some() {}
        if self.0.is_empty() { Step::Done(Ok(())) } else { Step::Idle }
    }
}
