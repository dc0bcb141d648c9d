//! A table that names objects by small keys, for interfaces that cannot hold a Rust value.
//!
//! A key is a slot's index and its generation, so a wild or stale key finds nothing. Looking a key up takes
//! no lock and writes nothing.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Keys are below two to this power.
pub const KEY_BITS: u32 = 26;
/// The most objects that one table holds at a time.
pub const CAPACITY: usize = 1 << INDEX_BITS;

const INDEX_BITS: u32 = 21;
const GENERATIONS: u32 = 1 << (KEY_BITS - INDEX_BITS);
const CHUNK: usize = 1 << 10;
/// A slot rests until this many others are free, so that a stale key stays stale for long.
const RESTING: usize = 128;
const VACANT: u32 = u32::MAX;

struct Slot<T> {
    key: AtomicU32,
    object: AtomicPtr<T>,
}

struct Ledger {
    /// How many holders each slot's object has.
    holders: Vec<usize>,
    /// The next key of each free slot, oldest first.
    free: VecDeque<u32>,
}

/// Objects by key. Dropping the table leaks those still in it: it is meant to be a `static`.
pub struct Table<T> {
    chunks: [OnceLock<Box<[Slot<T>; CHUNK]>>; CAPACITY / CHUNK],
    ledger: Mutex<Ledger>,
    objects: PhantomData<std::sync::Arc<T>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Table {
            chunks: [const { OnceLock::new() }; CAPACITY / CHUNK],
            ledger: Mutex::new(Ledger { holders: Vec::new(), free: VecDeque::new() }),
            objects: PhantomData,
        }
    }

    /// Adds the object that `make` builds from its own key, with one holder. `None` if the table is full.
    pub fn insert(&self, make: impl FnOnce(u32) -> T) -> Option<u32> {
        let mut ledger = self.ledger();
        let full = ledger.holders.len() == CAPACITY;
        let key = if full || ledger.free.len() > RESTING {
            ledger.free.pop_front()?
        } else {
            ledger.holders.push(0);
            ledger.holders.len() as u32 - 1
        };
        let index = index_of(key);
        ledger.holders[index] = 1;
        let slot = &self.chunks[index / CHUNK].get_or_init(vacant_chunk)[index % CHUNK];
        slot.object.store(Box::into_raw(Box::new(make(key))), Relaxed);
        slot.key.store(key, Release);
        Some(key)
    }

    #[inline]
    pub fn get(&self, key: u32) -> Option<&T> {
        let object = self.live_slot(key)?.object.load(Relaxed);
        // SAFETY: a live slot points to its box, and whoever releases it promises to outwait this borrow.
        Some(unsafe { &*object })
    }

    /// Adds a holder, if the key is live.
    pub fn retain(&self, key: u32) -> bool {
        let mut ledger = self.ledger();
        self.live_slot(key).inspect(|_| ledger.holders[index_of(key)] += 1).is_some()
    }

    /// Takes a holder away, and hands the object back if that was the last.
    ///
    /// # Safety
    /// If this is the last holder, no reference that `get` gave for this key may be used again.
    pub unsafe fn release(&self, key: u32) -> Option<Box<T>> {
        let mut ledger = self.ledger();
        let slot = self.live_slot(key)?;
        let holders = &mut ledger.holders[index_of(key)];
        *holders -= 1;
        if *holders > 0 {
            return None;
        }
        slot.key.store(VACANT, Release);
        let generation = ((key >> INDEX_BITS) + 1) % GENERATIONS;
        ledger.free.push_back(generation << INDEX_BITS | index_of(key) as u32);
        // SAFETY: the box came from `insert`, and the slot no longer leads to it.
        Some(unsafe { Box::from_raw(slot.object.load(Relaxed)) })
    }

    /// The first answer that `ask` gives about an object. No object leaves the table meanwhile.
    pub fn find<R>(&self, ask: impl FnMut(&T) -> Option<R>) -> Option<R> {
        let _ledger = self.ledger();
        let slots = self.chunks.iter().map_while(OnceLock::get).flat_map(|chunk| chunk.iter());
        slots.filter_map(|slot| self.get(slot.key.load(Relaxed))).find_map(ask)
    }

    #[inline]
    fn live_slot(&self, key: u32) -> Option<&Slot<T>> {
        let index = index_of(key);
        let slot = &self.chunks[index / CHUNK].get()?[index % CHUNK];
        (key != VACANT && slot.key.load(Acquire) == key).then_some(slot)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline]
fn index_of(key: u32) -> usize {
    key as usize % CAPACITY
}

fn vacant_chunk<T>() -> Box<[Slot<T>; CHUNK]> {
    let slots = (0..CHUNK).map(|_| Slot { key: AtomicU32::new(VACANT), object: AtomicPtr::default() });
    slots.collect::<Box<[_]>>().try_into().unwrap_or_else(|_| unreachable!("a chunk has CHUNK slots"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(table: &Table<u32>, key: u32) -> Option<u32> {
        // SAFETY: these tests keep no reference across a release.
        unsafe { table.release(key) }.map(|object| *object)
    }

    #[test]
    fn a_released_key_stays_stale_through_thousands_of_reuses() {
        let table = Table::new();
        let stale = table.insert(|_| 7).unwrap();
        assert_eq!(release(&table, stale), Some(7));
        for round in 0..4000 {
            let key = table.insert(|_| round).unwrap();
            assert!(key < 1 << KEY_BITS);
            assert_eq!((table.get(key), table.get(stale)), (Some(&round), None));
            assert_eq!(release(&table, key), Some(round));
        }
        assert!(table.ledger().holders.len() <= RESTING + 1, "slots are reused");
    }

    #[test]
    fn wild_keys_find_nothing() {
        let table = Table::new();
        let key = table.insert(|key| key).unwrap();
        for wild in [key + 1, key | 1 << INDEX_BITS, key | 1 << KEY_BITS, 5000, u32::MAX] {
            assert_eq!((table.get(wild), table.retain(wild), release(&table, wild)), (None, false, None));
        }
    }

    #[test]
    fn the_last_holder_gets_the_object() {
        let table = Table::new();
        let key = table.insert(|_| 3).unwrap();
        assert!(table.retain(key));
        assert_eq!(release(&table, key), None);
        assert_eq!(table.find(|&object| Some(object)), Some(3));
        assert_eq!(release(&table, key), Some(3));
        assert_eq!(table.find(|&object| Some(object)), None);
    }

    #[test]
    fn threads_never_see_each_others_objects() {
        let table = Table::new();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let table = &table;
                scope.spawn(move || {
                    let keys: Vec<_> = (0..3000).map(|n| table.insert(|_| n * 4 + thread).unwrap()).collect();
                    for (n, key) in (0..).zip(keys) {
                        assert_eq!(release(table, key), Some(n * 4 + thread));
                    }
                });
            }
        });
    }
}
