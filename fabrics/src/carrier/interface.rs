//! What a library must do to carry a fabric, and the values that cross to it.

use std::io;
use std::os::fd::RawFd;
use std::ptr::NonNull;

use crate::{Access, Footprint, Rank, Region};

/// Names a send, read or write while it is under way. It is less than [`Profile::depth`].
pub type Work = u32;

/// What a carrier can do, fixed when it opens.
pub struct Profile {
    /// The provider and device, for messages.
    pub name: String,
    /// Two ends can talk only if this is the same at both.
    pub kind: String,
    pub address: Vec<u8>,
    /// The longest datagram.
    pub datagram: usize,
    /// How many bytes before a datagram belong to the library.
    pub prefix: usize,
    /// The most parcels of packets that one peer may be sent before it returns credit.
    pub window: u8,
    /// The most work under way at once.
    pub depth: usize,
    /// The longest single read or write; zero if there are no reads.
    pub longest_copy: usize,
    pub writes: bool,
    /// The library has timers that run only while it is polled.
    pub needs_polling: bool,
    pub footprint: Footprint,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Weft's own buffers, which no peer can address.
    Datagrams,
    Exposure(Access),
}

/// Memory that the device may touch until `handle` is dropped.
pub struct Registered<H> {
    pub start: NonNull<u8>,
    pub local_key: u64,
    /// How peers name the first byte.
    pub remote: Region,
    pub _handle: H,
}

// SAFETY: the pointer only says where the memory is.
unsafe impl<H: Send> Send for Registered<H> {}

/// Part of some registered memory.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: NonNull<u8>,
    pub len: usize,
    pub local_key: u64,
}

// SAFETY: as for `Registered`.
unsafe impl Send for Span {}

#[derive(Clone, Copy)]
pub enum Operation {
    /// `more` says that another post follows at once.
    Send {
        more: bool,
    },
    Read(Region),
    Write(Region),
}

pub enum Notice {
    /// A datagram, in a buffer that is the carrier's again at [`Carrier::recycle`].
    Arrived {
        buffer: u32,
        bytes: Span,
    },
    /// The work has reached its peer.
    Finished(Work),
    Failed(Work, String),
    /// The connection to a peer is gone, or could not be made.
    Lost(Rank, String),
    /// A peer has made a new connection in place of its old one.
    Replaced(Rank),
}

/// Delivers each datagram once, in any order, or says that it could not. Errors are words for the user.
pub trait Carrier: Send + 'static {
    type Handle: Send;

    fn profile(&self) -> &Profile;

    /// # Safety
    /// `memory` is mapped, and no transfer uses the registration once it is not.
    unsafe fn register(
        &mut self,
        memory: NonNull<[u8]>,
        purpose: Purpose,
    ) -> io::Result<Registered<Self::Handle>>;

    /// Makes posts to `peer` possible, at once or later. It may be called again.
    fn reach(&mut self, peer: Rank, address: &[u8]) -> Result<(), String>;

    /// Frees what `peer` holds. Its work is still reported, as soon as the library can.
    fn leave(&mut self, peer: Rank);

    /// Returns `false` if nothing was posted for now. A send's `local` starts at the prefix.
    ///
    /// # Safety
    /// `local` stays registered, and is not otherwise used, until `work` is reported or the carrier halts.
    unsafe fn post(
        &mut self,
        peer: Rank,
        operation: Operation,
        local: Span,
        work: Work,
    ) -> Result<bool, String>;

    /// Adds what has happened to `notices`. An error is the end of the carrier.
    fn poll(&mut self, notices: &mut Vec<Notice>) -> Result<(), String>;

    fn recycle(&mut self, buffer: u32);

    /// Makes the descriptor readable at the next notice, and adds those that have come already. Returns
    /// `false` if another poll must come first.
    fn arm(&mut self, notices: &mut Vec<Notice>) -> Result<bool, String>;

    /// `None` if the library cannot wake a sleeper.
    fn descriptor(&self) -> Option<RawFd>;

    /// Ends all work, without notices. Some libraries refuse while memory is exposed, so it is called
    /// before exposures end and again after. Only drop follows.
    fn halt(&mut self);
}
