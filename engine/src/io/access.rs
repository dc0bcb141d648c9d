//! One read or write: the memory, the part of the view, and the file with the rules in force for it.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use weft_datatype::Datatype;

use super::View;
use super::disk::{Claim, Disk, Lock};
use super::hints::{Hints, Switch};
use crate::{Buffer, Comm, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Elements in the program's memory.
pub struct Data<'a> {
    buffer: Buffer,
    base: *mut u8,
    count: usize,
    datatype: &'a Datatype,
    /// What the program calls the datatype, for a conversion of its own.
    pub handle: i32,
}

impl<'a> Data<'a> {
    /// # Safety
    /// As for [`Buffer::typed`].
    pub unsafe fn new(base: *const u8, count: usize, datatype: &'a Datatype) -> Result<Self> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::typed(base, count, datatype) }?;
        Ok(Self { buffer, base: base.cast_mut(), count, datatype, handle: 0 })
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn datatype(&self) -> &Datatype {
        self.datatype
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Debug)]
pub enum Locks {
    Absent,
    /// Calls succeed, but some file systems keep locks within each node.
    Unproved,
    /// The ranks see each other's, but the rest of the job might not.
    AmongRanks,
    Proved,
}

/// What never changes while a file is open.
pub struct Site {
    /// The file's own duplicate.
    pub comm: Comm,
    pub disk: Disk,
    pub local: bool,
    pub locks: Locks,
    /// The ranks in the order in which they become aggregators.
    pub candidates: Vec<usize>,
    pub spare: Mutex<Vec<Vec<u8>>>,
}

/// Memory with any contents, which the file keeps for the next access.
pub struct Scratch<'a>(Vec<u8>, usize, &'a Site);

impl Site {
    /// By default a file's errors only return a code, and a program that ignores it would lose data in silence.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        static WARNED: Once = Once::new();
        self.disk.write(offset, bytes).inspect_err(|error| {
            let engine = self.comm.engine();
            WARNED.call_once(|| {
                engine.warn("failed-write", &format!("rank {} on {} {error}", engine.rank(), engine.host()))
            });
        })
    }

    pub fn scratch(&self, len: usize) -> Scratch<'_> {
        let kept = self.spare.lock().pop().filter(|kept| kept.len() >= len);
        Scratch(kept.unwrap_or_else(|| vec![0; len]), len, self)
    }
}

impl Deref for Scratch<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

impl DerefMut for Scratch<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0[..self.1]
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        self.2.spare.lock().push(std::mem::take(&mut self.0));
    }
}

/// What collective calls set.
#[derive(Clone)]
pub struct Rules {
    pub view: Arc<View>,
    pub hints: Hints,
    pub atomic: bool,
    /// Whether it is known that no process sieves its writes.
    pub undisturbed: bool,
}

pub struct Access {
    pub site: Arc<Site>,
    pub rules: Rules,
    pub direction: Direction,
    /// As long as `stream`.
    pub buffer: Buffer,
    pub stream: Range<usize>,
    /// The bytes of the file between which the stream lies.
    pub span: Range<u64>,
}

impl Access {
    pub fn memory(&self, part: &Range<usize>) -> Buffer {
        self.buffer.slice(part.start - self.stream.start, part.len())
    }

    pub fn may_sieve(&self) -> bool {
        let safe =
            self.direction == Direction::Read || self.site.locks == Locks::Proved && self.site.disk.readable;
        safe && self.rules.hints.sieving(self.direction) != Switch::Off
    }

    /// A write that sieves puts back the bytes between its own, so it must exclude all others. Those that do
    /// not sieve must therefore lock too, but can share. In atomic mode the whole access is locked already.
    pub fn lock_for_writing(&self, sieves: bool, bytes: Range<u64>) -> Result<Option<Lock<'_>>> {
        let needless = self.site.locks == Locks::Absent
            || self.rules.hints.sieving(Direction::Write) == Switch::Off
            || self.rules.undisturbed;
        let claim = if sieves { Claim::Exclusive } else { Claim::Shared };
        (!self.rules.atomic && (sieves || !needless)).then(|| self.site.disk.lock(claim, bytes)).transpose()
    }
}
