//! Links: how a rank reaches the targets that it has not mapped, and serves the origins that have not
//! mapped it. All of this state is the lane's.
//!
//! Orders gather until a call needs them to leave, so a lock, a put and an unlock are one packet.

mod calls;
mod direct;
mod memory;
mod origin;
mod serve;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::HashMap;

use slab::Slab;
use weft_fabrics::{Rank, Token};

pub(super) use self::memory::Memory;
use self::origin::Origin;
pub(super) use self::origin::{Job, Work};
use self::serve::Guest;
use self::wire::Stream;
pub(super) use self::wire::Verb;
use super::Control;
use crate::diagnose::hang::{Note, note};
use crate::protocol::wire::{ANSWERS, ORDERS};
use crate::{Buffer, Comm, Envelope, Error, Lane, Ranks, Request};

/// Set in the tokens of a window's reads and writes.
pub const TOKEN_MARK: Token = 1 << 63;

/// The tags of long puts' and gets' bytes.
const PUT_TAG: i32 = 0;
const GET_TAG: i32 = 1;

#[derive(Default)]
pub struct Windows {
    ports: Slab<Port>,
    by_context: HashMap<u64, usize, foldhash::fast::FixedState>,
    /// The links that have work, by port and member.
    busy: Vec<(usize, usize)>,
    /// Reads and writes under way, and whether each has succeeded once it has ended.
    posts: Slab<Option<bool>>,
}

struct Port {
    home: Home,
    /// By member, made on first use.
    links: Vec<Option<Box<Link>>>,
    linked: Vec<usize>,
}

/// What all of a window's links share.
pub(super) struct Home {
    context: u64,
    member: usize,
    ranks: Ranks,
    /// The other members on this node.
    neighbours: Vec<Rank>,
    pub memory: Memory,
    control: Control,
    /// How many fences this rank has finished.
    fences: u64,
    /// What a target has refused, until a call reports it.
    failure: Option<Error>,
}

struct Link {
    member: usize,
    peer: Rank,
    near: bool,
    listed: bool,
    origin: Origin,
    guest: Guest,
}

/// A link, with all that working it takes.
pub(super) struct Session<'a> {
    link: &'a mut Link,
    home: &'a mut Home,
    posts: &'a mut Slab<Option<bool>>,
    lane: &'a mut Lane,
}

impl Home {
    pub fn new(comm: &Comm, memory: Memory, control: Control) -> Self {
        let (engine, ranks) = (comm.engine(), comm.group().ranks().clone());
        let is_neighbour =
            |&rank: &Rank| rank != engine.rank() && engine.node_of(rank) == engine.node_of(engine.rank());
        let mut neighbours = Vec::from_iter(ranks.iter().filter(is_neighbour));
        neighbours.sort_unstable();
        Self {
            context: comm.context(),
            member: comm.rank(),
            ranks,
            neighbours,
            memory,
            control,
            fences: 0,
            failure: None,
        }
    }

    /// Any member on the node may be waiting for a lock, for itself or for an origin.
    pub fn wake_node(&self, lane: &mut Lane) {
        self.neighbours.iter().for_each(|&rank| lane.nudge(rank));
        lane.moved();
    }

    fn envelope(&self, source: usize, tag: i32) -> Envelope {
        Envelope { context: self.context, source: source as i32, tag }
    }
}

impl Port {
    #[inline(always)]
    fn link(&mut self, member: usize) -> (&mut Link, &mut Home) {
        if self.links[member].is_none() {
            self.add_link(member);
        }
        (self.links[member].as_mut().expect("it was just made"), &mut self.home)
    }

    #[cold]
    fn add_link(&mut self, member: usize) {
        let peer = self.home.ranks.get(member).expect("there is a link for each member");
        let near = member == self.home.member || self.home.neighbours.binary_search(&peer).is_ok();
        let (origin, guest) = Default::default();
        self.links[member] = Some(Box::new(Link { member, peer, near, listed: false, origin, guest }));
        self.linked.push(member);
    }
}

impl Link {
    #[inline(always)]
    fn has_work(&self) -> bool {
        self.origin.has_work() || self.guest.has_work()
    }
}

impl Windows {
    pub(super) fn open(&mut self, home: Home) -> usize {
        let links = Vec::from_iter((0..home.ranks.len()).map(|_| None));
        self.by_context.insert(home.context, self.ports.vacant_key());
        self.ports.insert(Port { home, links, linked: Vec::new() })
    }

    pub(super) fn home(&mut self, port: usize) -> &mut Home {
        &mut self.ports[port].home
    }

