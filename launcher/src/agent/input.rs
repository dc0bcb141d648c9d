//! Carries standard input to a rank on another host, a piece at a time, as that rank takes it.

use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;

const PIECE: usize = 256 << 10;

/// Reads what `poll` has said is there. No bytes means the end.
pub fn read_piece() -> Option<Vec<u8>> {
    let mut piece = vec![0; PIECE];
    match nix::unistd::read(io::stdin(), &mut piece) {
        Err(Errno::EAGAIN) => return None,
        read => piece.truncate(read.unwrap_or(0)),
    }
    Some(piece)
}

/// The end at the rank's host.
#[derive(Default)]
pub struct Feeder {
    pipe: Option<PipeWriter>,
    piece: Vec<u8>,
}

impl Feeder {
    pub fn new(pipe: PipeWriter) -> io::Result<Self> {
        crate::link::set_nonblocking(&pipe)?;
        Ok(Self { pipe: Some(pipe), piece: Vec::new() })
    }

    pub fn accept(&mut self, piece: Vec<u8>) {
        self.pipe.take_if(|_| piece.is_empty());
        self.piece = piece;
    }

    /// The pipe, if something waits to go into it.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().filter(|_| !self.piece.is_empty()).map(AsFd::as_fd)
    }

    /// Writes what there is room for, and says whether the next piece is wanted.
    pub fn advance(&mut self) -> bool {
        match self.pipe.as_mut().filter(|_| !self.piece.is_empty()).map(|pipe| pipe.write(&self.piece)) {
            Some(Ok(count)) => {
                self.piece.drain(..count);
                return self.piece.is_empty();
            }
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => self.pipe = None,
            _ => {}
        }
        false
    }
}
