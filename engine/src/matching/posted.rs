//! Receives that wait for a message.
//!
//! A hash table threaded through the requests themselves. Each bucket chains distinct envelopes, and each
//! envelope has a queue, so neither many equal receives nor many different ones lengthen a search.
//! Wildcard receives are keyed by their wildcards; while there are any, a message looks under all four
//! of its keys and takes the oldest.
//!
//! Messages often come in the order of their receives. So new receives wait in a plain queue, and enter the
//! table only when a message is not for the first of them.

use super::{Envelope, PATTERNS};
use crate::request::{NIL, Slot};

pub struct Posted {
    /// The queue of receives that are not in the table yet, linked by `next`.
    first_new: u32,
    last_new: u32,
    buckets: Vec<u32>,
    /// Turns a hash into a bucket's index.
    shift: u32,
    envelopes: usize,
    wildcards: usize,
    posts: u64,
}

/// Where the first receive for an envelope hangs: from `before`, or from the bucket if that is `NIL`.
#[derive(Clone, Copy)]
struct Place {
    bucket: usize,
    before: u32,
    first: u32,
}

impl Posted {
    pub fn new() -> Self {
        Self {
            first_new: NIL,
            last_new: NIL,
            buckets: vec![NIL; 256],
            shift: 64 - 8,
            envelopes: 0,
            wildcards: 0,
            posts: 0,
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.envelopes == 0 && self.first_new == NIL
    }

    #[inline(always)]
    fn bucket(&self, envelope: Envelope) -> usize {
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = envelope.context.wrapping_mul(SPREAD) ^ envelope.address().rotate_left(32);
        (mixed.wrapping_mul(SPREAD) >> self.shift) as usize
    }

    /// `first` is `NIL` if no receive has this envelope.
    #[inline(always)]
    fn locate(&self, slots: &[Slot], envelope: Envelope) -> Place {
        let bucket = self.bucket(envelope);
        let mut place = Place { bucket, before: NIL, first: self.buckets[bucket] };
        while place.first != NIL && slots[place.first as usize].envelope != envelope {
            (place.before, place.first) = (place.first, slots[place.first as usize].chain);
        }
        place
    }

    /// Adds a new receive, whose slot holds its envelope and no link.
    #[inline(always)]
    pub fn push(&mut self, slots: &mut [Slot], index: u32) {
        let before = std::mem::replace(&mut self.last_new, index);
        match slots.get_mut(before as usize) {
            Some(slot) if self.first_new != NIL => slot.next = index,
            _ => self.first_new = index,
        }
    }

    /// Removes the oldest receive of all, if it has just this envelope and `suits` agrees.
    #[inline(always)]
    pub fn take_oldest<'a>(
        &mut self,
        slots: &'a mut [Slot],
        message: Envelope,
        suits: impl FnOnce(&Slot) -> bool,
    ) -> Option<&'a mut Slot> {
        if self.envelopes != 0 {
            return None;
        }
        // The slot of `NIL` has a wildcard's envelope, which no message has.
        let slot =
            slots.get_mut(self.first_new as usize).filter(|slot| slot.envelope == message && suits(slot))?;
        self.first_new = slot.next;
        Some(slot)
    }

    #[inline(never)]
    fn file_new(&mut self, slots: &mut [Slot]) {
        while self.first_new != NIL {
            let index = self.first_new;
            self.first_new = std::mem::replace(&mut slots[index as usize].next, NIL);
            self.file(slots, index);
        }
    }

    #[inline(always)]
    fn file(&mut self, slots: &mut [Slot], index: u32) {
        let envelope = slots[index as usize].envelope;
        self.posts += 1;
        slots[index as usize].order = self.posts;
        if !envelope.is_exact() {
            self.wildcards += 1;
        }
        let place = self.locate(slots, envelope);
        if place.first != NIL {
            let last = std::mem::replace(&mut slots[place.first as usize].last, index);
            slots[last as usize].next = index;
            return;
        }
        let slot = &mut slots[index as usize];
        (slot.last, slot.chain) = (index, std::mem::replace(&mut self.buckets[place.bucket], index));
        self.envelopes += 1;
        if self.envelopes * 4 > self.buckets.len() {
            self.grow(slots);
        }
    }

    #[cold]
    fn grow(&mut self, slots: &mut [Slot]) {
        let larger = vec![NIL; self.buckets.len() * 2];
        self.shift -= 1;
        for mut first in std::mem::replace(&mut self.buckets, larger) {
            while first != NIL {
                let slot = &mut slots[first as usize];
                let bucket = self.bucket(slot.envelope);
                first =
                    std::mem::replace(&mut slot.chain, std::mem::replace(&mut self.buckets[bucket], first));
            }
        }
    }

    /// Removes the oldest receive that a message matches.
    #[inline(always)]
    pub fn take(&mut self, slots: &mut [Slot], message: Envelope) -> Option<u32> {
        let first = self.first_new;
        if first != NIL {
            let wanted = slots[first as usize].envelope;
            if self.envelopes == 0 && message.masked(wanted.pattern()) == wanted {
                self.first_new = slots[first as usize].next;
                return Some(first);
            }
            self.file_new(slots);
        }
        if self.wildcards != 0 {
            return self.take_among_wildcards(slots, message.context, message.source, message.tag);
        }
        let place = self.locate(slots, message);
        (place.first != NIL).then(|| self.pop(slots, place))
    }

    #[inline(never)]
    fn take_among_wildcards(
        &mut self,
        slots: &mut [Slot],
        context: u64,
        source: i32,
        tag: i32,
    ) -> Option<u32> {
        // The envelope comes in parts so that the caller can keep it in registers.
        let message = Envelope { context, source, tag };
        let places = (0..PATTERNS).map(|pattern| self.locate(slots, message.masked(pattern)));
        let place = places
            .filter(|place| place.first != NIL)
            .min_by_key(|place| slots[place.first as usize].order)?;
        self.wildcards -= usize::from(!slots[place.first as usize].envelope.is_exact());
        Some(self.pop(slots, place))
    }

    #[inline(always)]
    fn pop(&mut self, slots: &mut [Slot], place: Place) -> u32 {
        let Slot { next, last, chain, .. } = slots[place.first as usize];
        let heir = if next == NIL {
            self.envelopes -= 1;
            chain
        } else {
            let slot = &mut slots[next as usize];
            (slot.last, slot.chain) = (last, chain);
            next
        };
        match place.before {
            NIL => self.buckets[place.bucket] = heir,
            before => slots[before as usize].chain = heir,
        }
        place.first
    }

    /// Removes one posted receive, wherever it stands.
    pub fn remove(&mut self, slots: &mut [Slot], index: u32) {
        self.file_new(slots);
        let envelope = slots[index as usize].envelope;
        self.wildcards -= usize::from(!envelope.is_exact());
        let place = self.locate(slots, envelope);
        if place.first == index {
            self.pop(slots, place);
            return;
        }
        let mut before = place.first;
        while slots[before as usize].next != index {
            before = slots[before as usize].next;
        }
        slots[before as usize].next = slots[index as usize].next;
        if slots[place.first as usize].last == index {
            slots[place.first as usize].last = before;
        }
    }
}
