//! Carries the ranks' output to the front without ever waiting for it. When the front falls behind, the
//! ranks' pipes are left to fill.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, send};

use crate::link::{Frame, Stream};

const CHUNK: usize = 64 << 10;

pub struct Forwarder<'a> {
    link: &'a UnixStream,
    unsent: Vec<u8>,
    readable: Epoll,
    sources: HashMap<u64, (u32, Stream, OwnedFd)>,
    chunk: Vec<u8>,
}

impl<'a> Forwarder<'a> {
    pub fn new(link: &'a UnixStream) -> io::Result<Self> {
        let readable = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { link, unsent: Vec::new(), readable, sources: HashMap::new(), chunk: vec![0; CHUNK] })
    }

    pub fn add(&mut self, rank: u32, stream: Stream, source: OwnedFd) -> io::Result<()> {
        let key = source.as_raw_fd() as u64;
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.readable.add(&source, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        self.sources.insert(key, (rank, stream, source));
        Ok(())
    }

    /// Readable when some rank has written.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }

    pub fn is_stalled(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn queue(&mut self, frame: Frame) {
        frame.encode(&mut self.unsent);
    }

    /// Moves some output along. Fails if the front is gone.
    pub fn advance(&mut self) -> io::Result<()> {
        if !self.is_stalled() {
            self.collect()?;
        }
        self.send(MsgFlags::MSG_DONTWAIT)
    }

    /// Sends what the ranks left in their pipes and then the last frame, however long the front takes.
    pub fn finish(mut self, last: Frame) -> io::Result<()> {
        while self.collect()? {
            self.send(MsgFlags::empty())?;
        }
        self.queue(last);
        self.send(MsgFlags::empty())
    }

    /// Reads from a few of the ranks that have written, and says whether there were any.
    fn collect(&mut self) -> io::Result<bool> {
        let mut events = [EpollEvent::empty(); 16];
        let count = self.readable.wait(&mut events, EpollTimeout::ZERO)?;
        for key in events[..count].iter().map(EpollEvent::data) {
            let (rank, stream, source) = &self.sources[&key];
            let length = match nix::unistd::read(source, &mut self.chunk) {
                Err(Errno::EAGAIN) => continue,
                // A pseudo-terminal ends with an error.
                read => read.unwrap_or(0),
            };
            Frame::Output { rank: *rank, stream: *stream, bytes: &self.chunk[..length] }
                .encode(&mut self.unsent);
            if length == 0 {
                self.readable.delete(source)?;
                self.sources.remove(&key);
            }
        }
        Ok(count > 0)
    }

    fn send(&mut self, flags: MsgFlags) -> io::Result<()> {
        while self.is_stalled() {
            match send(self.link.as_raw_fd(), &self.unsent, flags) {
                Err(Errno::EAGAIN) => break,
                sent => self.unsent.drain(..sent?),
            };
        }
        Ok(())
    }
}
