//! The Wait and Test families.

use crate::{Engine, Lane, Phase, Request, Result, Status};

/// A caller's array of requests, which completion updates in place.
pub trait RequestList {
    fn count(&self) -> usize;

    /// `None` for a null request.
    fn get(&self, index: usize) -> Option<Request>;

    /// Takes the status of a request that has been reaped. Its handle is dead unless the status says that
    /// it is persistent. The lane is locked, so this must not call the engine.
    fn finish(&mut self, index: usize, status: Status);
}

/// A request until it is finished, and its status from then on.
impl RequestList for [(Option<Request>, Status)] {
    fn count(&self) -> usize {
        self.len()
    }

    fn get(&self, index: usize) -> Option<Request> {
        self[index].0
    }

    fn finish(&mut self, index: usize, status: Status) {
        self[index] = (self[index].0.filter(|_| status.persistent), status);
    }
}

/// Finishes requests in order from `next` on. A null one gets an empty status.
#[inline(always)]
fn finish_all(lane: &mut Lane, list: &mut (impl RequestList + ?Sized), next: &mut usize) -> Option<()> {
    while *next < list.count() {
        match list.get(*next) {
            Some(request) => list.finish(*next, lane.reap(request)?),
            None => list.finish(*next, Status::EMPTY),
        }
        *next += 1;
    }
    Some(())
}

/// Finishes up to `most` requests that are done. Returns how many, or `None` if there are none and some
/// are pending.
#[inline]
fn finish_some(lane: &mut Lane, list: &mut (impl RequestList + ?Sized), most: usize) -> Option<usize> {
    let (mut finished, mut pending) = (0, false);
    for index in 0..list.count() {
        let Some(request) = list.get(index) else { continue };
        match lane.phase(request) {
            Phase::Inactive => {}
            Phase::Pending => pending = true,
            Phase::Done => {
                list.finish(index, lane.reap(request)?);
                finished += 1;
                if finished == most {
                    break;
                }
            }
        }
    }
    (finished > 0 || !pending).then_some(finished)
}

impl Engine {
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Status {
        self.wait_until(
            #[inline(always)]
            |lane| lane.reap(request),
        )
    }

    #[inline]
    pub fn test(&self, request: Request) -> Option<Status> {
        self.test_once(|lane| lane.reap(request))
    }

    /// Like [`Engine::test`], but leaves the request as it is.
    pub fn peek(&self, request: Request) -> Option<Status> {
        self.test_once(|lane| lane.peek(request))
    }

    /// Finishes every entry, in order.
    #[inline(always)]
    pub fn wait_all(&self, list: &mut (impl RequestList + ?Sized)) {
        let mut next = 0;
        self.wait_until(
            #[inline(always)]
            |lane| finish_all(lane, list, &mut next),
        );
    }

    /// Finishes every entry if none is pending, and otherwise none. Returns which.
    pub fn test_all(&self, list: &mut (impl RequestList + ?Sized)) -> bool {
        let finished = self.test_once(|lane| {
            let mut requests = (0..list.count()).filter_map(|index| list.get(index));
            requests
                .all(|request| lane.phase(request) != Phase::Pending)
                .then(|| finish_all(lane, list, &mut 0))?
        });
        finished.is_some()
    }

    /// Finishes at least one active request and at most `most`. Returns how many: zero if none is active.
    #[inline]
    pub fn wait_some(&self, list: &mut (impl RequestList + ?Sized), most: usize) -> usize {
        self.wait_until(|lane| finish_some(lane, list, most))
    }

    /// Like [`Engine::wait_some`], but returns `None` instead of waiting.
    #[inline]
    pub fn test_some(&self, list: &mut (impl RequestList + ?Sized), most: usize) -> Option<usize> {
        self.test_once(|lane| finish_some(lane, list, most))
    }

    pub fn start_request(&self, request: Request) -> Result<()> {
        self.lock().start(request)
    }

    pub fn cancel(&self, request: Request) -> Result<()> {
        self.lock().cancel(request)
    }

    pub fn free(&self, request: Request) -> Result<()> {
        self.lock().free(request)
    }
}
