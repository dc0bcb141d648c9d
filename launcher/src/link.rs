//! Carries messages over any stream of bytes: each is its length, then its encoding.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use borsh::{BorshDeserialize, BorshSerialize};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::tree::Seal;

/// How much output an agent may send before its parent asks for more. Output therefore never fills a link,
/// and news of a failure gets through even while no one reads what the job prints.
pub const WINDOW: u32 = 256 << 10;

/// How much one call reads. It may be less, but is enough to keep a busy link from starving the others.
const GULP: u64 = 512 << 10;

/// Many times the description of the largest job.
const LONGEST_MESSAGE: usize = 256 << 20;

/// It never blocks, unless a method's name says so.
pub struct Link {
    from: File,
    /// Absent if `from` serves both ways.
    to: Option<File>,
    inbox: Vec<u8>,
    taken: usize,
    unsent: VecDeque<u8>,
    pub seal: Option<Seal>,
}

pub fn set_nonblocking(file: impl AsFd) -> io::Result<()> {
    Ok(fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}

fn frame(message: &impl BorshSerialize, seal: Option<&mut Seal>) -> Vec<u8> {
    let mut body = borsh::to_vec(message).expect("a vector takes any bytes");
    if let Some(seal) = seal {
        seal.close(&mut body);
    }
    body.splice(..0, (body.len() as u32).to_le_bytes());
    body
}

impl Link {
    pub fn over(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let from = File::from(socket.into());
        set_nonblocking(&from)?;
        Ok(Self { from, to: None, inbox: Vec::new(), taken: 0, unsent: VecDeque::new(), seal: None })
    }

    pub fn over_pipes(from: OwnedFd, to: OwnedFd) -> io::Result<Self> {
        set_nonblocking(&to)?;
        Ok(Self { to: Some(to.into()), ..Self::over(from)? })
    }

    pub fn input(&self) -> BorrowedFd<'_> {
        self.from.as_fd()
    }

    pub fn output(&self) -> BorrowedFd<'_> {
        self.to.as_ref().unwrap_or(&self.from).as_fd()
    }

    /// Reads what has arrived. An error means that no more will, but there may be messages left to take.
    pub fn fill(&mut self) -> io::Result<()> {
        self.inbox.drain(..std::mem::take(&mut self.taken));
        if self.inbox.is_empty() {
            self.inbox.shrink_to(WINDOW as usize);
        }
        match (&self.from).take(GULP).read_to_end(&mut self.inbox) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            Ok(count) if count as u64 == GULP => Ok(()),
            Ok(_) => Err(ErrorKind::UnexpectedEof.into()),
            Err(error) => Err(error),
        }
    }

    /// The bytes that have been read and not taken.
    pub fn unread(&self) -> &[u8] {
        &self.inbox[self.taken..]
    }

    pub fn skip(&mut self, count: usize) {
        self.taken += count;
    }

    /// The next message, if all of it has arrived.
    pub fn take<M: BorshDeserialize>(&mut self) -> io::Result<Option<M>> {
        let Some((length, rest)) = self.inbox[self.taken..].split_first_chunk() else { return Ok(None) };
        let claimed = u32::from_le_bytes(*length) as usize;
        if claimed > LONGEST_MESSAGE {
            let text =
                format!("a message of {claimed} bytes is over the limit of {} MiB", LONGEST_MESSAGE >> 20);
            return Err(io::Error::new(ErrorKind::InvalidData, text));
        }
        let Some(body) = rest.get(..claimed) else { return Ok(None) };
        self.taken += length.len() + body.len();
        match &mut self.seal {
            Some(seal) => borsh::from_slice(&seal.open(body)?),
            None => borsh::from_slice(body),
        }
        .map(Some)
    }

    /// Waits for a message, as long as something arrives within each `patience`.
    pub fn wait_for<M: BorshDeserialize>(&mut self, patience: PollTimeout) -> io::Result<Option<M>> {
        let mut reading = Ok(());
        loop {
            if let Some(message) = self.take()? {
                return Ok(Some(message));
            }
            reading?;
            if wait(self.input(), PollFlags::POLLIN, patience)? == 0 {
                return Ok(None);
            }
            reading = self.fill();
        }
    }

    pub fn queue(&mut self, message: &impl BorshSerialize) {
        let frame = frame(message, self.seal.as_mut());
        self.queue_bytes(&frame);
    }

    pub fn queue_bytes(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    pub fn is_stalled(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Writes as much as there is room for.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.is_stalled() {
            match self.to.as_ref().unwrap_or(&self.from).write(self.unsent.as_slices().0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                written => self.unsent.drain(..written?),
            };
        }
        Ok(())
    }

    pub fn wait_until_flushed(&mut self) -> io::Result<()> {
        while self.flush().map(|()| self.is_stalled())? {
            wait(self.output(), PollFlags::POLLOUT, PollTimeout::NONE)?;
        }
        Ok(())
    }
}

fn wait(file: BorrowedFd, event: PollFlags, patience: PollTimeout) -> io::Result<i32> {
    loop {
        match poll(&mut [PollFd::new(file, event)], patience) {
            // A debugger has stopped and resumed the process.
            Err(nix::Error::EINTR) => {}
            ready => return Ok(ready?),
        }
    }
}

#[cfg(test)]
mod tests {
    use weft_fabrics::sim::garble;

    use super::*;
    use crate::message::{Down, Stream, Up};

    fn holding(bytes: Vec<u8>) -> Link {
        Link { inbox: bytes, ..Link::over(File::open("/dev/null").unwrap()).unwrap() }
    }

    #[test]
    fn damaged_messages_are_refused_or_read_without_a_panic() {
        let entries = || vec![("key".into(), "value".into()); 2];
        let frames = [
            frame(&Up::Output { rank: 3, stream: Stream::Out, bytes: b"text".into() }, None),
            frame(&Up::Fence { ranks: 2, announced: entries(), others: entries() }, None),
            frame(&Up::Ended { casualties: vec![1, 2], leftovers: 0 }, None),
            frame(&Down::Release(entries()), None),
        ];
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut bytes = random.choice(&frames).unwrap().clone();
            (0..random.u8(1..4)).for_each(|_| garble(&mut random, &mut bytes, usize::MAX));
            refused += usize::from(
                holding(bytes.clone()).take::<Up>().is_err() & holding(bytes).take::<Down>().is_err(),
            );
        }
        assert!(refused > 5000);
    }

    #[test]
    fn a_message_past_the_limit_is_refused_before_it_has_come() {
        let error = holding(u32::MAX.to_le_bytes().into()).take::<Up>().unwrap_err();
        assert!(error.to_string().contains("over the limit of 256 MiB"));
    }
}
