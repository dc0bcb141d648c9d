//! The packets that engines exchange.
//!
//! A packet starts with 16 bytes. If their last word is not negative it is a tag, they are an envelope,
//! and the rest is a whole message. Otherwise they are a [`Header`], and that word is a [`Kind`].

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use weft_fabrics::{Network, PACKET_HEADER, Rank, Region};

use super::Source;
use crate::buffer::{SHORTEST_HANDED_OVER, Span, View};
use crate::{Envelope, Request};

pub type Kind = i32;

/// An [`Announcement`] of `amount` bytes from the send `request`.
pub const ANNOUNCE: Kind = -1;
/// Bytes for the receive `request`, from offset `amount` on.
pub const DATA: Kind = -2;
/// A [`Pull`] of the send `request`'s bytes from offset `amount` on.
pub const PULL: Kind = -3;
/// The sender has written `amount` bytes straight into the receive `request`.
pub const WRITTEN: Kind = -4;
/// The send `request` is matched, and its receiver has read or will never want `amount` of its bytes.
pub const TAKEN: Kind = -5;
/// The receiver has room for `amount` more bytes of eager messages.
pub const CREDIT: Kind = -6;
/// An [`Announcement`] that the send `request` would like to withdraw.
pub const CANCEL: Kind = -7;
/// The send `request` is withdrawn.
pub const CANCELLED: Kind = -8;
/// A [`Pull`] the other way: the receive `request` may read its bytes from offset `amount` on.
pub const FETCH: Kind = -10;
/// The next bytes of a window's stream of orders, after an envelope that names the window and the sender.
pub const ORDERS: Kind = -16;
/// The same for its answers.
pub const ANSWERS: Kind = -17;
/// A piece of a letter of the proof that the job is stuck; `amount` is 1 in the last.
pub const WAVE: Kind = -32;
/// A whole message of a job that is being checked.
pub const MARKED: Kind = -24;
/// Bytes of a note from the checker, of which `amount` more follow.
pub const NOTE: Kind = -25;

/// Stands in [`DATA`] for the receive of the last eager announcement, which the sender cannot name.
pub const EAGER_FLOW: u32 = u32::MAX;

/// The bytes follow without being asked for.
pub const EAGER: u64 = 1;
/// The send waits to hear of a match.
pub const AWAITS_MATCH: u64 = 2;
/// A stuck receiver may take the message in before it is matched.
pub const ABSORBABLE: u64 = 4;
/// The packet's region is valid.
pub const EXPOSED: u64 = 8;
/// The sender exposes its memory as it is pulled. Each [`Pull`]'s region then starts at its first byte. A pull
/// with this flag has no region, and is answered with [`FETCH`] for each run.
pub const IN_PIECES: u64 = 16;

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub amount: u64,
    pub request: u32,
    pub kind: Kind,
}

impl Header {
    pub fn new(kind: Kind, request: Request, amount: usize) -> Self {
        Self { amount: amount as u64, request: request.to_bits(), kind }
    }

    pub fn request(&self) -> Request {
        Request::from_bits(self.request)
    }
}

/// Flags, and the memory that the packet's sender has exposed.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    flags: u64,
    region: [u64; 2],
}

impl Terms {
    pub fn new(flags: u64, region: Option<Region>) -> Self {
        match region {
            Some(Region { address, key }) => Self { flags: flags | EXPOSED, region: [address, key] },
            None => Self { flags, region: [0; 2] },
        }
    }

    /// The flags' upper half is the checker's mark.
    pub fn mark(&self) -> u32 {
        (self.flags >> 32) as u32
    }

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub fn source(&self) -> Source {
        self.region()
            .map_or(if self.has(IN_PIECES) { Source::InPieces } else { Source::Nothing }, Source::Exposed)
    }

