//! A collective access. Where the ranks' bytes interleave, the file is cut into aligned windows, which are dealt
//! out in turn to *aggregators*. Each reads or writes its windows whole, and trades the pieces with their ranks.

use std::ops::Range;

use super::Direction::{Read, Write};
use super::access::Access;
use super::agree;
use super::hints::Switch;
use super::stripes::{Stripe, gapless_span, trade};
use crate::collective::{source, target};
use crate::{Buffer, Mode, Result};

const STRIPES: i32 = 0;
const BYTES: i32 = 1;

/// From this mean length on, runs are better moved by their own ranks: on a local file system, and on others.
const LONG_RUN: (u64, u64) = (16 << 10, 4 << 20);
/// On a local file system, ranks that each read this much to find their own bytes are done before they could trade.
const SHORT_READ: u64 = 256 << 10;
/// Data that fills less than one part in so many of its span leaves most windows with nothing to combine.
const SPARSE: u64 = 16;

/// What a rank tells the others of its access.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Summary {
    start: u64,
    end: u64,
    bytes: u64,
    runs: u64,
    disorderly: u64,
}

fn overlap(summary: &Summary, window: &Range<u64>) -> bool {
    summary.start < window.end && window.start < summary.end
}

/// A rank's piece of one window.
struct Piece {
    stripes: Vec<Stripe>,
    memory: Buffer,
}

impl Access {
    /// No rank touches the file before all have called this, and so finished their earlier calls.
    pub fn run_together(&self) -> Result<usize> {
        let (comm, view, len) = (&self.site.comm, &self.rules.view, self.stream.len());
        let disorderly = u64::from(len > 0 && !view.ascends(&self.stream));
        let (start, end, runs) = (self.span.start, self.span.end, view.runs(len) as u64);
        let mine = [Summary { start, end, bytes: len as u64, runs, disorderly }];
        let mut all = vec![Summary::default(); comm.size()];
        comm.allgather::<u64>(bytemuck::cast_slice(&mine), bytemuck::cast_slice_mut(&mut all))?;
        let Some(mut span) = self.span_to_aggregate(&all) else { return self.run_alone() };

        if self.direction == Read {
            let mut size = [agree::by_first(comm, || self.site.disk.size())?];
            comm.broadcast(&mut size, 0)?;
            span.end = span.end.min(size[0]);
        }
        let (aggregators, width) =
            (&self.site.candidates[..self.rules.hints.aggregators()], self.rules.hints.window());
        let windows = span.start / width..if span.is_empty() { 0 } else { span.end.div_ceil(width) };
        let (mut rest, mut outcome) = (self.stream.clone(), Ok(()));
        for first in windows.clone().step_by(aggregators.len()) {
            let round = (first..windows.end).take(aggregators.len()).map(|index| {
                let window = span.start.max(index * width)..span.end.min((index + 1) * width);
                (aggregators[index as usize % aggregators.len()], window)
            });
            // A failure of the disk must not stop the trade, for which the other ranks wait.
            outcome = outcome.and(self.run_round(round, &all, &mut rest)?);
        }
        agree::outcome(comm, outcome).map(|()| rest.start - self.stream.start)
    }

    /// All the bytes concerned, unless each rank had better work alone. Every rank decides alike.
    fn span_to_aggregate(&self, all: &[Summary]) -> Option<Range<u64>> {
        let wish = self.rules.hints.aggregation(self.direction);
        let active = || all.iter().filter(|it| it.bytes > 0);
        let span = active().map(|it| it.start).min()?..active().map(|it| it.end).max()?;
        let sum = |of: fn(&Summary) -> u64| active().map(of).fold(0, u64::saturating_add);
        let (bytes, width, spans) = (sum(|it| it.bytes), span.end - span.start, sum(|it| it.end - it.start));
        if wish == Switch::Off || self.rules.atomic || sum(|it| it.disorderly) > 0 || bytes < width / SPARSE {
            return None;
        }
        let long = bytes / sum(|it| it.runs) >= if self.site.local { LONG_RUN.0 } else { LONG_RUN.1 };
        let cheap = self.site.local && self.direction == Read && (width <= SHORT_READ || spans <= 2 * bytes);
        (wish == Switch::On || spans > width && !long && !cheap).then_some(span)
    }

    /// Trades with each aggregator for its window, and takes what was traded off `rest`. The inner result is the
    /// disk's. A rank posts all its messages before it serves, so none waits for another's turn.
    fn run_round(
        &self,
        round: impl Iterator<Item = (usize, Range<u64>)>,
        all: &[Summary],
        rest: &mut Range<usize>,
    ) -> Result<Result<()>> {
        let (comm, me) = (&self.site.comm, self.site.comm.rank());
        let (mut own, mut sent, mut requests) = (None, Vec::new(), Vec::new());
        for (aggregator, window) in round {
            let piece = overlap(&all[me], &window).then(|| self.take_piece(&window, rest));
            if aggregator == me {
                own = Some((window, piece));
            } else if let Some(Piece { stripes, memory }) = piece {
                let (peer, words) = (aggregator as i32, bytemuck::allocation::cast_vec::<_, u32>(stripes));
                sent.push(comm.isend_vec(words, peer, STRIPES, Mode::Standard)?);
                requests.push(match self.direction {
                    Read => comm.irecv(memory, peer, BYTES)?,
                    Write => comm.isend(memory, peer, BYTES, Mode::Standard)?,
                });
            }
        }
        let served = own.map_or(Ok(Ok(())), |(window, piece)| {
            let peers = (me + 1..all.len()).chain(0..me).filter(|&peer| overlap(&all[peer], &window));
            match self.direction {
                Read => self.serve_reads(&window, piece, peers),
                Write => self.serve_writes(&window, piece, peers),
            }
        });
        let statuses = Vec::from_iter(requests.into_iter().map(|request| comm.engine().wait(request)));
        statuses.into_iter().try_for_each(|status| status.ok().map(drop)).and(served)
    }

