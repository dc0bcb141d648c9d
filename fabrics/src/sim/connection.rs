//! A simulated connection: how it opens, carries and breaks.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::{Outage, State, pair};
use crate::loopback::copy_within_process;
use crate::{Access, Event, Label, Rank, Region, Sink, Token, Transfer};

const SILENCE: Duration = Duration::from_secs(2);

pub enum Item {
    Packet(Vec<u8>),
    /// The sender's memory is read only as it is delivered, as a real fabric might.
    Stream {
        label: Label,
        source: Region,
        left: Range<usize>,
        token: Token,
    },
}

pub struct Copy {
    pub from: Region,
    pub to: Region,
    pub transfer: Transfer,
}

#[derive(Clone, Copy, PartialEq, Default)]
enum Phase {
    #[default]
    Unaware,
    Open,
    Severed,
}

#[derive(Default)]
pub struct End {
    rank: Rank,
    phase: Phase,
    pub inbox: VecDeque<Item>,
    pub copies: Vec<Copy>,
    /// The targets of the other end's writes, which are still on the wire though it has given them up.
    late_writes: Vec<Region>,
    /// This end will learn that the connection is cut. An end that sends nothing may never.
    pub notices: bool,
}

pub struct Connection {
    fabric: usize,
    /// The caller's end, then the callee's.
    pub ends: [End; 2],
    pub is_cut: bool,
}

impl Connection {
    /// `rank`'s end, and the other.
    pub fn ends_from(&mut self, rank: Rank) -> (&mut End, &mut End) {
        let [caller, callee] = &mut self.ends;
        if caller.rank == rank { (caller, callee) } else { (callee, caller) }
    }
}

impl State {
    pub(super) fn connection(&mut self, id: u64) -> &mut Connection {
        self.connections.get_mut(&id).expect("a connection lasts until both ends sever it")
    }

    /// Has both ends look at a connection.
    pub(super) fn stir(&mut self, id: u64) {
        let Connection { fabric, ends, .. } = &self.connections[&id];
        for end in ends.iter().filter(|end| end.phase != Phase::Severed) {
            self.hosts[end.rank as usize].ports[*fabric].busy.insert(id);
        }
    }

    /// Loses the tail of what is on its way, in both directions.
    pub(super) fn cut(&mut self, id: u64) {
        let Some(connection) = self.connections.get_mut(&id).filter(|connection| !connection.is_cut) else {
            return;
        };
        connection.is_cut = true;
        for side in 0..2 {
            let inbox = &mut connection.ends[side].inbox;
            let packets = inbox.iter().take_while(|item| matches!(item, Item::Packet(_))).count();
            let lost = inbox.split_off(self.random.usize(..=packets));
            let sender = &mut connection.ends[1 - side];
            sender.notices = !lost.is_empty() || !sender.copies.is_empty() || self.random.bool();
            for item in lost {
                if let Item::Stream { token, .. } = item {
                    self.hosts[sender.rank as usize].ports[connection.fabric].ended.push((token, false));
                }
            }
        }
        self.stir(id);
    }

    pub(super) fn sever(&mut self, id: u64, rank: Rank) {
        let fabric = self.connection(id).fabric;
        let (_, other) = self.connection(id).ends_from(rank);
        let peer = other.rank;
        self.cut(id);
        let (end, other) = self.connection(id).ends_from(rank);
        let copies = std::mem::take(&mut end.copies);
        *end = End { rank, phase: Phase::Severed, ..End::default() };
        let is_write = |copy: &&Copy| copy.to == copy.transfer.remote;
        if other.phase == Phase::Severed {
            self.connections.remove(&id);
            if self.newest.get(&pair(fabric, rank, peer)) == Some(&id) {
                self.newest.remove(&pair(fabric, rank, peer));
            }
        } else {
            other.late_writes.extend(copies.iter().filter(is_write).map(|copy| copy.to));
            self.stir(id);
        }
        let port = self.port(rank, fabric);
        port.ended.extend(copies.iter().map(|copy| (copy.transfer.token, false)));
        port.busy.remove(&id);
        if port.open.get(&peer) == Some(&id) {
            port.open.remove(&peer);
        }
    }

    /// Takes one of `rank`'s dials a step further. Says whether it did.
    pub(super) fn pursue(&mut self, rank: Rank, fabric: usize, peer: Rank, sink: &mut dyn Sink) -> bool {
        let (pair, now) = (pair(fabric, rank, peer), self.now);
        let pending = self.newest.get(&pair).is_some_and(|id| !self.connections[id].is_cut);
        match self.outages.get(&pair) {
            Some(Outage::Refusing) => {
                self.port(rank, fabric).dials.remove(&peer);
                sink.event(peer, Event::Broken("refused".into()));
            }
            None if !pending => {
                self.keys += 1;
                let ends = [rank, peer].map(|rank| End { rank, ..End::default() });
                self.connections.insert(self.keys, Connection { fabric, ends, is_cut: false });
                self.newest.insert(pair, self.keys);
                self.stir(self.keys);
            }
            _ => {
                let began = self.port(rank, fabric).dials.entry(peer).or_default();
                if began.take_if(|began| now >= *began + SILENCE).is_none() {
                    return false;
                }
                sink.event(peer, Event::Silent("no answer".into()));
            }
        }
        true
    }

