//! Finds the ranks that can share memory with this one, by sharing it.
//!
//! The first rank to bind the job's abstract socket makes a `memfd` and hands it to all who connect.
//! Those who hold it are a node, whatever their host names say.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use rustix::fs::MemfdFlags;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

use super::doorbell::MOST_MEMBERS;
use super::file::SharedFile;
use crate::fork::{Private, spawn_deaf};
use crate::{Job, Rank};

/// The start of the node's file.
#[repr(C)]
struct Roster {
    count: AtomicU32,
    /// Every CPU that some member may run on.
    cpus: [AtomicU64; 16],
    ranks: [AtomicU32; MOST_MEMBERS],
}

/// The room that the roster takes in the file: a multiple of every page size.
pub const ROSTER_BYTES: u64 = 64 << 10;

/// How long the first rank may take between binding its socket and listening on it.
const PATIENCE: Duration = Duration::from_secs(60);

/// A node that ranks may still be joining.
pub struct Gathering {
    file: Arc<SharedFile>,
    roster: MmapRaw,
    doorman: Option<Doorman>,
}

#[derive(Clone)]
pub struct Node {
    pub(super) file: Arc<SharedFile>,
    /// In rising order. A member's number is its place here.
    pub members: Vec<Rank>,
    /// Whether the members outnumber the CPUs that they may use.
    pub crowded: bool,
    /// How many CPUs they may use in all.
    cpus: u32,
    /// Each lane has its own rings in the node's one file.
    pub(super) lane: u32,
}

impl Node {
    pub fn for_lane(&self, lane: u32) -> Self {
        Self { lane, ..self.clone() }
    }

    pub fn cpus_per_member(&self) -> u32 {
        self.cpus / self.members.len() as u32
    }

    /// This rank's share of a crowded node, with neighbouring ranks together. A rank that has been kept from
    /// some of the node's CPUs has been placed already.
    pub fn home(&self, rank: Rank) -> Option<usize> {
        let allowed = rustix::thread::sched_getaffinity(None).ok();
        let allowed =
            allowed.filter(|allowed| self.crowded && self.cpus > 1 && allowed.count() == self.cpus)?;
        let place = self.members.binary_search(&rank).ok()? * self.cpus as usize / self.members.len();
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(place)
    }
}

/// A socket name that only the job's ranks can work out.
pub(super) fn socket_name(job: &Job, purpose: &str) -> io::Result<SocketAddr> {
    let hidden = job.prove(format!("socket {purpose}").as_bytes());
    SocketAddr::from_abstract_name(format!("weft-{}", &hidden.to_hex()[..32]))
}

impl Gathering {
    pub fn join(job: &Job) -> io::Result<Self> {
        let name = socket_name(job, "node")?;
        let began = Instant::now();
        let (file, doorman) = loop {
            match UnixListener::bind_addr(&name) {
                Ok(listener) => {
                    let fd = rustix::fs::memfd_create("weft", MemfdFlags::CLOEXEC)?;
                    let file = Arc::new(SharedFile::new(fd));
                    file.provide(0, ROSTER_BYTES as usize)?;
                    break (file.clone(), Some(Doorman::start(listener, file)?));
                }
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                Err(error) => return Err(error),
            }
            match UnixStream::connect_addr(&name) {
                Ok(stream) => break (Arc::new(SharedFile::new(receive_file(&stream)?)), None),
                // The first rank has bound the name and does not listen yet.
                Err(error)
                    if error.kind() == io::ErrorKind::ConnectionRefused && began.elapsed() < PATIENCE =>
                {
                    std::thread::yield_now()
                }
                Err(error) => return Err(error),
            }
        };
        let gathering = Self { roster: file.map(0, ROSTER_BYTES as usize)?, file, doorman };
        gathering.sign(job.rank)?;
        Ok(gathering)
    }

    fn roster(&self) -> &Roster {
        // SAFETY: the mapping is large enough, starts zeroed, and holds only atomics.
        unsafe { &*self.roster.as_ptr().cast() }
    }

    fn sign(&self, rank: Rank) -> io::Result<()> {
        let roster = self.roster();
        let allowed = rustix::thread::sched_getaffinity(None).ok();
        // A mask too large to read belongs to a machine with CPUs to spare.
        for cpu in (0..64 * roster.cpus.len()).filter(|&cpu| allowed.is_none_or(|set| set.is_set(cpu))) {
            roster.cpus[cpu / 64].fetch_or(1 << (cpu % 64), Relaxed);
        }
        let place = roster.ranks.get(roster.count.fetch_add(1, AcqRel) as usize);
        let full = || io::Error::other(format!("a node holds at most {MOST_MEMBERS} ranks"));
        place.ok_or_else(full)?.store(rank, Release);
        Ok(())
    }

    /// Reads the roster, once every rank of the job has joined its node.
    pub fn finish(mut self) -> Node {
        self.doorman = None;
        let roster = self.roster();
        let signed = roster.ranks.iter().take(roster.count.load(Acquire) as usize);
        let mut members = Vec::from_iter(signed.map(|rank| rank.load(Acquire)));
        members.sort_unstable();
        let cpus: u32 = roster.cpus.iter().map(|word| word.load(Relaxed).count_ones()).sum();
        Node { file: self.file.clone(), crowded: members.len() > cpus as usize, cpus, members, lane: 0 }
    }
}

/// Hands out the node's file while the first rank waits for the others.
struct Doorman {
    listener: Arc<Private<UnixListener>>,
    thread: Option<JoinHandle<()>>,
}

impl Doorman {
    fn start(listener: UnixListener, file: Arc<SharedFile>) -> io::Result<Self> {
        // Each guest takes a descriptor for a moment. Without one, they would all be turned away for ever.
        drop(listener.try_clone()?);
        let listener = Arc::new(Private::new(listener));
        let door = listener.clone();
        let thread = spawn_deaf("weft-node", move || {
            while let Ok((guest, _)) = door.accept() {
                // A guest that gets nothing reports that itself.
                _ = send_file(&guest, &file);
            }
            // Refuse the guests still waiting, if it was an error that ended the loop.
            _ = rustix::net::shutdown(&*door, rustix::net::Shutdown::Both);
        })?;
        Ok(Self { listener, thread: Some(thread) })
    }
}

impl Drop for Doorman {
    fn drop(&mut self) {
        _ = rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn require_same_user(stream: &UnixStream) -> io::Result<()> {
    // Not through rustix, whose type cannot hold the pid of 0 that a peer in another namespace has.
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as _);
    // SAFETY: `peer` has room for `len` bytes.
    let failed = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    };
    if failed != 0 {
        return Err(io::Error::last_os_error());
    }
    if peer.uid == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    Err(io::Error::other("the node's first rank runs as another user"))
}

fn send_file(guest: &UnixStream, file: &SharedFile) -> io::Result<()> {
    require_same_user(guest)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let files = [file.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(guest, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive_file(stream: &UnixStream) -> io::Result<OwnedFd> {
    require_same_user(stream)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| io::Error::other("the node's first rank did not share its memory (check `ulimit -n`)"))
}
