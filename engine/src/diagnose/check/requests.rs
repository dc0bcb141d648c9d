//! The program's requests, from the call that makes each to the one that ends it.

use std::time::Instant;

use foldhash::HashMap;

use super::buffers::Use;
use super::holding::{Held, is_overdue};
use super::{Check, Checker, Site};
use crate::{Phase, Request};

pub(super) type Requests = HashMap<Request, Tracked>;

pub(super) struct Tracked {
    pub site: Site,
    pub uses: Vec<Use>,
    pub held: Option<Held>,
    pub is_collective: bool,
    /// `None` while it is not under way.
    pub claims: Option<Vec<usize>>,
    first_tested: Option<Instant>,
}

impl Tracked {
    pub fn new(site: Site) -> Self {
        Self { site, uses: Vec::new(), held: None, is_collective: false, claims: None, first_tested: None }
    }
}

/// What a call of the Wait and Test families does.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Waits,
    Tests,
    /// It leaves the requests as they are.
    Peeks,
}

/// The requests of such a call, by their places in its array. The checker's table lacks them meanwhile, since
/// another thread may be given a handle again as soon as it is dead.
pub struct Awaited(Site, Patience, Vec<(usize, Request, Tracked)>);

impl Checker {
    pub(super) fn activate(&mut self, tracked: &mut Tracked, is_watched: bool) {
        let claims = tracked.uses.iter().filter_map(|usage| self.claim(tracked.site, usage, is_watched));
        tracked.claims = Some(claims.collect());
    }

    pub(super) fn deactivate(&mut self, tracked: &mut Tracked, completion: Option<Site>) {
        tracked.claims.take().into_iter().flatten().for_each(|claim| self.release(claim, completion));
        tracked.first_tested = None;
    }
}

impl Check {
    /// Follows a request whose buffers the checker knows nothing of.
    pub fn track(&self, site: Site, request: Request) {
        self.adopt(request, Tracked::new(site));
    }

    pub(super) fn adopt(&self, request: Request, mut tracked: Tracked) {
        let mut lane = self.engine.lock();
        if lane.phase(request) != Phase::Inactive {
            lane.checker().activate(&mut tracked, true);
        }
        match request {
            Request::SENT => lane.checker().deactivate(&mut tracked, None),
            _ => _ = lane.checker().requests.insert(request, tracked),
        }
    }

    /// Follows `MPI_Start`, whether or not that has succeeded.
    pub fn started(&self, request: Request) {
        let tracked = self.engine.lock().checker().requests.remove(&request);
        match tracked {
            Some(tracked @ Tracked { claims: None, .. }) => self.adopt(request, tracked),
            tracked => self.engine.lock().checker().requests.extend(tracked.map(|it| (request, it))),
        }
    }

    /// Precedes `MPI_Request_free`. The program learns by other means when the buffers are free.
    pub fn forget(&self, request: Request) {
        let mut lane = self.engine.lock();
        if let Some(mut tracked) = lane.checker().requests.remove(&request) {
            lane.checker().deactivate(&mut tracked, None);
        }
    }

    pub fn before_completion(
        &self,
        site: Site,
        patience: Patience,
        requests: impl Iterator<Item = (usize, Request)>,
    ) -> Awaited {
        let mut lane = self.settled(site);
        let checker = lane.checker();
        let take = |(place, request)| Some((place, request, checker.requests.remove(&request)?));
        let list = Vec::from_iter(requests.filter_map(take));
        checker.collectives.is_latest = list.iter().any(|(.., tracked)| tracked.is_collective);
        if patience == Patience::Waits {
            checker.holds.start_awaiting(
                list.iter().filter_map(|(_, request, tracked)| Some((tracked.held?, *request))),
            );
        }
        Awaited(site, patience, list)
    }

    /// `is_gone` says whether the call has set the handle at a place to null.
    pub fn after_completion(&self, Awaited(site, patience, list): Awaited, is_gone: impl Fn(usize) -> bool) {
        let mut lane = self.engine.lock();
        lane.checker().holds.stop_awaiting();
        for (place, request, mut tracked) in list {
            match (!is_gone(place)).then(|| lane.phase(request)) {
                None | Some(Phase::Inactive) => lane.checker().deactivate(&mut tracked, Some(site)),
                Some(Phase::Done) if patience == Patience::Peeks => {
                    lane.checker().deactivate(&mut tracked, Some(site))
                }
                Some(Phase::Pending) if patience != Patience::Waits => {
                    let overdue = tracked.held.filter(|_| is_overdue(&mut tracked.first_tested));
                    overdue.inspect(|&held| lane.let_go(held, false));
                }
                _ => {}
            }
            if !is_gone(place) {
                lane.checker().requests.insert(request, tracked);
            }
        }
    }
}