    fn take_piece(&self, window: &Range<u64>, rest: &mut Range<usize>) -> Piece {
        let (part, mut stripes) = (rest.start..self.rules.view.below(window.end, rest), Vec::new());
        self.rules.view.for_each_stripe(part.clone(), window.start, |it| {
            let (offset, len, count, stride) =
                (it.offset as u32, it.len as u32, it.count as u32, it.stride as u32);
            stripes.push(Stripe { offset, len, count, stride });
        });
        rest.start = part.end;
        Piece { stripes, memory: self.memory(&part) }
    }

    /// A peer's stripes, and how many bytes they hold.
    fn stripes_of(&self, peer: usize) -> Result<(Vec<Stripe>, usize)> {
        let stripes: Vec<Stripe> =
            bytemuck::allocation::cast_vec(self.site.comm.recv_vec::<u32>(peer as i32, STRIPES)?.0);
        let bytes = stripes.iter().map(Stripe::bytes).sum();
        Ok((stripes, bytes))
    }

    fn serve_reads(
        &self,
        window: &Range<u64>,
        own: Option<Piece>,
        peers: impl Iterator<Item = usize>,
    ) -> Result<Result<()>> {
        let width = (window.end - window.start) as usize;
        let (mut image, mut packed) = (self.site.scratch(width), self.site.scratch(width));
        let outcome = self.site.disk.read_padded(window.start, &mut image);
        for peer in peers {
            let (stripes, bytes) = self.stripes_of(peer)?;
            trade(&stripes, &mut image, &target(&mut packed[..bytes]), false)?;
            self.site.comm.send_slice(&packed[..bytes], peer as i32, BYTES)?;
        }
        own.map_or(Ok(()), |own| trade(&own.stripes, &mut image, &own.memory, false))?;
        Ok(outcome)
    }

    fn serve_writes(
        &self,
        window: &Range<u64>,
        own: Option<Piece>,
        peers: impl Iterator<Item = usize>,
    ) -> Result<Result<()>> {
        let width = (window.end - window.start) as usize;
        let [mut image, mut packed] = [(); 2].map(|()| self.site.scratch(width));
        let mut all = Vec::new();
        if let Some(Piece { stripes, memory }) = own {
            trade(&stripes, &mut image, &memory, true)?;
            all = stripes;
        }
        for peer in peers {
            let (stripes, bytes) = self.stripes_of(peer)?;
            self.site.comm.recv_slice(&mut packed[..bytes], peer as i32, BYTES)?;
            trade(&stripes, &mut image, &source(&packed[..bytes]), true)?;
            all.extend(stripes);
        }
        if let Some(span) = gapless_span(&all) {
            let bytes = window.start + span.start as u64..window.start + span.end as u64;
            let locked = self.lock_for_writing(false, bytes.clone());
            return Ok(locked.and_then(|_lock| self.site.write(bytes.start, &image[span])));
        }
        let mut written = self.site.scratch(width);
        written.fill(0);
        packed.fill(u8::MAX);
        all.chunks(1).try_for_each(|stripe| trade(stripe, &mut written, &source(&packed), true))?;
        Ok(self.write_marked(window.start, &mut image, &written, &mut packed))
    }

    /// Writes the bytes of `image` for which `written` has all bits set. `old` is scratch space.
    fn write_marked(&self, offset: u64, image: &mut [u8], written: &[u8], old: &mut [u8]) -> Result<()> {
        let Some((first, last)) = memchr::memchr(u8::MAX, written).zip(memchr::memrchr(u8::MAX, written))
        else {
            return Ok(());
        };
        let (image, written, old) =
            (&mut image[first..=last], &written[first..=last], &mut old[first..=last]);
        let (disk, offset) = (&self.site.disk, offset + first as u64);
        let would_sieve = self.may_sieve() && memchr::memchr(0, written).is_some();
        let (_lock, sieves) = self.lock_for_writing(would_sieve, offset..offset + image.len() as u64)?;
        if sieves {
            disk.read_padded(offset, old)?;
            for ((new, old), written) in image.iter_mut().zip(old).zip(written) {
                *new = *new & written | *old & !written;
            }
            return self.site.write(offset, image);
        }
        let mut end = 0;
        while let Some(start) = memchr::memchr(u8::MAX, &written[end..]).map(|gap| end + gap) {
            end = memchr::memchr(0, &written[start..]).map_or(written.len(), |run| start + run);
            self.site.write(offset + start as u64, &image[start..end])?;
        }
        Ok(())
    }
}
