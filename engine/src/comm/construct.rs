//! Making communicators from others. Every call here is collective, and none reorders ranks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use super::{Comm, Group, Id, Members, Topology};
use crate::collective::{Collective, Root};
use crate::{Class, Error, Loan, Request, Result};

/// A duplicate that is still being made.
pub struct PendingComm {
    original: Comm,
    id: Arc<AtomicU64>,
}

impl PendingComm {
    /// Makes the duplicate. Call it once, after the request has completed.
    pub fn finish(&self) -> Comm {
        self.original.child(Id(self.id.load(Acquire)), self.original.0.members.clone())
    }
}

/// What each rank brings to a split.
type Entry = [i64; 3];

impl Comm {
    /// The same ranks and topology, with a new space of messages.
    pub fn duplicate(&self) -> Result<Comm> {
        Ok(self.child(self.agree_on_id()?, self.0.members.clone()))
    }

    /// Starts a duplication without waiting for the other ranks.
    pub fn start_duplicate(&self) -> Result<(PendingComm, Request)> {
        let id = Arc::new(AtomicU64::new(self.fresh_id().0));
        // SAFETY: the call keeps the word alive, and nothing reads it until the request completes.
        let word = unsafe { Loan::bytes(id.as_ptr().cast_const().cast(), size_of::<u64>()) };
        let request =
            Collective::broadcast(self.whole(), Some(word), Root::Rank(0))?.start_owning(id.clone())?;
        Ok((PendingComm { original: self.clone(), id }, request))
    }

    /// One communicator for each colour, ordered by key and then by rank. A rank with no colour gets none,
    /// nor does one of an intercommunicator whose other group lacks its colour.
    pub fn split(&self, colour: Option<u32>, key: i32) -> Result<Option<Comm>> {
        let whole = self.whole();
        let mine: Entry = [colour.map_or(-1, i64::from), key.into(), self.fresh_id().0 as i64];
        let mut entries = vec![Entry::default(); whole.size()];
        Collective::allgather(whole, Some(Loan::reading(&mine)), Loan::writing(entries.as_flattened_mut()))?
            .run()?;
        let Some(&[.., id]) = entries.iter().find(|entry| colour.is_some() && entry[0] == mine[0]) else {
            return Ok(None);
        };
        let part = |group: &Group| {
            let entry = |rank| entries[whole.group().rank_of(rank).expect("the whole holds both groups")];
            let mut ranks: Vec<_> = group.world_ranks().filter(|&rank| entry(rank)[0] == mine[0]).collect();
            ranks.sort_by_key(|&rank| entry(rank)[1]);
            Group::of(ranks)
        };
        let remote = self.remote_group().map(part);
        if remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return Ok(None);
        }
        Ok(self
            .members_among(part(self.group()))
            .map(|members| self.child(Id(id as u64), Members { remote, ..members })))
    }

    /// One communicator for each set of ranks that can share memory, of those that take part.
    pub fn split_by_node(&self, takes_part: bool, key: i32) -> Result<Option<Comm>> {
        let (engine, group) = (self.engine(), self.whole().group());
        let home = engine.node_of(engine.rank());
        // Nodes of different jobs may have one number.
        let first_mate = || group.world_ranks().position(|rank| engine.node_of(rank) == home);
        let colour =
            self.0.members.tie.as_ref().and_then(|_| first_mate()).map_or(home, |first| first as u32);
        self.split(takes_part.then_some(colour), key)
    }

    /// A communicator for the members of `group`. Ranks may give different groups that do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Comm>> {
        let members = self.members_among(self.subgroup(group)?);
        if self.is_inter() {
            return self.split(members.as_ref().map(|_| 0), members.map_or(0, |members| members.rank as i32));
        }
        // Disjoint groups may share an id, since no process is in two of them.
        let id = self.agree_on_id()?;
        Ok(members.map(|members| self.child(id, members)))
    }

    /// Like [`Comm::create`], but only the members call it. `tag` tells concurrent calls apart.
    pub fn create_from_members(&self, group: &Group, tag: i32) -> Result<Option<Comm>> {
        self.require_intra()?;
        let Some(members) = self.members_among(self.subgroup(group)?) else { return Ok(None) };
        let mut id = [self.fresh_id().0];
        self.aside(members.clone(), tag)?.broadcast(&mut id, 0)?;
        Ok(Some(self.child(Id(id[0]), members)))
    }

    /// The first `size` ranks, arranged in `topology`.
    pub(super) fn arrange(&self, size: usize, topology: Topology) -> Result<Option<Comm>> {
        self.require_intra()?;
        if size > self.size() {
            let text =
                format!("the topology has {size} ranks, but the communicator has only {}", self.size());
            return Err(Error::new(Class::Arg, text));
        }
        let id = self.agree_on_id()?;
        let members = match size == self.size() {
            true => Some(self.0.members.clone()),
            false => self.members_among(self.group().prefix(size)),
        };
        Ok(members.map(|members| self.child(id, Members { topology: Some(Arc::new(topology)), ..members })))
    }

    pub(super) fn agree_on_id(&self) -> Result<Id> {
        let mut id = [self.fresh_id().0];
        self.whole().broadcast(&mut id, 0)?;
        Ok(Id(id[0]))
    }

    /// `None` if this process is not in `group`.
    pub(super) fn members_among(&self, group: Group) -> Option<Members> {
        group.rank_of(self.engine().rank()).map(|rank| Members::new(group, rank))
    }

    /// The group, with the processes of other jobs numbered as this communicator reaches them.
    fn subgroup(&self, group: &Group) -> Result<Group> {
        if group.is_subset_of(self.group()) {
            return Ok(group.numbered_as_in(self.group()));
        }
        Err(Error::new(Class::Group, "the group has processes that the communicator lacks"))
    }
}
