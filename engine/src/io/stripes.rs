//! A rank's piece of a window, as an aggregator sees it. A regular view costs a few words however short its runs.

use std::ops::Range;

use weft_datatype::{Basic, Datatype};

use crate::collective::target;
use crate::{Buffer, Result};

/// From this many runs on, a stripe repays the making of a datatype kernel.
const MANY_RUNS: u32 = 256;
/// Past this many comparisons, it is cheaper to find gaps by marking every byte.
const PATIENCE: usize = 4096;

/// `count` runs of `len` bytes, `stride` apart, from `offset` in a window.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Stripe {
    pub offset: u32,
    pub len: u32,
    pub count: u32,
    pub stride: u32,
}

impl Stripe {
    pub fn bytes(&self) -> usize {
        self.len as usize * self.count as usize
    }

    fn span(&self) -> Range<usize> {
        let start = self.offset as usize;
        start..start + (self.count as usize - 1) * self.stride as usize + self.len as usize
    }

    /// The number of the run that holds a byte of the window.
    fn run_with(&self, byte: usize) -> Option<usize> {
        let (inside, stride) = (byte.checked_sub(self.offset as usize)?, self.stride as usize);
        let run = inside.checked_div(stride).unwrap_or(0).min(self.count as usize - 1);
        (inside - run * stride < self.len as usize).then_some(run)
    }

    /// Has `copy` work on each piece of the stripe in `window`, with how many of the stripe's bytes come before.
    #[inline(always)]
    fn for_each_piece(&self, window: &mut [u8], mut copy: impl FnMut(&Buffer, usize)) -> Result<()> {
        let (span, len, stride) = (&mut window[self.span()], self.len as usize, self.stride as usize);
        if self.count < MANY_RUNS {
            (0..self.count as usize)
                .for_each(|run| copy(&target(&mut span[run * stride..][..len]), run * len));
            return Ok(());
        }
        let runs = Datatype::basic(Basic::Byte).vector(self.count as usize, len, stride as isize)?;
        runs.commit();
        // SAFETY: the runs lie in the span, which is borrowed until `copy` returns.
        copy(&unsafe { Buffer::typed(span.as_mut_ptr(), 1, &runs) }?, 0);
        Ok(())
    }
}

/// Copies between packed bytes and their stripes in a window.
pub fn trade(stripes: &[Stripe], window: &mut [u8], packed: &Buffer, into_window: bool) -> Result<()> {
    let mut done = 0;
    for stripe in stripes {
        stripe.for_each_piece(window, |piece, before| {
            let packed = packed.slice(done + before, piece.len());
            if into_window { packed.copy_to(piece) } else { piece.copy_to(&packed) }
        })?;
        done += stripe.bytes();
    }
    Ok(())
}

/// The bytes from the first to the last of `stripes`, if it is quickly seen that they leave no gap. Ranks may
/// write the same bytes, so no count of bytes can show that; instead, each run must be followed by another.
pub fn gapless_span(stripes: &[Stripe]) -> Option<Range<usize>> {
    let span = stripes.iter().map(Stripe::span).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    let mut patience = PATIENCE;
    for stripe in stripes {
        let mut run = 0;
        while run < stripe.count as usize {
            patience = patience.checked_sub(stripes.len())?;
            let end = stripe.offset as usize + run * stripe.stride as usize + stripe.len as usize;
            // A follower with the same stride follows the later runs too, for as long as it lasts.
            let followed = |other: &Stripe| {
                let left = other.count as usize - other.run_with(end)?;
                Some(if other.stride == stripe.stride { left } else { 1 })
            };
            run += if end == span.end { 1 } else { stripes.iter().filter_map(followed).max()? };
        }
    }
    Some(span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_gapless_exactly_when_marking_its_bytes_says_so() {
        let (mut rng, mut gapless) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..20_000 {
            let stripes = Vec::from_iter((0..rng.usize(1..6)).map(|_| {
                let stride = rng.u32(3..6);
                Stripe { offset: rng.u32(..8), len: rng.u32(1..=stride), count: rng.u32(1..7), stride }
            }));
            let mut marks = [0; 64];
            trade(&stripes, &mut marks, &target(&mut [1u8; 200]), true).unwrap();
            let span = marks.iter().position(|&it| it == 1).unwrap()
                ..marks.iter().rposition(|&it| it == 1).unwrap() + 1;
            let expected = (!marks[span.clone()].contains(&0)).then_some(span);
            gapless += usize::from(expected.is_some());
            assert_eq!(gapless_span(&stripes), expected);
        }
        assert!((2000..18_000).contains(&gapless));
    }
}
