//! Puts, gets and accumulates.

use weft_datatype::Datatype;
use weft_reduce::Predefined;

use super::link::{Job, Work};
use super::update::Update;
use super::{Blanket, Control, Flavour, Grant, Target, Window, out_of_order};
use crate::{Buffer, Class, Error, PROC_NULL, Request, Result};

/// How much of an accumulate is applied before others get a turn.
pub(super) const UPDATE_AT_ONCE: usize = 64 << 10;

/// Elements in a target's part of a window.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub rank: i32,
    /// In the target's units; in a dynamic window, an address.
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// The buffers stay in use until a flush, the end of the epoch, or the request's completion.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Put(&'a Buffer),
    Get(&'a Buffer),
    Accumulate(&'a Buffer, Predefined),
    /// An accumulate that also gives what the target held before.
    Fetch {
        operand: &'a Buffer,
        operation: Predefined,
        result: &'a Buffer,
    },
}

/// A checked place.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    pub member: usize,
    /// From the window's start to the data, or to the origin of `scatter`.
    pub offset: isize,
    pub len: usize,
    /// The elements, unless they are one run.
    pub scatter: Option<(&'a Datatype, usize)>,
}

impl Window {
    /// Starts an operation.
    #[inline(always)]
    pub fn perform(&self, operation: Operation, place: Place) -> Result<()> {
        let Some((target, mut spot)) = self.locate(place)? else { return Ok(()) };
        let (work, out, back) = match operation {
            Operation::Put(data) => (Work::Put, data, const { &Buffer::EMPTY }),
            Operation::Get(result) => (Work::Get, const { &Buffer::EMPTY }, result),
            Operation::Accumulate(operand, operation) => (
                Work::Update(Update::new(operation, place.datatype, place.count)?),
                operand,
                const { &Buffer::EMPTY },
            ),
            Operation::Fetch { operand, operation, result } => {
                (Work::Fetch(Update::new(operation, place.datatype, place.count)?), operand, result)
            }
        };
        // As with a message, the side that receives may have room to spare.
        match work {
            Work::Get | Work::Fetch(_) if back.len() < spot.len => return Err(misfit(spot.len, back.len())),
            Work::Get => {}
            Work::Fetch(update) if update.reads_only() => {}
            _ if out.len() > spot.len => return Err(misfit(out.len(), spot.len)),
            _ if out.len() == spot.len => {}
            Work::Update(update) if update.whole_elements(out.len()) == out.len() => spot.len = out.len(),
            Work::Update(_) | Work::Fetch(_) => return Err(too_short(out.len(), spot.len)),
            Work::Put => spot.len = out.len(),
        }
        self.carry_out(target, Job { spot, work, out, back })
    }

    /// Starts an operation, and gives a request that completes once its buffers are free again.
    #[inline(always)]
    pub fn request(&self, operation: Operation, place: Place) -> Result<Request> {
        self.perform(operation, place)?;
        match self.target(place.rank) {
            Ok(target) if !target.mapped => self.request_by_link(place.rank as usize),
            _ => Ok(Request::SENT),
        }
    }

    /// Replaces one element with `new` if it equals `expected`. `result` gets what it was.
    #[inline(always)]
    pub fn compare_and_swap(
        &self,
        new: &Buffer,
        expected: &Buffer,
        result: &Buffer,
        place: Place,
    ) -> Result<()> {
        let work = Work::Fetch(Update::swap(place.datatype)?);
        let Some((target, spot)) = self.locate(place)? else { return Ok(()) };
        if place.count != 1 || [new, expected, result].iter().any(|buffer| buffer.len() != spot.len) {
            return Err(Error::new(Class::Count, "a compare-and-swap takes one element on every side"));
        }
        let mut pair = [0u128; 2];
        // SAFETY: an element has at most 16 bytes, and an accumulate's operand is copied at once.
        let out = &unsafe { Buffer::bytes(pair.as_mut_ptr().cast(), 2 * spot.len) };
        new.copy_to(out);
        expected.copy_to(&out.slice(spot.len, spot.len));
        self.carry_out(target, Job { spot, work, out, back: result })
    }

    /// Whether an epoch covers an operation on `target`.
    #[inline(always)]
    pub(super) fn admits(&self, target: &Target) -> bool {
        if target.grant.get() != Grant::None {
            return true;
        }
        let blanket = self.blanket.get();
        if blanket == Blanket::Fence {
            self.blanket.set(Blanket::UsedFence);
        }
        blanket != Blanket::None
    }

    /// `None` for [`PROC_NULL`].
    #[inline(always)]
    fn locate<'a>(&self, place: Place<'a>) -> Result<Option<(&Target, Spot<'a>)>> {
        let Place { rank, displacement, count, datatype } = place;
        let Some(target) = self.targets.get(rank as u32 as usize) else {
            return if rank == PROC_NULL { Ok(None) } else { Err(self.bad_rank(rank)) };
        };
        if !self.admits(target) {
            return Err(no_epoch(rank));
        }
        let len = datatype.size_of(count)?;
        let (span, shift, scatter) = match datatype.contiguous(count) {
            Some(shift) => (shift..shift.saturating_add_unsigned(len), shift, None),
            None => (datatype.span(count)?, 0, Some((datatype, count))),
        };
        let origin = displacement.checked_mul(target.unit);
        let inside = |origin: &isize| {
            let (start, end) = (origin.checked_add(span.start), origin.checked_add(span.end));
            start.is_some_and(|start| start >= 0) && end.is_some_and(|end| end as usize <= target.len)
        };
        let offset = match origin.filter(inside) {
            Some(origin) => origin + shift,
            None if len == 0 => 0,
            None => return Err(self.outside(rank, displacement, span.len())),
        };
        Ok(Some((target, Spot { member: rank as usize, offset, len, scatter })))
    }

    #[inline(always)]
    fn carry_out(&self, target: &Target, job: Job) -> Result<()> {
        let Job { spot, work, out, back } = job;
        if spot.len == 0 {
            return Ok(());
        }
        let (true, Some(control)) = (target.mapped, target.control) else { return self.send_by_link(job) };
        // SAFETY: the spot lies inside the target's memory, which is mapped until the window is freed.
        let memory = &unsafe { spot.within(target.base) }?;
        match work {
            Work::Put => out.copy_to(memory),
            Work::Get => memory.copy_to(back),
            Work::Update(update) | Work::Fetch(update) if spot.len > UPDATE_AT_ONCE => {
                return update_in_pieces(control, update, job, memory);
            }
            Work::Update(update) | Work::Fetch(update) => update_under_lock(control, update, job, memory),
        }
        Ok(())
    }

    #[cold]
    fn outside(&self, rank: i32, displacement: isize, bytes: usize) -> Error {
        let Target { len, unit, .. } = self.targets[rank as usize];
        if displacement < 0 || self.flavour == Flavour::Dynamic {
            return Error::new(
                Class::Disp,
                format!("target_disp is {displacement}, which leads out of any window"),
            );
        }
        let text = format!(
            "target_disp is {displacement}, in units of {unit} bytes, and the data spans {bytes} bytes, \
             but rank {rank}'s window has {len} bytes"
        );
        Error::new(Class::RmaRange, text)
    }
}

