//! Moving the bytes of messages that are longer than one packet.

use weft_fabrics::{Access, Label, Limits, Network, PACKET_HEADER, Post, Rank, Region, Token, Transfer};

use super::peer::{Flow, Reply, Way};
use super::wire::{self, Header, Pull, Terms};
use super::{Protocol, Source, pieces};
use crate::Request;

/// How much goes to one peer between polls, so that traffic in the other direction keeps moving.
const BURST: usize = 128 << 10;
/// A message is cut finer than its fabric's packets only into so many parts.
const MOST_SLICES: usize = 16;

impl Protocol {
    pub(super) fn post_replies(&mut self, network: &mut Network, rank: Rank) -> bool {
        let mut moved = false;
        while let Some(reply) = self.peers.get(rank).replies.pop_front() {
            let posted = match reply {
                Reply::Note(header) => wire::send(network, rank, header, false),
                Reply::Pull(pull) => wire::send(network, rank, pull, false),
                Reply::Accept { receive, send, source } => {
                    self.accept(network, rank, receive, send, source);
                    true
                }
            };
            if !posted {
                self.peers.get(rank).replies.push_front(reply);
                break;
            }
            moved = true;
        }
        moved
    }

    /// Divides a matched offer between this rank's read and the sender's write or packets.
    fn accept(&mut self, network: &mut Network, rank: Rank, receive: u32, send: Request, source: Source) {
        let view = self.requests.view(receive);
        let len = view.span.len;
        let fabric = network.fabric(rank);
        let by_runs = match source {
            Source::InPieces => Some(Way::Invite),
            Source::Exposed(remote) if view.whole().is_none() => Some(Way::Scatter { remote, from: 0 }),
            _ => None,
        };
        if let Some(way) = by_runs
            && let Some(grain) = fabric.grain(rank).filter(|&grain| pieces::suits(view, grain))
        {
            let flow = Flow { way, local: receive, remote: send.to_bits(), offset: 0, end: len };
            return match way {
                Way::Invite if !grain.writes => {
                    self.ask(rank, wire::PULL, flow, Terms::new(wire::IN_PIECES, None))
                }
                _ => self.peers.get(rank).flows.push_back(flow),
            };
        }
        let mut direct = None;
        if let (Source::Exposed(source), Some(memory)) = (source, view.whole())
            // SAFETY: the buffer lasts until the receive completes, which retires the region.
            && let Some(target) = unsafe { fabric.expose(rank, memory, Access::Target) }
        {
            direct = fabric.plan(rank, source, target, len).map(|split| (source, target, split.min(len)));
            if direct.is_none() {
                fabric.conceal(target);
            }
        }
        let Some((source, target, split)) = direct else {
            return self.pull(rank, receive, send, 0..len, None);
        };
        self.requests.transit(receive).region = Some(target);
        if split < len {
            self.pull(rank, receive, send, split..len, Some(target));
        }
        if split > 0 {
            let read = Flow {
                way: Way::Read(source),
                local: receive,
                remote: send.to_bits(),
                offset: 0,
                end: split,
            };
            self.peers.get(rank).flows.push_back(read);
        }
    }

    pub(super) fn pull(
        &mut self,
        rank: Rank,
        receive: u32,
        send: Request,
        range: std::ops::Range<usize>,
        target: Option<Region>,
    ) {
        let flow = Flow {
            way: Way::Packets,
            local: receive,
            remote: send.to_bits(),
            offset: range.start,
            end: range.end,
        };
        self.ask(rank, wire::PULL, flow, Terms::new(0, target));
    }

    /// Asks the peer's request to move the bytes of a flow.
    pub(super) fn ask(&mut self, rank: Rank, kind: wire::Kind, flow: Flow, terms: Terms) {
        let (transit, len) = (self.requests.transit(flow.local), flow.end - flow.offset);
        match kind {
            // The receiver speaks for them again, once it has read them or has failed to.
            wire::FETCH => transit.claimed -= len,
            _ => transit.invited += len,
        }
        let pull = Pull {
            header: Header::new(kind, Request::from_bits(flow.remote), flow.offset),
            end: flow.end as u64,
            asker: self.requests.handle(flow.local).to_bits().into(),
            terms,
        };
        self.peers.reply(rank, Reply::Pull(pull));
    }

