//! Messages that wait for a receive.
//!
//! Each is queued under its exact envelope, and under each wildcard pattern that the program has used
//! so far. Any receive therefore finds its message at the head of one queue.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use slab::Slab;
use weft_fabrics::Rank;

use super::{Envelope, PATTERNS, Pattern};
use crate::Request;

pub struct Arrival {
    pub envelope: Envelope,
    pub peer: Rank,
    pub len: usize,
    /// The send that waits to hear of a match.
    pub sender: Option<Request>,
    /// What the checker knows its send by, or zero.
    pub mark: u32,
    pub body: Body,
}

pub enum Body {
    /// An eager message that came in one packet.
    Bytes(Box<[u8]>),
    /// An eager message that a request of the engine's own is taking in.
    Eager(u32),
    /// The same, for an offer that the engine has taken up to unblock its sender.
    Absorbed(u32),
    /// The bytes are still with the sender.
    Offer(crate::protocol::Source),
}

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Ends {
    first: u32,
    last: u32,
}

#[derive(Clone, Copy)]
struct Neighbours {
    earlier: u32,
    later: u32,
}

struct Node {
    arrival: Arrival,
    serial: u64,
    neighbours: [Neighbours; PATTERNS],
}

#[derive(Default)]
pub struct Unexpected {
    nodes: Slab<Node>,
    queues: HashMap<Envelope, Ends>,
    /// The wildcard patterns in use.
    patterns: Vec<Pattern>,
    arrivals: u64,
}

impl Unexpected {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arrival> {
        self.nodes.iter().map(|(_, node)| &node.arrival)
    }

    pub fn get(&mut self, key: usize) -> &mut Arrival {
        &mut self.nodes[key].arrival
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut Arrival)> {
        self.nodes.iter_mut().map(|(key, node)| (key, &mut node.arrival))
    }

    pub fn push(&mut self, arrival: Arrival) -> usize {
        self.arrivals += 1;
        let neighbours = [Neighbours { earlier: NONE, later: NONE }; PATTERNS];
        let key = self.nodes.insert(Node { arrival, serial: self.arrivals, neighbours });
        self.link(key, 0);
        (0..self.patterns.len()).for_each(|index| self.link(key, self.patterns[index]));
        key
    }

    /// The oldest message that a receive for `wanted` matches.
    pub fn find(&mut self, wanted: Envelope) -> Option<usize> {
        let pattern = wanted.pattern();
        if pattern != 0 && !self.patterns.contains(&pattern) {
            self.patterns.push(pattern);
            let mut waiting = Vec::from_iter(self.nodes.iter().map(|(key, node)| (node.serial, key)));
            waiting.sort_unstable();
            waiting.into_iter().for_each(|(_, key)| self.link(key, pattern));
        }
        self.queues.get(&wanted).map(|ends| ends.first as usize)
    }

    /// The message that one send announced.
    pub fn find_send(&self, envelope: Envelope, peer: Rank, sender: Request) -> Option<usize> {
        let later =
            |&key: &u32| Some(self.nodes[key as usize].neighbours[0].later).filter(|&key| key != NONE);
        let mut keys =
            std::iter::successors(Some(self.queues.get(&envelope)?.first), later).map(|key| key as usize);
        keys.find(|&key| {
            (self.nodes[key].arrival.peer, self.nodes[key].arrival.sender) == (peer, Some(sender))
        })
    }

    pub fn remove(&mut self, key: usize) -> Arrival {
        let node = self.nodes.remove(key);
        self.unlink(&node, 0);
        (0..self.patterns.len()).for_each(|index| self.unlink(&node, self.patterns[index]));
        node.arrival
    }

    fn link(&mut self, key: usize, pattern: Pattern) {
        let this = key as u32;
        match self.queues.entry(self.nodes[key].arrival.envelope.masked(pattern)) {
            Entry::Vacant(entry) => _ = entry.insert(Ends { first: this, last: this }),
            Entry::Occupied(mut entry) => {
                let earlier = std::mem::replace(&mut entry.get_mut().last, this);
                self.nodes[earlier as usize].neighbours[pattern].later = this;
                self.nodes[key].neighbours[pattern].earlier = earlier;
            }
        }
    }

    fn unlink(&mut self, node: &Node, pattern: Pattern) {
        let Neighbours { earlier, later } = node.neighbours[pattern];
        let Entry::Occupied(mut entry) = self.queues.entry(node.arrival.envelope.masked(pattern)) else {
            unreachable!("a waiting message is in its queues");
        };
        if (earlier, later) == (NONE, NONE) {
            entry.remove();
            return;
        }
        match earlier {
            NONE => entry.get_mut().first = later,
            _ => self.nodes[earlier as usize].neighbours[pattern].later = later,
        }
        match later {
            NONE => entry.get_mut().last = earlier,
            _ => self.nodes[later as usize].neighbours[pattern].earlier = earlier,
        }
    }
}
