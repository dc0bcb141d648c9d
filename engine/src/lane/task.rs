//! Operations made of several steps, which advance whenever the lane does.

use super::Lane;
use crate::request::State;
use crate::{Buffer, Envelope, Request, Result, Status};

pub enum Step {
    Idle,
    Moved,
    /// The next step is user code: see [`Task::call_user`].
    NeedsUser,
    Done(Result<()>),
}

pub trait Task: Send {
    /// Does what can be done now, on any thread and under the lane's lock.
    fn advance(&mut self, lane: &mut Lane) -> Step;

    /// Runs user code, on one of the program's threads and with no lock held.
    fn call_user(&mut self) {}

    /// What the task's request reports once it is done.
    fn status(&mut self) -> Status {
        Status::EMPTY
    }
}

pub(crate) struct Running {
    index: u32,
    pub task: Box<dyn Task>,
}

impl Lane {
    /// Starts a task. Its errors are reported as belonging to `context`.
    pub fn spawn(&mut self, context: u64, task: Box<dyn Task>) -> Result<Request> {
        let envelope = Envelope { context, source: 0, tag: 0 };
        let request = self.protocol.requests.create(State::Task, envelope, Buffer::EMPTY)?;
        self.step(Running { index: request.index(), task });
        Ok(request)
    }

    /// Advances a task, and files it by what it needs next. Returns whether it moved.
    pub(crate) fn step(&mut self, mut running: Running) -> bool {
        let step = running.task.advance(self);
        let moved = !matches!(step, Step::Idle);
        match step {
            Step::Idle | Step::Moved => self.tasks.push_back(running),
            Step::NeedsUser => self.callbacks.push_back(running),
            Step::Done(outcome) => {
                let status = outcome.map_or_else(Status::failed, |()| running.task.status());
                self.protocol.requests.complete_with(running.index, status);
            }
        }
        self.news |= moved;
        moved
    }

    pub(super) fn advance_tasks(&mut self) -> bool {
        let mut moved = false;
        for _ in 0..self.tasks.len() {
            if let Some(running) = self.tasks.pop_front() {
                moved |= self.step(running);
            }
        }
        moved
    }
}
