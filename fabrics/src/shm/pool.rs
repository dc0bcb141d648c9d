//! A sender's space for packets too long for a cell. All its receivers share it, so that a node's
//! memory grows with its ranks and not with their pairs.

use std::collections::VecDeque;

use super::ring::Position;
use crate::PACKET_HEADER;

const LINE: usize = 64;
pub const LONGEST_PACKET: usize = PACKET_HEADER + (128 << 10);
pub const BLOCK_BYTES: usize = (LEAD + LONGEST_PACKET).next_multiple_of(4096);
/// Where a block's first packet starts. Its payload is then on a line, and half a page from where large
/// buffers start: a copy is slow when its target lies a little past its source, modulo a page.
pub const LEAD: usize = 2048 - PACKET_HEADER;
pub const BLOCKS: usize = 16;
/// The most blocks that one receiver may hold.
const SHARE: usize = BLOCKS * 3 / 4;
/// What one receiver's share of the pool holds, so that sending it does not wait for that receiver.
pub const LONGEST_EAGER: usize = SHARE * (LONGEST_PACKET - PACKET_HEADER);
pub const POOL_BYTES: usize = BLOCKS * BLOCK_BYTES;

/// The blocks that one receiver has yet to read, each with the ring position that frees it.
#[derive(Default)]
pub struct Holds(VecDeque<(u8, Position)>);

pub struct Pool {
    /// How many receivers hold each block; being filled counts as one.
    holders: [u16; BLOCKS],
    free: VecDeque<u8>,
    /// Blocks from this one on have never been used.
    fresh: u8,
    current: Option<u8>,
    next: usize,
    end: usize,
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A receiver that has stopped reading must leave blocks for the others.
    pub fn is_at_share(&self) -> bool {
        self.0.len() >= SHARE
    }
}

impl Pool {
    pub fn new() -> Self {
        Self {
            holders: [0; BLOCKS],
            free: VecDeque::with_capacity(BLOCKS),
            fresh: 0,
            current: None,
            next: 0,
            end: 0,
        }
    }

    /// Takes room in the current block for a packet that is read once the ring reaches `until`.
    #[inline]
    pub fn take(&mut self, len: usize, holds: &mut Holds, until: Position) -> Option<usize> {
        // A long packet's payload starts on a line; a short one is better off touching fewer lines.
        let start = self.next + if len >= 1024 { LINE - PACKET_HEADER } else { 0 };
        if start + len > self.end {
            return None;
        }
        let block = self.current?;
        match holds.0.back_mut() {
            Some((held, position)) if *held == block => *position = until,
            _ => {
                holds.0.push_back((block, until));
                self.holders[usize::from(block)] += 1;
            }
        }
        self.next = (start + len).next_multiple_of(LINE);
        Some(start)
    }

    /// Frees what a receiver has read.
    pub fn reclaim(&mut self, holds: &mut Holds, is_read: impl Fn(Position) -> bool) {
        while let Some(&(block, until)) = holds.0.front()
            && is_read(until)
        {
            holds.0.pop_front();
            self.release(block);
        }
    }

    fn release(&mut self, block: u8) {
        self.holders[usize::from(block)] -= 1;
        if self.holders[usize::from(block)] == 0 {
            self.free.push_back(block);
        }
    }

    /// Asking receivers what they have read stalls the sender, so several blocks take turns before it asks.
    pub fn needs_reclaim(&self) -> bool {
        self.free.is_empty() && usize::from(self.fresh) >= SHARE
    }

    /// Moves on to another block, if there is one. `provide` backs a new block's offset with memory.
    pub fn turn<E>(&mut self, provide: impl FnOnce(usize) -> Result<(), E>) -> Result<bool, E> {
        let block = match self.free.pop_front() {
            Some(block) => block,
            None if usize::from(self.fresh) < BLOCKS => {
                provide(usize::from(self.fresh) * BLOCK_BYTES)?;
                self.fresh += 1;
                self.fresh - 1
            }
            None => return Ok(false),
        };
        if let Some(full) = self.current.replace(block) {
            self.release(full);
        }
        self.holders[usize::from(block)] = 1;
        let start = usize::from(block) * BLOCK_BYTES;
        (self.next, self.end) = (start + LEAD / LINE * LINE, start + BLOCK_BYTES);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unread_packets_never_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pool = Pool::new();
        let mut receivers: [(Holds, VecDeque<std::ops::Range<usize>>, Position); 3] = Default::default();
        let mut refused = 0;
        for _ in 0..20_000 {
            let (holds, unread, sent) = &mut receivers[random.usize(..3)];
            if random.u8(..100) < 8 {
                unread.drain(..random.usize(..=unread.len()));
                pool.reclaim(holds, |until| until <= *sent - unread.len() as u64);
                continue;
            }
            let len = random.usize(57..=LONGEST_PACKET);
            let taken = pool.take(len, holds, *sent + 1).or_else(|| {
                pool.turn(|_| Ok::<_, ()>(())).unwrap().then(|| pool.take(len, holds, *sent + 1).unwrap())
            });
            let Some(start) = taken else {
                refused += 1;
                continue;
            };
            *sent += 1;
            unread.push_back(start..start + len);
            let all = receivers.iter().flat_map(|(_, unread, _)| unread);
            assert_eq!(all.filter(|other| other.start < start + len && start < other.end).count(), 1);
            assert!(start + len <= POOL_BYTES);
        }
        assert!((1..15_000).contains(&refused), "{refused} refusals");
    }
}
