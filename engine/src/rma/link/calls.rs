//! What a window's calls do with its links, waiting included.

use std::time::Instant;

use super::origin::{Job, Mark, Origin, Work};
use super::{Session, Verb};
use crate::diagnose::hang::{Note, note};
use crate::protocol::wire::ORDERS;
use crate::rma::{Blanket, LockKind, Window};
use crate::{Lane, Request, Result, Step, Task};

/// The longest put or get in one record.
const LONGEST_RECORD: usize = 1 << 30;
/// A flush that takes more polls than this looks at the clock.
const UNTIMED_POLLS: u32 = 256;
/// A target carries out all orders at once, but for those behind a lock, a start or a fence.
const ADMISSION: [&str; 2] = ["a lock or an epoch of ", ""];

/// Which links a call is about.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Members(&'a [usize]),
    All,
}

impl<'a> From<&'a Option<usize>> for Scope<'a> {
    #[inline(always)]
    fn from(member: &'a Option<usize>) -> Self {
        if member.is_some() { Self::Members(member.as_slice()) } else { Self::All }
    }
}

fn origin_of(lane: &mut Lane, port: usize, member: usize) -> &mut Origin {
    &mut lane.windows().ports[port].link(member).0.origin
}

impl Window {
    #[inline(always)]
    pub(in crate::rma) fn with_link<T>(&self, member: usize, work: impl FnOnce(&mut Session) -> T) -> T {
        self.visit(&mut self.comm.engine().lock(), member, work)
    }

    #[inline(always)]
    fn visit<T>(&self, lane: &mut Lane, member: usize, work: impl FnOnce(&mut Session) -> T) -> T {
        lane.with_windows(
            #[inline(always)]
            |windows, lane| windows.visit(lane, self.port, member, work),
        )
    }

    #[inline(never)]
    pub(in crate::rma) fn send_by_link(&self, job: Job) -> Result<()> {
        let most = match job.work {
            Work::Put | Work::Get => LONGEST_RECORD,
            Work::Update(update) | Work::Fetch(update) if job.spot.len > 1024 => {
                update.whole_elements(self.with_link(job.spot.member, |session| session.pace().batch))
            }
            _ => usize::MAX,
        };
        if job.spot.len <= most {
            self.send_piece(0, job)
        } else {
            job.in_pieces(most, |start, piece| self.send_piece(start, piece))
        }
    }

    #[inline(always)]
    fn send_piece(&self, start: usize, job: Job) -> Result<()> {
        let (member, control) = (job.spot.member, self.targets[job.spot.member].control);
        let pause = self.with_link(
            member,
            #[inline(always)]
            |session| -> Result<_> {
                if control.is_none() && self.blanket.get() == Blanket::Locked && !session.link.origin.locked {
                    session.lock(LockKind::Shared);
                }
                if !session.bypass(start, job, control) {
                    session.order(start, job)?;
                }
                Ok(session.keep_pace())
            },
        )?;
        if let Some(mark) = pause {
            self.await_mark(member, mark);
        }
        Ok(())
    }

    #[inline(never)]
    fn await_mark(&self, member: usize, mark: Mark) {
        self.comm.engine().wait_until(|lane| {
            self.note_wait(|| Some(member), ADMISSION);
            origin_of(lane, self.port, member).has_passed(mark).then_some(())
        });
    }

    #[inline(never)]
    pub(in crate::rma) fn request_by_link(&self, member: usize) -> Result<Request> {
        let mut lane = self.comm.engine().lock();
        let origin = origin_of(&mut lane, self.port, member);
        let mark = origin.local_mark();
        if origin.has_passed(mark) {
            return Ok(Request::SENT);
        }
        self.visit(&mut lane, member, |session| session.transmit(ORDERS, false));
        lane.spawn(self.comm.context(), Box::new(Passing { context: self.comm.context(), member, mark }))
    }

    #[inline(always)]
    fn for_each(&self, scope: Scope, mut each: impl FnMut(usize)) {
        match scope {
            Scope::Members(members) => members.iter().copied().for_each(each),
            Scope::All => {
                let linked =
                    |index| self.comm.engine().lock().windows().ports[self.port].linked.get(index).copied();
                (0..).map_while(linked).for_each(&mut each);
            }
        }
    }

    /// Lets `last_word` add to each link's orders, after its reads and writes, and sends them.
    #[inline(always)]
    fn conclude(&self, scope: Scope, last_word: impl Fn(&mut Session)) {
        self.for_each(scope, |member| {
            while let Some(mark) = self.with_link(member, |session| {
                if session.link.origin.direct.under_way > 0 {
                    return Some(session.link.origin.local_mark());
                }
                last_word(session);
                session.transmit(ORDERS, false);
                None
            }) {
                self.await_mark(member, mark);
            }
        });
    }

