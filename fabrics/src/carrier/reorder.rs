//! Puts one peer's datagrams back in the order sent.

use std::collections::VecDeque;

/// Early datagrams are copied, because one that kept its receive buffer could starve the one it waits for.
/// The sender's window bounds how many there are.
#[derive(Default)]
pub struct Reorder {
    /// By how far each is ahead of the next one due.
    early: VecDeque<Option<Vec<u8>>>,
}

/// Emptied copies, shared by all peers, so that a steady flow allocates nothing.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

const MOST_SPARES: usize = 64;

impl Reorder {
    /// Takes a datagram that is `ahead` of the next one due, and gives `deliver` all whose turn has come.
    #[inline]
    pub fn take(
        &mut self,
        ahead: usize,
        datagram: &[u8],
        spares: &mut Spares,
        mut deliver: impl FnMut(&[u8]) -> Option<()>,
    ) -> Option<()> {
        if ahead > 0 {
            self.keep(ahead, datagram, spares);
            return Some(());
        }
        deliver(datagram)?;
        while self.early.pop_front().is_some()
            && let Some(copy) = self.early.front_mut().and_then(Option::take)
        {
            deliver(&copy)?;
            if spares.0.len() < MOST_SPARES {
                spares.0.push(copy);
            }
        }
        Some(())
    }

    fn keep(&mut self, ahead: usize, datagram: &[u8], spares: &mut Spares) {
        let mut copy = spares.0.pop().unwrap_or_default();
        datagram.clone_into(&mut copy);
        self.early.resize(self.early.len().max(ahead + 1), None);
        self.early[ahead] = Some(copy);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_within_a_window_comes_out_as_sent() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut reorder, mut spares) = (Reorder::default(), Spares::default());
            let (window, mut under_way, mut sent, mut delivered) = (random.u32(1..=128), Vec::new(), 0, 0u32);
            while delivered < 1000 {
                under_way.extend(sent..delivered + window);
                sent = delivered + window;
                let number = under_way.swap_remove(random.usize(..under_way.len()));
                reorder.take((number - delivered) as usize, &number.to_le_bytes(), &mut spares, |datagram| {
                    assert_eq!(datagram, delivered.to_le_bytes(), "seed {seed}");
                    delivered += 1;
                    Some(())
                });
            }
        }
    }
}