    /// Does what is due at `rank`'s end. Says whether anything was.
    pub(super) fn serve(&mut self, id: u64, rank: Rank, sink: &mut dyn Sink) -> bool {
        let Some(connection) = self.connections.get_mut(&id) else { return false };
        let (fabric, is_cut, is_callee) =
            (connection.fabric, connection.is_cut, connection.ends[1].rank == rank);
        let (end, other) = connection.ends_from(rank);
        let (peer, port) = (other.rank, &mut self.hosts[rank as usize].ports[fabric]);
        let is_expected = port.open.contains_key(&peer) || port.dials.contains_key(&peer);
        let is_full = port.open.len() + port.dials.len() >= self.models[fabric].footprint.most_connections();
        match end.phase {
            Phase::Severed => false,
            Phase::Unaware if is_cut => {
                self.sever(id, rank);
                true
            }
            Phase::Unaware if is_full && !is_expected => {
                port.busy.insert(id);
                false
            }
            Phase::Unaware if is_callee || other.phase == Phase::Open => {
                end.phase = Phase::Open;
                self.port(rank, fabric).dials.remove(&peer);
                if let Some(old) = self.port(rank, fabric).open.insert(peer, id) {
                    self.sever(old, rank);
                }
                let host = &mut self.hosts[rank as usize];
                host.most_connections =
                    host.most_connections.max(host.ports.iter().map(|port| port.open.len()).sum());
                self.stir(id);
                sink.event(peer, Event::Opened);
                true
            }
            Phase::Unaware => false,
            Phase::Open => self.carry(id, rank, peer, sink),
        }
    }

    fn carry(&mut self, id: u64, rank: Rank, peer: Rank, sink: &mut dyn Sink) -> bool {
        let (fabric, is_cut, mut moved) = (self.connection(id).fabric, self.connection(id).is_cut, false);
        while !self.chance(|weather| weather.delay)
            && let Some(item) = self.connection(id).ends_from(rank).0.inbox.pop_front()
        {
            moved = true;
            if let Some(rest) = self.deliver(peer, fabric, item, sink) {
                self.connection(id).ends_from(rank).0.inbox.push_front(rest);
            }
        }
        for copy in std::mem::take(&mut self.connection(id).ends_from(rank).0.copies) {
            if is_cut || self.chance(|weather| weather.delay) {
                self.connection(id).ends_from(rank).0.copies.push(copy);
            } else {
                self.copy(fabric, &copy);
                sink.completed(copy.transfer.token);
                moved = true;
            }
        }
        let (end, _) = self.connections.get_mut(&id).expect("it is open").ends_from(rank);
        let is_exposed = |target: &Region| self.exposed.contains_key(&target.key);
        assert!(end.late_writes.iter().all(is_exposed), "a late write may hit memory that is in other use");
        let (notices, waits) =
            (is_cut && end.notices, end.inbox.len() + end.copies.len() + end.late_writes.len() > 0);
        if notices && !self.chance(|weather| weather.delay) {
            self.sever(id, rank);
            sink.event(peer, Event::Broken("cut".into()));
            return true;
        }
        if notices || waits {
            self.port(rank, fabric).busy.insert(id);
        }
        moved
    }

    fn copy(&mut self, fabric: usize, &Copy { from, to, transfer }: &Copy) {
        let Transfer { offset, len, local, .. } = transfer;
        for (region, needed) in [(from, Access::Source), (to, Access::Target)] {
            let start = (region.address as usize).saturating_add(offset);
            let problem = match self.exposed.get(&region.key) {
                None => "uses concealed memory",
                Some(&(owner, ..)) if owner != fabric => "uses another fabric's key",
                Some((_, access, room))
                    if *access != needed || start < room.start || start.saturating_add(len) > room.end =>
                {
                    "oversteps its region"
                }
                Some(_) => continue,
            };
            // An adapter guards the far end, whose region a garbled packet may have named.
            assert!(
                self.garbling > 0 && (region.address, region.key) != (local.address, local.key),
                "a transfer {problem}"
            );
            return;
        }
        // SAFETY: both regions are exposed, in this process, and cover the range.
        unsafe { copy_within_process(from, to, offset, len) };
    }

    /// Delivers an item, or part of one. Returns what is left of it.
    fn deliver(&mut self, peer: Rank, fabric: usize, item: Item, sink: &mut dyn Sink) -> Option<Item> {
        let (mut label, source, mut left, token) = match item {
            Item::Packet(bytes) => {
                sink.packet(peer, &bytes);
                return None;
            }
            Item::Stream { label, source, left, token } => (label, source, left, token),
        };
        let start = std::ptr::with_exposed_provenance(source.address as usize + left.start);
        // SAFETY: the sender keeps the memory until its completion, which is yet to come.
        let mut bytes = unsafe {
            std::slice::from_raw_parts(start, self.random.usize(1..=2 * left.len()).min(left.len()))
        };
        match self.random.bool().then(|| sink.landing(peer, label)).flatten() {
            Some(landing) => {
                bytes = &bytes[..bytes.len().min(landing.len())];
                // SAFETY: the sink has offered this much memory.
                unsafe { landing.cast::<u8>().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
                sink.landed(peer, label, bytes.len());
            }
            None => sink.piece(peer, label, bytes),
        }
        label.offset += bytes.len() as u64;
        left.start += bytes.len();
        if left.is_empty() {
            self.port(peer, fabric).ended.push((token, true));
            return None;
        }
        Some(Item::Stream { label, source, left, token })
    }
}