#[inline(always)]
fn update_under_lock(control: Control, update: Update, job: Job, memory: &Buffer) {
    control.exclusively(
        #[inline(always)]
        || {
            if matches!(job.work, Work::Fetch(_)) {
                memory.copy_to(job.back);
            }
            update.apply(job.out, memory);
        },
    );
}

#[inline(never)]
fn update_in_pieces(control: Control, update: Update, job: Job, memory: &Buffer) -> Result<()> {
    job.in_pieces(update.whole_elements(UPDATE_AT_ONCE), |start, piece| {
        update_under_lock(control, update, piece, &memory.slice(start, piece.spot.len));
        Ok(())
    })
}

impl Spot<'_> {
    /// # Safety
    /// The spot lies inside window memory that starts at `base`.
    #[inline(always)]
    pub unsafe fn within(self, base: *mut u8) -> Result<Buffer> {
        let start = base.wrapping_offset(self.offset);
        // SAFETY: promised by the caller.
        unsafe {
            match self.scatter {
                None => Ok(Buffer::bytes(start, self.len)),
                Some((datatype, count)) => Ok(Buffer::typed(start, count, datatype)?.slice(0, self.len)),
            }
        }
    }
}

#[cold]
fn no_epoch(rank: i32) -> Error {
    out_of_order(format!(
        "no epoch is open to rank {rank}: call MPI_Win_fence, MPI_Win_start or MPI_Win_lock first"
    ))
}

#[cold]
fn misfit(len: usize, room: usize) -> Error {
    Error::new(
        Class::Truncate,
        format!("{len} bytes are to be moved, but the side that takes them holds {room}"),
    )
}

#[cold]
fn too_short(len: usize, wanted: usize) -> Error {
    Error::new(Class::Count, format!("the origin has {len} bytes, but the target has {wanted}"))
}
