//! The socket over which PMI-1 and PMI-2 travel.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use crate::wire::{MAX_LINE, Message, TooLong};
use crate::{Error, environment};

/// How long a last answer is waited for, in milliseconds.
const FAREWELL: i32 = 2000;

pub struct Connection(BufReader<File>);

impl Connection {
    pub fn new(socket: OwnedFd) -> Self {
        Self(BufReader::with_capacity(2048, socket.into()))
    }

    /// Connects to `PMI_PORT`, and learns this process's rank and the job's size.
    pub fn dial() -> Result<(Self, u32, u32), Error> {
        let address = std::env::var("PMI_PORT").unwrap_or_default();
        let id = environment::number("PMI_ID")?;
        let socket = TcpStream::connect(&address).map_err(|cause| Error::Unreachable { address, cause })?;
        socket.set_nodelay(true)?;
        let mut connection = Self::new(socket.into());
        let request = Message::new("initack").with("pmiid", id);
        connection.ask(&request, "initack", |_| Some(()))?;
        let settings = [connection.receive()?, connection.receive()?, connection.receive()?];
        let find = |key| settings.iter().find_map(|setting| setting.number::<u32>(key));
        match (find("rank"), find("size")) {
            (Some(rank), Some(size)) if rank < size => Ok((connection, rank, size)),
            _ => Err(Error::Refused {
                request: request.to_string(),
                answer: settings.map(|setting| setting.to_string()).join(", "),
            }),
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.get_ref().as_raw_fd()
    }

    pub fn reader(&mut self) -> &mut impl Read {
        &mut self.0
    }

    /// One exchange of PMI-1.
    pub fn ask<T>(
        &mut self,
        request: &Message,
        expected: &str,
        read: impl FnOnce(&Message) -> Option<T>,
    ) -> Result<T, Error> {
        self.send(request)?;
        let answer = self.receive()?;
        (answer.command() == expected && answer.succeeded())
            .then(|| read(&answer))
            .flatten()
            .ok_or_else(|| Error::Refused { request: request.to_string(), answer: answer.to_string() })
    }

    pub fn send(&self, message: &Message) -> io::Result<()> {
        self.send_bytes(&message.encode())
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_LINE as u64).read_until(b'\n', &mut line)?;
        match line.strip_suffix(b"\n") {
            Some(text) => Ok(Message::decode(text)),
            None if line.len() == MAX_LINE => Err(io::Error::other(TooLong)),
            None => Err(closed()),
        }
    }

    pub fn send_bytes(&self, mut rest: &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            // SAFETY: `rest` is readable. The flag keeps SIGPIPE from a program that has not asked for it.
            let sent = unsafe {
                libc::send(self.descriptor(), rest.as_ptr().cast(), rest.len(), libc::MSG_NOSIGNAL)
            };
            match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
                Ok(sent) => rest = &rest[sent..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn receive_text(&mut self, len: usize) -> io::Result<String> {
        let mut bytes = Vec::new();
        match (&mut self.0).take(len as u64).read_to_end(&mut bytes)? == len {
            true => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            false => Err(closed()),
        }
    }

    /// Whether there is something to read after `finalize`, which some launchers never answer.
    pub fn has_farewell(&self) -> bool {
        let mut socket = libc::pollfd { fd: self.descriptor(), events: libc::POLLIN, revents: 0 };
        // SAFETY: one valid entry.
        unsafe { libc::poll(&mut socket, 1, FAREWELL) != 0 }
    }
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection")
}
