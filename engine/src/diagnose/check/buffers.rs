//! The memory that operations under way are using.
//!
//! An index finds the buffers whose bounds meet. Only those are compared run by run, once for each layout.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::mem::MaybeUninit;
use std::ops::Range;

use foldhash::HashMap;
use slab::Slab;
use weft_datatype::Datatype;

use super::findings::Severity;
use super::{Checker, Site};
use crate::Buffer;

/// Bounds the datatypes that remembered verdicts keep alive.
const MOST_VERDICTS: usize = 4096;

#[derive(Clone)]
pub(super) struct Use {
    buffer: Buffer,
    writes: bool,
}

impl Use {
    pub fn reading(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), writes: false }
    }

    pub fn writing(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), writes: true }
    }
}

struct Claim {
    usage: Use,
    bounds: Range<usize>,
    site: Site,
    fingerprint: Option<u64>,
}

/// Claims by the bit length of their size, then by their start. So few in each class can reach an address from below.
#[derive(Default)]
struct Index(BTreeSet<(u32, usize, usize)>);

impl Index {
    fn key(bounds: &Range<usize>, claim: usize) -> (u32, usize, usize) {
        (bounds.len().ilog2() + 1, bounds.start, claim)
    }

    /// The claims whose bounds may meet these.
    fn near(&self, bounds: Range<usize>) -> impl Iterator<Item = usize> {
        let class_from = |class| self.0.range((class, 0, 0)..).next().map(|key| key.0);
        let classes = std::iter::successors(class_from(0), move |class| class_from(class + 1));
        classes.flat_map(move |class| {
            let lowest = bounds.start.saturating_sub(usize::MAX >> (usize::BITS - class));
            self.0.range((class, lowest, 0)..(class, bounds.end, 0)).map(|key| key.2)
        })
    }
}

/// A buffer apart from its address: the address of its datatype, and its length.
type Layout = (usize, usize);

/// The offset of the first byte that is there twice, and the datatypes, whose addresses must not be reused.
type Verdict = (Option<usize>, [Option<Datatype>; 2]);

#[derive(Default)]
pub(super) struct Buffers {
    claims: Slab<Claim>,
    /// Of those that read, and of those that write.
    indexes: [Index; 2],
    /// For one layout, or for two and the distance between them.
    verdicts: HashMap<(Layout, Option<(Layout, usize)>), Verdict>,
}

impl Buffers {
    /// Whether a call that is over at once can use `buffer` without a closer look.
    #[inline(always)]
    pub fn are_clear_of(&self, buffer: &Buffer, writes: bool) -> bool {
        (!writes || buffer.as_contiguous().is_some())
            && (self.claims.is_empty() || self.rivals(bounds(buffer), writes).next().is_none())
    }

    #[inline(never)]
    fn rivals(&self, bounds: Range<usize>, writes: bool) -> impl Iterator<Item = usize> {
        let (start, indexes) = (bounds.start, &self.indexes[usize::from(!writes)..]);
        let near = indexes.iter().flat_map(move |index| index.near(bounds.clone()));
        near.filter(move |&claim| self.claims[claim].bounds.end > start)
    }

    /// A claim that `usage` conflicts with, and an address that both have.
    fn conflict(&mut self, Use { buffer, writes }: &Use) -> Option<(usize, usize)> {
        let mut verdicts = std::mem::take(&mut self.verdicts);
        let mut shared = |other: Option<&Buffer>| {
            let (base, datatypes) = (buffer.layout().0, [Some(buffer), other].map(|it| it?.layout().1));
            if datatypes == [None; 2] {
                return Some(base.max(other?.layout().0));
            }
            if verdicts.len() == MOST_VERDICTS {
                verdicts.clear();
            }
            let key = (layout(buffer), other.map(|it| (layout(it), it.layout().0.wrapping_sub(base))));
            let judge = || {
                (first_shared(buffer, other).map(|it| it.wrapping_sub(base)), datatypes.map(|it| it.cloned()))
            };
            verdicts.entry(key).or_insert_with(judge).0.map(|offset| base.wrapping_add(offset))
        };
        let with_itself = if *writes { shared(None).map(|address| (usize::MAX, address)) } else { None };
        let with =
            |claim: usize| shared(Some(&self.claims[claim].usage.buffer)).map(|address| (claim, address));
        let conflict = with_itself.or_else(|| self.rivals(bounds(buffer), *writes).find_map(with));
        self.verdicts = verdicts;
        conflict
    }
}

