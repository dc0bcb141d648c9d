//! Values that a program caches on an object, under keys that say how to copy and delete them.
//!
//! No lock is held while a key's callback runs, so a callback may use attributes itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// What happens to a key's values when their object is duplicated or lets go of them.
pub trait Key {
    /// How callbacks are told which object a value is on.
    type Owner: Copy;
    type Value: Clone;
    type Error;

    /// The value for a duplicate of `owner`, if it gets one.
    fn copy(&self, owner: Self::Owner, value: Self::Value) -> Result<Option<Self::Value>, Self::Error>;
    fn delete(&self, owner: Self::Owner, value: Self::Value) -> Result<(), Self::Error>;
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One object's attributes, oldest first.
pub struct Attributes<K: Key>(Mutex<Vec<(Arc<K>, K::Value)>>);

impl<K: Key> Default for Attributes<K> {
    fn default() -> Self {
        Attributes(Mutex::default())
    }
}

impl<K: Key> Attributes<K> {
    pub fn get(&self, key: &Arc<K>) -> Option<K::Value> {
        lock(&self.0).iter().find(|(held, _)| Arc::ptr_eq(held, key)).map(|(_, value)| value.clone())
    }

    /// Deletes the key's old value, if any, and stores the new one.
    pub fn set(&self, owner: K::Owner, key: &Arc<K>, value: K::Value) -> Result<(), K::Error> {
        if let Some(old) = self.get(key) {
            key.delete(owner, old)?;
        }
        let mut values = lock(&self.0);
        values.retain(|(held, _)| !Arc::ptr_eq(held, key));
        values.push((key.clone(), value));
        Ok(())
    }

    /// A value whose callback fails stays in place.
    pub fn delete(&self, owner: K::Owner, key: &Arc<K>) -> Result<(), K::Error> {
        if let Some(value) = self.get(key) {
            key.delete(owner, value)?;
            lock(&self.0).retain(|(held, _)| !Arc::ptr_eq(held, key));
        }
        Ok(())
    }

    /// Deletes every value, newest first, and stops at the first callback that fails.
    pub fn clear(&self, owner: K::Owner) -> Result<(), K::Error> {
        let newest = || lock(&self.0).last().map(|(key, _)| key.clone());
        while let Some(key) = newest() {
            self.delete(owner, &key)?;
        }
        Ok(())
    }

    /// Gives a duplicate of `owner` the values that their keys pass on.
    pub fn copy_to(&self, owner: K::Owner, duplicate: &Self) -> Result<(), K::Error> {
        let values = lock(&self.0).clone();
        for (key, value) in values {
            if let Some(copy) = key.copy(owner, value)? {
                lock(&duplicate.0).push((key, copy));
            }
        }
        Ok(())
    }
}

/// Keys by number. A freed key keeps its number for as long as a value uses it.
pub struct Keys<K>(Mutex<Numbered<K>>);

struct Numbered<K> {
    live: BTreeMap<u32, Arc<K>>,
    freed: BTreeMap<u32, Weak<K>>,
    next: u32,
}

impl<K> Default for Keys<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Keys<K> {
    pub const fn new() -> Self {
        Keys(Mutex::new(Numbered { live: BTreeMap::new(), freed: BTreeMap::new(), next: 0 }))
    }

    /// Adds the key that `make` builds from its own number, which fits in a handle's bits.
    pub fn create(&self, make: impl FnOnce(u32) -> K) -> Option<u32> {
        const NUMBERS: u32 = 1 << crate::handle::KEY_BITS;
        let mut keys = lock(&self.0);
        let number = (keys.next..NUMBERS)
            .chain(0..keys.next)
            .find(|number| !keys.live.contains_key(number) && !keys.freed.contains_key(number))?;
        keys.next = number + 1;
        keys.live.insert(number, Arc::new(make(number)));
        Some(number)
    }

    pub fn get(&self, number: u32) -> Option<Arc<K>> {
        let keys = lock(&self.0);
        keys.live.get(&number).cloned().or_else(|| keys.freed.get(&number)?.upgrade())
    }

    pub fn free(&self, number: u32) {
        let mut keys = lock(&self.0);
        if let Some(key) = keys.live.remove(&number) {
            keys.freed.insert(number, Arc::downgrade(&key));
        }
        // Sweeping only as the count doubles keeps a long run of frees linear.
        if keys.freed.len().is_power_of_two() {
            keys.freed.retain(|_, key| key.strong_count() > 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Doubles odd values on copy, drops even ones, and refuses to delete zero.
    struct Logged(Arc<Mutex<Vec<usize>>>);

    impl Key for Logged {
        type Owner = ();
        type Value = usize;
        type Error = ();

        fn copy(&self, _: (), value: usize) -> Result<Option<usize>, ()> {
            Ok((value % 2 == 1).then_some(value * 2))
        }

        fn delete(&self, _: (), value: usize) -> Result<(), ()> {
            (value != 0).then(|| lock(&self.0).push(value)).ok_or(())
        }
    }

    #[test]
    fn values_are_copied_by_their_keys_and_deleted_newest_first() {
        let deleted = Arc::default();
        let [a, b] = [(); 2].map(|()| Arc::new(Logged(Arc::clone(&deleted))));
        let (first, second) = (Attributes::default(), Attributes::default());
        for (key, value) in [(&a, 1), (&b, 2), (&a, 3)] {
            first.set((), key, value).unwrap();
        }
        first.copy_to((), &second).unwrap();
        assert_eq!((second.get(&a), second.get(&b)), (Some(6), None));
        first.clear(()).unwrap();
        assert_eq!(*lock(&deleted), [1, 3, 2]);
    }

    #[test]
    fn a_value_outlives_a_failed_delete_and_its_freed_key() {
        let keys = Keys::new();
        let number = keys.create(|_| Logged(Arc::default())).unwrap();
        let attributes = Attributes::default();
        attributes.set((), &keys.get(number).unwrap(), 0).unwrap();
        keys.free(number);
        assert_eq!(attributes.clear(()), Err(()));
        assert_eq!(attributes.get(&keys.get(number).unwrap()), Some(0));
        drop(attributes);
        assert!(keys.get(number).is_none());
    }
}
