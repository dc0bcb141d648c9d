//! Stands between a fabric and the caller's sink: counts what is delivered, drops what has been, and takes
//! in notes and events. Nothing here posts or severs; that waits for the end of the poll.

use std::ptr::NonNull;

use super::journal::span;
use super::note::Note;
use super::peer::{Link, Peer, Peers, Search, Stage};
use super::posts::Posts;
use super::{ACK_EVERY, PACKET_WEIGHT};
use crate::{Event, Fault, Label, PACKET_HEADER, Rank, Sink, Token};

/// How often in a row a fabric may break with nothing delivered, before the next is used.
const STRIKES: u8 = 4;

pub struct Ear<'a, S: ?Sized> {
    pub fabric: usize,
    pub peers: &'a mut Peers,
    pub posts: &'a mut Posts,
    pub fault: &'a mut Option<Fault>,
    pub sink: &'a mut S,
    /// The length of the last landing.
    pub offered: usize,
}

impl<S: Sink + ?Sized> Sink for Ear<'_, S> {
    fn packet(&mut self, rank: Rank, bytes: &[u8]) -> bool {
        if bytes.len() >= PACKET_HEADER && self.is_express(rank) {
            self.count(rank, span(bytes.len()), PACKET_WEIGHT);
            return self.sink.packet(rank, bytes);
        }
        self.examine(rank, bytes);
        true
    }

    fn piece(&mut self, rank: Rank, label: Label, bytes: &[u8]) {
        if !self.is_heard(rank) {
            return;
        }
        let repeated = self.skip(rank, bytes.len());
        if repeated < bytes.len() {
            self.count(rank, bytes.len() - repeated, 1);
            let label = Label { offset: label.offset.wrapping_add(repeated as u64), ..label };
            self.sink.piece(rank, label, &bytes[repeated..]);
        }
    }

    fn landing(&mut self, rank: Rank, label: Label) -> Option<NonNull<[u8]>> {
        let landing = if self.is_express(rank) { self.sink.landing(rank, label) } else { None }?;
        self.offered = landing.len();
        Some(landing)
    }

    fn landed(&mut self, rank: Rank, label: Label, len: usize) {
        // Until a message nears its end, an acknowledgement frees nothing that its sender waits for.
        if self.offered - len >= ACK_EVERY {
            self.peers.get(rank).inflow.count(len, 1);
        } else {
            self.count(rank, len, 1);
        }
        self.sink.landed(rank, label, len);
    }

    fn completed(&mut self, token: Token) {
        self.peers.stir(self.posts.finish(token as usize, true)).posts -= 1;
    }

    fn failed(&mut self, token: Token) {
        self.peers.stir(self.posts.finish(token as usize, false)).posts -= 1;
    }

    fn event(&mut self, rank: Rank, event: Event) {
        witness(self.peers.stir(rank), self.fabric, event);
    }
}

