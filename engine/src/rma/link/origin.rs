//! A link's origin side: writing orders, and following them up.

use std::collections::VecDeque;

use weft_datatype::Datatype;

use super::direct::{Direct, Posted};
use super::wire::{self, Record, Slice, Stream, Verb};
use super::{GET_TAG, PUT_TAG, Session};
use crate::protocol::wire::ORDERS;
use crate::rma::LockKind;
use crate::rma::access::Spot;
use crate::rma::update::Update;
use crate::{Buffer, Class, Error, Mode, Request, Result};

/// How many layouts a target remembers for each origin.
pub const LAYOUTS: usize = 16;
/// What a long put or get counts as, of what a target holds.
const LONG_WEIGHT: usize = 256;

/// Sizes in bytes, which differ with what a packet costs.
pub struct Pace {
    /// The longest put or get whose bytes go in the stream.
    pub short: usize,
    /// Orders leave without a flush once there are this many. Accumulates are cut to it.
    pub batch: usize,
    /// A confirmation is asked for after this many, and awaited after twice as many.
    stretch: usize,
}

const NEAR: Pace = Pace { short: 2 << 10, batch: 8 << 10, stretch: 128 << 10 };
const FAR: Pace = Pace { short: 16 << 10, batch: 56 << 10, stretch: 512 << 10 };
/// The longest access whose bytes go in a stream.
pub const LONGEST_IN_STREAM: usize = FAR.batch;

#[derive(Clone, Copy)]
pub enum Work {
    Put,
    Get,
    Update(Update),
    Fetch(Update),
}

/// One access, with the bytes that go out and the room for those that come back.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub spot: Spot<'a>,
    pub work: Work,
    pub out: &'a Buffer,
    pub back: &'a Buffer,
}

impl Job<'_> {
    /// Gives `each` the start and the job of each piece of at most `most` bytes. Offsets stay the whole's.
    pub fn in_pieces(self, most: usize, mut each: impl FnMut(usize, Job) -> Result<()>) -> Result<()> {
        (0..self.spot.len).step_by(most).try_for_each(|start| {
            let len = most.min(self.spot.len - start);
            let part = |whole: &Buffer| {
                if whole.len() < start + len { Buffer::EMPTY } else { whole.slice(start, len) }
            };
            let (out, back) = (&part(self.out), &part(self.back));
            each(start, Job { spot: Spot { len, ..self.spot }, work: self.work, out, back })
        })
    }
}

pub enum Expected {
    Bytes(Buffer),
    Regions,
}

pub enum Transfer {
    Message(Request),
    Posted(Posted),
}

/// A point in a link's history: how many answers and transfers it had asked for.
#[derive(Clone, Copy)]
pub struct Mark {
    answers: u64,
    transfers: u64,
}

#[derive(Default)]
pub struct Origin {
    pub orders: Stream,
    pub answers: Stream,
    expected: VecDeque<Expected>,
    answered: u64,
    pub transfers: VecDeque<Transfer>,
    transferred: u64,
    /// Whether some order has been given that neither an answer nor a transfer will prove carried out.
    pub unconfirmed: bool,
    /// Whether such an order is one that the target may hold up.
    gated: bool,
    /// The numbers of answers that prove the last confirmation, gate, and use of a buffer to be past.
    confirmed_at: u64,
    cleared_at: u64,
    filled_at: u64,
    /// Bytes since flow control last asked for a confirmation, and the number of that answer.
    stretch: usize,
    paced_at: u64,
    pub locked: bool,
    layouts: Vec<Datatype>,
    layouts_defined: usize,
    pub direct: Direct,
}

