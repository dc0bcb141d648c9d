//! Point-to-point communication within one context.

use std::sync::Arc;

use weft_fabrics::Rank;

use crate::protocol::TINY_MESSAGE;
use crate::{
    ANY_SOURCE, ANY_TAG, Buffer, Class, Engine, Envelope, Error, Lane, LaneGuard, Message, Mode, PROC_NULL,
    Ranks, Request, Result, Status, Step, Task,
};

/// How many times a blocking receive looks at its sender's ring before it posts a request: about a
/// microsecond, which covers the answer to a short message.
const EXPRESS_SPINS: u32 = 32;

/// The ranks that a communicator addresses, and the context that keeps its messages apart.
#[derive(Clone)]
pub struct Channel {
    engine: Arc<Engine>,
    context: u64,
    rank: i32,
    peers: Ranks,
    spins: u32,
}

/// The world rank to send to, and the envelope; `None` for [`PROC_NULL`].
type Destination = Option<(Rank, Envelope)>;

impl Channel {
    /// `rank` is how peers know this process; `peers` are the world ranks that it addresses.
    pub fn new(engine: Arc<Engine>, context: u64, rank: u32, peers: Ranks) -> Self {
        let spins = if engine.crowded() { 0 } else { EXPRESS_SPINS };
        Self { engine, context, rank: rank as i32, peers, spins }
    }

