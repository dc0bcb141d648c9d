//! Partitioned communication: one message, whose parts leave as they become ready.
//!
//! The two ends match once, when they are made: the sender announces its layout and a context of their own.
//! Each round, each of the sender's partitions is then an ordinary message there, tagged with its number.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Comm;
use crate::diagnose::hang::{Note, note};
use crate::{Buffer, Class, Engine, Envelope, Error, Lane, Mode, PROC_NULL, Rank, Request, Result, Status};
use crate::{Step, Task};

/// Sets announcements apart from the other messages of the aside context, whose sources are plain ranks.
const ANNOUNCER: i32 = 1 << 30;

/// The partitions of a request, for as long as the request exists.
#[derive(Clone)]
pub struct Partitions(Weak<Mutex<End>>, Request);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Layout {
    context: u64,
    partitions: usize,
    partition_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Unready,
    Moving(Request),
    Done,
}

enum Role {
    /// `None` for [`PROC_NULL`].
    Sender(Option<Rank>),
    Receiver {
        status: Status,
    },
}

struct End {
    role: Role,
    buffer: Buffer,
    partitions: usize,
    /// The sender's, once it is known.
    layout: Option<Layout>,
    active: bool,
    /// The sender's partitions in this round, once it is under way.
    parts: Option<Vec<Part>>,
    /// How many at the front are done.
    done: usize,
    error: Option<Error>,
}

impl Comm {
    /// An inactive persistent send of `buffer`, in `partitions` equal parts.
    pub fn psend_init(
        &self,
        buffer: Buffer,
        partitions: usize,
        dest: i32,
        tag: i32,
    ) -> Result<(Request, Partitions)> {
        let peer = self.partner("dest", dest, tag)?;
        let partition_bytes = buffer.len() / partitions.max(1);
        let layout = Layout { context: self.fresh_id().0, partitions, partition_bytes };
        let mut lane = self.engine().lock();
        if let Some(peer) = peer {
            // SAFETY: the send takes a copy.
            let bytes = unsafe { Buffer::bytes((&raw const layout).cast(), size_of::<Layout>()) };
            let send = lane.isend_copy(peer, self.announcement(self.rank() as i32, tag), &bytes)?;
            lane.free(send)?;
        }
        self.persist(&mut lane, End::new(Role::Sender(peer), buffer, partitions, Some(layout)))
    }

    /// An inactive persistent receive. The sender may divide the message differently.
    pub fn precv_init(
        &self,
        buffer: Buffer,
        partitions: usize,
        source: i32,
        tag: i32,
    ) -> Result<(Request, Partitions)> {
        let peer = self.partner("source", source, tag)?;
        let mut lane = self.engine().lock();
        if peer.is_none() {
            let role = Role::Receiver { status: Status::NO_PROCESS };
            return self.persist(&mut lane, End::new(role, buffer, partitions, Some(Layout::default())));
        }
        let end = End::new(
            Role::Receiver { status: Status { source, tag, context: Some(self.context()), ..Status::EMPTY } },
            buffer,
            partitions,
            None,
        );
        let mut layout = Box::<Layout>::default();
        // SAFETY: the task owns the box until the receive completes.
        let bytes = unsafe { Buffer::bytes((&raw mut *layout).cast_const().cast(), size_of::<Layout>()) };
        let receive = lane.irecv(self.announcement(source, tag), bytes)?;
        let matching =
            lane.spawn(self.context(), Box::new(Matching { receive, layout, end: Arc::downgrade(&end) }))?;
        lane.free(matching)?;
        self.persist(&mut lane, end)
    }

    fn partner(&self, name: &str, rank: i32, tag: i32) -> Result<Option<Rank>> {
        let last = self.peers().len() - 1;
        match self.peers().get(rank as u32 as usize) {
            _ if tag < 0 => {
                Err(Error::new(Class::Tag, "a partitioned tag must not be negative or a wildcard"))
            }
            None if rank != PROC_NULL => Err(Error::new(
                Class::Rank,
                format!("{name} is {rank}, but the communicator's ranks are 0 to {last}"),
            )),
            peer => Ok(peer),
        }
    }

    fn announcement(&self, source: i32, tag: i32) -> Envelope {
        Envelope { context: self.0.id.aside_context(), source: source | ANNOUNCER, tag }
    }

    fn persist(&self, lane: &mut Lane, end: Arc<Mutex<End>>) -> Result<(Request, Partitions)> {
        let (context, weak) = (self.context(), Arc::downgrade(&end));
        let start = move |lane: &mut Lane| {
            end.lock().active = true;
            lane.spawn(context, Box::new(Round(end.clone())))
        };
        lane.persist(context, Box::new(start)).map(|request| (request, Partitions(weak, request)))
    }
}

impl Partitions {
    pub fn exist(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Sends each of `partitions`, which the program has filled.
    pub fn ready(&self, engine: &Engine, partitions: impl IntoIterator<Item = i64>) -> Result<()> {
        let (end, mut lane) = (self.end()?, engine.owner(self.1).lock());
        let mut end = end.lock();
        lane.moved();
        partitions.into_iter().try_for_each(|partition| end.send(&mut lane, partition))
    }

    /// Makes progress, and says whether a partition of a receive is complete.
    pub fn arrived(&self, engine: &Engine, partition: i64) -> Result<bool> {
        let end = self.end()?;
        let bytes = end.lock().received_by(partition)?;
        Ok(engine.owner(self.1).test_once(|lane| end.lock().has(lane, bytes).then_some(())).is_some())
    }

    fn end(&self) -> Result<Arc<Mutex<End>>> {
        self.0.upgrade().ok_or_else(|| Error::new(Class::Request, "the request was freed"))
    }
}

impl End {
    fn new(role: Role, buffer: Buffer, partitions: usize, layout: Option<Layout>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(End {
            role,
            buffer,
            partitions,
            layout,
            active: false,
            parts: None,
            done: 0,
            error: None,
        }))
    }

