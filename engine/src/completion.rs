//! The Wait and Test families.

use crate::{Engine, Lane, Phase, Request, Result, Status};

/// A caller's array of requests, which completion updates in place.
pub trait RequestList {
    fn count(&self) -> usize;

    /// `None` for a null request.
    fn get(&self, index: usize) -> Option<Request>;

    /// Takes the status of a request that has been reaped. Its handle is dead unless the status says that
    /// it is persistent. A lane may be locked, so this must not call the engine.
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

/// Finishes requests in order from `next` on, up to the first of another lane. A null one gets an empty status.
#[inline(always)]
fn finish_run(lane: &mut Lane, list: &mut (impl RequestList + ?Sized), next: &mut usize) -> Option<()> {
    while *next < list.count() {
        match list.get(*next).map(|request| (request, lane.reap_for::<true>(request))) {
            Some((_, Some(status))) => list.finish(*next, status),
            Some((request, None)) => return lane.protocol.requests.is_foreign(request).then_some(()),
            None => list.finish(*next, Status::EMPTY),
        }
        *next += 1;
    }
    Some(())
}

fn requests(list: &(impl RequestList + ?Sized)) -> impl Iterator<Item = Request> {
    (0..list.count()).filter_map(|index| list.get(index))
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

/// Any of a process's engines takes the requests of all.
impl Engine {
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Status {
        if request == Request::SENT {
            return Status::EMPTY;
        }
        self.owner(request).wait_until(
            #[inline(always)]
            |lane| lane.reap_for::<true>(request),
        )
    }

    #[inline]
    pub fn test(&self, request: Request) -> Option<Status> {
        if request == Request::SENT && self.has_siblings() {
            return Some(Status::EMPTY);
        }
        self.owner(request).test_once(|lane| lane.reap(request))
    }

    /// Like [`Engine::test`], but leaves the request as it is.
    pub fn peek(&self, request: Request) -> Option<Status> {
        self.inspect(request).map(|(_, status)| status)
    }

    /// Like [`Engine::peek`], and also tells a request that is done from one that is inactive.
    pub fn inspect(&self, request: Request) -> Option<(Phase, Status)> {
        self.owner(request).test_once(|lane| Some(lane.phase(request)).zip(lane.peek(request)))
    }

    /// Finishes every entry, in order.
    #[inline(always)]
    pub fn wait_all(&self, list: &mut (impl RequestList + ?Sized)) {
        let mut next = 0;
        while next < list.count() {
            match list.get(next) {
                None | Some(Request::SENT) => {
                    list.finish(next, Status::EMPTY);
                    next += 1;
                }
                Some(request) => self.owner(request).wait_until(
                    #[inline(always)]
                    |lane| finish_run(lane, list, &mut next),
                ),
            }
        }
    }

    /// Finishes every entry if none is pending, and otherwise none. Returns which.
    pub fn test_all(&self, list: &mut (impl RequestList + ?Sized)) -> bool {
        let mut all_are_over = true;
        for engine in self.owners(requests(list)) {
            let is_over =
                |lane: &mut Lane| requests(list).all(|request| lane.phase(request) != Phase::Pending);
            all_are_over &= engine.test_once(|lane| is_over(lane).then_some(())).is_some();
        }
        if all_are_over {
            self.wait_all(list);
        }
        all_are_over
    }

    /// Finishes at least one active request and at most `most`. Returns how many: zero if none is active.
    #[inline]
    pub fn wait_some(&self, list: &mut (impl RequestList + ?Sized), most: usize) -> usize {
        let owners = self.owners(requests(list));
        if let Some(engine) = owners.only() {
            return engine.wait_until(|lane| finish_some(lane, list, most));
        }
        let mut vigil = owners.vigil();
        loop {
            if let Some(finished) = self.test_some(list, most) {
                return finished;
            }
            vigil.pause(|lane| requests(list).any(|request| lane.phase(request) == Phase::Done));
        }
    }

    /// Like [`Engine::wait_some`], but returns `None` instead of waiting.
    #[inline]
    pub fn test_some(&self, list: &mut (impl RequestList + ?Sized), most: usize) -> Option<usize> {
        let (mut finished, mut pending) = (0, false);
        for engine in self.owners(requests(list)) {
            match engine.test_once(|lane| finish_some(lane, list, most - finished)) {
                Some(more) if finished + more == most => return Some(most),
                Some(more) => finished += more,
                None => pending = true,
            }
        }
        (finished > 0 || !pending).then_some(finished)
    }

    pub fn start_request(&self, request: Request) -> Result<()> {
        self.owner(request).lock().start(request)
    }

    pub fn cancel(&self, request: Request) -> Result<()> {
        let engine = self.owner(request);
        engine.lock().cancel(request)?;
        // Programs expect a send to their own rank to be cancelled at once, and that takes a question and an answer.
        for _ in 0..2 {
            engine.test_once(|_| Some(()));
        }
        Ok(())
    }

    pub fn free(&self, request: Request) -> Result<()> {
        if request == Request::SENT { Ok(()) } else { self.owner(request).lock().free(request) }
    }
}
