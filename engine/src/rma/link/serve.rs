//! A link's target side: carrying out an origin's orders, in order.

use std::collections::VecDeque;
use std::ptr::NonNull;

use weft_datatype::Datatype;
use weft_fabrics::{Access, Fault, Region};

use super::origin::{LAYOUTS, LONGEST_IN_STREAM};
use super::wire::{self, Record, Slice, Stream, Verb};
use super::{GET_TAG, Memory, PUT_TAG, Session};
use crate::protocol::wire::ANSWERS;
use crate::rma::LockKind;
use crate::rma::control::Ticket;
use crate::rma::update::Update;
use crate::{Buffer, Mode, Request, Result};

#[derive(Default)]
pub struct Guest {
    pub orders: Stream,
    pub answers: Stream,
    /// The messages of long puts and gets.
    transfers: VecDeque<Request>,
    layouts: [Option<Datatype>; LAYOUTS],
    /// The lock that the origin holds or waits for.
    lock: Option<(Ticket, LockKind)>,
    posts_used: u32,
    /// How many of the origin's fences have had all before them carried out, and how many are behind it.
    pub fences_reached: u64,
    fences_passed: u64,
    pub exposed: Vec<Region>,
}

impl Guest {
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !(self.orders.is_empty() && self.answers.is_empty() && self.transfers.is_empty())
    }

    #[inline(always)]
    fn answer(&mut self, data: &Buffer) {
        self.answers.push(Record::new(Verb::Answer, data.len()));
        self.answers.pack(data);
    }
}