    fn index(&self, partition: i64) -> Result<usize> {
        let text = || format!("partition is {partition}, but the request has {} partitions", self.partitions);
        let index = usize::try_from(partition).ok().filter(|&index| index < self.partitions);
        index.ok_or_else(|| Error::new(Class::Arg, text()))
    }

    /// The envelope and the memory of one of the sender's partitions. A receiver's memory may be too short.
    fn message(&self, layout: Layout, index: usize) -> (Envelope, Buffer) {
        let [start, end] = [index, index + 1].map(|at| (at * layout.partition_bytes).min(self.buffer.len()));
        (
            Envelope { context: layout.context, source: 0, tag: index as i32 },
            self.buffer.slice(start, end - start),
        )
    }

    fn send(&mut self, lane: &mut Lane, partition: i64) -> Result<()> {
        let (Role::Sender(peer), Some(layout)) = (&self.role, self.layout) else {
            return Err(Error::new(
                Class::Request,
                "it is a receive, and only a send has partitions to mark ready",
            ));
        };
        let index = self.index(partition)?;
        let (envelope, buffer) = self.message(layout, index);
        let parts = self.parts.as_mut().ok_or_else(|| Error::new(Class::Request, "it is not started"))?;
        if parts[index] != Part::Unready {
            return Err(Error::new(
                Class::Arg,
                format!("partition is {index}, but that one is ready already"),
            ));
        }
        let send = peer.map(|peer| lane.isend(peer, envelope, buffer, Mode::Standard)).transpose()?;
        parts[index] = send.map_or(Part::Done, Part::Moving);
        Ok(())
    }

    /// The bytes of one of a receiver's partitions.
    fn received_by(&self, partition: i64) -> Result<Range<usize>> {
        if matches!(self.role, Role::Sender(_)) {
            return Err(Error::new(
                Class::Request,
                "it is a send, and only a receive has partitions that arrive",
            ));
        }
        let (index, bytes) = (self.index(partition)?, self.buffer.len() / self.partitions);
        Ok(index * bytes..(index + 1) * bytes)
    }

    fn has(&mut self, lane: &mut Lane, bytes: Range<usize>) -> bool {
        let (Some(layout), Some(_)) = (self.layout, &self.parts) else { return !self.active };
        let mut overlapping = match layout.partition_bytes {
            0 => 0..layout.partitions,
            each => bytes.start / each..bytes.end.div_ceil(each).min(layout.partitions),
        };
        overlapping.all(|index| self.settle(lane, index))
    }

    /// Whether one of the sender's partitions has moved.
    fn settle(&mut self, lane: &mut Lane, index: usize) -> bool {
        let Some(parts) = &mut self.parts else { return false };
        if let Part::Moving(request) = parts[index]
            && let Some(status) = lane.reap(request)
        {
            self.error = self.error.take().or(status.error);
            parts[index] = Part::Done;
        }
        parts[index] == Part::Done
    }

    fn awaited(&self) -> Note {
        let context = self.layout.map_or(0, |layout| layout.context);
        match self.role {
            Role::Receiver { status: Status { context, source, tag, .. } } => {
                Note::Probe { context: context.unwrap_or_default(), source, tag }
            }
            _ if self.parts.iter().flatten().any(|&part| part == Part::Unready) => {
                Note::Other { context, rank: None, words: ["its own MPI_Pready", " of every partition"] }
            }
            Role::Sender(rank) => Note::Other { context, rank, words: ["", " to receive its partitions"] },
        }
    }

    fn begin(&mut self, lane: &mut Lane, layout: Layout) {
        let mut parts = vec![Part::Unready; layout.partitions];
        if matches!(self.role, Role::Receiver { .. }) {
            for (index, part) in parts.iter_mut().enumerate() {
                let (envelope, buffer) = self.message(layout, index);
                let receive = lane.irecv(envelope, buffer).map_err(|error| self.error = Some(error));
                *part = receive.map_or(Part::Done, Part::Moving);
            }
        }
        (self.parts, self.done) = (Some(parts), 0);
    }
}

/// A receiver's wait for the announcement.
struct Matching {
    receive: Request,
    layout: Box<Layout>,
    end: Weak<Mutex<End>>,
}

impl Task for Matching {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        if lane.reap(self.receive).is_none() {
            return Step::Idle;
        }
        if let Some(end) = self.end.upgrade() {
            end.lock().layout = Some(*self.layout);
        }
        Step::Done(Ok(()))
    }
}

struct Round(Arc<Mutex<End>>);

impl Task for Round {
    fn advance(&mut self, lane: &mut Lane) -> Step {
        let end = &mut *self.0.lock();
        note(|| end.awaited());
        // The partitions' own messages would mean nothing to the program.
        note(|| Note::Inside(Request::SENT.to_bits()));
        let Some(layout) = end.layout else { return Step::Idle };
        let mut step = Step::Idle;
        if end.parts.is_none() {
            end.begin(lane, layout);
            step = Step::Moved;
        }
        while end.done < layout.partitions {
            if !end.settle(lane, end.done) {
                return step;
            }
            (end.done, step) = (end.done + 1, Step::Moved);
        }
        (end.active, end.parts) = (false, None);
        Step::Done(end.error.take().map_or(Ok(()), Err))
    }

    fn status(&mut self) -> Status {
        let end = self.0.lock();
        match (&end.role, end.layout) {
            (Role::Receiver { status }, Some(layout)) => {
                Status { bytes: layout.partitions * layout.partition_bytes, ..status.clone() }
            }
            _ => Status::EMPTY,
        }
    }
}