    #[inline(always)]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    #[inline(always)]
    pub fn context(&self) -> u64 {
        self.context
    }

    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.rank as u32
    }

    #[inline(always)]
    pub fn peers(&self) -> &Ranks {
        &self.peers
    }

    #[inline(always)]
    pub(crate) fn spins(&self) -> u32 {
        self.spins
    }

    /// The world rank of a peer, if both it and the tag are plain values.
    #[inline(always)]
    fn plain(&self, peer: i32, tag: i32) -> Option<Rank> {
        self.peers.get(peer as u32 as usize).filter(|_| tag >= 0)
    }

    #[inline(always)]
    fn envelope(&self, source: i32, tag: i32) -> Envelope {
        Envelope { context: self.context, source, tag }
    }

    pub(crate) fn destination(&self, dest: i32, tag: i32) -> Result<Destination> {
        match self.plain(dest, tag) {
            Some(peer) => Ok(Some((peer, self.envelope(self.rank, tag)))),
            None if tag < 0 => Err(bad_tag(tag)),
            None if dest == PROC_NULL => Ok(None),
            None => Err(self.bad_rank("dest", dest)),
        }
    }

    /// What a receive matches; `None` for [`PROC_NULL`].
    pub(crate) fn wanted(&self, source: i32, tag: i32) -> Result<Option<Envelope>> {
        match source {
            _ if tag < 0 && tag != ANY_TAG => Err(bad_tag(tag)),
            PROC_NULL => Ok(None),
            _ if source == ANY_SOURCE || self.plain(source, 0).is_some() => {
                Ok(Some(self.envelope(source, tag)))
            }
            _ => Err(self.bad_rank("source", source)),
        }
    }

    #[cold]
    fn bad_rank(&self, name: &str, rank: i32) -> Error {
        let last = self.peers.len() - 1;
        Error::new(Class::Rank, format!("{name} is {rank}, but the communicator's ranks are 0 to {last}"))
    }

    /// Sends a short standard-mode message if nothing needs checking twice, queueing or waiting for.
    /// Otherwise does nothing and returns `false`. With `TINY`, it sends only what fits in one cache line
    /// with its envelope, which takes far less code.
    #[inline(always)]
    pub fn send_now<const TINY: bool>(&self, buffer: &Buffer, dest: i32, tag: i32) -> bool {
        if TINY && buffer.len() > TINY_MESSAGE {
            return false;
        }
        let Some(peer) = self.plain(dest, tag) else { return false };
        let Some(mut lane) = self.engine.try_biased() else { return false };
        let Lane { protocol, network, .. } = &mut **lane;
        protocol.send_now::<TINY>(network, peer, self.envelope(self.rank, tag), buffer)
    }

    #[inline(always)]
    pub fn send(&self, buffer: Buffer, dest: i32, tag: i32, mode: Mode) -> Result<()> {
        if mode == Mode::Standard && self.send_now::<false>(&buffer, dest, tag) {
            return Ok(());
        }
        self.send_and_wait(buffer, dest, tag, mode)
    }

    #[inline(never)]
    fn send_and_wait(&self, buffer: Buffer, dest: i32, tag: i32, mode: Mode) -> Result<()> {
        let destination = self.destination(dest, tag)?;
        let mut lane = self.engine.lock();
        let request = start_send(&mut lane, destination, buffer, mode)?;
        self.finish(lane, request).ok().map(drop)
    }

    #[inline(always)]
    pub fn isend(&self, buffer: Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
        if mode == Mode::Standard && self.send_now::<false>(&buffer, dest, tag) {
            return Ok(Request::SENT);
        }
        self.isend_in_full(buffer, dest, tag, mode)
    }

    #[inline(never)]
    fn isend_in_full(&self, buffer: Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
        let destination = self.destination(dest, tag)?;
        start_send(&mut self.engine.lock(), destination, buffer, mode)
    }

    /// Receives a short message from a node peer if it is next in line, or soon will be. Otherwise does
    /// nothing and returns `None`. `TINY` is as for [`Channel::send_now`].
    #[inline(always)]
    pub fn recv_now<const TINY: bool>(&self, buffer: &Buffer, source: i32, tag: i32) -> Option<Status> {
        if TINY && buffer.len() > TINY_MESSAGE {
            return None;
        }
        let peer = self.plain(source, if tag == ANY_TAG { 0 } else { tag })?;
        let mut lane = self.engine.try_biased()?;
        lane.recv_now::<TINY>(peer, self.envelope(source, tag), buffer, self.spins)
    }

    /// A truncated receive has a status too, so its error is in the status.
    #[inline(always)]
    pub fn recv(&self, buffer: Buffer, source: i32, tag: i32) -> Result<Status> {
        match self.recv_now::<false>(&buffer, source, tag) {
            Some(status) => Ok(status),
            None => self.post_and_wait(buffer, source, tag),
        }
    }

    #[inline(never)]
    fn post_and_wait(&self, buffer: Buffer, source: i32, tag: i32) -> Result<Status> {
        let wanted = self.wanted(source, tag)?;
        let mut lane = self.engine.lock();
        let request = start_receive(&mut lane, wanted, buffer)?;
        Ok(self.finish(lane, request))
    }

    #[inline(always)]
    fn finish(&self, lane: LaneGuard<'_>, request: Request) -> Status {
        self.engine.wait_holding(lane, |lane| lane.reap(request))
    }

    /// Posts a receive with no wildcard into one run of memory, if no message waits and a request is spare.
    /// Otherwise does nothing and returns `None`.
    #[inline(always)]
    pub fn irecv_now(&self, buffer: &Buffer, source: i32, tag: i32) -> Option<Request> {
        if source as u32 as usize >= self.peers.len() || source | tag < 0 {
            return None;
        }
        self.engine.try_biased()?.protocol.post_now(self.envelope(source, tag), buffer)
    }

    #[inline(always)]
    pub fn irecv(&self, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
        match self.irecv_now(&buffer, source, tag) {
            Some(request) => Ok(request),
            None => self.irecv_in_full(buffer, source, tag),
        }
    }

    #[inline(never)]
    fn irecv_in_full(&self, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
        let wanted = self.wanted(source, tag)?;
        start_receive(&mut self.engine.lock(), wanted, buffer)
    }

    /// Sends and receives at once. Each side is a buffer, a rank and a tag.
    pub fn sendrecv(&self, outgoing: (Buffer, i32, i32), incoming: (Buffer, i32, i32)) -> Result<Status> {
        let (destination, wanted) =
            (self.destination(outgoing.1, outgoing.2)?, self.wanted(incoming.1, incoming.2)?);
        let send = start_send(&mut self.engine.lock(), destination, outgoing.0, Mode::Standard)?;
        if send == Request::SENT {
            return self.recv(incoming.0, incoming.1, incoming.2);
        }
        let mut lane = self.engine.lock();
        let mut exchange = Exchange::join(&mut lane, send, wanted, incoming.0);
        Ok(self.engine.wait_holding(lane, |lane| exchange.is_over(lane).then(|| exchange.status())))
    }

    pub fn isendrecv(&self, outgoing: (Buffer, i32, i32), incoming: (Buffer, i32, i32)) -> Result<Request> {
        let (destination, wanted) =
            (self.destination(outgoing.1, outgoing.2)?, self.wanted(incoming.1, incoming.2)?);
        let mut lane = self.engine.lock();
        let send = start_send(&mut lane, destination, outgoing.0, Mode::Standard)?;
        let exchange = Exchange::join(&mut lane, send, wanted, incoming.0);
        lane.spawn(self.context, Box::new(exchange))
    }

    /// Sends what `buffer` holds, and receives into it. Each side is a rank and a tag.
    pub fn isendrecv_replace(
        &self,
        buffer: Buffer,
        outgoing: (i32, i32),
        incoming: (i32, i32),
    ) -> Result<Request> {
        let (destination, wanted) =
            (self.destination(outgoing.0, outgoing.1)?, self.wanted(incoming.0, incoming.1)?);
        let mut lane = self.engine.lock();
        let send = destination
            .map_or(Ok(Request::SENT), |(peer, envelope)| lane.isend_copy(peer, envelope, &buffer))?;
        let exchange = Exchange::join(&mut lane, send, wanted, buffer);
        lane.spawn(self.context, Box::new(exchange))
    }

    pub fn send_init(&self, buffer: Buffer, dest: i32, tag: i32, mode: Mode) -> Result<Request> {
        let destination = self.destination(dest, tag)?;
        self.engine
            .lock()
            .persist(self.context, Box::new(move |lane| start_send(lane, destination, buffer.clone(), mode)))
    }

    pub fn recv_init(&self, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
        let wanted = self.wanted(source, tag)?;
        self.engine
            .lock()
            .persist(self.context, Box::new(move |lane| start_receive(lane, wanted, buffer.clone())))
    }

    pub fn probe(&self, source: i32, tag: i32) -> Result<Status> {
        let Some(wanted) = self.wanted(source, tag)? else { return Ok(Status::NO_PROCESS) };
        Ok(self.engine.wait_until(|lane| lane.probe(wanted)))
    }

    pub fn iprobe(&self, source: i32, tag: i32) -> Result<Option<Status>> {
        let Some(wanted) = self.wanted(source, tag)? else { return Ok(Some(Status::NO_PROCESS)) };
        Ok(self.engine.test_once(|lane| lane.probe(wanted)))
    }

    /// Probes, and sets the message aside for [`Engine::imrecv`].
    pub fn mprobe(&self, source: i32, tag: i32) -> Result<(Message, Status)> {
        let Some(wanted) = self.wanted(source, tag)? else {
            return Ok((Message::NO_PROCESS, Status::NO_PROCESS));
        };
        self.engine.wait_until(|lane| lane.claim(wanted))
    }

    pub fn improbe(&self, source: i32, tag: i32) -> Result<Option<(Message, Status)>> {
        let Some(wanted) = self.wanted(source, tag)? else {
            return Ok(Some((Message::NO_PROCESS, Status::NO_PROCESS)));
        };
        self.engine.test_once(|lane| lane.claim(wanted)).transpose()
    }
}

