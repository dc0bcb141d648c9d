//! Groups.

use crate::argument::{Numbers, Place};
use crate::failure::Outcome;
use crate::registry::{Object, object};
use crate::{Abi, Calls, runtime};
use std::sync::LazyLock;
use weft::{Group, Likeness, RankRange};

object!(Group, 2, Group, "group");

pub(crate) static EMPTY: LazyLock<Group> = LazyLock::new(Group::empty);

impl<A: Abi> Calls<A> {
    pub(crate) fn group_handle(group: Group) -> Outcome<i32> {
        if group.size() == 0 { Ok(A::GROUP_EMPTY) } else { Group::add(|_| group) }
    }

    pub(crate) fn likeness(likeness: Likeness) -> i32 {
        match likeness {
            Likeness::Identical => A::IDENT,
            Likeness::Congruent => A::CONGRUENT,
            Likeness::Similar => A::SIMILAR,
            Likeness::Unequal => A::UNEQUAL,
        }
    }

    pub fn group_size(group: &Group) -> Outcome<usize> {
        Ok(group.size())
    }

    pub fn group_rank(group: &Group) -> Outcome<Option<usize>> {
        Ok(group.rank_of(runtime::engine()?.rank()))
    }

    pub fn group_compare(group: &Group, other: &Group) -> Outcome<i32> {
        Ok(Self::likeness(group.compare(other)))
    }

    pub fn group_translate_ranks(
        from: &Group,
        count: usize,
        ranks: Numbers,
        to: &Group,
        out: Numbers,
    ) -> Outcome {
        let translate = |rank: i32| match rank == A::PROC_NULL {
            true => Ok(rank.into()),
            false => {
                from.translate(rank, to).map(|rank| rank.map_or(A::UNDEFINED.into(), |rank| rank as i64))
            }
        };
        out.write(ranks.ints(count)?.into_iter().map(translate).collect::<weft::Result<Vec<_>>>()?)
    }

    pub fn group_union(group: &Group, other: &Group) -> Outcome<i32> {
        Self::group_handle(group.union(other))
    }

    pub fn group_intersection(group: &Group, other: &Group) -> Outcome<i32> {
        Self::group_handle(group.intersection(other))
    }

    pub fn group_difference(group: &Group, other: &Group) -> Outcome<i32> {
        Self::group_handle(group.difference(other))
    }

    pub fn group_incl(group: &Group, count: usize, ranks: Numbers) -> Outcome<i32> {
        Self::group_handle(group.include(&ranks.ints(count)?)?)
    }

    pub fn group_excl(group: &Group, count: usize, ranks: Numbers) -> Outcome<i32> {
        Self::group_handle(group.exclude(&ranks.ints(count)?)?)
    }

    pub fn group_range_incl(group: &Group, count: usize, triples: Numbers) -> Outcome<i32> {
        Self::group_handle(group.include_ranges(&ranges(count, triples)?)?)
    }

    pub fn group_range_excl(group: &Group, count: usize, triples: Numbers) -> Outcome<i32> {
        Self::group_handle(group.exclude_ranges(&ranges(count, triples)?)?)
    }

    /// Constructors hand out `MPI_GROUP_EMPTY`, so programs free it.
    pub fn group_free(group: Place<A>) -> Outcome {
        if group.get().value != A::GROUP_EMPTY {
            return Group::free(group, A::GROUP_NULL);
        }
        group.set(A::GROUP_NULL);
        Ok(())
    }
}

fn ranges(count: usize, triples: Numbers) -> Outcome<Vec<RankRange>> {
    let range = |&[first, last, stride]: &[i32; 3]| RankRange { first, last, stride };
    Ok(triples.ints(3 * count)?.as_chunks().0.iter().map(range).collect())
}
