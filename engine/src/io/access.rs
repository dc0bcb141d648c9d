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
    /// Whether the program has promised that nobody else has the file open.
    pub unique: bool,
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
    /// Whether every rank's view has runs so long that sieving would not pay.
    pub coarse: bool,
}

impl Rules {
    /// Whether any rank that has the file open through this handle may sieve a write.
    pub fn sieves_writes(&self) -> bool {
        match self.hints.sieving(Direction::Write) {
            Switch::Automatic => !self.coarse,
            wish => wish == Switch::On,
        }
    }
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
        match self.direction {
            Direction::Read => self.rules.hints.sieving(Direction::Read) != Switch::Off,
            Direction::Write => {
                self.site.locks == Locks::Proved && self.site.disk.readable && self.rules.sieves_writes()
            }
        }
    }

    /// A write that sieves puts back the bytes between its own, so it must exclude all others. Those that do
    /// not sieve must therefore lock too, though they can share, or else bar sieving. In atomic mode the whole
    /// access is locked already. Returns the lock, and whether a write that `would_sieve` may.
    pub fn lock_for_writing(&self, would_sieve: bool, bytes: Range<u64>) -> Result<(Option<Lock<'_>>, bool)> {
        let (site, rules) = (&self.site, &self.rules);
        let needless = rules.atomic
            || site.locks == Locks::Absent
            || rules.hints.sieving(Direction::Write) == Switch::Off
            || !rules.sieves_writes() && (site.unique || site.disk.bar_sieving());
        let claim = if would_sieve { Claim::Exclusive } else { Claim::Shared };
        let lock = (!needless).then(|| site.disk.lock(claim, bytes)).transpose()?;
        Ok((lock, would_sieve && !site.disk.is_sieving_barred()))
    }
}