impl Engine {
    /// Starts to receive a message that a matched probe has set aside.
    pub fn imrecv(&self, message: Message, buffer: Buffer) -> Result<Request> {
        self.owner(message.request()).lock().receive_message(message, buffer)
    }
}

#[cold]
fn bad_tag(tag: i32) -> Error {
    Error::new(Class::Tag, format!("tag is {tag}, but a tag is 0 to {}", crate::TAG_UB))
}

fn start_send(lane: &mut Lane, destination: Destination, buffer: Buffer, mode: Mode) -> Result<Request> {
    destination.map_or(Ok(Request::SENT), |(peer, envelope)| lane.isend(peer, envelope, buffer, mode))
}

pub(crate) fn start_receive(lane: &mut Lane, wanted: Option<Envelope>, buffer: Buffer) -> Result<Request> {
    match wanted {
        Some(wanted) => lane.irecv(wanted, buffer),
        None => lane.finished(Status::NO_PROCESS),
    }
}

/// A send and a receive that complete as one.
pub(crate) struct Exchange {
    send: Option<Request>,
    receive: Option<Request>,
    status: Status,
}

impl Exchange {
    /// A receive that cannot start is reported only once the send has let go of its buffer.
    fn join(lane: &mut Lane, send: Request, wanted: Option<Envelope>, buffer: Buffer) -> Self {
        Self::of(send, start_receive(lane, wanted, buffer))
    }

    pub(crate) fn of(send: Request, receive: Result<Request>) -> Self {
        match receive {
            Ok(receive) => Self { send: Some(send), receive: Some(receive), status: Status::EMPTY },
            Err(error) => Self { send: Some(send), receive: None, status: Status::failed(error) },
        }
    }

    fn is_over(&mut self, lane: &mut Lane) -> bool {
        self.send = self.send.filter(|&send| lane.reap(send).is_none());
        if let Some(status) = self.receive.and_then(|receive| lane.reap(receive)) {
            (self.receive, self.status) = (None, status);
        }
        self.send.is_none() && self.receive.is_none()
    }
}

impl Task for Exchange {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        if self.is_over(lane) { Step::Done(Ok(())) } else { Step::Idle }
    }

    fn status(&mut self) -> Status {
        std::mem::replace(&mut self.status, Status::EMPTY)
    }
}
