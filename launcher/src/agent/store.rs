//! The job's PMI keys. The root has them all. Any other agent asks its parent for those that are wanted,
//! and keeps them until the next fence, so that no host holds an address that none of its ranks uses.

use std::collections::HashMap;

use crate::message::{Entries, Up};

#[derive(Clone, Copy)]
pub enum Asker {
    Rank(u32),
    Branch(usize),
}

#[derive(Default)]
pub struct Store {
    is_root: bool,
    values: HashMap<String, String>,
    askers: HashMap<String, Vec<Asker>>,
    /// What this host's first rank, and its others, have put since the last fence.
    fresh: [Entries; 2],
    /// For the parent.
    pub messages: Vec<Up>,
}

impl Store {
    pub fn new(is_root: bool) -> Self {
        Self { is_root, ..Self::default() }
    }

    pub fn put(&mut self, key: &str, value: &str, by_first_rank: bool) {
        self.values.insert(key.into(), value.into());
        if by_first_rank || !self.is_root {
            self.fresh[usize::from(!by_first_rank)].push((key.into(), value.into()));
        }
    }

    pub fn add(&mut self, entries: Entries) {
        self.values.extend(entries);
    }

    /// The key's value or the lack of one, if that is known. If not, `learn` names the asker later.
    pub fn get(&mut self, key: &str, asker: Asker) -> Option<Option<String>> {
        match self.values.get(key) {
            None if !self.is_root => {
                let askers = self.askers.entry(key.into()).or_default();
                self.messages.extend(askers.is_empty().then(|| Up::Get(key.into())));
                askers.push(asker);
                None
            }
            value => Some(value.cloned()),
        }
    }

    pub fn learn(&mut self, key: &str, value: &Option<String>) -> Vec<Asker> {
        self.values.extend(value.clone().map(|value| (key.into(), value)));
        self.askers.remove(key).unwrap_or_default()
    }

    pub fn enter_fence(&mut self, ranks: u32) {
        let [announced, others] = std::mem::take(&mut self.fresh);
        self.messages.push(Up::Fence { ranks, announced, others });
    }

    pub fn leave_fence(&mut self, announced: &Entries) {
        // A script that runs a second program puts the same keys again.
        if !self.is_root {
            self.values = announced.iter().cloned().collect();
        }
    }
}
