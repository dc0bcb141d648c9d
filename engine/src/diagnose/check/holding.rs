//! Finding the programs that end only because a send was buffered.
//!
//! MPI lets a standard send wait until it is matched, so here each does. If the job is then proved stuck, the
//! sends that are waited for are the finding. They are let go, and their sites hold no more sends.
//!
//! A short blocking send returns *unsettled*, and its wait is made at the start of the thread's next call. No
//! other rank can tell, and it lets an answer bring the news of the match in its own packet.

use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashSet;

use super::findings::{Party, Severity};
use super::notes::Note;
use super::{Check, Checker, Mark, Site};
use crate::protocol::{Marking, Protocol};
use crate::runtime::this_thread;
use crate::{Buffer, Envelope, Lane, LaneGuard, Phase, Rank, Request};

/// A send that has been waited for so long is let go with a warning. Its receiver may only be busy, or may wait
/// in a way that no proof can see, such as a loop of tests.
const LONGEST_HOLD: Duration = Duration::from_secs(20);

/// `since` is when the wait was first asked about.
pub(super) fn is_overdue(since: &mut Option<Instant>) -> bool {
    since.get_or_insert_with(Instant::now).elapsed() >= LONGEST_HOLD
}

/// The message that is waited for, and whether the job is proved stuck on it.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Blame {
    context: u64,
    tag: i32,
    is_sure: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub peer: Rank,
    pub envelope: Envelope,
    pub mark: Mark,
}

#[derive(Clone, Copy)]
struct Wait {
    thread: usize,
    held: Held,
    request: Request,
    is_blamed: bool,
    since: Option<Instant>,
}

impl Wait {
    #[inline(always)]
    fn new(held: Held, request: Request) -> Self {
        Self { thread: this_thread(), held, request, is_blamed: false, since: None }
    }
}

#[derive(Default)]
pub(super) struct Holds {
    unsettled: Option<Wait>,
    awaited: Vec<Wait>,
    let_go: HashSet<(Rank, Mark)>,
}

impl Holds {
    /// Notes what this thread is about to block on.
    pub fn start_awaiting(&mut self, sends: impl IntoIterator<Item = (Held, Request)>) {
        self.awaited.extend(sends.into_iter().map(|(held, request)| Wait::new(held, request)));
    }

    pub fn stop_awaiting(&mut self) {
        self.awaited.retain(|wait| wait.thread != this_thread());
    }

    #[inline(always)]
    pub fn forget_unsettled(&mut self, request: Request) {
        self.unsettled.take_if(|wait| wait.request == request);
    }
}

impl Checker {
    /// For a receive from `peer`: the send whose match the message must confirm, which is [`Request::SENT`] if
    /// none is unsettled. `None` if the send was to another peer.
    #[inline(always)]
    pub(super) fn expect_answer(&mut self, peer: Rank) -> Option<Request> {
        let Some(wait) = self.holds.unsettled.filter(|wait| wait.thread == this_thread()) else {
            return Some(Request::SENT);
        };
        self.origins.get(wait.held.mark).expects_answer = wait.held.peer == peer;
        (wait.held.peer == peer).then_some(wait.request)
    }
}

impl Check {
    /// Begins a call that the checker has no other part in.
    pub fn enter(&self, site: Site) {
        drop(self.settled(site));
    }

    /// Begins a call: locks the lane, once this thread's last send is matched.
    #[inline(always)]
    pub(super) fn settled(&self, site: Site) -> LaneGuard<'_> {
        let mut lane = self.engine.lock();
        if let Some(wait) = lane.checker().holds.unsettled.take_if(|wait| wait.thread == this_thread()) {
            lane = self.settle(lane, wait, site);
        }
        lane.checker().latest = site;
        lane.checker().collectives.is_latest = false;
        lane
    }

    #[inline(never)]
    fn settle<'a>(&'a self, mut lane: LaneGuard<'a>, wait: Wait, next: Site) -> LaneGuard<'a> {
        lane.checker().origins.get(wait.held.mark).expects_answer &= next.call.starts_with("MPI_Recv");
        lane.checker().holds.awaited.push(wait);
        self.engine
            .wait_holding(lane, |lane| lane.reap(wait.request).map(|_| lane.checker().holds.stop_awaiting()));
        self.engine.lock()
    }
}

