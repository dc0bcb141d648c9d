//! A rank's connections, by name.

use std::collections::BTreeSet;

use super::link::Link;
use super::work::LinkId;

#[derive(Default)]
pub struct Links {
    table: Vec<Option<Box<Link>>>,
    ids: BTreeSet<LinkId>,
}

impl Links {
    #[inline(always)]
    pub fn get(&mut self, id: LinkId) -> Option<&mut Link> {
        self.table.get_mut(id.0 as usize)?.as_deref_mut()
    }

    pub fn insert(&mut self, id: LinkId, link: Link) {
        self.table.resize_with(self.table.len().max(id.0 as usize + 1), || None);
        self.table[id.0 as usize] = Some(Box::new(link));
        self.ids.insert(id);
    }

    pub fn remove(&mut self, id: LinkId) -> Option<Link> {
        self.ids.remove(&id);
        self.table.get_mut(id.0 as usize)?.take().map(|link| *link)
    }

    pub fn ids(&self) -> Vec<LinkId> {
        self.ids.iter().copied().collect()
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }
}
