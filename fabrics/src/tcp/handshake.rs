//! The four greetings that turn a socket into a connection between two ranks of one job.
//!
//! The caller says hello, the callee challenges, the caller answers and the callee welcomes it. Each
//! side echoes the other's nonce under the job's secret.

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, sockopt};

use super::socket::Socket;
use crate::greeting::{self, Greeting, Name, Nonce};
use crate::{Job, Rank};

const HELLO: [u8; 4] = *b"tcp1";
const CHALLENGE: [u8; 4] = *b"tcp2";
const ANSWER: [u8; 4] = *b"tcp3";
const WELCOME: [u8; 4] = *b"tcp4";

/// What a handshake waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Connection,
    Hello,
    Challenge,
    Answer,
    Welcome,
}

pub enum Failure {
    /// The other end may be the right one, with no room or with a call of its own under way.
    HungUp,
    Stranger,
    Socket(Errno),
}

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        if matches!(error, Errno::CONNRESET | Errno::PIPE) { Self::HungUp } else { Self::Socket(error) }
    }
}

pub struct Handshake {
    pub socket: Socket,
    pub stage: Stage,
    /// Unknown to a callee until the hello.
    pub peer: Option<Name>,
    pub their_nonce: Nonce,
    /// The caller has seen the last connection stall, and so knows better which route to take.
    pub insists: bool,
    nonce: Nonce,
    heard: [u8; Greeting::LEN],
    heard_len: usize,
}

impl Handshake {
    /// A caller knows its `peer`.
    pub fn new(socket: Socket, peer: Option<Name>, insists: bool) -> Self {
        let stage = if peer.is_some() { Stage::Connection } else { Stage::Hello };
        let (their_nonce, heard) = (Nonce::default(), [0; Greeting::LEN]);
        Self { socket, stage, peer, their_nonce, insists, nonce: greeting::nonce(), heard, heard_len: 0 }
    }

    /// Call when the socket is ready. Names the peer if what this stage waits for has come.
    pub fn listen(&mut self, job: &Job) -> Result<Option<Name>, Failure> {
        let (step, echo) = match self.stage {
            Stage::Connection => return Ok(sockopt::socket_error(&self.socket)?.map(|()| self.peer)?),
            Stage::Hello => (HELLO, Nonce::default()),
            Stage::Challenge => (CHALLENGE, self.nonce),
            Stage::Answer => (ANSWER, self.nonce),
            Stage::Welcome => (WELCOME, self.nonce),
        };
        match net::recv(&self.socket, &mut self.heard[self.heard_len..], RecvFlags::empty()) {
            Ok((0, _)) => return Err(Failure::HungUp),
            Ok((len, _)) => self.heard_len += len,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if self.heard_len < Greeting::LEN {
            return Ok(None);
        }
        self.heard_len = 0;
        let greeting = Greeting::verified(job, &self.heard)
            .filter(|greeting| (greeting.step, greeting.echo) == (step, echo))
            .filter(|greeting| self.peer.is_none_or(|peer| peer.rank == greeting.from.rank))
            .ok_or(Failure::Stranger)?;
        (self.peer, self.their_nonce) = (Some(greeting.from), greeting.nonce);
        self.insists |= greeting.terms[0] != 0;
        Ok(self.peer)
    }

    /// Replies to what was just heard. Says whether the handshake is over.
    pub fn reply(&mut self, job: &Job, peer: Rank) -> Result<bool, Failure> {
        let (step, next) = match self.stage {
            Stage::Connection => (HELLO, Some(Stage::Challenge)),
            Stage::Hello => (CHALLENGE, Some(Stage::Answer)),
            Stage::Challenge => (ANSWER, Some(Stage::Welcome)),
            Stage::Answer => (WELCOME, None),
            Stage::Welcome => return Ok(true),
        };
        let mut greeting = Greeting::new(job, step, peer, self.nonce, self.their_nonce);
        greeting.terms[0] = self.insists.into();
        let bytes = greeting.signed(job);
        // An empty socket takes this much whole, unless the kernel is out of memory.
        if net::send(&self.socket, &bytes, SendFlags::NOSIGNAL)? < bytes.len() {
            return Err(Failure::HungUp);
        }
        self.stage = next.unwrap_or(self.stage);
        Ok(next.is_none())
    }
}
