//! InfiniBand and RoCE: a reliable connection for each pair of ranks that talk, made on first use.

mod completions;
mod device;
mod exposures;
mod library;
mod link;
mod meeting;
mod memory;
mod peers;
mod port;
mod queue_pair;
mod receives;
mod work;

use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;

use rdma_sys::ibv_wc;

use self::device::Device;
use self::exposures::Exposures;
use self::library::Library;
use self::meeting::Door;
use self::peers::Peers;
use self::port::Port;
use self::work::Stamp;
use crate::greeting::{self, Name};
use crate::{Access, Fabric, Fault, Job, Limits, Post, Rank, Region, Sink, Transfer};

/// Registering costs more than copying until a message is several packets long.
const LIMITS: Limits =
    Limits { packet: memory::SLOT, eager: 64 << 10, stream: usize::MAX, slice: memory::SLOT };

/// How many polls pass between reads of the device's events, which take a system call.
const POLLS_PER_CHECK: u32 = 4096;

pub fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    open_with_longest_transfer(job, NonZeroU32::MAX)
}

/// As [`open`], but splits reads and writes at `longest` bytes if the port allows more.
pub fn open_with_longest_transfer(job: &Job, longest: NonZeroU32) -> Result<Box<dyn Fabric>, Fault> {
    let broken = |why| Fault::Broken(format!("{} cannot use RDMA: {why}", Name::of(job)));
    let found = crate::vendor::keeping_signal_handlers(|| {
        Library::get().and_then(|library| Ok((library, Port::find(library)?)))
    });
    let (library, mut port) =
        found.map_err(|fault| if let Fault::Broken(why) = fault { broken(why) } else { fault })?;
    if job.size > Stamp::RANKS {
        return Err(broken(format!("a job may have at most {} ranks", Stamp::RANKS)));
    }
    port.address.longest_transfer = port.address.longest_transfer.min(longest.get());
    crate::registration::raise_locked_limit();
    let name = port.name.clone();
    let unusable = |error| broken(format!("{name}: {}", crate::registration::explain(&error)));
    let device = Device::new(library, port).map_err(unusable)?;
    let peers = Peers::new(job, &device).map_err(unusable)?;
    // Some adapters have no reliable connections. That must show now, while another fabric can be chosen.
    queue_pair::QueuePair::reliable(&device).map_err(unusable)?;
    Ok(Box::new(Verbs { peers, exposures: Exposures::default(), device, taken: Vec::new(), polls: 0 }))
}

/// The device is dropped last.
struct Verbs {
    peers: Peers,
    exposures: Exposures,
    device: Device,
    /// Completions that are out of the queue and not yet handled.
    taken: Vec<ibv_wc>,
    polls: u32,
}

impl Verbs {
    #[inline]
    fn take_completions(&mut self) {
        if let Err(error) = self.device.completions.take(&mut self.taken) {
            self.peers.lose_device(&self.device, error);
        }
    }

    /// # Safety
    /// As for [`Fabric::read`].
    unsafe fn copy(&mut self, peer: Rank, transfer: Transfer, is_read: bool) -> Post {
        if transfer.len == 0 {
            return Post::Done;
        }
        let copying = self.exposures.copying(transfer, is_read);
        // SAFETY: the caller keeps the local region exposed until the token comes back.
        if !self.peers.link(&mut self.device, peer).is_some_and(|link| unsafe { link.queue_copy(copying) }) {
            return Post::Retry;
        }
        self.peers.catch_up(&mut self.device, peer);
        Post::Posted
    }
}

impl Fabric for Verbs {
    fn card(&self) -> Vec<u8> {
        greeting::write_card(&self.peers.job, &[self.peers.porch.door])
    }

    fn connect(&mut self, peer: Rank, card: &[u8]) -> Result<Limits, Fault> {
        let (name, doors) = greeting::read_card::<Door>(&self.peers.job, peer, card)?;
        let (ours, theirs) = (&self.device.port.address, &doors[0].address);
        if ours.network != theirs.network {
            let (own, ours, theirs) = (Name::of(&self.peers.job), ours.network_name(), theirs.network_name());
            return Err(Fault::Broken(format!("{own} has {ours}, but {name} has {theirs}")));
        }
        self.peers.introduce(name, doors[0]);
        Ok(LIMITS)
    }

    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        assert!(len <= LIMITS.packet);
        self.peers.link(&mut self.device, peer)?.reserve(&self.device)
    }

    fn commit(&mut self, peer: Rank, len: usize, _more: bool) {
        let link = self.peers.link(&mut self.device, peer).expect("a packet was reserved");
        if let Err(error) = link.commit(&mut self.device, len) {
            self.peers.lose(&self.device, peer, error);
        }
    }

    unsafe fn expose(&mut self, _peer: Rank, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.exposures.add(&self.device.domain, memory, access) }
    }

    fn conceal(&mut self, region: Region) {
        self.exposures.remove(region);
    }

    unsafe fn read(&mut self, peer: Rank, transfer: Transfer) -> Post {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(peer, transfer, true) }
    }

    unsafe fn write(&mut self, peer: Rank, transfer: Transfer) -> Post {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(peer, transfer, false) }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        self.take_completions();
        let moved = !self.taken.is_empty();
        for completion in &self.taken {
            self.peers.handle(&mut self.device, completion, sink);
        }
        self.taken.clear();
        self.peers.follow_up(&mut self.device, moved);
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            self.peers.check_events(&mut self.device);
        }
        self.peers.fault.clone().map_or(Ok(moved), Err)
    }

    fn arm(&mut self) -> bool {
        self.peers.check_events(&mut self.device);
        if let Err(error) = self.device.completions.notify() {
            self.peers.lose_device(&self.device, error);
        }
        self.take_completions();
        self.taken.is_empty() && self.peers.fault.is_none()
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.device.completions.watcher.as_fd().as_raw_fd())
    }

    fn close(&mut self) -> bool {
        self.peers.close(&mut self.device)
    }
}
