//! Which memory may stay registered: that whose pages cannot change without an event.
//!
//! A file's pages, or shared ones, can be taken away through a descriptor or by another process.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::ptr::NonNull;

use super::unmaps::Unmaps;
use super::{addresses, covers, overlaps};
use crate::shm::heap;

/// How many verdicts are kept.
const VERDICTS: usize = 64;
/// No event tells when refused memory goes, so a refusal is trusted only this many times.
const REFUSAL_USES: u32 = 256;

/// Recent verdicts, since the kernel's list of mappings is slow to read.
#[derive(Default)]
pub struct Mappings {
    watched: Vec<Range<usize>>,
    refused: Vec<(Range<usize>, u32)>,
}

impl Mappings {
    /// Says whether `memory` is watched, after trying to make it so.
    pub fn watch(&mut self, unmaps: &Unmaps, memory: NonNull<[u8]>) -> bool {
        let wanted = addresses(memory);
        if self.watched.iter().any(|range| covers(range, &wanted)) {
            return true;
        }
        if let Some((_, uses)) = self.refused.iter_mut().find(|(range, _)| covers(range, &wanted)) {
            *uses -= 1;
            self.refused.retain(|&(_, uses)| uses > 0);
            return false;
        }
        let Some((around, private)) = look_up(&wanted) else { return false };
        if !(private || heap::locate(memory).is_some()) || unmaps.watch(&around).is_err() {
            remember(&mut self.refused, (wanted, REFUSAL_USES));
            return false;
        }
        // Until they were watched, another thread could replace the parts that lie outside `memory`.
        if let Some((now, _)) = look_up(&wanted).filter(|&(_, still_private)| still_private == private) {
            remember(&mut self.watched, now);
        }
        true
    }

    pub fn forget(&mut self, changed: &Range<usize>) {
        self.watched.retain(|range| !overlaps(range, changed));
    }
}

fn remember<T>(verdicts: &mut Vec<T>, verdict: T) {
    verdicts.truncate(VERDICTS - 1);
    verdicts.insert(0, verdict);
}

/// The mappings that hold `wanted`, and whether all are private, anonymous and writable.
fn look_up(wanted: &Range<usize>) -> Option<(Range<usize>, bool)> {
    let lines = BufReader::with_capacity(16 << 10, File::open("/proc/self/maps").ok()?).split(b'\n');
    let (mut found, mut all_private) = (None::<Range<usize>>, true);
    for line in lines {
        let (range, private) = parse(&String::from_utf8_lossy(&line.ok()?))?;
        if overlaps(&range, wanted) {
            all_private &= private && found.as_ref().is_none_or(|so_far| so_far.end == range.start);
            found.get_or_insert(range.clone()).end = range.end;
        }
        if range.end >= wanted.end {
            break;
        }
    }
    found.filter(|found| covers(found, wanted)).map(|found| (found, all_private))
}

/// Reads a line such as `7f10-7f20 rw-p 00000000 00:00 0 [heap]`.
fn parse(line: &str) -> Option<(Range<usize>, bool)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let (rights, inode, name) = (fields.next()?, fields.nth(2)?, fields.next());
    let anonymous = inode == "0" || name == Some("/anon_hugepage");
    let address = |text| usize::from_str_radix(text, 16).ok();
    Some((address(start)?..address(end)?, anonymous && rights.starts_with("rw") && rights.ends_with('p')))
}
