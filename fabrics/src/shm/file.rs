//! The sparse file that holds all of a node's shared memory.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::FallocateFlags;
use rustix::process::Resource;

use crate::fork::Private;

pub struct SharedFile(Private<OwnedFd>);

impl SharedFile {
    pub fn new(fd: OwnedFd) -> Self {
        Self(Private::new(fd))
    }

    /// Backs a range with memory, so that a shortage is an error here and not a later SIGBUS.
    pub fn provide(&self, offset: u64, len: usize) -> io::Result<()> {
        // Past this limit the kernel sends SIGXFSZ instead of only failing.
        if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|most| offset + len as u64 > most)
        {
            return Err(io::Error::other("the file size limit is too low; raise `ulimit -f`"));
        }
        // A signal undoes the call that it interrupts, so each call is short.
        const STEP: usize = 1 << 20;
        for at in (0..len).step_by(STEP) {
            let (start, len) = (offset + at as u64, STEP.min(len - at) as u64);
            rustix::io::retry_on_intr(|| rustix::fs::fallocate(self, FallocateFlags::empty(), start, len))?;
        }
        Ok(())
    }

    /// Gives a range's memory back. It reads as zeros afterwards.
    pub fn discard(&self, offset: u64, len: usize) {
        // At worst the memory stays until the job ends.
        _ = rustix::fs::fallocate(
            self,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            offset,
            len as u64,
        );
    }

    /// Maps a range, which a forked child does not inherit.
    pub fn map(&self, offset: u64, len: usize) -> io::Result<MmapRaw> {
        let map = MmapOptions::new().offset(offset).len(len).map_raw(self.0.as_raw_fd())?;
        map.advise(Advice::DontFork)?;
        Ok(map)
    }

    /// Locks the byte numbered `member`, which lets the others ask the kernel for this process's id.
    pub fn claim(&self, member: usize) {
        // Without the lock, peers find no id and copy through the rings.
        self.lock_call(libc::F_SETLK, member);
    }

    /// The id of the process that claimed `member`, as this process's pid namespace numbers it.
    pub fn claimant(&self, member: usize) -> Option<libc::pid_t> {
        let lock = self.lock_call(libc::F_GETLK, member)?;
        (i32::from(lock.l_type) != libc::F_UNLCK && lock.l_pid > 0).then_some(lock.l_pid)
    }

    pub fn is_unclaimed(&self, member: usize) -> bool {
        self.lock_call(libc::F_GETLK, member).is_some_and(|lock| i32::from(lock.l_type) == libc::F_UNLCK)
    }

    fn lock_call(&self, command: libc::c_int, member: usize) -> Option<libc::flock> {
        let mut lock = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: member as _,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a `flock`.
        (unsafe { libc::fcntl(self.0.as_raw_fd(), command, &mut lock) } == 0).then_some(lock)
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
