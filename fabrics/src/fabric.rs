//! The one trait that every fabric implements, and the values that cross it.

use std::os::fd::RawFd;
use std::ptr::NonNull;

/// A process's number in its job.
pub type Rank = u32;

/// The caller's name for a posted transfer, returned in [`Sink::completed`].
pub type Token = u64;

/// The caller's packets start with a header of this size, so a fabric may align the bytes that follow it.
/// A network fabric also carries shorter ones.
pub const PACKET_HEADER: usize = 16;

/// Why a fabric cannot start or go on. The text is shown to the user, so it names the cause and the fix.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Fault {
    /// The machine has no such library or device, which is worth no warning.
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    Broken(String),
}

impl Fault {
    #[cold]
    pub fn nonsense(peer: Rank) -> Self {
        Self::Broken(format!("rank {peer} sent a packet that makes no sense; its memory may be corrupted"))
    }
}

/// What a path can do. Both of its ends see the same values.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The longest packet that [`Fabric::reserve`] lends; at least 1 KiB.
    pub packet: usize,
    /// The longest message worth sending before its receive is known.
    pub eager: usize,
    /// The shortest run of bytes for which [`Fabric::stream`] beats packets; `usize::MAX` if it never does.
    pub stream: usize,
    /// The shortest packet worth cutting from a message so that its two ends copy at once; `packet` if
    /// cutting gains nothing.
    pub slice: usize,
}

/// How to expose memory on a path where that takes time.
#[derive(Debug, Clone, Copy)]
pub struct Grain {
    /// The most to expose at once, so that the next piece is registered while this one travels.
    pub piece: usize,
    /// The shortest mean run of a scattered buffer that is better moved in place than packed.
    pub run: usize,
    /// Whether a sender can write its pieces. If not, the receiver reads them.
    pub writes: bool,
}

impl Grain {
    /// What suits an RDMA adapter.
    pub const RDMA: Self = Self { piece: 2 << 20, run: 4 << 10, writes: true };
}

/// How a post ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Post {
    /// Finished; no completion follows.
    Done,
    /// Under way; [`Sink::completed`] follows.
    Posted,
    /// Nothing was done. Poll, then post again.
    Retry,
    /// The fabric cannot move this memory. Send it in packets.
    Refused,
}

/// Where streamed bytes belong. The fabric advances `offset` as it delivers them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label {
    pub flow: u32,
    pub offset: u64,
}

/// What the peer may do to exposed memory, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// A send buffer: the peer reads it, or this rank writes from it.
    Source,
    /// A receive buffer: the peer writes it, or this rank reads into it.
    Target,
}

/// Exposed memory, in the form that travels to the peer. `key` is the fabric's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Region {
    pub address: u64,
    pub key: u64,
}

/// One copy between two exposed regions, at the same offset in both.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub local: Region,
    pub remote: Region,
    pub offset: usize,
    pub len: usize,
    pub token: Token,
}

/// What has become of the connection to a peer. A text gives the device or address, and the symptom.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A handshake has crossed a new connection, whichever end dialled. It comes before the connection's
    /// first packet, and nothing more comes from an older one.
    Opened,
    /// A dial has had no answer for some seconds. The peer may only be stopped, so the dial goes on.
    /// A fabric that cannot tell a broken connection from a stopped peer says this every 3 s of a stall.
    Silent(String),
    /// A dial has failed, or the connection has broken. The fabric has done as in [`Fabric::sever`].
    Broken(String),
}

/// The memory that a fabric holds, with what its library and the kernel hold for it.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    /// The most that does not depend on the number of connections.
    pub shared: usize,
    pub per_connection: usize,
    /// Past this many connections, idle ones are severed.
    pub connections: usize,
}

impl Footprint {
    /// Past this many connections, callers wait.
    pub fn most_connections(self) -> usize {
        self.connections.saturating_add(self.connections / 8 + 8)
    }
}

/// What [`Fabric::poll`] delivers to. Packets and streamed bytes from one peer arrive in the order sent.
pub trait Sink {
    /// Takes a packet, which may have any alignment. `false` suggests leaving the peer's later packets
    /// for the next poll.
    fn packet(&mut self, peer: Rank, bytes: &[u8]) -> bool;

    /// Takes streamed bytes that the fabric had to hold in its own memory.
    fn piece(&mut self, peer: Rank, label: Label, bytes: &[u8]);

    /// Offers memory for the streamed bytes from `label` on, good until the next call on this sink or
    /// the end of the poll. Without an offer, use [`Sink::piece`].
    fn landing(&mut self, peer: Rank, label: Label) -> Option<NonNull<[u8]>>;

    /// Reports that `len` bytes were written at the start of the last landing.
    fn landed(&mut self, peer: Rank, label: Label, len: usize);

    /// Reports that a posted stream, read or write is finished with its local memory.
    fn completed(&mut self, token: Token);

    /// Reports that a posted stream, read or write has ended with its connection, perhaps half done, and
    /// is finished with its local memory.
    fn failed(&mut self, _token: Token) {}

    /// Reports a change in the connection to `peer`.
    fn event(&mut self, _peer: Rank, _event: Event) {}

    /// Reports that `peer` is now reached by another fabric. Its old limits still work, but more slowly
    /// than those that [`crate::Network::connect`] now gives.
    fn rerouted(&mut self, _peer: Rank) {}
}

