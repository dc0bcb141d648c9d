//! Collects what a host's ranks write. While no one calls for it, their pipes are left to fill.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::message::{Stream, Up};

const CHUNK: usize = 64 << 10;

pub struct Forwarder {
    readable: Epoll,
    sources: HashMap<u64, (u32, Stream, OwnedFd)>,
    chunk: Vec<u8>,
}

impl Forwarder {
    pub fn new() -> io::Result<Self> {
        let readable = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { readable, sources: HashMap::new(), chunk: vec![0; CHUNK] })
    }

    pub fn add(&mut self, rank: u32, stream: Stream, source: OwnedFd) -> io::Result<()> {
        let key = source.as_raw_fd() as u64;
        crate::link::set_nonblocking(&source)?;
        self.readable.add(&source, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        self.sources.insert(key, (rank, stream, source));
        Ok(())
    }

    /// Readable when some rank has written.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }

    pub fn is_drained(&self) -> io::Result<bool> {
        Ok(self.sources.is_empty()
            || self.readable.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO)? == 0)
    }

    /// Reads from a few of the ranks that have written.
    pub fn collect(&mut self, messages: &mut Vec<Up>) -> io::Result<()> {
        let mut events = [EpollEvent::empty(); 16];
        let count = self.readable.wait(&mut events, EpollTimeout::ZERO)?;
        for key in events[..count].iter().map(EpollEvent::data) {
            let (rank, stream, source) = &self.sources[&key];
            let length = match nix::unistd::read(source, &mut self.chunk) {
                Err(Errno::EAGAIN) => continue,
                // A pseudo-terminal ends with an error.
                read => read.unwrap_or(0),
            };
            messages.push(Up::Output { rank: *rank, stream: *stream, bytes: self.chunk[..length].into() });
            if length == 0 {
                self.readable.delete(source)?;
                self.sources.remove(&key);
            }
        }
        Ok(())
    }
}