impl Origin {
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !(self.orders.is_empty() && self.answers.is_empty() && self.transfers.is_empty())
    }

    #[inline(always)]
    fn mark_at(&self, answers: u64) -> Mark {
        Mark { answers, transfers: self.transferred + self.transfers.len() as u64 }
    }

    /// Once it is passed, the buffers of the operations so far are free.
    #[inline(always)]
    pub fn local_mark(&self) -> Mark {
        self.mark_at(self.filled_at)
    }

    /// Once it is passed, they are complete at the target too, if a confirmation was asked for.
    #[inline(always)]
    pub fn remote_mark(&self) -> Mark {
        self.mark_at(self.filled_at.max(self.confirmed_at))
    }

    #[inline(always)]
    pub fn has_passed(&self, mark: Mark) -> bool {
        self.answered >= mark.answers && self.transferred >= mark.transfers
    }

    /// Whether the target has let this origin's epoch in.
    pub fn is_admitted(&self) -> bool {
        !self.gated && self.answered >= self.cleared_at
    }

    /// Whether every order is carried out.
    pub fn is_settled(&self) -> bool {
        !self.unconfirmed && self.expected.is_empty()
    }

    /// Returns the answer's number.
    #[inline(always)]
    pub fn expect(&mut self, what: Expected) -> u64 {
        self.expected.push_back(what);
        self.answered + self.expected.len() as u64
    }

    #[inline(always)]
    pub fn confirm(&mut self) {
        self.orders.push(Record::new(Verb::Confirm, 0));
        (self.confirmed_at, self.unconfirmed) = (self.expect(Expected::Bytes(Buffer::EMPTY)), false);
        if std::mem::take(&mut self.gated) {
            self.cleared_at = self.confirmed_at;
        }
    }

    /// The number by which the target knows a datatype's layout.
    fn layout_of(&mut self, datatype: &Datatype) -> u8 {
        let slot = self.layouts.iter().position(|known| known == datatype).unwrap_or_else(|| {
            let (slot, description) = (self.layouts_defined % LAYOUTS, datatype.describe_layout());
            self.layouts_defined += 1;
            self.layouts.resize(self.layouts.len().max(slot + 1), datatype.clone());
            self.layouts[slot] = datatype.clone();
            let mut record = Record::new(Verb::Define, 0);
            (record.layout, record.offset) = (slot as u8 + 1, size_of_val(&description[..]) as i64);
            self.orders.push(record);
            self.orders.extend(bytemuck::cast_slice(&description));
            self.stretch += size_of_val(&description[..]);
            slot
        });
        slot as u8 + 1
    }
}