impl Session<'_> {
    /// Returns whether anything moved.
    pub(super) fn serve(&mut self) -> bool {
        let guest = &mut self.link.guest;
        let before = (guest.transfers.len(), guest.fences_reached);
        while guest.transfers.front().is_some_and(|&request| self.lane.reap(request).is_some()) {
            guest.transfers.pop_front();
        }
        let mut moved = guest.transfers.len() < before.0;
        if !guest.orders.is_empty() {
            let mut orders = std::mem::take(&mut guest.orders);
            let mut rest = orders.unread();
            while let Some(after) = self.obey(rest) {
                (rest, moved) = (after, true);
                if self.link.guest.answers.unread().len() >= self.pace().batch {
                    self.transmit(ANSWERS, false);
                }
            }
            orders.consume(orders.unread().len() - rest.len());
            self.link.guest.orders = orders;
        }
        self.transmit(ANSWERS, false) | moved | (self.link.guest.fences_reached > before.1)
    }

    /// Carries out the first order, and returns the rest. `None` if it is not all here, or must wait.
    #[inline(always)]
    fn obey<'a>(&mut self, mut rest: &'a [u8]) -> Option<&'a [u8]> {
        let record: Record = wire::take(&mut rest)?;
        let (guest, control, verb) = (&mut self.link.guest, self.home.control, record.verb());
        let Some(verb) = verb else { return self.reject() };
        match verb {
            Verb::Put | Verb::Get | Verb::PutLong | Verb::GetLong | Verb::Update | Verb::Fetch => {
                return self.access(verb, record, rest);
            }
            Verb::Define => {
                let words = rest
                    .split_off(..record.offset as usize)?
                    .chunks_exact(8)
                    .map(bytemuck::pod_read_unaligned);
                let Some(place) = guest.layouts.get_mut(usize::from(record.layout).wrapping_sub(1)) else {
                    return self.reject();
                };
                *place = Datatype::from_layout(&Vec::from_iter(words));
            }
            Verb::Expose if guest.exposed.is_empty() => self.expose(),
            Verb::Expose => return self.reject(),
            _ if !guest.transfers.is_empty() => return None,
            Verb::Confirm => guest.answer(&Buffer::EMPTY),
            Verb::LockShared | Verb::LockExclusive => {
                let kind = if verb == Verb::LockShared { LockKind::Shared } else { LockKind::Exclusive };
                let (ticket, _) = *guest.lock.get_or_insert_with(|| (control.queue(kind), kind));
                control.admits(ticket).then_some(())?;
            }
            Verb::Unlock => {
                if guest.lock.take().is_some_and(|(_, kind)| control.release(kind)) {
                    self.home.wake_node(self.lane);
                }
            }
            Verb::Fence => {
                guest.fences_reached = guest.fences_passed + 1;
                guest.fences_passed =
                    (self.home.fences >= guest.fences_reached).then_some(guest.fences_reached)?;
            }
            Verb::Start => {
                control.has_posted(self.link.member, guest.posts_used).then_some(())?;
                guest.posts_used = guest.posts_used.wrapping_add(1);
            }
            Verb::Complete => control.complete(),
            Verb::Answer | Verb::Refusal => return self.reject(),
        }
        Some(rest)
    }

    #[inline(always)]
    fn access<'a>(&mut self, verb: Verb, record: Record, mut rest: &'a [u8]) -> Option<&'a [u8]> {
        let len = record.len as usize;
        let update = match verb {
            Verb::PutLong | Verb::GetLong => None,
            _ if len > LONGEST_IN_STREAM => return self.reject(),
            Verb::Put | Verb::Get => None,
            _ => Some(Update::from_bytes(record.update, len).or_else(|| self.reject())?),
        };
        let slice = if record.layout == 0 { None } else { Some(wire::take::<Slice>(&mut rest)?) };
        let payload = rest.split_off(
            ..update.map_or(if verb == Verb::Put { len } else { 0 }, |update| update.operand_len(len)),
        )?;
        let memory = self.find(record, slice);
        let guest = &mut self.link.guest;
        // A refused access still takes or gives its message, and gets its answer, with no bytes.
        let memory = memory.unwrap_or_else(|| {
            if verb != Verb::GetLong {
                let mut refusal = Record::new(Verb::Refusal, len);
                refusal.offset = record.offset;
                guest.answers.push(refusal);
            }
            Buffer::EMPTY
        });
        match (verb, update) {
            (Verb::Put, _) => memory.unpack(0, &payload[..memory.len()]),
            (Verb::Get, _) => guest.answer(&memory),
            (_, Some(update)) => self.home.control.exclusively(|| {
                if verb == Verb::Fetch {
                    guest.answer(&memory);
                }
                if !memory.is_empty() {
                    // SAFETY: the payload outlives the update.
                    update.apply(&unsafe { Buffer::reading(payload) }, &memory);
                }
            }),
            _ => self.start_transfer(verb, memory),
        }
        Some(rest)
    }

    #[inline(always)]
    fn find(&self, record: Record, slice: Option<Slice>) -> Option<Buffer> {
        let (offset, len) = (record.offset as isize, record.len as usize);
        let Some(Slice { count, start }) = slice else {
            // SAFETY: the bytes are open, and epochs order their use.
            return self
                .home
                .memory
                .find(offset, 0..len as isize)
                .map(|base| unsafe { Buffer::bytes(base, len) });
        };
        let layout = self.link.guest.layouts.get(usize::from(record.layout) - 1)?.as_ref()?;
        let base = self.home.memory.find(offset, layout.span(count as usize).ok()?)?;
        // SAFETY: as above.
        let whole = unsafe { Buffer::typed(base, count as usize, layout) }.ok()?;
        (start as usize <= whole.len().checked_sub(len)?).then(|| whole.slice(start as usize, len))
    }

    #[inline(never)]
    fn start_transfer(&mut self, verb: Verb, memory: Buffer) {
        let started: Result<Request> = if verb == Verb::PutLong {
            self.lane.irecv(self.home.envelope(self.link.member, PUT_TAG), memory)
        } else {
            self.lane.isend(
                self.link.peer,
                self.home.envelope(self.home.member, GET_TAG),
                memory,
                Mode::Ready,
            )
        };
        match started {
            Ok(Request::SENT) => {}
            Ok(request) => self.link.guest.transfers.push_back(request),
            Err(error) => _ = self.lane.protocol.fault.get_or_insert(Fault::Broken(error.to_string())),
        }
    }

    /// Answers with a region to read and one to write, or with nothing if the fabric has none.
    #[cold]
    fn expose(&mut self) {
        let (peer, guest) = (self.link.peer, &mut self.link.guest);
        if let Memory::Fixed { base, len } = self.home.memory
            && let Some(memory) = NonNull::new(std::ptr::slice_from_raw_parts_mut(base, len))
            && self.lane.protocol.peers.connect(&mut self.lane.network, peer).is_ok()
        {
            let fabric = self.lane.network.fabric(peer);
            // SAFETY: the memory lasts until the window is closed, which conceals the regions.
            let regions =
                [Access::Source, Access::Target].map(|access| unsafe { fabric.expose(peer, memory, access) });
            guest.exposed.extend(regions.into_iter().flatten());
        }
        let words = Vec::from_iter(guest.exposed.iter().flat_map(|region| [region.address, region.key]));
        // SAFETY: the words are copied at once.
        guest.answer(&unsafe { Buffer::reading(&words) });
    }
}