    /// Keeps a packet's bytes until the poll is over. `None` if no window wants them.
    pub fn receive(&mut self, peer: Rank, envelope: Envelope, bytes: &[u8]) -> Option<()> {
        let (port, member) = (*self.by_context.get(&envelope.context)?, envelope.source as usize);
        self.ports[port].home.ranks.get(member).filter(|&rank| rank == peer)?;
        let (link, _) = self.ports[port].link(member);
        if envelope.tag == ORDERS { &mut link.guest.orders } else { &mut link.origin.answers }.extend(bytes);
        if !std::mem::replace(&mut link.listed, true) {
            self.busy.push((port, member));
        }
        Some(())
    }

    pub fn end_post(&mut self, token: Token, succeeded: bool) {
        self.posts[(token & !TOKEN_MARK) as usize] = Some(succeeded);
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Whether a fabric has yet to take or finish something.
    pub fn are_under_way(&self) -> bool {
        let mut links =
            self.busy.iter().filter_map(|&(port, member)| self.ports[port].links[member].as_ref());
        self.posts.iter().any(|(_, outcome)| outcome.is_none())
            || links.any(|link| !link.origin.orders.is_empty() || !link.guest.answers.is_empty())
    }

    /// Whether some origin may be waiting for this rank's answers.
    pub fn has_guests(&self) -> bool {
        self.ports.iter().any(|(_, port)| !port.linked.is_empty())
    }

    #[inline(always)]
    fn visit<T>(
        &mut self,
        lane: &mut Lane,
        port: usize,
        member: usize,
        work: impl FnOnce(&mut Session) -> T,
    ) -> T {
        let (link, home) = self.ports[port].link(member);
        let result = work(&mut Session { link, home, posts: &mut self.posts, lane });
        if !link.listed && link.has_work() {
            link.listed = true;
            self.busy.push((port, member));
        }
        result
    }

    fn advance(&mut self, lane: &mut Lane) -> bool {
        let mut moved = false;
        self.busy.retain(|&(port, member)| {
            let (link, home) = self.ports[port].link(member);
            let mut session = Session { link, home, posts: &mut self.posts, lane };
            moved |= session.serve() | session.follow_up();
            link.listed = link.has_work();
            link.listed
        });
        moved
    }
}

impl Session<'_> {
    /// Ends the job for a record that no peer in its right mind sends.
    #[cold]
    fn reject<T>(&mut self) -> Option<T> {
        self.lane.protocol.require(self.link.peer, None)
    }

    /// Sends as much of the orders or of the answers as the fabric takes. Returns whether any went.
    #[inline]
    fn transmit(&mut self, kind: i32, more: bool) -> bool {
        let Link { peer, origin, guest, .. } = &mut *self.link;
        let stream: &mut Stream = if kind == ANSWERS { &mut guest.answers } else { &mut origin.orders };
        if stream.is_empty() {
            return false;
        }
        // SAFETY: the stream is left alone until the bytes are sent.
        let bytes = unsafe { Buffer::reading(stream.unread()) };
        let envelope = self.home.envelope(self.home.member, kind);
        let sent = self.lane.protocol.send_stream(&mut self.lane.network, *peer, envelope, &bytes, more);
        stream.consume(sent);
        sent > 0
    }
}

impl Lane {
    #[inline(always)]
    pub(crate) fn windows(&mut self) -> &mut Windows {
        self.protocol.windows.get_or_insert_default()
    }

    /// The windows are out of the lane while `work` runs, so it must not poll.
    #[inline(always)]
    pub(super) fn with_windows<T>(&mut self, work: impl FnOnce(&mut Windows, &mut Lane) -> T) -> T {
        let mut windows = self.protocol.windows.take().expect("a window is open");
        let result = work(&mut windows, self);
        std::mem::forget(self.protocol.windows.replace(windows));
        result
    }

    /// Moves the links that have work. Returns whether any did.
    #[inline(always)]
    pub(crate) fn advance_windows(&mut self) -> bool {
        self.protocol.windows.as_ref().is_some_and(|windows| windows.has_work()) && self.advance_links()
    }

    #[inline(never)]
    fn advance_links(&mut self) -> bool {
        // No thread waits for the links' own messages as such.
        note(|| Note::Inside(Request::SENT.to_bits()));
        let moved = self.with_windows(Windows::advance);
        note(|| Note::Outside);
        self.stepped |= moved;
        moved
    }

    /// Lets waiting orders and threads see a change that no packet has brought.
    pub(super) fn revisit_windows(&mut self) {
        self.advance_windows();
        self.moved();
    }

    pub(super) fn close_window(&mut self, port: usize) {
        self.with_windows(|windows, lane| {
            let closed = windows.ports.remove(port);
            windows.by_context.remove(&closed.home.context);
            windows.busy.retain(|&(other, _)| other != port);
            for link in closed.links.into_iter().flatten() {
                link.guest
                    .exposed
                    .into_iter()
                    .for_each(|region| lane.network.fabric(link.peer).conceal(region));
            }
        });
    }
}