impl Session<'_> {
    #[inline(always)]
    pub(super) fn pace(&self) -> &'static Pace {
        if self.link.near { &NEAR } else { &FAR }
    }

    /// Gives an order that the target may hold up.
    pub fn open_gate(&mut self, verb: Verb) {
        self.command(verb);
        self.link.origin.gated = true;
    }

    pub fn lock(&mut self, kind: LockKind) {
        self.open_gate(if kind == LockKind::Shared { Verb::LockShared } else { Verb::LockExclusive });
        self.link.origin.locked = true;
    }

    pub(super) fn command(&mut self, verb: Verb) {
        self.link.origin.orders.push(Record::new(verb, 0));
        self.link.origin.stretch += size_of::<Record>();
        self.link.origin.unconfirmed = true;
    }

    /// Orders the access to the bytes from `start` on in the job's spot.
    #[inline(always)]
    pub(super) fn order(&mut self, start: usize, job: Job) -> Result<()> {
        let Job { spot, work, out, back } = job;
        let is_long = spot.len > self.pace().short;
        match work {
            Work::Put | Work::Get if is_long => {
                let request = self.order_long(start, job)?;
                self.link.origin.transfers.push_back(Transfer::Message(request));
                return Ok(());
            }
            Work::Put => self.write_record(Record::new(Verb::Put, spot.len), start, spot),
            Work::Get => self.write_record(Record::new(Verb::Get, spot.len), start, spot),
            Work::Update(update) | Work::Fetch(update) => {
                let verb = if matches!(work, Work::Fetch(_)) { Verb::Fetch } else { Verb::Update };
                let mut record = Record::new(verb, spot.len);
                record.update = update.to_bytes();
                self.write_record(record, start, spot);
            }
        }
        let (batch, origin) = (self.pace().batch, &mut self.link.origin);
        origin.stretch += size_of::<Record>() + spot.len;
        match work {
            Work::Update(update) | Work::Fetch(update) if update.reads_only() => {}
            Work::Get => {}
            _ => origin.orders.pack(out),
        }
        match work {
            Work::Get | Work::Fetch(_) => origin.filled_at = origin.expect(Expected::Bytes(back.clone())),
            Work::Put | Work::Update(_) => origin.unconfirmed = true,
        }
        if origin.orders.unread().len() >= batch {
            self.transmit(ORDERS, false);
        }
        Ok(())
    }

    #[inline(always)]
    fn write_record(&mut self, mut record: Record, start: usize, spot: Spot) {
        let origin = &mut self.link.origin;
        record.offset = spot.offset as i64;
        match spot.scatter {
            None => {
                record.offset += start as i64;
                origin.orders.push(record);
            }
            Some((datatype, count)) => {
                record.layout = origin.layout_of(datatype);
                origin.orders.push(record);
                origin.orders.push(Slice { count: count as u64, start: start as u64 });
            }
        }
    }

    /// Orders a put or a get whose bytes travel as a message, and returns that message's request.
    #[inline(never)]
    pub(super) fn order_long(&mut self, start: usize, Job { spot, work, out, back }: Job) -> Result<Request> {
        self.link.origin.stretch += LONG_WEIGHT;
        if matches!(work, Work::Get) {
            let request = self.lane.irecv(self.home.envelope(self.link.member, GET_TAG), back.clone())?;
            self.write_record(Record::new(Verb::GetLong, spot.len), start, spot);
            self.transmit(ORDERS, false);
            return Ok(request);
        }
        self.write_record(Record::new(Verb::PutLong, spot.len), start, spot);
        self.link.origin.unconfirmed = true;
        self.transmit(ORDERS, true);
        self.lane.isend(
            self.link.peer,
            self.home.envelope(self.home.member, PUT_TAG),
            out.clone(),
            Mode::Ready,
        )
    }

    /// Bounds what the target and this rank hold: gives a mark to wait for before any more orders.
    #[inline(always)]
    pub(super) fn keep_pace(&mut self) -> Option<Mark> {
        let (stretch, origin) = (self.pace().stretch, &mut self.link.origin);
        if origin.stretch < stretch {
            return None;
        }
        origin.stretch = 0;
        origin.confirm();
        let answers = std::mem::replace(&mut origin.paced_at, origin.confirmed_at);
        self.transmit(ORDERS, false);
        Some(Mark { answers, transfers: 0 })
    }

    /// Sends orders, and takes in answers and the ends of transfers. Returns whether anything moved.
    pub(super) fn follow_up(&mut self) -> bool {
        let mut moved = false;
        while self.take_answer().is_some() {
            moved = true;
        }
        while let Some(transfer) = self.link.origin.transfers.pop_front() {
            let unfinished = match transfer {
                Transfer::Message(request) => self.check_message(request),
                Transfer::Posted(posted) => self.check_post(posted),
            };
            if let Some(transfer) = unfinished {
                self.link.origin.transfers.push_front(transfer);
                break;
            }
            self.link.origin.transferred += 1;
            moved = true;
        }
        self.transmit(ORDERS, false) | moved
    }

    /// Returns what is left to wait for. A long get that is refused brings no bytes.
    fn check_message(&mut self, request: Request) -> Option<Transfer> {
        let Some(status) = self.lane.reap(request) else { return Some(Transfer::Message(request)) };
        if status.tag == GET_TAG && status.bytes == 0 {
            self.home.failure.get_or_insert_with(|| refusal(self.link.member, "a get"));
        }
        None
    }

    #[inline(always)]
    fn take_answer(&mut self) -> Option<()> {
        let origin = &mut self.link.origin;
        let mut rest = origin.answers.unread();
        let record: Record = wire::take(&mut rest)?;
        let mut used = size_of::<Record>();
        if record.verb() == Some(Verb::Refusal) {
            self.home.failure.get_or_insert_with(|| {
                refusal(self.link.member, &format!("{} bytes at {:#x}", record.len, record.offset))
            });
        } else {
            let payload = rest.get(..record.len as usize)?;
            match origin.expected.pop_front() {
                Some(Expected::Bytes(buffer)) if payload.len() <= buffer.len() => buffer.unpack(0, payload),
                Some(Expected::Regions) => origin.direct.learn(payload),
                _ => return self.reject(),
            }
            origin.answered += 1;
            used += payload.len();
        }
        origin.answers.consume(used);
        Some(())
    }
}

#[cold]
fn refusal(member: usize, what: &str) -> Error {
    Error::new(
        Class::RmaRange,
        format!("an earlier call ({what}) reached outside the memory that rank {member} has attached"),
    )
}
