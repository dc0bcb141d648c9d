//! A list of world ranks.

use std::ops::Range;
use std::sync::Arc;

use weft_fabrics::Rank;

/// Cheap to clone, and of constant size when the ranks are consecutive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ranks {
    start: Rank,
    len: u32,
    /// `None` exactly when the ranks are consecutive.
    list: Option<Arc<[Rank]>>,
}

impl Ranks {
    pub fn range(start: Rank, len: u32) -> Self {
        Self { start: if len == 0 { 0 } else { start }, len, list: None }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Rank> {
        match &self.list {
            None => (index < self.len()).then(|| self.start + index as Rank),
            Some(list) => list.get(index).copied(),
        }
    }

    pub fn as_range(&self) -> Option<Range<Rank>> {
        self.list.is_none().then_some(self.start..self.start + self.len)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Rank> + Clone {
        (0..self.len).map(|index| self.list.as_ref().map_or(self.start + index, |list| list[index as usize]))
    }
}

impl From<Vec<Rank>> for Ranks {
    fn from(ranks: Vec<Rank>) -> Self {
        let (start, len) = (ranks.first().copied().unwrap_or(0), ranks.len() as u32);
        let consecutive = ranks.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        Self { start, len, list: (!consecutive).then(|| ranks.into()) }
    }
}
