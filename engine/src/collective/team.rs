//! Who takes part in a collective, and which of them share a node.

use std::collections::HashMap;

use super::schedule::Readers;
use crate::Ranks;

/// How a team's members can reach each other. All of them see the same value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Only by messages.
    Messages,
    /// By messages, and some share a node but not all.
    Nodes,
    /// Through each other's boards.
    Boards,
    /// The same, with fewer cores than ranks.
    Crowded,
}

impl Reach {
    pub fn has_boards(self) -> bool {
        matches!(self, Self::Boards | Self::Crowded)
    }
}

/// The ranks that run one algorithm: a whole group, one node's part of it, or the nodes' leaders.
#[derive(Clone)]
pub struct Team {
    pub ranks: Ranks,
    pub me: usize,
    pub reach: Reach,
}

impl Team {
    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// A member's world rank.
    pub fn rank(&self, member: usize) -> u32 {
        self.ranks.get(member).expect("a member is inside its team")
    }

    /// The member `distance` places after this one, wrapping round.
    pub fn after(&self, distance: usize) -> usize {
        (self.me + distance) % self.size()
    }

    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size() - distance % self.size())
    }

    /// Everyone else, starting from the next member so that no one is asked by all at once.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        (1..self.size()).map(|distance| self.after(distance))
    }

    pub fn all_others(&self) -> Readers {
        Readers::new(self.me + 1, 1, self.size() - 1)
    }
}

/// Where a group's ranks live.
pub struct Layout {
    pub everyone: Team,
    /// This rank's node.
    pub node: Team,
    /// Each member's node, numbered in order of first appearance; empty if there is one node.
    node_of: Vec<u32>,
    /// Each node's first member.
    firsts: Vec<u32>,
}

impl Layout {
    pub fn new(ranks: Ranks, me: usize, mut node_of_rank: impl FnMut(u32) -> u32) -> Self {
        let mut everyone = Team { ranks, me, reach: Reach::Messages };
        let (mut numbers, mut firsts) = (HashMap::new(), Vec::new());
        let number = |member| {
            *numbers.entry(node_of_rank(everyone.rank(member))).or_insert_with(|| {
                firsts.push(member as u32);
                firsts.len() as u32 - 1
            })
        };
        let node_of: Vec<u32> = (0..everyone.size()).map(number).collect();
        if firsts.len() == 1 {
            return Self { node: everyone.clone(), everyone, node_of: Vec::new(), firsts };
        }
        if firsts.len() < everyone.size() {
            everyone.reach = Reach::Nodes;
        }
        let mates = (0..everyone.size()).filter(|&member| node_of[member] == node_of[me]);
        let node = Team {
            me: mates.clone().take_while(|&member| member < me).count(),
            ranks: mates.map(|member| everyone.rank(member)).collect::<Vec<_>>().into(),
            reach: Reach::Messages,
        };
        Self { everyone, node, node_of, firsts }
    }

    pub fn nodes(&self) -> usize {
        self.firsts.len()
    }

    pub fn node_of(&self, member: usize) -> usize {
        self.node_of[member] as usize
    }

    /// Whether reducing node by node keeps the order of the ranks.
    pub fn is_consecutive(&self) -> bool {
        self.node_of.is_sorted()
    }

    /// The leader of this rank's node, as a member of it, and the team of all leaders if this rank is one.
    /// `root` leads its own node.
    pub fn leaders(&self, root: usize) -> (usize, Option<Team>) {
        let home = self.node_of(self.everyone.me);
        let leader = |node| if node == self.node_of(root) { root } else { self.firsts[node] as usize };
        let mine = (0..leader(home)).filter(|&member| self.node_of(member) == home).count();
        let team = (mine == self.node.me).then(|| Team {
            ranks: (0..self.nodes()).map(|node| self.everyone.rank(leader(node))).collect::<Vec<_>>().into(),
            me: home,
            reach: Reach::Messages,
        });
        (mine, team)
    }
}

/// A rank's edges in a topology, as world ranks; `None` is off the edge of a grid.
#[derive(Debug, Clone, Default)]
pub struct Neighbours {
    pub sources: Vec<Option<u32>>,
    pub destinations: Vec<Option<u32>>,
    /// Whether they come in pairs along a grid's axes, where what leaves downwards arrives from above.
    pub facing: bool,
}
