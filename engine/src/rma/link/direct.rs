//! Reaching a target through its fabric's reads and writes, which need nothing of it.
//!
//! Between nodes that is RDMA, and takes every long put and get. Within a node it is cross-memory attach,
//! which is slower than a target that polls. Both take short accesses too while the target is slow to answer.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use weft_fabrics::{self as fabrics, Access, Post, Region, Token};

use super::origin::{Expected, Job, Transfer, Work};
use super::wire::{self, Record, Verb};
use super::{Memory, Session, TOKEN_MARK};
use crate::Buffer;
use crate::buffer::Spare;
use crate::rma::Control;
use crate::rma::access::Spot;

/// From this length on, RDMA beats two copies.
const SHORTEST_RDMA: usize = 4 << 10;
/// A target that polls answers within this, and a nanosecond for each byte.
const PROMPT: Duration = Duration::from_micros(40);
/// One that has slept in MPI for lack of orders may take this long, once.
const WAKING: Duration = Duration::from_micros(500);
/// A target that stays slow is left alone for this many times its delay, so that trying it again costs little.
/// One that was slow once may only have lost its core for a moment, and is left for as long as its delay.
const RESPITE: u32 = 16;
const LONGEST_RESPITE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Direct {
    asked: bool,
    /// Through which to read and to write.
    regions: Option<[Region; 2]>,
    /// Until when the target counts as slow.
    busy_until: Option<Instant>,
    was_late: bool,
    /// Whether the last flush that was timed began a respite.
    was_busy: bool,
    /// The bytes ordered since the last flush.
    volume: usize,
    pub under_way: usize,
    /// The offset of a written byte, if no later order or read has shown that the writes have landed.
    pub unproved: Option<isize>,
    /// Where that byte is read to.
    proof: Box<u8>,
}

/// A read or a write under way, with what it takes to do it by an order instead.
pub struct Posted {
    key: usize,
    local: Region,
    data: Buffer,
    offset: isize,
    work: Work,
}

impl Direct {
    pub fn learn(&mut self, mut answer: &[u8]) {
        let regions = wire::take::<[[u64; 2]; 2]>(&mut answer);
        self.regions = regions.map(|regions| regions.map(|[address, key]| Region { address, key }));
    }

    /// Notes how long a flush has waited, if that was more than a moment.
    #[inline(always)]
    pub fn note_flush(&mut self, since: Option<Instant>) {
        let volume = std::mem::take(&mut self.volume);
        if volume == 0 || self.regions.is_none() {
            return;
        }
        let delay = since.map(|since| since.elapsed().saturating_sub(Duration::from_nanos(volume as u64)));
        let (late, was_late) = (delay.filter(|&delay| delay > PROMPT), std::mem::take(&mut self.was_late));
        let was_busy = std::mem::take(&mut self.was_busy);
        match late {
            Some(delay) if was_late || was_busy || delay > WAKING => {
                let respite = if was_busy { RESPITE * delay } else { delay };
                (self.busy_until, self.was_busy) =
                    (Some(Instant::now() + respite.min(LONGEST_RESPITE)), true);
            }
            _ => self.was_late = late.is_some(),
        }
    }

    #[inline(always)]
    fn is_busy(&mut self) -> bool {
        self.busy_until = self.busy_until.filter(|&until| Instant::now() < until);
        self.busy_until.is_some()
    }
}

