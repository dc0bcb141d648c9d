//! A thread that carries out nonblocking accesses in order, while the program computes. It starts on first use.
//!
//! It leaves each access alone for a moment. A program that waits at once then does the work itself, which is
//! sooner done than handed over.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Class, Comm, Engine, Error, Lane, Request, Result, Status, Step, Task};

const MOMENT: Duration = Duration::from_micros(300);

struct Job {
    number: u64,
    due: Instant,
    run: Box<dyn FnOnce() + Send>,
}

#[derive(Default, PartialEq)]
enum Thread {
    #[default]
    Absent,
    /// It looks at the queue again within a moment.
    Watching,
    Parked,
    Dismissed,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    issued: u64,
    one_is_running: bool,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    wake: Condvar,
    unfinished: AtomicUsize,
    /// The thread that runs a job just now, or zero.
    runner: AtomicU64,
}

impl Shared {
    /// Runs jobs in order while they are `wanted`, unless another thread is at it.
    fn run_while(queue: &mut MutexGuard<Queue>, wanted: impl Fn(&Job) -> bool) {
        while !queue.one_is_running && queue.jobs.front().is_some_and(&wanted) {
            let job = queue.jobs.pop_front().expect("there is a first job");
            queue.one_is_running = true;
            MutexGuard::unlocked(queue, job.run);
            queue.one_is_running = false;
        }
    }

    fn work(&self) {
        crate::diagnose::hang::enlist_helper();
        let (mut queue, mut seen) = (self.queue.lock(), 0);
        while queue.thread != Thread::Dismissed || !queue.jobs.is_empty() {
            if queue.jobs.is_empty() && std::mem::replace(&mut seen, queue.issued) == queue.issued {
                queue.thread = Thread::Parked;
                self.wake.wait(&mut queue);
            } else {
                self.wake.wait_for(&mut queue, MOMENT);
                Self::run_while(&mut queue, |job| job.due <= Instant::now());
            }
        }
    }
}

#[derive(Default)]
pub struct Worker(Arc<Shared>);

impl Worker {
    /// `work` returns how many bytes it moved.
    pub fn start(
        &self,
        comm: &Comm,
        work: impl FnOnce() -> Result<usize> + Send + 'static,
    ) -> Result<Request> {
        let mut queue = self.0.queue.lock();
        if queue.thread == Thread::Absent {
            let shared = self.0.clone();
            weft_fabrics::fork::spawn_deaf("weft-file", move || shared.work()).map_err(|error| {
                Error::new(Class::Io, format!("cannot start a thread for the file: {error}"))
            })?;
        }
        if std::mem::replace(&mut queue.thread, Thread::Watching) == Thread::Parked {
            self.0.wake.notify_one();
        }
        queue.issued += 1;
        let (number, shared) = (queue.issued, self.0.clone());
        let errand = move || Shared::run_while(&mut shared.queue.lock(), |job| job.number <= number);
        let (outcome, engine, shared) = (Arc::new(OnceLock::new()), comm.engine().clone(), self.0.clone());
        let awaited = Box::new(Awaited(outcome.clone(), shared.clone()));
        let request = engine.lock().spawn_with_errand(comm.context(), awaited, errand)?;
        shared.unfinished.fetch_add(1, Release);
        let run = Box::new(move || {
            // SAFETY: it only returns a number.
            shared.runner.store(unsafe { libc::pthread_self() }, Release);
            outcome.get_or_init(work);
            shared.runner.store(0, Release);
            // Under the lock, so that a waiter sees both or has yet to be woken.
            let mut lane = engine.lock();
            shared.unfinished.fetch_sub(1, Release);
            lane.progress();
            lane.moved();
        });
        queue.jobs.push_back(Job { number, due: Instant::now() + MOMENT, run });
        Ok(request)
    }

    pub fn drain(&self, engine: &Engine) {
        let idle = || self.0.unfinished.load(Acquire) == 0;
        if !idle() {
            Shared::run_while(&mut self.0.queue.lock(), |_| true);
            engine.wait_until(|_| idle().then_some(()));
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.queue.lock().thread = Thread::Dismissed;
        self.0.wake.notify_one();
    }
}

struct Awaited(Arc<OnceLock<Result<usize>>>, Arc<Shared>);

impl Task for Awaited {
    fn advance(&mut self, _: &mut Lane) -> Step {
        self.0.get().map_or(Step::Idle, |outcome| Step::Done(outcome.clone().map(drop)))
    }

    fn runner(&self) -> Option<libc::pthread_t> {
        Some(self.1.runner.load(Acquire))
    }

    fn status(&mut self) -> Status {
        Status { bytes: self.0.get().and_then(|outcome| outcome.clone().ok()).unwrap_or(0), ..Status::EMPTY }
    }
}
