//! An access by one rank. Short runs that lie close are *sieved*: read or written with all that is between them.

use std::ops::Range;

use super::Direction::{Read, Write};
use super::access::{Access, Site};
use super::disk::Claim;
use super::hints::Switch;
use crate::Result;
use crate::collective::{source, target};

struct Costs {
    /// The most bytes that pass through scratch memory at a time.
    window: usize,
    /// As many bytes take as long to move as one more call does.
    call: u64,
}

const LOCAL: Costs = Costs { window: 256 << 10, call: 8 << 10 };
const REMOTE: Costs = Costs { window: 4 << 20, call: 256 << 10 };

impl Site {
    fn costs(&self) -> Costs {
        if self.local { LOCAL } else { REMOTE }
    }

    /// Whether runs of this mean length take so long that their calls hardly count.
    pub fn is_long(&self, run: usize) -> bool {
        run as u64 >= 2 * self.costs().call
    }
}

impl Access {
    /// Returns the bytes moved, which are fewer than asked for only where a read meets the end of the file.
    pub fn run_alone(&self) -> Result<usize> {
        if self.stream.is_empty() {
            return Ok(0);
        }
        let claim = if self.direction == Read { Claim::Shared } else { Claim::Exclusive };
        let _whole = self.rules.atomic.then(|| self.site.disk.lock(claim, self.span.clone())).transpose()?;
        let mut next = self.stream.start;
        while next < self.stream.end {
            let (part, span, sieves) = self.next_part(next..self.stream.end)?;
            let (_lock, sieves) = match self.direction {
                Write => self.lock_for_writing(sieves, span.clone())?,
                Read => (None, sieves),
            };
            next += if sieves { self.sieve(&part, span)? } else { self.run_by_run(&part)? };
            if next < part.end {
                break;
            }
        }
        Ok(next - self.stream.start)
    }

    /// A long run, or a window's worth of short ones: its part of the stream and of the file, and whether to sieve.
    fn next_part(&self, rest: Range<usize>) -> Result<(Range<usize>, Range<u64>, bool)> {
        let (view, Costs { window, call }) = (&self.rules.view, self.site.costs());
        let (offset, run) = view.run_at(rest.start);
        if run >= rest.len().min(window) {
            let len = run.min(rest.len());
            return Ok((rest.start..rest.start + len, offset..offset + len as u64, false));
        } else if !view.ascends(&rest) {
            return Ok((rest, self.span.clone(), false));
        }
        let part = rest.start..view.below(offset + window as u64, &rest);
        let span = view.span(&part)?;
        let pays = span.end - span.start < view.runs(part.len()).saturating_sub(1) as u64 * call;
        let wanted = pays || self.rules.hints.sieving(self.direction) == Switch::On;
        let sieves = wanted && part.len() > run && self.may_sieve();
        Ok((part, span, sieves))
    }

    fn sieve(&self, part: &Range<usize>, span: Range<u64>) -> Result<usize> {
        let (view, disk) = (&self.rules.view, &self.site.disk);
        let mut image = self.site.scratch((span.end - span.start) as usize);
        if self.direction == Write {
            disk.read_padded(span.start, &mut image)?;
            view.within(&mut image, part, |file| self.memory(part).copy_to(file))?;
            return self.site.write(span.start, &image).map(|()| part.len());
        }
        let found = part.start..view.below(span.start + disk.read(span.start, &mut image)? as u64, part);
        if !found.is_empty() {
            let len = (view.span(&found)?.end - span.start) as usize;
            view.within(&mut image[..len], &found, |file| file.copy_to(&self.memory(&found)))?;
        }
        Ok(found.len())
    }

    fn run_by_run(&self, part: &Range<usize>) -> Result<usize> {
        let longest =
            if self.buffer.as_contiguous().is_some() { usize::MAX } else { self.site.costs().window };
        let mut next = part.start;
        while next < part.end {
            let (offset, run) = self.rules.view.run_at(next);
            let piece = next..next + run.min(part.end - next).min(longest);
            next += self.move_run(offset, &piece)?;
            if next < piece.end {
                break;
            }
        }
        Ok(next - part.start)
    }

    fn move_run(&self, offset: u64, piece: &Range<usize>) -> Result<usize> {
        let (disk, memory, len) = (&self.site.disk, self.memory(piece), piece.len());
        match (self.direction, memory.as_contiguous()) {
            // SAFETY: the buffer is one run, which its maker keeps writable and for this access alone.
            (Read, Some(start)) => disk.read(offset, unsafe { std::slice::from_raw_parts_mut(start, len) }),
            (Write, Some(start)) => {
                // SAFETY: the buffer is one run, which its maker keeps readable.
                self.site.write(offset, unsafe { std::slice::from_raw_parts(start, len) }).map(|()| len)
            }
            (Read, None) => {
                let mut packed = self.site.scratch(len);
                disk.read(offset, &mut packed).inspect(|&found| source(&packed[..found]).copy_to(&memory))
            }
            (Write, None) => {
                let mut packed = self.site.scratch(len);
                memory.copy_to(&target(&mut packed));
                self.site.write(offset, &packed).map(|()| len)
            }
        }
    }
}
