//! Sends and receives, made with marks so that each match can be checked.

use foldhash::HashMap;
use weft_datatype::Datatype;

use super::buffers::Use;
use super::findings::{Party, Severity};
use super::holding::Held;
use super::origins::Described;
use super::pattern::Difference;
use super::requests::Tracked;
use super::{Check, Checker, Mark, Site};
use crate::channel::{Exchange, start_receive};
use crate::protocol::Marking;
use crate::{Buffer, Comm, Envelope, Lane, Message, Mode, Rank, Request, Result, Status};

/// A buffer, and the datatype that the program gave with it.
pub struct Data<'a> {
    pub buffer: Buffer,
    pub datatype: &'a Datatype,
}

pub struct Outgoing<'a> {
    pub data: Data<'a>,
    pub comm: &'a Comm,
    pub dest: i32,
    pub tag: i32,
    pub mode: Mode,
}

pub struct Incoming<'a> {
    pub data: Data<'a>,
    pub comm: &'a Comm,
    pub source: i32,
    pub tag: i32,
}

/// What one point-to-point call does.
pub enum Transfer<'a> {
    Send(Outgoing<'a>),
    Receive(Incoming<'a>),
    Claimed(Data<'a>, Message),
    Exchange(Outgoing<'a>, Incoming<'a>),
    /// An exchange with one buffer.
    Replace(Outgoing<'a>, Incoming<'a>),
}

/// A send with good arguments.
#[derive(Clone)]
struct Sending {
    /// `None` for [`crate::PROC_NULL`].
    to: Option<(Rank, Envelope)>,
    buffer: Buffer,
    mark: Mark,
    mode: Mode,
}

#[derive(Default)]
pub(super) struct Receives {
    /// The mark of each posted receive, by the index of its request.
    posted: Vec<Mark>,
    /// That of the receive which is being posted, and so has no request yet.
    posting: Option<Mark>,
    /// For how many bytes a peer's mark has been compared with one of this rank's.
    compared: HashMap<(Rank, Mark, Mark), usize>,
}

impl Check {
    /// `MPI_Send` and its kin.
    #[inline]
    pub fn send(&self, site: Site, outgoing: Outgoing) -> Result<()> {
        let Outgoing { data, comm, dest, tag, mode } = &outgoing;
        if *mode == Mode::Standard
            && let Some((peer, envelope)) = comm.destination(*dest, *tag)?
            && self.is_in_job(peer)
        {
            let lane = &mut **self.settled(site);
            let mark = lane.checker().origins.mark(site, data.datatype);
            if lane.checker().buffers.are_clear_of(&data.buffer, false)
                && lane.send_unsettled(Held { peer, envelope, mark }, &data.buffer)
            {
                return Ok(());
            }
        }
        self.run(site, Transfer::Send(outgoing))?.ok().map(drop)
    }

    /// `MPI_Recv`.
    #[inline]
    pub fn receive(&self, site: Site, incoming: Incoming) -> Result<Status> {
        let Incoming { data, comm, source, tag } = &incoming;
        if let Some(wanted) = comm.wanted(*source, *tag)?
            && let Some(peer) = comm.peers().get(*source as u32 as usize)
        {
            let lane = &mut **self.engine.lock();
            let may_hurry = lane.may_hurry() && lane.checker().buffers.are_clear_of(&data.buffer, true);
            let (mark, Lane { protocol, network, .. }) =
                (lane.checker().origins.mark(site, data.datatype), lane);
            while let Some(owed) = protocol.checker().expect_answer(peer).filter(|_| may_hurry) {
                let received =
                    protocol.receive_marked_now(network, (peer, wanted), &data.buffer, owed, comm.spins());
                if received.is_none()
                    && (owed == Request::SENT || !protocol.take_confirmation_now(network, peer, owed))
                {
                    break;
                }
                let checker = protocol.checker();
                checker.holds.forget_unsettled(owed);
                if let Some((status, theirs)) = received {
                    let envelope = Envelope { tag: status.tag, ..wanted };
                    checker.latest = site;
                    checker.compare((peer, theirs), mark, envelope, [status.bytes, data.buffer.len()]);
                    return Ok(status);
                }
            }
        }
        self.run(site, Transfer::Receive(incoming))
    }

    /// A blocking call.
    #[inline(never)]
    pub fn run(&self, site: Site, transfer: Transfer) -> Result<Status> {
        let mut lane = self.settled(site);
        let (request, mut tracked) = self.begin(&mut lane, site, transfer)?;
        lane.checker().activate(&mut tracked, false);
        lane.checker().holds.start_awaiting(tracked.held.map(|held| (held, request)));
        Ok(self.engine.wait_holding(lane, |lane| {
            let status = lane.reap(request)?;
            lane.checker().holds.stop_awaiting();
            lane.checker().deactivate(&mut tracked, None);
            Some(status)
        }))
    }

    /// A nonblocking call.
    pub fn start_transfer(&self, site: Site, transfer: Transfer) -> Result<Request> {
        let mut lane = self.settled(site);
        let (request, mut tracked) = self.begin(&mut lane, site, transfer)?;
        // Each needs a handle of its own to be known by.
        let request = if request == Request::SENT { lane.finished(Status::EMPTY)? } else { request };
        lane.checker().activate(&mut tracked, true);
        lane.checker().requests.insert(request, tracked);
        Ok(request)
    }

    pub fn send_init(&self, site: Site, outgoing: Outgoing) -> Result<Request> {
        let (mut lane, mut tracked, context) =
            (self.settled(site), Tracked::new(site), outgoing.comm.context());
        let sending = self.prepare_send(&mut lane, &mut tracked, outgoing)?;
        let request =
            lane.persist(context, Box::new(move |lane| lane.start_sending(sending.clone(), false)))?;
        lane.checker().requests.insert(request, tracked);
        Ok(request)
    }

    pub fn receive_init(&self, site: Site, incoming: Incoming) -> Result<Request> {
        let (mut lane, mut tracked, context) =
            (self.settled(site), Tracked::new(site), incoming.comm.context());
        let (wanted, buffer, mark) = prepare_receive(&mut lane, &mut tracked, incoming)?;
        let start =
            move |lane: &mut Lane| lane.post(mark, |lane| start_receive(lane, wanted, buffer.clone()));
        let request = lane.persist(context, Box::new(start))?;
        lane.checker().requests.insert(request, tracked);
        Ok(request)
    }

    fn begin(&self, lane: &mut Lane, site: Site, transfer: Transfer) -> Result<(Request, Tracked)> {
        let (mut tracked, replaces) = (Tracked::new(site), matches!(transfer, Transfer::Replace(..)));
        let request = match transfer {
            Transfer::Send(outgoing) => {
                let sending = self.prepare_send(lane, &mut tracked, outgoing)?;
                lane.start_sending(sending, false)?
            }
            Transfer::Receive(incoming) => {
                let (wanted, buffer, mark) = prepare_receive(lane, &mut tracked, incoming)?;
                lane.post(mark, |lane| start_receive(lane, wanted, buffer))?
            }
            Transfer::Claimed(Data { buffer, datatype }, message) => {
                tracked.uses.extend((message != Message::NO_PROCESS).then(|| Use::writing(&buffer)));
                let mark = lane.checker().origins.mark(site, datatype);
                lane.post(mark, |lane| lane.receive_message(message, buffer))?
            }
            Transfer::Exchange(outgoing, incoming) | Transfer::Replace(outgoing, incoming) => {
                let context = outgoing.comm.context();
                let sending = self.prepare_send(lane, &mut tracked, outgoing)?;
                tracked.uses.retain(|_| !replaces);
                let (wanted, buffer, mark) = prepare_receive(lane, &mut tracked, incoming)?;
                let send = lane.start_sending(sending, replaces)?;
                let receive = lane.post(mark, |lane| start_receive(lane, wanted, buffer));
                lane.spawn(context, Box::new(Exchange::of(send, receive)))?
            }
        };
        Ok((request, tracked))
    }

    fn prepare_send(&self, lane: &mut Lane, tracked: &mut Tracked, outgoing: Outgoing) -> Result<Sending> {
        let Outgoing { data: Data { buffer, datatype }, comm, dest, tag, mode } = outgoing;
        let (to, mut mark) = (comm.destination(dest, tag)?, 0);
        tracked.uses.extend(to.map(|_| Use::reading(&buffer)));
        if let Some((peer, envelope)) = to.filter(|&(peer, _)| self.is_in_job(peer)) {
            mark = lane.checker().origins.mark(tracked.site, datatype);
            tracked.held = (mode == Mode::Standard).then_some(Held { peer, envelope, mark });
        }
        Ok(Sending { to, buffer, mark, mode })
    }
}

fn prepare_receive(
    lane: &mut Lane,
    tracked: &mut Tracked,
    Incoming { data: Data { buffer, datatype }, comm, source, tag }: Incoming,
) -> Result<(Option<Envelope>, Buffer, Mark)> {
    let wanted = comm.wanted(source, tag)?;
    tracked.uses.extend(wanted.map(|_| Use::writing(&buffer)));
    Ok((wanted, buffer, lane.checker().origins.mark(tracked.site, datatype)))
}

impl Lane {
    /// With `copies`, the buffer is free again at once.
    fn start_sending(
        &mut self,
        Sending { to, buffer, mark, mut mode }: Sending,
        copies: bool,
    ) -> Result<Request> {
        let (Some((peer, envelope)), Lane { protocol, network, .. }) = (to, self) else {
            return Ok(Request::SENT);
        };
        if mark != 0 {
            let (checker, peers) = protocol.checker_and_peers();
            checker.introduce(peers, peer, mark);
            if mode == Mode::Standard && checker.origins.get(mark).holds {
                mode = Mode::Synchronous;
            }
            let marking = Marking { mark, awaits_match: mode == Mode::Synchronous, expects_answer: false };
            if mode != Mode::Buffered
                && let Some(request) = protocol.send_marked_now(network, (peer, envelope), &buffer, marking)
            {
                return Ok(request);
            }
        }
        protocol.start_marked(network, (peer, envelope), buffer, (mode, mark), copies)
    }

    /// Has `post` start a receive, which then has this mark.
    fn post(&mut self, mark: Mark, post: impl FnOnce(&mut Lane) -> Result<Request>) -> Result<Request> {
        self.checker().receives.posting = Some(mark);
        let request = post(self);
        let Receives { posted, posting, .. } = &mut self.checker().receives;
        *posting = None;
        let index = request.clone()?.index() as usize;
        posted.resize(posted.len().max(index + 1), 0);
        posted[index] = mark;
        request
    }
}

impl Checker {
    /// Checks a marked message against the receive whose request has this index. `lengths` are theirs.
    pub(crate) fn matched(
        &mut self,
        sender: (Rank, Mark),
        index: u32,
        envelope: Envelope,
        lengths: [usize; 2],
    ) {
        let Receives { posted, posting, .. } = &self.receives;
        if let Some(&mark) = posting.as_ref().or(posted.get(index as usize)).filter(|&&mark| mark != 0) {
            self.compare(sender, mark, envelope, lengths);
        }
    }

    #[inline(always)]
    fn compare(&mut self, sender: (Rank, Mark), own: Mark, envelope: Envelope, [len, room]: [usize; 2]) {
        if len > room || !self.receives.have_compared(sender, own, len) {
            self.compare_anew(sender, own, envelope, [len, room]);
        }
    }

    #[inline(never)]
    fn compare_anew(&mut self, sender: (Rank, Mark), own: Mark, envelope: Envelope, [len, room]: [usize; 2]) {
        let Some((theirs, ours, difference)) = self.compare_marks(sender, own, len.min(room)) else { return };
        if difference.is_none() && len <= room {
            return;
        }
        let sent = format!("sends {} {}", theirs.pattern.describe(len), self.findings.envelope(envelope));
        let room_for = format!("has room for {}", ours.pattern.describe(room));
        let parties = [
            Party::new(sender.0, &theirs.site, sent),
            Party::new(self.findings.rank(), &ours.site, room_for),
        ];
        match difference.filter(|difference| len <= room || !difference.is_harmless) {
            Some(difference) => {
                self.findings.report_types("a send and its receive differ in type", &parties, &difference)
            }
            None => self.findings.report(Severity::Error, "a message is truncated", &parties),
        }
    }

    /// What a peer's mark and one of this rank's stand for, and where they differ within `len` bytes.
    pub(super) fn compare_marks(
        &mut self,
        sender: (Rank, Mark),
        own: Mark,
        len: usize,
    ) -> Option<(Described, Described, Option<Difference>)> {
        let (theirs, ours) = (self.origins.heard.get(&sender)?.clone(), self.describe(own));
        let is_decisive = len >= ours.pattern.decisive_length(&theirs.pattern);
        self.receives.compared.insert((sender.0, sender.1, own), if is_decisive { usize::MAX } else { len });
        let difference = theirs.pattern.compare(&ours.pattern, len);
        Some((theirs, ours, difference))
    }
}

impl Receives {
    #[inline(always)]
    pub fn have_compared(&self, (peer, theirs): (Rank, Mark), own: Mark, len: usize) -> bool {
        self.compared.get(&(peer, theirs, own)).is_some_and(|&done| done >= len)
    }
}