/// An ordered, reliable path to some of the job's ranks. No call blocks.
///
/// A failure found while posting is kept for the next [`Fabric::poll`], which reports it as an [`Event`] if
/// it concerns one peer. A network fabric never resends: what a broken connection loses is sent again
/// from above.
pub trait Fabric: Send {
    /// What peers need in order to reach this rank.
    fn card(&self) -> Vec<u8>;

    /// Prepares to send to `peer`, or says why this fabric cannot reach it. Called once per peer, before
    /// the first post to it, and possibly after its first packets have arrived. The answer depends only
    /// on the two cards, so that both ends agree.
    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<Limits, Fault>;

    /// Starts a connection to a peer that has none, or does nothing if one is open or on its way. An
    /// [`Event`] follows, and nothing is posted before [`Event::Opened`].
    fn dial(&mut self, _peer: Rank) {}

    /// Drops the connection or dial to `peer`, if any, at once and with no event. Nothing more is delivered
    /// from it, no write of the peer's lands, and each unfinished post completes or fails in a later poll.
    /// Either end may dial again.
    fn sever(&mut self, _peer: Rank) {}

    fn footprint(&self) -> Footprint {
        Footprint { shared: 0, per_connection: 0, connections: usize::MAX }
    }

    /// From now on, a new peer's dial is left unanswered while there are `most` connections.
    fn limit_callers(&mut self, _most: usize) {}

    /// A line for each device or address in use, with its limits.
    fn describe(&self) -> Vec<String> {
        Vec::new()
    }

    /// Lends `len` bytes, aligned to 8, that go on the wire at [`Fabric::commit`]; `None` means retry.
    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>>;

    /// Sends the `len` bytes just reserved. `more` says that another post to `peer` follows at once;
    /// should that one answer retry, the packet still leaves by the next poll or within 1 ms.
    fn commit(&mut self, peer: Rank, len: usize, more: bool);

    /// Whether the bytes just committed can still be read, until the next call on this fabric.
    fn leaves_slots_intact(&self) -> bool {
        false
    }

    /// Reserves, fills and commits in one call. Returns `false` to retry.
    #[inline(never)]
    fn send_copy(&mut self, peer: Rank, packet: &[u8], more: bool) -> bool {
        let Some(slot) = self.reserve(peer, packet.len()) else { return false };
        // SAFETY: the fabric lends as many bytes as were asked for.
        unsafe { slot.as_ptr().copy_from_nonoverlapping(packet.as_ptr(), packet.len()) };
        self.commit(peer, packet.len(), more);
        true
    }

    /// [`Fabric::send_copy`], for a packet that the fabric may frame where it lies.
    ///
    /// # Safety
    /// `packet` is aligned to 8. Its padding to a multiple of 8, and the word after, are the fabric's during the call.
    unsafe fn send_in_place(&mut self, peer: Rank, packet: NonNull<[u8]>, more: bool) -> bool {
        // SAFETY: the caller lends the packet.
        self.send_copy(peer, unsafe { packet.as_ref() }, more)
    }

    /// Sends `data` straight from the caller's memory, in order with packets.
    ///
    /// # Safety
    /// `data` stays readable and unchanged until the post is done or completed.
    unsafe fn stream(&mut self, _peer: Rank, _label: Label, _data: NonNull<[u8]>, _token: Token) -> Post {
        Post::Refused
    }

    /// Opens memory to transfers with `peer`; `None` if this fabric cannot, or should not.
    ///
    /// # Safety
    /// `memory` stays mapped, and writable if a target, until [`Fabric::conceal`].
    unsafe fn expose(&mut self, _peer: Rank, _memory: NonNull<[u8]>, _access: Access) -> Option<Region> {
        None
    }

    /// `None` if exposing is free or impossible. Otherwise a region's address may be advanced within it.
    fn grain(&mut self, _peer: Rank) -> Option<Grain> {
        None
    }

    /// Ends an exposure.
    fn conceal(&mut self, _region: Region) {}

    /// How many of a message's first bytes its receiver should read, while the sender writes the rest;
    /// `None` if packets are faster.
    fn plan(&mut self, _peer: Rank, _source: Region, _target: Region, len: usize) -> Option<usize> {
        Some(len)
    }

    /// Copies from the peer's source to a local target.
    ///
    /// # Safety
    /// The range lies inside the local region, which stays exposed until the post is done or completed.
    unsafe fn read(&mut self, _peer: Rank, _transfer: Transfer) -> Post {
        Post::Refused
    }

    /// Copies from a local source to the peer's target. A packet sent after completion arrives after the data.
    ///
    /// # Safety
    /// As for [`Fabric::read`].
    unsafe fn write(&mut self, _peer: Rank, _transfer: Transfer) -> Post {
        Post::Refused
    }

    /// Sends what is held back and delivers what has arrived, in bounded time. Says whether anything moved.
    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault>;

    /// Makes [`Fabric::descriptor`] readable as soon as a poll would have work, or a post that answered
    /// retry could succeed. Returns `false` if that is so already. It holds until the next poll or post;
    /// another thread may be asleep on the descriptor throughout.
    fn arm(&mut self) -> bool;

    /// The descriptor to sleep on, the same for the fabric's whole life.
    fn descriptor(&self) -> Option<RawFd>;

    /// Steps towards closing, between polls, until it returns `true`: all that was posted has reached its
    /// peer. Every rank is past its last receive or about to be, so a peer that leaves is no fault.
    fn close(&mut self) -> bool;
}
