//! Ordered sets of processes.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crate::dynamic::strangers::{identity, is_stranger};
use crate::{Class, Error, Ranks, Result};

/// How alike two groups or communicators are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Identical,
    /// Two communicators with the same processes in the same order.
    Congruent,
    /// The same processes in another order.
    Similar,
    Unequal,
}

/// Ranks from `first` to `last`, `stride` apart.
#[derive(Debug, Clone, Copy)]
pub struct RankRange {
    pub first: i32,
    pub last: i32,
    pub stride: i32,
}

/// An ordered set of processes, known by their world ranks. A run of them costs no memory. A process of
/// another job has a number past the world's ranks instead.
#[derive(Clone)]
pub struct Group {
    ranks: Ranks,
    lookup: Lookup,
}

#[derive(Clone)]
enum Lookup {
    Run {
        start: u32,
    },
    /// From identity to rank, built on first use.
    Table(Arc<OnceLock<HashMap<u32, u32>>>),
}

impl Group {
    pub fn empty() -> Self {
        Self::run(0, 0)
    }

    /// `size` processes from world rank `start` up.
    pub fn run(start: u32, size: usize) -> Self {
        Self { ranks: Ranks::range(start, size as u32), lookup: Lookup::Run { start } }
    }

    /// The world ranks must all differ.
    pub(crate) fn of(world_ranks: Vec<u32>) -> Self {
        let is_run = world_ranks.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        if is_run && !world_ranks.last().is_some_and(|&last| is_stranger(last)) {
            return Self::run(world_ranks.first().copied().unwrap_or(0), world_ranks.len());
        }
        Self { ranks: world_ranks.into(), lookup: Lookup::Table(Arc::default()) }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// # Panics
    /// If the group has no such rank.
    pub fn world_rank(&self, rank: usize) -> u32 {
        self.ranks.get(rank).expect("the rank is inside the group")
    }

    pub fn world_ranks(&self) -> impl Iterator<Item = u32> + Clone {
        self.ranks.iter()
    }

    fn identities(&self) -> impl Iterator<Item = u32> {
        self.world_ranks().map(identity)
    }

    /// Whether any of its processes is of another job.
    pub(crate) fn has_strangers(&self) -> bool {
        matches!(self.lookup, Lookup::Table(_)) && self.world_ranks().any(is_stranger)
    }

    /// The same processes, by the numbers that they have in `model`.
    pub(crate) fn numbered_as_in(&self, model: &Group) -> Group {
        let renumber = |number| model.rank_of(number).map_or(number, |rank| model.world_rank(rank));
        if self.has_strangers() { Self::of(self.world_ranks().map(renumber).collect()) } else { self.clone() }
    }

    /// The rank here of the process with this world rank.
    pub fn rank_of(&self, world_rank: u32) -> Option<usize> {
        let rank = match &self.lookup {
            Lookup::Run { start } => world_rank.checked_sub(*start),
            Lookup::Table(table) => {
                table.get_or_init(|| self.identities().zip(0..).collect()).get(&identity(world_rank)).copied()
            }
        };
        rank.map(|rank| rank as usize).filter(|&rank| rank < self.size())
    }

    /// The rank in `other` of this group's `rank`.
    pub fn translate(&self, rank: i32, other: &Group) -> Result<Option<usize>> {
        Ok(other.rank_of(self.world_rank(self.check(rank.into())?)))
    }

    /// Never `Congruent`.
    pub fn compare(&self, other: &Group) -> Likeness {
        match (&self.lookup, &other.lookup) {
            _ if self.size() != other.size() => Likeness::Unequal,
            (Lookup::Run { start }, Lookup::Run { start: theirs }) if start == theirs => Likeness::Identical,
            _ if self.identities().eq(other.identities()) => Likeness::Identical,
            _ if self.is_subset_of(other) => Likeness::Similar,
            _ => Likeness::Unequal,
        }
    }

    pub fn is_subset_of(&self, other: &Group) -> bool {
        self.world_ranks().all(|rank| other.rank_of(rank).is_some())
    }

    pub fn union(&self, other: &Group) -> Group {
        Self::of(
            self.world_ranks()
                .chain(other.world_ranks().filter(|&rank| self.rank_of(rank).is_none()))
                .collect(),
        )
    }

    pub fn intersection(&self, other: &Group) -> Group {
        Self::of(self.world_ranks().filter(|&rank| other.rank_of(rank).is_some()).collect())
    }

    pub fn difference(&self, other: &Group) -> Group {
        Self::of(self.world_ranks().filter(|&rank| other.rank_of(rank).is_none()).collect())
    }

    /// The given ranks, in the order given.
    pub fn include(&self, ranks: &[i32]) -> Result<Group> {
        self.pick(ranks.iter().map(|&rank| rank.into()))
    }

    pub fn exclude(&self, ranks: &[i32]) -> Result<Group> {
        Ok(self.difference(&self.include(ranks)?))
    }

    pub fn include_ranges(&self, ranges: &[RankRange]) -> Result<Group> {
        if let (&[RankRange { first, last, stride: 1 }], Lookup::Run { start }) = (ranges, &self.lookup)
            && first <= last
        {
            let (first, last) = (self.check(first.into())?, self.check(last.into())?);
            return Ok(Self::run(start + first as u32, last - first + 1));
        }
        let ranges: Vec<_> = ranges.iter().map(|range| range.ranks()).collect::<Result<_>>()?;
        self.pick(ranges.into_iter().flatten())
    }

    pub fn exclude_ranges(&self, ranges: &[RankRange]) -> Result<Group> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }

