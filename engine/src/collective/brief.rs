//! Short schedules on the boards, compiled for calls whose buffers are plain runs of bytes.
//!
//! Such a call costs little more than a cache line's trip, so the executor's generality would be most of
//! its time. Whatever is unusual, from a long wait to a count that disagrees, is left to the executor, which
//! goes on from the step that was reached.

use std::mem::MaybeUninit;

use weft_reduce::Kernel;

use super::board::Boards;
use super::schedule::{Area, Readers, Schedule, Span, Step};
use crate::buffer::{self, SHORTEST_HANDED_OVER};
use crate::{Engine, Lane, Loan};

const LONGEST: usize = 32 << 10;
const MOST_PIECES: usize = 28;

/// The table of addresses: these, then two posts, the input's pieces and the output's.
const INPUT: u8 = 0;
const OUTPUT: u8 = 1;
const SCRATCH: u8 = 2;
const POSTS: u8 = 3;
const INPUTS: u8 = POSTS + 2;
const OUTPUTS: u8 = INPUTS + MOST_PIECES as u8;

pub struct Addresses([MaybeUninit<*mut u8>; 64]);

impl Addresses {
    pub const EMPTY: Self = Self([MaybeUninit::uninit(); _]);

    /// Returns `None` if a buffer is scattered, or the pieces are not of the given lengths.
    #[inline(always)]
    pub fn fill(
        &mut self,
        whole: [&Loan; 2],
        pieces: [(&[Loan], &[usize]); 2],
        scratch: *mut u8,
    ) -> Option<()> {
        self.set(INPUT, whole[0].as_contiguous()?);
        self.set(OUTPUT, whole[1].as_contiguous()?);
        self.set(SCRATCH, scratch);
        for (first, (pieces, lengths)) in [(INPUTS, pieces[0]), (OUTPUTS, pieces[1])] {
            (pieces.len() == lengths.len() && pieces.len() <= MOST_PIECES).then_some(())?;
            for (index, (piece, &len)) in (first..).zip(pieces.iter().zip(lengths)) {
                self.set(index, piece.as_contiguous().filter(|_| piece.len() == len)?);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn set(&mut self, index: u8, address: *mut u8) {
        self.0[usize::from(index) % 64].write(address);
    }

    /// # Safety
    /// The spot's address has been set.
    #[inline(always)]
    unsafe fn of(&self, spot: Spot) -> *mut u8 {
        // SAFETY: promised by the caller.
        unsafe { self.0[usize::from(spot.index) % 64].assume_init() }.wrapping_add(spot.offset as usize)
    }
}

#[derive(Clone, Copy)]
struct Spot {
    index: u8,
    offset: u32,
}

enum Action {
    /// Sets an address to a post with this label and at least `len` bytes.
    Find {
        member: u32,
        round: u32,
        label: u32,
        len: u32,
        index: u8,
    },
    Copy {
        from: Spot,
        to: Spot,
        len: u32,
    },
    Reduce {
        left: Spot,
        right: Spot,
        out: Spot,
        count: u32,
    },
    Post {
        round: u32,
        from: Spot,
        len: u32,
        readers: Readers,
        label: u32,
    },
    Release {
        below: u32,
    },
}

/// Each action comes with the number of its step.
pub struct Brief(Vec<(Action, u32)>);

impl Brief {
    /// `unit` is the size of a reduction's element.
    pub fn compile(schedule: &Schedule, unit: usize) -> Option<Self> {
        let mut brief = Self(Vec::with_capacity(2 * schedule.steps.len()));
        for (number, &step) in (0..).zip(&schedule.steps) {
            let mut spot = |span, post| brief.spot(span, POSTS + post, schedule.agreed as u32, number);
            let action = match step {
                Step::Copy { from, to } => {
                    Action::Copy { from: spot(from, 0)?, to: spot(to, 1)?, len: to.len as u32 }
                }
                Step::Reduce { left, right, out } => {
                    let (left_at, right) = (spot(left, 0)?, spot(right, 1)?);
                    let out_at = if out == left { left_at } else { spot(out, 1)? };
                    Action::Reduce { left: left_at, right, out: out_at, count: (out.len / unit) as u32 }
                }
                Step::Post { round, from, readers, label } => {
                    Action::Post { round, from: spot(from, 0)?, len: from.len as u32, readers, label }
                }
                Step::Take { member, round, into, window: [0, end], .. } if into.len <= end as usize => {
                    let (to, len) = (spot(into, 1)?, into.len as u32);
                    let from =
                        brief.spot(Span::post(member as usize, round, into.len), POSTS, len, number)?;
                    Action::Copy { from, to, len }
                }
                Step::Await { post } => {
                    spot(post, 0)?;
                    continue;
                }
                Step::Release { below } => Action::Release { below },
                // No message has been started.
                Step::Wait => continue,
                _ => return None,
            };
            brief.0.push((action, number));
        }
        Some(brief)
    }

    fn spot(&mut self, span: Span, post: u8, label: u32, number: u32) -> Option<Spot> {
        let piece = |first: u8, index: u32| ((index as usize) < MOST_PIECES).then(|| first + index as u8);
        let end = u32::try_from(span.offset + span.len).ok().filter(|_| span.len <= LONGEST)?;
        let index = match span.area {
            Area::Input => INPUT,
            Area::Output => OUTPUT,
            Area::Scratch => SCRATCH,
            Area::InputPiece(index) => piece(INPUTS, index)?,
            Area::OutputPiece(index) => piece(OUTPUTS, index)?,
            Area::Post { member, round } => {
                self.0.push((Action::Find { member, round, label, len: end, index: post }, number));
                post
            }
            Area::Draft => return None,
        };
        Some(Spot { index, offset: span.offset as u32 })
    }

    /// Runs to the end, or returns the number of the step from which the executor must go on.
    ///
    /// # Safety
    /// The addresses are filled for a call that the schedule was written for, and `kernel` is its reduction's.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        at: &mut Addresses,
        kernel: Option<Kernel>,
        writers: &[u32],
        boards: &mut Boards,
        (engine, lane): (&Engine, &mut Lane),
    ) -> Result<(), u32> {
        for &(ref action, number) in &self.0 {
            // SAFETY: spots lie inside their areas, and a post is found before it is used.
            unsafe {
                match *action {
                    Action::Find { member, round, label, len, index } => {
                        let post = engine.linger(
                            #[inline(always)]
                            || boards.find(member, round),
                        );
                        let post = post.filter(|post| post.label == label && len as usize <= post.room);
                        at.set(index, post.ok_or(number)?.start);
                    }
                    Action::Copy { from, to, len } => buffer::copy(at.of(from), at.of(to), len as usize),
                    Action::Reduce { left, right, out, count } => {
                        kernel.ok_or(number)?(at.of(left), at.of(right), at.of(out), count as usize);
                    }
                    Action::Post { round, from, len, readers, label } => {
                        let (from, len) = (at.of(from), len as usize);
                        let claim = engine
                            .linger(
                                #[inline(always)]
                                || boards.claim(round, len, readers, label),
                            )
                            .ok_or(number)?;
                        if claim.draft.is_cold && len >= SHORTEST_HANDED_OVER {
                            buffer::overwrite(from, claim.draft.start, len);
                        } else {
                            buffer::copy(from, claim.draft.start, len);
                        }
                        boards.publish(claim, |reader| reader.wake(lane));
                    }
                    Action::Release { below } => boards.release(below, writers, |writer| writer.wake(lane)),
                }
            }
        }
        Ok(())
    }
}