    pub(super) fn post_flows(&mut self, network: &mut Network, rank: Rank, limits: Limits) -> bool {
        let mut budget = BURST;
        while budget > 0
            && let Some(mut flow) = self.peers.get(rank).flows.pop_front()
        {
            let start = flow.offset;
            let moved = match flow.way {
                Way::Packets => self.post_packets(network, rank, limits, &mut flow, budget),
                Way::Read(remote) | Way::Write(remote) => self.post_direct(network, rank, &mut flow, remote),
                Way::Gather { .. } | Way::Scatter { .. } | Way::Invite | Way::Lend => {
                    self.post_piece(network, rank, &mut flow)
                }
            };
            if flow.offset < flow.end {
                self.peers.get(rank).flows.push_front(flow);
            }
            if !moved {
                break;
            }
            budget = budget.saturating_sub((flow.offset - start).max(1));
        }
        budget < BURST
    }

    /// Sends about `budget` bytes of a flow, or as many as the fabric takes. Returns whether any went.
    pub(super) fn post_packets(
        &mut self,
        network: &mut Network,
        rank: Rank,
        limits: Limits,
        flow: &mut Flow,
        budget: usize,
    ) -> bool {
        let start = flow.offset;
        let whole = self.requests.slot(flow.local).span.len;
        let in_burst = self.requests.transit(flow.local).in_burst;
        let piece = if in_burst {
            usize::MAX
        } else {
            (whole / MOST_SLICES).next_multiple_of(4096).max(limits.slice)
        };
        let piece = piece.min(limits.packet - PACKET_HEADER);
        let mut packed = 0;
        while flow.offset < flow.end && flow.offset - start < budget {
            let view = self.requests.view(flow.local);
            if let Some(run) = view.run(flow.offset, flow.end, limits.stream) {
                let label = Label { flow: flow.remote, offset: flow.offset as u64 };
                // SAFETY: the run is part of the send's buffer, and is not counted as sent until it completes.
                let post = unsafe { network.fabric(rank).stream(rank, label, run, self.next_token()) };
                match post {
                    Post::Retry => break,
                    Post::Refused => {}
                    Post::Done | Post::Posted => {
                        self.track(rank, Flow { end: flow.offset + run.len(), ..*flow }, post);
                        flow.offset += run.len();
                        continue;
                    }
                }
            }
            let len = piece.min(flow.end - flow.offset);
            let header = Header { amount: flow.offset as u64, request: flow.remote, kind: wire::DATA };
            if !wire::send_with(network, rank, header, (view, flow.offset, len), flow.offset + len < flow.end)
            {
                break;
            }
            flow.offset += len;
            packed += len;
        }
        if packed > 0 {
            self.count_sent(flow.local, packed);
        }
        flow.offset > start
    }

    /// Posts a read or a write, or turns it into packets if the fabric refuses. Returns `false` to retry.
    fn post_direct(&mut self, network: &mut Network, rank: Rank, flow: &mut Flow, remote: Region) -> bool {
        let local = self.requests.transit(flow.local).region.expect("a direct flow's buffer is exposed");
        let (offset, len, token) = (flow.offset, flow.end - flow.offset, self.next_token());
        let transfer = Transfer { local, remote, offset, len, token };
        let reads = matches!(flow.way, Way::Read(_));
        let fabric = network.fabric(rank);
        // SAFETY: the range is inside the request's buffer, which stays exposed until the flow completes.
        match unsafe { if reads { fabric.read(rank, transfer) } else { fabric.write(rank, transfer) } } {
            Post::Retry => return false,
            Post::Refused if !reads => {
                flow.way = Way::Packets;
                return true;
            }
            Post::Refused => {
                self.pull(rank, flow.local, Request::from_bits(flow.remote), offset..flow.end, None)
            }
            post => self.track(rank, *flow, post),
        }
        flow.offset = flow.end;
        true
    }

    pub(super) fn next_token(&self) -> Token {
        self.in_flight.vacant_key() as Token
    }

    pub(super) fn track(&mut self, rank: Rank, flow: Flow, post: Post) {
        match post {
            Post::Posted => _ = self.in_flight.insert((rank, flow)),
            _ => self.finish_flow(rank, flow),
        }
    }

    pub(super) fn finish_flow(&mut self, rank: Rank, flow: Flow) {
        let len = flow.end - flow.offset;
        let note = |kind| Reply::Note(Header::new(kind, Request::from_bits(flow.remote), len));
        match flow.way {
            Way::Packets => self.count_sent(flow.local, len),
            Way::Write(_) | Way::Gather { .. } => {
                self.peers.reply(rank, note(wire::WRITTEN));
                self.count_sent(flow.local, len);
            }
            Way::Invite | Way::Lend => unreachable!("these are replies, and never in flight"),
            Way::Read(_) | Way::Scatter { .. } => {
                self.peers.reply(rank, note(wire::TAKEN));
                self.count_received(flow.local, len);
            }
        }
    }
}