impl Session<'_> {
    /// Does the job without the target if that is possible and better. `control` is a node peer's.
    #[inline(always)]
    pub(super) fn bypass(&mut self, start: usize, job: Job, control: Option<Control>) -> bool {
        let direct = &mut self.link.origin.direct;
        if !direct.asked {
            self.ask_for_regions();
        } else if direct.regions.is_some()
            && (!self.link.near && job.spot.len >= SHORTEST_RDMA || direct.is_busy())
            && self.try_directly(start, job, control).is_some()
        {
            return true;
        }
        self.link.origin.direct.volume += job.spot.len;
        false
    }

    #[cold]
    fn ask_for_regions(&mut self) {
        let origin = &mut self.link.origin;
        origin.direct.asked = true;
        if matches!(self.home.memory, Memory::Fixed { .. }) {
            origin.orders.push(Record::new(Verb::Expose, 0));
            origin.expect(Expected::Regions);
        }
    }

    #[inline(never)]
    fn try_directly(&mut self, start: usize, job: Job, control: Option<Control>) -> Option<()> {
        let Job { spot, work, out, back } = job;
        (spot.scatter.is_none() && self.link.origin.is_admitted()).then_some(())?;
        let offset = spot.offset + start as isize;
        let update = match work {
            Work::Put => return self.copy(work, out, offset),
            Work::Get => return self.copy(work, &back.slice(0, spot.len), offset),
            Work::Update(update) | Work::Fetch(update) => update,
        };
        // It must not overtake earlier accumulates. A node peer's copies are done when they return.
        let control = control.filter(|_| self.link.origin.is_settled())?;
        let mut spare = Spare::new(spot.len).ok()?;
        // SAFETY: the spare outlives the copies.
        let held = &unsafe { spare.buffer() };
        control.exclusively(|| {
            self.copy(Work::Get, held, offset)?;
            if matches!(work, Work::Fetch(_)) {
                held.copy_to(back);
            }
            update.apply(out, held);
            if update.reads_only() { Some(()) } else { self.copy(Work::Put, held, offset) }
        })
    }

    /// Starts to write `data` to the window, or to read it. `None` if the fabric will not just now.
    fn copy(&mut self, work: Work, data: &Buffer, offset: isize) -> Option<()> {
        let (peer, origin, writes) = (self.link.peer, &mut self.link.origin, matches!(work, Work::Put));
        let window = origin.direct.regions?[usize::from(writes)];
        let remote = Region { address: window.address.wrapping_add(offset as u64), ..window };
        let memory: NonNull<[u8]> = data.view().whole()?;
        let (fabric, key) = (self.lane.network.fabric(peer), self.posts.vacant_key());
        // SAFETY: the buffer lasts until the operation is complete, and is concealed before that.
        let (local, post) = unsafe {
            let local = fabric.expose(peer, memory, if writes { Access::Source } else { Access::Target })?;
            let token = key as Token | TOKEN_MARK;
            let transfer = fabrics::Transfer { local, remote, offset: 0, len: data.len(), token };
            (local, if writes { fabric.write(peer, transfer) } else { fabric.read(peer, transfer) })
        };
        if post == Post::Posted {
            self.posts.insert(None);
            origin.direct.under_way += 1;
            origin.transfers.push_back(Transfer::Posted(Posted {
                key,
                local,
                data: data.clone(),
                offset,
                work,
            }));
        } else {
            fabric.conceal(local);
        }
        match post {
            Post::Retry => return None,
            Post::Refused => {
                origin.direct.regions = None;
                return None;
            }
            _ if writes && !self.link.near => origin.direct.unproved = Some(offset + data.len() as isize - 1),
            _ => {}
        }
        Some(())
    }

    /// A finished write may still be on its way into the target's memory, and a read pushes it there.
    #[cold]
    pub(super) fn prove_writes(&mut self, offset: isize) {
        // SAFETY: the link outlives its transfers, and nothing looks at the byte.
        let proof = unsafe { Buffer::bytes(&raw mut *self.link.origin.direct.proof, 1) };
        if self.copy(Work::Get, &proof, offset).is_none() {
            self.link.origin.unconfirmed = true;
        }
    }

    /// Returns what is left to wait for. A post that has failed with its connection is ordered instead.
    pub(super) fn check_post(&mut self, posted: Posted) -> Option<Transfer> {
        let Some(succeeded) = self.posts[posted.key] else { return Some(Transfer::Posted(posted)) };
        let Posted { key, local, data, offset, work } = posted;
        self.posts.remove(key);
        self.lane.network.fabric(self.link.peer).conceal(local);
        self.link.origin.direct.under_way -= 1;
        if succeeded {
            return None;
        }
        let spot = Spot { member: self.link.member, offset, len: data.len(), scatter: None };
        let ordered = self.order_long(0, Job { spot, work, out: &data, back: &data });
        ordered.map_err(|error| self.home.failure = Some(error)).ok().map(Transfer::Message)
    }
}