    /// The first `size` ranks.
    pub(crate) fn prefix(&self, size: usize) -> Group {
        match self.lookup {
            _ if size == self.size() => self.clone(),
            Lookup::Run { start } => Self::run(start, size),
            Lookup::Table(_) => Self::of(self.world_ranks().take(size).collect()),
        }
    }

    /// Stops at the first bad rank, so that a huge range costs no more than the group.
    fn pick(&self, ranks: impl Iterator<Item = i64>) -> Result<Group> {
        let mut seen = std::collections::HashSet::new();
        let world_rank = |rank| match self.check(rank)? {
            rank if seen.insert(rank) => Ok(self.world_rank(rank)),
            rank => Err(Error::new(Class::Rank, format!("rank {rank} is given twice"))),
        };
        Ok(Self::of(ranks.map(world_rank).collect::<Result<_>>()?))
    }

    pub(crate) fn check(&self, rank: i64) -> Result<usize> {
        let refuse =
            || Error::new(Class::Rank, format!("there is no rank {rank} in a group of {}", self.size()));
        usize::try_from(rank).ok().filter(|&rank| rank < self.size()).ok_or_else(refuse)
    }
}

impl RankRange {
    fn ranks(self) -> Result<impl Iterator<Item = i64>> {
        let (first, last, stride) = (i64::from(self.first), i64::from(self.last), i64::from(self.stride));
        if stride == 0 || (last - first) * stride.signum() < 0 {
            return Err(Error::new(
                Class::Arg,
                format!("a stride of {stride} does not lead from {first} to {last}"),
            ));
        }
        Ok((0..=(last - first) / stride).map(move |index| first + index * stride))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(group: &Group) -> Vec<u32> {
        group.world_ranks().collect()
    }

    fn range(first: i32, last: i32, stride: i32) -> RankRange {
        RankRange { first, last, stride }
    }

    #[test]
    fn set_operations_keep_the_first_groups_order() {
        let (a, b) = (Group::of(vec![7, 2, 5, 3]), Group::run(1, 4));
        assert_eq!(list(&a.union(&b)), [7, 2, 5, 3, 1, 4]);
        assert_eq!(list(&a.intersection(&b)), [2, 3]);
        assert_eq!(list(&a.difference(&b)), [7, 5]);
        assert_eq!([0, 1].map(|rank| a.translate(rank, &b).unwrap()), [None, Some(1)]);
        assert_eq!(a.compare(&Group::of(vec![2, 3, 5, 7])), Likeness::Similar);
        assert_eq!(a.compare(&b), Likeness::Unequal);
        assert_eq!(a.difference(&a).compare(&Group::empty()), Likeness::Identical);
    }

    #[test]
    fn ranges_run_either_way_and_may_overshoot() {
        let group = Group::run(10, 8);
        assert_eq!(
            list(&group.include_ranges(&[range(7, 2, -3), range(0, 8, 3)]).unwrap()),
            [17, 14, 10, 13, 16]
        );
        assert_eq!(list(&group.exclude_ranges(&[range(1, 6, 1)]).unwrap()), [10, 17]);
    }

    #[test]
    fn bad_ranks_are_refused_at_once() {
        let group = Group::run(0, 4);
        let class = |result: Result<Group>| result.err().unwrap().class();
        assert_eq!(class(group.include(&[1, 1])), Class::Rank);
        assert_eq!(class(group.exclude(&[-1])), Class::Rank);
        assert_eq!(class(group.include_ranges(&[range(0, i32::MAX, 2)])), Class::Rank);
        assert_eq!(class(group.include_ranges(&[range(0, 3, 0)])), Class::Arg);
        assert_eq!(class(group.include_ranges(&[range(3, 0, 1)])), Class::Arg);
    }

    #[test]
    fn a_run_of_two_billion_takes_no_table() {
        let half = Group::run(0, i32::MAX as usize).include_ranges(&[range(5, 1 << 30, 1)]).unwrap();
        assert_eq!(half.rank_of(1 << 30), Some((1 << 30) - 5));
        assert_eq!(half.compare(&half.clone()), Likeness::Identical);
    }
}
