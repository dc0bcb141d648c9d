//! A socket between the leaders of two groups that are meeting.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::Secret;
use crate::tcp::socket::Socket;

/// It works alike whether or not its socket blocks, and never reads ahead.
pub struct Line {
    socket: Socket,
    /// True at one of the two ends.
    pub is_first: bool,
    /// The same at both.
    pub secret: Secret,
}

impl Line {
    pub(super) fn new(socket: Socket, is_first: bool) -> Self {
        Self { socket, is_first, secret: Secret::default() }
    }

    /// Gives the other end some bytes, and returns those that it gives.
    pub fn swap(&self, ours: &[u8]) -> io::Result<Vec<u8>> {
        let speak = || self.write(&[&(ours.len() as u32).to_le_bytes(), ours].concat());
        if self.is_first {
            speak()?;
        }
        let mut theirs = vec![0; u32::from_le_bytes(self.read(None)?) as usize];
        self.fill(&mut theirs, None)?;
        if !self.is_first {
            speak()?;
        }
        Ok(theirs)
    }

    /// Keeps the socket from seeming readable until `len` bytes are there, or it has closed.
    pub(super) fn expect(&self, len: usize) -> io::Result<()> {
        let (socket, len) = (self.socket.as_raw_fd(), len as libc::c_int);
        // SAFETY: the option takes an integer.
        match unsafe {
            libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const len).cast(), 4)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(super) fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match rustix::net::send(self, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN) => self.wait(PollFlags::OUT, None)?,
                sent => bytes = &bytes[sent?..],
            }
        }
        Ok(())
    }

    pub(super) fn read<const LEN: usize>(&self, deadline: Option<Instant>) -> io::Result<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.fill(&mut bytes, deadline).map(|()| bytes)
    }

    fn fill(&self, mut room: &mut [u8], deadline: Option<Instant>) -> io::Result<()> {
        while !room.is_empty() {
            match rustix::net::recv(self, &mut *room, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => self.wait(PollFlags::IN, deadline)?,
                Ok((0, _)) => {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end has closed"));
                }
                received => room = &mut room[received?.0..],
            }
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, deadline: Option<Instant>) -> io::Result<()> {
        let left =
            deadline.and_then(|it| Timespec::try_from(it.saturating_duration_since(Instant::now())).ok());
        match rustix::event::poll(&mut [PollFd::new(self, event)], left.as_ref()) {
            Ok(0) => Err(ErrorKind::TimedOut.into()),
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
