//! The file pointer that all ranks share. It is a counter in rank 0, whose progress thread answers for it while
//! the program computes, so it needs neither locks nor a file of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::{ANY_SOURCE, Buffer, Comm, Envelope, Lane, Mode, Request, Result, Step, Task};

/// A question holds the amount to add. An empty one ends the service.
const QUESTION: i32 = 2;
const ANSWER: i32 = 3;

/// It counts etypes.
pub struct SharedPointer {
    comm: Comm,
    value: Arc<AtomicU64>,
    service: Option<Request>,
    /// Threads of one rank must not take each other's answers.
    turn: Mutex<()>,
}

impl SharedPointer {
    pub fn new(comm: &Comm, value: u64) -> Result<Self> {
        let value = Arc::new(AtomicU64::new(value));
        let serve = || {
            let service =
                Service { comm: comm.clone(), value: value.clone(), amount: vec![0], question: None };
            comm.engine().lock().spawn(comm.context(), Box::new(service))
        };
        let service = (comm.rank() == 0 && comm.size() > 1).then(serve).transpose()?;
        Ok(Self { comm: comm.clone(), value, service, turn: Mutex::new(()) })
    }

    /// Returns the value from before.
    pub fn advance(&self, amount: u64) -> Result<u64> {
        if self.comm.rank() == 0 {
            return Ok(self.value.fetch_add(amount, Relaxed));
        }
        let (_turn, mut before) = (self.turn.lock(), [0]);
        self.comm.send_slice(&[amount], 0, QUESTION)?;
        self.comm.recv_slice(&mut before, 0, ANSWER).map(|_| before[0])
    }

    /// Has effect on rank 0, which calls it while the others are kept from the pointer.
    pub fn set(&self, value: u64) {
        self.value.store(value, Relaxed);
    }
}

impl Drop for SharedPointer {
    fn drop(&mut self) {
        if let Some(service) = self.service
            && self.comm.send(Buffer::EMPTY, 0, QUESTION, Mode::Standard).is_ok()
        {
            self.comm.engine().wait(service);
        }
    }
}

struct Service {
    comm: Comm,
    value: Arc<AtomicU64>,
    amount: Vec<u64>,
    question: Option<Request>,
}

impl Service {
    fn serve(&mut self, lane: &mut Lane) -> Result<Step> {
        let (context, mut step) = (self.comm.context(), Step::Idle);
        loop {
            let question = match self.question {
                Some(question) => question,
                None => {
                    // SAFETY: the task owns the vector, and ends only when no receive is posted.
                    let buffer = unsafe { Buffer::writing(&mut self.amount) };
                    *self
                        .question
                        .insert(lane.irecv(Envelope { context, source: ANY_SOURCE, tag: QUESTION }, buffer)?)
                }
            };
            let Some(status) = lane.reap(question) else { return Ok(step) };
            (self.question, step) = (None, Step::Moved);
            if status.bytes == 0 {
                return Ok(Step::Done(Ok(())));
            }
            let before = [self.value.fetch_add(self.amount[0], Relaxed)];
            let (asker, envelope) = (
                self.comm.group().world_rank(status.source as usize),
                Envelope { context, source: 0, tag: ANSWER },
            );
            let answer = lane.isend_copy(asker, envelope, &crate::collective::source(&before))?;
            lane.free(answer)?;
        }
    }
}

impl Task for Service {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        self.serve(lane).unwrap_or_else(|error| Step::Done(Err(error)))
    }
}
