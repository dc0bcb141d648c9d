//! K-nomial trees, in which every subtree is a run of consecutive places.

use super::distances;
use crate::collective::team::Team;

/// A member's position in a tree whose places count round the team from its root.
pub struct Tree {
    size: usize,
    root: usize,
    radix: usize,
    pub place: usize,
}

/// A child, and the places of its subtree counted from its parent's.
pub struct Child {
    pub member: usize,
    pub places: std::ops::Range<usize>,
}

impl Tree {
    pub fn new(team: &Team, root: usize, radix: usize) -> Self {
        Self { size: team.size(), root, radix, place: team.before(root) }
    }

    /// Wide for short messages, where the rounds cost most, and binomial for long ones.
    pub fn for_messages(team: &Team, root: usize, bytes: usize) -> Self {
        Self::new(team, root, if bytes <= 4096 { 4 } else { 2 })
    }

    pub fn member(&self, place: usize) -> usize {
        (place + self.root) % self.size
    }

    pub fn parent(&self) -> Option<usize> {
        (self.place > 0).then(|| self.member(self.place - self.place % (self.reach() * self.radix)))
    }

    /// The places in this member's subtree, its own among them.
    pub fn weight(&self) -> usize {
        self.reach().min(self.size - self.place)
    }

    /// The children in order of place, those of one level together.
    pub fn levels(&self) -> Vec<Vec<Child>> {
        let weight = self.weight();
        let level = |distance: usize| {
            let starts = (distance..weight.min(distance * self.radix)).step_by(distance);
            let child = |start| Child {
                member: self.member(self.place + start),
                places: start..weight.min(start + distance),
            };
            starts.map(child).collect()
        };
        distances(self.radix, weight).map(level).collect()
    }

    pub fn children(&self) -> Vec<Child> {
        self.levels().into_iter().flatten().collect()
    }

    /// The size that this member's subtree would have in a full tree.
    fn reach(&self) -> usize {
        if self.place == 0 {
            return self.size;
        }
        let dividing =
            distances(self.radix, self.size).filter(|&distance| self.place.is_multiple_of(distance));
        dividing.last().unwrap_or(1)
    }
}
