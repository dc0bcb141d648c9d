//! A thread that carries out nonblocking accesses in order, while the program computes. It starts on first use.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::{Class, Comm, Engine, Error, Lane, Request, Result, Status, Step, Task};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Worker {
    queue: Mutex<Option<Sender<Job>>>,
    unfinished: Arc<AtomicUsize>,
}

impl Worker {
    /// `work` returns how many bytes it moved.
    pub fn start(
        &self,
        comm: &Comm,
        work: impl FnOnce() -> Result<usize> + Send + 'static,
    ) -> Result<Request> {
        let mut queue = self.queue.lock();
        let queue = match &mut *queue {
            Some(queue) => queue,
            none => {
                let (sender, jobs) = channel::<Job>();
                weft_fabrics::fork::spawn_deaf("weft-file", move || jobs.iter().for_each(|job| job()))
                    .map_err(|error| {
                        Error::new(Class::Io, format!("cannot start a thread for the file: {error}"))
                    })?;
                none.insert(sender)
            }
        };
        let (outcome, engine, unfinished) =
            (Arc::new(OnceLock::new()), comm.engine().clone(), self.unfinished.clone());
        let request = engine.lock().spawn(comm.context(), Box::new(Awaited(outcome.clone())))?;
        unfinished.fetch_add(1, Release);
        let job = move || {
            outcome.get_or_init(work);
            // Under the lock, so that a waiter sees both or has yet to be woken.
            let mut lane = engine.lock();
            unfinished.fetch_sub(1, Release);
            lane.progress();
            lane.moved();
        };
        queue.send(Box::new(job)).map_err(|_| Error::new(Class::Intern, "the file's thread has panicked"))?;
        Ok(request)
    }

    pub fn drain(&self, engine: &Engine) {
        let idle = || self.unfinished.load(Acquire) == 0;
        if !idle() {
            engine.wait_until(|_| idle().then_some(()));
        }
    }
}

struct Awaited(Arc<OnceLock<Result<usize>>>);

impl Task for Awaited {
    fn advance(&mut self, _: &mut Lane) -> Step {
        self.0.get().map_or(Step::Idle, |outcome| Step::Done(outcome.clone().map(drop)))
    }

    fn status(&mut self) -> Status {
        Status { bytes: self.0.get().and_then(|outcome| outcome.clone().ok()).unwrap_or(0), ..Status::EMPTY }
    }
}