    pub fn region(&self) -> Option<Region> {
        self.has(EXPOSED).then_some(Region { address: self.region[0], key: self.region[1] })
    }
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Announcement {
    pub header: Header,
    pub envelope: Envelope,
    pub terms: Terms,
}

/// Asks for the bytes up to `end`: written to the region if there is one, else as [`DATA`].
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Pull {
    pub header: Header,
    pub end: u64,
    /// The request that asks.
    pub asker: u64,
    pub terms: Terms,
}

impl Pull {
    /// `None` if it asks for nothing.
    pub fn range(&self) -> Option<Range<usize>> {
        Some(self.header.amount.try_into().ok()?..self.end.try_into().ok()?).filter(|range| !range.is_empty())
    }
}

// Each fits one cell of a shared-memory ring.
const _: () = assert!(size_of::<Announcement>() == 56 && size_of::<Pull>() == 56);
const _: () = assert!(size_of::<Header>() == PACKET_HEADER && size_of::<Envelope>() == PACKET_HEADER);

/// Splits a packet into its leading struct and the rest.
#[inline(always)]
pub fn parse<T: Pod>(packet: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = packet.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

/// Sends a packet that is one struct. Returns `false` if it must be retried.
pub fn send<T: Pod>(network: &mut Network, peer: Rank, packet: T, more: bool) -> bool {
    // SAFETY: the fabric lends as many bytes as were asked for.
    network.send(peer, size_of::<T>(), more, |slot| unsafe { slot.cast().write_unaligned(packet) })
}

/// Sends `head`, then `len` bytes of `source` from `offset` on, packed straight into the fabric's slot.
#[inline(always)]
pub fn send_with<T: Pod>(
    network: &mut Network,
    peer: Rank,
    head: T,
    part: (View<'_>, usize, usize),
    more: bool,
) -> bool {
    let cold = part.2 >= SHORTEST_HANDED_OVER
        && network.is_on_node(peer)
        && (part.0.scatter.is_none() || network.lends_cold_slot(peer));
    network.send(peer, PACKET_HEADER + part.2, more, filler(head, part, cold))
}

/// The longest message that [`send_tiny`] takes.
pub const TINY_MESSAGE: usize = weft_fabrics::shm::TINY_PACKET - PACKET_HEADER;

/// Sends a whole message of at most [`TINY_MESSAGE`] bytes, if its path has room as things stand.
#[inline(always)]
pub fn send_tiny(network: &mut Network, peer: Rank, envelope: Envelope, source: View<'_>) -> bool {
    /// Apart and cold, with its values in registers, so that the way to a node peer spills none for it.
    #[cold]
    #[inline(never)]
    fn off_node(network: &mut Network, peer: Rank, first: u64, second: u64, span: Span) -> bool {
        let part = (View { span, scatter: None }, 0, span.len);
        span.len <= TINY_MESSAGE
            && network.send_off_node(peer, PACKET_HEADER + span.len, filler([first, second], part, false))
    }
    let (len, [first, second]) = (source.span.len, bytemuck::cast(envelope));
    if network.is_on_node(peer) {
        network.send_tiny(peer, PACKET_HEADER + len, filler(envelope, (source, 0, len), false))
    } else {
        source.scatter.is_none() && off_node(network, peer, first, second, source.span)
    }
}

/// Writes `head` and `len` bytes of `source` to a slot of just that size, which another core has read last
/// if it is `cold`.
#[inline(always)]
fn filler<T: Pod>(
    head: T,
    (source, offset, len): (View<'_>, usize, usize),
    cold: bool,
) -> impl FnOnce(NonNull<u8>) {
    const { assert!(size_of::<T>() == PACKET_HEADER) };
    // As words it stays in registers. Copied through the stack, it would wait for the last packet's stores.
    let [first, second]: [u64; 2] = bytemuck::cast(head);
    #[inline(always)]
    move |slot| {
        // SAFETY: the fabric lends as many bytes as were asked for, and nothing else uses them.
        unsafe {
            let payload = slot.add(PACKET_HEADER);
            if cold {
                source.hand_over(offset, payload.as_ptr(), len);
            } else {
                source.pack(
                    offset,
                    NonNull::slice_from_raw_parts(payload.cast::<MaybeUninit<u8>>(), len).as_mut(),
                );
            }
            // The head goes last: in a ring, the receiver is already reading its line.
            slot.cast().write_unaligned(first);
            slot.add(size_of_val(&first)).cast().write_unaligned(second);
        }
    }
}