impl Checker {
    /// Notes that `site` begins to use a buffer. One that is `watched` must hold the same when it is released.
    pub(super) fn claim(&mut self, site: Site, usage: &Use, is_watched: bool) -> Option<usize> {
        let Use { buffer, writes } = Some(usage).filter(|usage| !usage.buffer.is_empty())?;
        if let Some((rival, address)) = self.buffers.conflict(usage) {
            let deed = |usage: &Use| {
                let (verb, bounds) =
                    (if usage.writes { "receives into" } else { "sends from" }, bounds(&usage.buffer));
                format!("{verb} memory from {:#x} to {:#x}", bounds.start, bounds.end)
            };
            let earlier =
                self.buffers.claims.get(rival).map(|it| self.findings.own(it.site, deed(&it.usage)));
            let (headline, which) = match earlier {
                Some(_) => ("two buffers overlap while both are in use", "both have"),
                None => ("a receive's datatype has the same memory twice", "it repeats"),
            };
            let later = self
                .findings
                .own(site, format_args!("{}, and {which} the byte at {address:#x}", deed(usage)));
            self.findings.report(
                Severity::Error,
                headline,
                &Vec::from_iter(earlier.into_iter().chain([later])),
            );
        }
        let (bounds, fingerprint) =
            (bounds(buffer), (is_watched && !writes).then(|| fingerprint(buffer)).flatten());
        let key = Index::key(&bounds, self.buffers.claims.vacant_key());
        self.buffers.indexes[usize::from(*writes)].0.insert(key);
        Some(self.buffers.claims.insert(Claim { usage: usage.clone(), bounds, site, fingerprint }))
    }

    /// Ends a claim, which the program has learnt in the call `completion`, if in any.
    pub(super) fn release(&mut self, claim: usize, completion: Option<Site>) {
        let Claim { usage, bounds, site, fingerprint: before } = self.buffers.claims.remove(claim);
        self.buffers.indexes[usize::from(usage.writes)].0.remove(&Index::key(&bounds, claim));
        if let Some(completion) =
            completion.filter(|_| before.is_some() && before != fingerprint(&usage.buffer))
        {
            let parties = [
                self.findings.own(site, format_args!("sends {} bytes", usage.buffer.len())),
                self.findings.own(completion, "completes the send, and finds them changed"),
            ];
            self.findings.report(
                Severity::Error,
                "a send buffer is changed before the send completes",
                &parties,
            );
        }
    }
}

fn layout(buffer: &Buffer) -> Layout {
    (buffer.layout().1.map_or(0, |datatype| std::ptr::from_ref(datatype.recipe()).addr()), buffer.len())
}

fn bounds(buffer: &Buffer) -> Range<usize> {
    let (base, datatype) = buffer.layout();
    let span =
        datatype.and_then(|it| it.span(buffer.len() / it.size()).ok()).unwrap_or(0..buffer.len() as isize);
    let start = base.wrapping_add_signed(span.start).min(usize::MAX - span.len());
    start..start + span.len()
}

/// The lowest address that is in both buffers, or else twice in the one.
fn first_shared(one: &Buffer, other: Option<&Buffer>) -> Option<usize> {
    let mut runs = Vec::new();
    for (side, buffer) in [Some(one), other].into_iter().flatten().enumerate() {
        let ((base, datatype), mut done) = (buffer.layout(), 0);
        while done < buffer.len() {
            let (displacement, len) = datatype.map_or((0, usize::MAX), |datatype| datatype.run_at(done));
            let len = len.min(buffer.len() - done);
            runs.push((base.wrapping_add_signed(displacement), len, side));
            done += len;
        }
    }
    // Each side is most often in order already, which this sort makes use of.
    runs.sort();
    let mut ends = [0; 2];
    let is_shared = |&(start, len, side): &(usize, usize, usize)| {
        let is_shared = start < ends[side ^ usize::from(other.is_some())];
        ends[side] = ends[side].max(start.saturating_add(len));
        is_shared
    };
    runs.into_iter().find(is_shared).map(|(start, ..)| start)
}

/// `None` if the memory is gone.
fn fingerprint(buffer: &Buffer) -> Option<u64> {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    if let Some(base) = buffer.as_contiguous() {
        is_mapped(base, buffer.len()).then_some(())?;
        // SAFETY: the buffer's maker has promised that it is readable.
        hasher.write(unsafe { std::slice::from_raw_parts(base, buffer.len()) });
        return Some(hasher.finish());
    }
    let mut stage = [MaybeUninit::uninit(); 8192];
    for offset in (0..buffer.len()).step_by(stage.len()) {
        let piece = &mut stage[..(buffer.len() - offset).min(8192)];
        buffer.pack(offset, piece);
        // SAFETY: packing has filled it.
        hasher.write(unsafe { std::slice::from_raw_parts(piece.as_ptr().cast(), piece.len()) });
    }
    Some(hasher.finish())
}

/// A large block is unmapped as soon as the program frees it. For a small one, asking would cost too much.
fn is_mapped(base: *mut u8, len: usize) -> bool {
    const LARGE: usize = 128 << 10;
    let skipped = base.addr() % rustix::param::page_size();
    // SAFETY: with this flag, the call only looks the range up.
    len < LARGE
        || unsafe { libc::msync(base.wrapping_sub(skipped).cast(), len + skipped, libc::MS_ASYNC) } == 0
}
