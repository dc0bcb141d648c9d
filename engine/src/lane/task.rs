//! Operations made of several steps, which advance whenever the lane does.

use std::thread::ThreadId;

use super::Lane;
use crate::diagnose::hang::{Note, note};
use crate::request::{Rare, State};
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

    /// For a task whose work a thread does: that thread, or zero while none is at it.
    fn runner(&self) -> Option<libc::pthread_t> {
        None
    }

    /// What the task's request reports once it is done.
    fn status(&mut self) -> Status {
        Status::EMPTY
    }
}

pub(crate) struct Running {
    index: u32,
    pub task: Box<dyn Task>,
}

struct Errand {
    thread: ThreadId,
    work: Option<Box<dyn FnOnce() + Send>>,
}

impl Task for Errand {
    fn advance(&mut self, _: &mut Lane) -> Step {
        if self.work.is_some() { Step::NeedsUser } else { Step::Done(Ok(())) }
    }

    fn call_user(&mut self) {
        if let Some(work) = self.work.take().filter(|_| self.thread == std::thread::current().id()) {
            work();
        }
    }
}

impl Lane {
    /// Starts a task. Its errors are reported as belonging to `context`.
    pub fn spawn(&mut self, context: u64, task: Box<dyn Task>) -> Result<Request> {
        let envelope = Envelope { context, source: 0, tag: 0 };
        let request = self.protocol.requests.create(State::Task, envelope, Buffer::EMPTY)?;
        self.step(Running { index: request.index(), task });
        Ok(request)
    }

    /// Like [`Lane::spawn`], with work that brings the task's end nearer. A thread that waits for this very
    /// request does it, with no lock held, so it may block until then.
    pub(crate) fn spawn_with_errand(
        &mut self,
        context: u64,
        task: Box<dyn Task>,
        errand: impl FnOnce() + Send + 'static,
    ) -> Result<Request> {
        let request = self.spawn(context, task)?;
        self.protocol.requests.extra(request.index()).rare = Some(Box::new(Rare::Errand(Box::new(errand))));
        Ok(request)
    }

    /// Gives this thread the errand of a live request, if it has one.
    pub(super) fn take_errand(&mut self, request: Request) {
        let rare = &mut self.protocol.requests.extra(request.index()).rare;
        if let Some(Rare::Errand(work)) =
            rare.take_if(|rare| matches!(**rare, Rare::Errand(_))).map(|rare| *rare)
        {
            let errand = Errand { thread: std::thread::current().id(), work: Some(work) };
            // Without a request to spare, the task ends unaided.
            _ = self.spawn(0, Box::new(errand)).and_then(|request| self.free(request));
        }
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
        if moved {
            self.moved();
        }
        moved
    }

    pub(super) fn advance_tasks(&mut self) -> bool {
        let mut moved = false;
        for _ in 0..self.tasks.len() {
            if let Some(running) = self.tasks.pop_front() {
                note(|| Note::Inside(self.protocol.requests.handle(running.index).to_bits()));
                moved |= self.step(running);
            }
        }
        note(|| Note::Outside);
        moved
    }

    /// The threads that are at work for tasks.
    pub(crate) fn runners(&self) -> impl Iterator<Item = libc::pthread_t> {
        self.tasks.iter().filter_map(|running| running.task.runner())
    }
}