    /// Waits until each link has passed the mark that `mark_of` gives it now.
    #[inline(always)]
    fn await_links(&self, scope: Scope, mark_of: impl Fn(&Origin) -> Mark) -> Result<()> {
        let engine = self.comm.engine();
        let untimed = if engine.crowded() { 1 } else { UNTIMED_POLLS };
        self.for_each(scope, |member| {
            let (mut mark, mut polls, mut since) = (None, 0, None);
            engine.wait_until(|lane| {
                let origin = origin_of(lane, self.port, member);
                let mark = *mark.get_or_insert_with(|| mark_of(origin));
                if origin.has_passed(mark) {
                    origin.direct.note_flush(since);
                    return Some(());
                }
                self.note_wait(|| Some(member), ADMISSION);
                polls += 1u64;
                if polls == untimed.into() {
                    since = Some(Instant::now());
                }
                None
            });
        });
        engine.lock().windows().home(self.port).failure.take().map_or(Ok(()), Err)
    }

    /// In these calls, `None` stands for every member.
    #[inline(never)]
    pub(in crate::rma) fn flush_links(&self, member: Option<usize>) -> Result<()> {
        self.conclude((&member).into(), |session| session.confirm());
        self.await_links((&member).into(), Origin::remote_mark)
    }

    #[inline(never)]
    pub(in crate::rma) fn unlock_links(&self, member: Option<usize>) -> Result<()> {
        self.conclude((&member).into(), |session| {
            if std::mem::take(&mut session.link.origin.locked) {
                session.command(Verb::Unlock);
            }
            session.confirm();
        });
        self.await_links((&member).into(), Origin::remote_mark)
    }

    #[inline(never)]
    pub(in crate::rma) fn free_buffers(&self, member: Option<usize>) -> Result<()> {
        self.conclude((&member).into(), |_| {});
        self.await_links((&member).into(), Origin::local_mark)
    }

    /// Returns once nothing more will arrive for this rank's orders, and they have all been carried out.
    pub(in crate::rma) fn drain_links(&self) -> Result<()> {
        self.conclude(Scope::All, |session| session.link.origin.confirm());
        self.await_links(Scope::All, Origin::remote_mark)
    }

    /// Ends an epoch with an order that the targets wait for, so that it needs no confirmation.
    pub(in crate::rma) fn end_by_order(&self, members: &[usize], verb: Verb) -> Result<()> {
        self.conclude(Scope::Members(members), |session| {
            session.link.origin.direct.unproved = None;
            if verb == Verb::Fence { session.open_gate(verb) } else { session.command(verb) }
        });
        for &member in members {
            if let Some(mark) = self.with_link(member, |session| session.keep_pace()) {
                self.await_mark(member, mark);
            }
        }
        self.await_links(Scope::Members(members), Origin::local_mark)
    }

    /// Each rank tells every other that it has fenced. A target holds an origin's later orders until it
    /// has finished that fence itself, so one that ends nothing need not wait.
    pub(in crate::rma) fn fence_by_order(&self, ends: bool) -> Result<()> {
        let (engine, mut members, mut count) = (self.comm.engine(), [0; Window::MOST_FOR_DIRECT_FENCES], 0);
        for member in (0..self.targets.len()).filter(|&member| !self.targets[member].mapped) {
            (members[count], count) = (member, count + 1);
        }
        let members = &members[..count];
        let mut ended = Ok(());
        if ends {
            ended = self.end_by_order(members, Verb::Fence);
            engine.wait_until(|lane| {
                let port = &mut lane.windows().ports[self.port];
                let fences = port.home.fences;
                let late = members.iter().find(|&&member| port.link(member).0.guest.fences_reached <= fences);
                late.map_or(Some(()), |&member| self.note_absence(member))
            });
        } else {
            members
                .iter()
                .for_each(|&member| self.with_link(member, |session| session.open_gate(Verb::Fence)));
        }
        let mut lane = engine.lock();
        lane.windows().home(self.port).fences += 1;
        lane.moved();
        ended
    }
}

impl Session<'_> {
    /// Asks for proof that everything so far is visible at the target, unless that is on its way.
    #[inline(always)]
    fn confirm(&mut self) {
        if let Some(offset) =
            self.link.origin.direct.unproved.take().filter(|_| !self.link.origin.unconfirmed)
        {
            self.prove_writes(offset);
        }
        if self.link.origin.unconfirmed {
            self.link.origin.confirm();
        }
    }
}

/// Stands behind the request of one operation.
struct Passing {
    context: u64,
    member: usize,
    mark: Mark,
}

impl Task for Passing {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        let port = lane.windows().by_context.get(&self.context).copied();
        let Some(port) = port.filter(|&port| !origin_of(lane, port, self.member).has_passed(self.mark))
        else {
            return Step::Done(Ok(()));
        };
        note(|| {
            let rank = lane.windows().home(port).ranks.get(self.member);
            Note::Other { context: self.context, rank, words: ADMISSION }
        });
        Step::Idle
    }
}