impl<S: Sink + ?Sized> Ear<'_, S> {
    #[inline(always)]
    fn is_express(&mut self, rank: Rank) -> bool {
        self.peers.get(rank).inflow.express == Some(self.fabric as u8)
    }

    /// Whether the peer has started on this fabric's connection, and it is still the one in use.
    fn is_heard(&mut self, rank: Rank) -> bool {
        let peer = self.peers.get(rank);
        peer.current == self.fabric && peer.inflow.stamp.is_some()
    }

    #[inline(always)]
    fn count(&mut self, rank: Rank, positions: usize, weight: usize) {
        let inflow = &mut self.peers.get(rank).inflow;
        inflow.count(positions, weight);
        if inflow.due >= ACK_EVERY {
            self.peers.stir(rank);
        }
    }

    /// Says how many of the next `positions` were delivered before.
    fn skip(&mut self, rank: Rank, positions: usize) -> usize {
        let inflow = &mut self.peers.get(rank).inflow;
        let repeated = inflow.repeats.min(positions as u64);
        inflow.repeats -= repeated;
        self.review(rank);
        repeated as usize
    }

    fn review(&mut self, rank: Rank) {
        let Peer { inflow, current, .. } = self.peers.get(rank);
        let plain = inflow.stamp.is_some() && inflow.repeats == 0 && inflow.heading.is_none();
        inflow.express = plain.then_some(*current as u8);
    }

    #[inline(never)]
    fn examine(&mut self, rank: Rank, bytes: &[u8]) {
        let heard = self.is_heard(rank);
        let heading = self.peers.get(rank).inflow.heading.take_if(|_| heard);
        let sound = match (heading, Note::decode(bytes)) {
            (Some(Note::Piece { offset, flow }), _) => {
                self.piece(rank, Label { flow, offset }, bytes);
                true
            }
            (Some(Note::Part(len)), _) => self.part(rank, len, bytes),
            (_, Some(Note::Start { position, stamp })) => self.start(rank, position, stamp),
            _ if !heard => true,
            (_, Some(note)) => self.obey(rank, note),
            _ => self.whole(rank, bytes),
        };
        if !sound {
            self.fault.get_or_insert(Fault::nonsense(rank));
        }
        self.review(rank);
    }

    fn whole(&mut self, rank: Rank, bytes: &[u8]) -> bool {
        let repeated = self.skip(rank, span(bytes.len()));
        if repeated == 0 {
            self.count(rank, span(bytes.len()), PACKET_WEIGHT);
            self.sink.packet(rank, bytes);
        }
        repeated == 0 || repeated == span(bytes.len())
    }

    fn part(&mut self, rank: Rank, len: u64, bytes: &[u8]) -> bool {
        let parts = &mut self.peers.get(rank).inflow.parts;
        parts.extend_from_slice(bytes);
        if (parts.len() as u64) < len {
            return true;
        }
        let packet = std::mem::take(parts);
        packet.len() as u64 == len && self.whole(rank, &packet)
    }

    /// Neither end ever goes back to an earlier fabric, so the later of their choices is the pair's.
    fn start(&mut self, rank: Rank, position: u64, stamp: u8) -> bool {
        let peer = self.peers.stir(rank);
        if self.fabric > peer.current {
            peer.hang_up(Stage::Idle);
            peer.current = self.fabric;
        }
        peer.seek();
        if self.fabric < peer.current {
            return true;
        }
        // A firewall may pass the peer's call, and not this rank's.
        peer.ways[self.fabric].abandoned = false;
        let Some(repeats) = peer.inflow.delivered.checked_sub(position) else { return false };
        (peer.inflow.stamp, peer.inflow.repeats) = (Some(stamp), repeats);
        true
    }

    fn obey(&mut self, rank: Rank, note: Note) -> bool {
        let peer = self.peers.stir(rank);
        if let Note::Ack(position) | Note::Park(position) | Note::Parked(position) = note {
            if !peer.journal.can_end_at(position) {
                return false;
            }
            if position > peer.journal.start() {
                peer.journal.trim(position, |post| self.posts.release(post));
                peer.strikes = 0;
            }
        }
        match note {
            Note::Ask => peer.inflow.asked = true,
            Note::Bye => (peer.inflow.asked, peer.heard_bye) = (true, true),
            Note::Piece { .. } | Note::Part(_) => peer.inflow.heading = Some(note),
            Note::Park(_) if peer.has_started() && peer.journal.is_empty() && peer.posts == 0 => {
                let position = peer.receipt();
                peer.say(Note::Parked(position));
                peer.stage = Stage::Parked(None);
            }
            Note::Park(_) => peer.say(Note::Stay),
            Note::Parked(_) => peer.stage = Stage::Parked(Some(Default::default())),
            Note::Stay if peer.stage == Stage::Parking => peer.stage = Stage::Up,
            Note::Stay | Note::Ack(_) | Note::Start { .. } => {}
        }
        true
    }
}

/// Takes in what has become of the connection over one fabric.
pub fn witness(peer: &mut Peer, fabric: usize, event: Event) {
    let in_use = fabric == peer.current && (peer.has_started() || peer.inflow.stamp.is_some());
    let expected = peer.heard_bye || matches!(peer.stage, Stage::Parking | Stage::Parked(_));
    let way = &mut peer.ways[fabric];
    match event {
        Event::Opened => {
            way.link = Link::Open;
            if in_use {
                peer.hang_up(Stage::Seeking(Search::default()));
            }
        }
        Event::Silent(why) if way.link == Link::Dialling => {
            way.link = Link::Silent;
            way.trouble.get_or_insert(why);
        }
        Event::Silent(why) if in_use => peer.stall = Some(why),
        Event::Silent(_) => {}
        Event::Broken(why) => match std::mem::take(&mut way.link) {
            _ if in_use && expected => peer.hang_up(Stage::Idle),
            _ if in_use => {
                peer.strikes += u8::from(!peer.journal.is_empty());
                way.abandoned = peer.strikes >= STRIKES;
                (way.trouble, peer.broken) = (Some(why), true);
                peer.hang_up(Stage::Seeking(Search { after_break: true, ..Search::default() }));
            }
            Link::Dialling | Link::Silent => {
                way.abandoned = true;
                way.trouble = Some(match way.trouble.take().filter(|before| *before != why) {
                    Some(before) => format!("{before}, then {why}"),
                    None => why,
                });
            }
            Link::Open | Link::Closed => {}
        },
    }
}