impl Lane {
    /// Sends a short message, if that can be done at once, and leaves it unsettled.
    #[inline(always)]
    pub(super) fn send_unsettled(&mut self, held: Held, buffer: &Buffer) -> bool {
        let Held { peer, envelope, mark } = held;
        let (checker, peers) = self.protocol.checker_and_peers();
        checker.introduce(peers, peer, mark);
        let origin = checker.origins.get(mark);
        let marking = Marking { mark, awaits_match: origin.holds, expects_answer: origin.expects_answer };
        checker.holds.unsettled.is_none()
            && self
                .protocol
                .send_marked_now(&mut self.network, (peer, envelope), buffer, marking)
                .is_some_and(|request| {
                    self.checker().holds.unsettled = marking.awaits_match.then(|| Wait::new(held, request));
                    true
                })
    }

    /// For a rank that makes no more calls.
    pub(super) fn abandon_unsettled(&mut self) {
        if let Some(wait) = self.checker().holds.unsettled.take() {
            _ = self.free(wait.request);
        }
    }

    /// Visits the held sends that threads are blocked on, and returns those that `choose` chooses.
    fn blocking_holds(&mut self, mut choose: impl FnMut(&mut Wait) -> bool) -> Vec<Held> {
        let Some(checker) = &mut self.protocol.checker else { return Vec::new() };
        let mut awaited = std::mem::take(&mut checker.holds.awaited);
        let blocks = |wait: &&mut Wait| {
            let is_let_go = self.checker().holds.let_go.contains(&(wait.held.peer, wait.held.mark));
            !is_let_go && self.phase(wait.request) == Phase::Pending
        };
        let chosen =
            awaited.iter_mut().filter(blocks).filter_map(|wait| choose(wait).then_some(wait.held)).collect();
        self.checker().holds.awaited = awaited;
        chosen
    }

    /// For a rank that is still: notes which sends are at fault should the job prove stuck. Returns whether any is.
    pub(crate) fn blame_holds(&mut self) -> bool {
        let blame = |wait: &mut Wait| {
            wait.is_blamed = true;
            true
        };
        !self.blocking_holds(blame).is_empty()
    }

    pub(crate) fn let_go_of_blamed_holds(&mut self, is_sure: bool) {
        for held in self.blocking_holds(|wait| wait.is_blamed) {
            self.let_go(held, is_sure);
        }
    }

    pub(crate) fn let_go_of_overdue_holds(&mut self) {
        for held in self.blocking_holds(|wait| is_overdue(&mut wait.since)) {
            self.let_go(held, false);
        }
    }

    pub(super) fn let_go(&mut self, Held { peer, envelope, mark }: Held, is_sure: bool) {
        let blame = Blame { context: envelope.context, tag: envelope.tag, is_sure };
        let (checker, peers) = self.protocol.checker_and_peers();
        checker.origins.get(mark).holds = false;
        if checker.holds.let_go.insert((peer, mark)) {
            checker.mail.tell(peers, peer, &Note::LetGo(mark, blame));
            self.progress();
        }
    }
}

impl Protocol {
    pub(super) fn hear_let_go(&mut self, peer: Rank, mark: Mark, Blame { context, tag, is_sure }: Blame) {
        let freed = self.stop_holding(peer, mark);
        let Checker { findings, origins, ending, latest, .. } = self.checker();
        // A message to a rank that has ended is reported as never received.
        if !ending.has_begun
            && let Some((envelope, len)) =
                freed.into_iter().find(|(it, _)| (it.context, it.tag) == (context, tag))
            && let Some(theirs) = origins.heard.get(&(peer, mark))
        {
            let (data, rank) = (theirs.pattern.describe(len), findings.rank());
            let sent = format!("sends {data} to rank {rank} {}", findings.envelope(envelope));
            let (severity, headline, deed) = match is_sure {
                true => (
                    Severity::Error,
                    "the job goes on only if a send is buffered",
                    "must finish before the receive is posted",
                ),
                false => (
                    Severity::Warning,
                    "a send has waited long, and may need to be buffered",
                    "is its latest call, and the receive is not posted",
                ),
            };
            let parties = [Party::new(peer, &theirs.site, sent), findings.own(*latest, deed)];
            findings.report(severity, headline, &parties);
        }
    }
}
