//! Messages whose memory is exposed a piece at a time, on fabrics where exposing has a price.
//!
//! A long buffer is registered while its earlier pieces travel, and one that lies in long runs moves with no
//! packing. The receiver reads its runs if the sender has exposed everything. Otherwise it pulls each run,
//! and the sender writes it; or, on a fabric with no writes, the sender lends each run for the receiver to
//! read. Whatever cannot be exposed goes in packets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;

use weft_fabrics::{Access, Grain, Network, Post, Rank, Region, Transfer};

use super::Protocol;
use super::peer::{Flow, Way};
use super::wire::{self, Terms};
use crate::Request;
use crate::buffer::View;

/// A piece takes in the gaps between its runs, up to this many times their own length.
const MOST_SPREAD: usize = 4;
/// With fewer bytes, a piece that is not the message's last costs more to expose than to pack.
const LEAST_FILL: usize = 128 << 10;

/// What the sender of an offer can do besides sending packets.
#[derive(Clone, Copy)]
pub enum Source {
    Nothing,
    Exposed(Region),
    InPieces,
}

/// For each request, the addresses and region of each piece. They stay exposed until it completes.
#[derive(Default)]
pub struct Pieces(BTreeMap<u32, Vec<(Range<usize>, Region)>>);

impl Pieces {
    #[inline]
    pub fn remove(&mut self, request: u32) -> impl Iterator<Item = Region> + use<> {
        self.0.remove(&request).into_iter().flatten().map(|(_, region)| region)
    }

    /// The region that starts at `run`, if the request's latest piece holds it.
    fn locate(&self, request: u32, run: NonNull<[u8]>) -> Option<Region> {
        let ((piece, region), run) = (self.0.get(&request)?.last()?, addresses(run));
        (piece.start <= run.start && run.end <= piece.end).then(|| advanced(*region, run.start - piece.start))
    }
}

impl Protocol {
    /// Serves the runs of a flow that lie in one piece. Returns `false` to retry.
    pub(super) fn post_piece(&mut self, network: &mut Network, rank: Rank, flow: &mut Flow) -> bool {
        let (start, receives) = (flow.offset, !matches!(flow.way, Way::Gather { .. } | Way::Lend));
        let grain = network.fabric(rank).grain(rank);
        while flow.offset < flow.end {
            let view = self.requests.view(flow.local);
            let run = grain.and_then(|grain| next_run(view, flow.offset..flow.end, grain));
            let mut local = run.and_then(|run| self.pieces.locate(flow.local, run));
            if local.is_none() && flow.offset > start {
                break;
            }
            if let (None, Some(grain), Some(run)) = (local, grain, run)
                && let Some(piece) = next_piece(view, flow.offset, grain)
                && let access = if receives { Access::Target } else { Access::Source }
                // SAFETY: the runs last until the request completes, which retires its pieces, and the gaps
                // between them belong to the same object.
                && let Some(region) = unsafe { network.fabric(rank).expose(rank, piece, access) }
            {
                self.pieces.0.entry(flow.local).or_default().push((addresses(piece), region));
                local = self.pieces.locate(flow.local, run);
            }
            let part = Flow { end: flow.offset + run.map_or(0, |run| run.len()), ..*flow };
            match local.map_or(Post::Refused, |local| self.post_run(network, rank, part, local)) {
                Post::Done | Post::Posted => flow.offset = part.end,
                Post::Retry => return flow.offset > start,
                Post::Refused if receives => {
                    self.pull(rank, flow.local, Request::from_bits(flow.remote), flow.offset..flow.end, None);
                    flow.offset = flow.end;
                }
                Post::Refused => {
                    flow.way = Way::Packets;
                    break;
                }
            }
        }
        true
    }

    fn post_run(&mut self, network: &mut Network, rank: Rank, run: Flow, local: Region) -> Post {
        let (Way::Scatter { remote, from } | Way::Gather { remote, from }) = run.way else {
            let kind = if matches!(run.way, Way::Lend) { wire::FETCH } else { wire::PULL };
            self.ask(rank, kind, run, Terms::new(0, Some(local)));
            return Post::Done;
        };
        let (remote, len) = (advanced(remote, run.offset - from), run.end - run.offset);
        let transfer = Transfer { local, remote, offset: 0, len, token: self.next_token() };
        let (fabric, reads) = (network.fabric(rank), matches!(run.way, Way::Scatter { .. }));
        // SAFETY: the run is inside a piece, which stays exposed until the flow completes.
        let post = unsafe { if reads { fabric.read(rank, transfer) } else { fabric.write(rank, transfer) } };
        if let Post::Done | Post::Posted = post {
            self.track(rank, run, post);
        }
        post
    }
}

/// Whether a buffer is worth exposing in pieces.
pub fn suits(view: View<'_>, grain: Grain) -> bool {
    view.has_runs_of(grain.run) && next_piece(view, 0, grain).is_some()
}

fn next_run(view: View<'_>, range: Range<usize>, grain: Grain) -> Option<NonNull<[u8]>> {
    view.run(range.start, range.end.min(range.start + grain.piece), 1)
}

/// The memory around the runs from `offset` on, as far as they are close together.
fn next_piece(view: View<'_>, offset: usize, grain: Grain) -> Option<NonNull<[u8]>> {
    let (end, first) = (view.span.len, next_run(view, offset..view.span.len, grain)?);
    let (mut piece, mut filled) = (addresses(first), first.len());
    while let Some(run) = next_run(view, offset + filled..end, grain).map(addresses) {
        let wider = piece.start.min(run.start)..piece.end.max(run.end);
        if wider.len() > grain.piece.min(MOST_SPREAD * (filled + run.len())) {
            break;
        }
        (piece, filled) = (wider, filled + run.len());
    }
    let start = first.cast::<u8>().with_addr(piece.start.try_into().ok()?);
    let is_worth_it = filled >= LEAST_FILL.min(grain.piece / MOST_SPREAD) || offset + filled == end;
    is_worth_it.then_some(NonNull::slice_from_raw_parts(start, piece.len()))
}

fn addresses(memory: NonNull<[u8]>) -> Range<usize> {
    memory.addr().get()..memory.addr().get() + memory.len()
}

fn advanced(region: Region, offset: usize) -> Region {
    Region { address: region.address.wrapping_add(offset as u64), ..region }
}
