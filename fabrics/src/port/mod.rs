//! How processes of different jobs first find each other: one opens a port, and another calls it.
//!
//! A port's name holds its addresses and a random key. Both ends prove that they know the key, and derive
//! from it a secret that never travels. The port's own thread answers, so that a caller learns at once
//! whether it has the right address, even while the program does not accept.

mod line;
mod name;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{RecvFlags, Shutdown};

pub use self::line::Line;
pub use self::name::LONGEST_NAME;
use self::name::{Key, Name};
use crate::Secret;
use crate::fork::{Private, spawn_deaf};
use crate::greeting::{Nonce, nonce};
use crate::tcp::address::{Home, Route};
use crate::tcp::socket::{self, Listener};

/// A port's first words, before its nonce.
const BANNER: &[u8; 16] = b"weft port 1\n\0\0\0\0";
/// The most callers that have yet to prove themselves. Another displaces the oldest.
const MOST_STRANGERS: usize = 128;
/// How long one of a port's addresses has to answer before the next is tried. Each round allows more.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
/// Sent by a port whose program accepts, and repeated by a caller that still waits.
const GO: &[u8; 1] = b"!";

#[derive(Default)]
struct Queue {
    callers: VecDeque<Line>,
    closed: bool,
}

struct Shared {
    listener: Listener,
    key: Key,
    queue: Mutex<Queue>,
    changed: Condvar,
}

pub struct Port {
    name: String,
    shared: Arc<Shared>,
    doorman: Option<JoinHandle<()>>,
}

impl Port {
    pub fn open() -> io::Result<Self> {
        let (listener, key) = (Listener::open()?, nonce());
        let name = Name { key, entries: Home::find()?.entries(listener.port) }.to_string();
        let shared = Arc::new(Shared { listener, key, queue: Mutex::default(), changed: Condvar::new() });
        let door = shared.clone();
        Ok(Self { name, shared, doorman: Some(spawn_deaf("weft-port", move || door.answer_calls())?) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for a caller, who is the second end of the line.
    pub fn accept(&self, patience: Option<Duration>) -> io::Result<Line> {
        let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
        loop {
            let left = deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
            let is_quiet = |queue: &mut Queue| queue.callers.is_empty() && !queue.closed;
            let waited = self.shared.changed.wait_timeout_while(self.shared.queue(), left, is_quiet);
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            let why = if queue.closed { "the port was closed" } else { "no one called in time" };
            let line = queue.callers.pop_front().ok_or_else(|| io::Error::other(why))?;
            drop(queue);
            // A caller may have given up, or died, while it waited.
            if line.write(GO).and_then(|()| line.read::<1>(None)).is_ok() {
                return Ok(line);
            }
        }
    }

    /// Turns away all callers, and ends any wait in [`Port::accept`].
    pub fn close(&self) {
        *self.shared.queue() = Queue { callers: VecDeque::new(), closed: true };
        self.shared.changed.notify_all();
        _ = rustix::net::shutdown(&self.shared.listener.socket, Shutdown::Both);
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.close();
        _ = self.doorman.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer_calls(&self) {
        let mut strangers = VecDeque::<(Line, Nonce)>::new();
        while !self.queue().closed {
            let sockets =
                strangers.iter().map(|(line, _)| line.as_fd()).chain([self.listener.socket.as_fd()]);
            let mut watched = Vec::from_iter(sockets.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
            _ = rustix::event::poll(&mut watched, None);
            let ready = Vec::from_iter(watched.iter().map(|it| !it.revents().is_empty()));
            for place in (0..strangers.len()).rev().filter(|&place| ready[place]) {
                if let Some((line, ours)) = strangers.remove(place) {
                    // A stranger is owed no explanation.
                    _ = self.admit(line, ours);
                }
            }
            match self.listener.accept() {
                Ok(socket) => {
                    let (line, ours) = (Line::new(socket, true), nonce());
                    strangers.drain(..usize::from(strangers.len() == MOST_STRANGERS));
                    let greeted =
                        line.write(&[*BANNER, ours].concat()).and_then(|()| line.expect(size_of::<Call>()));
                    strangers.extend(greeted.ok().map(|()| (line, ours)));
                }
                Err(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE) => {
                    std::thread::sleep(FIRST_PATIENCE)
                }
                Err(_) => {}
            }
        }
    }

    fn admit(&self, mut line: Line, ours: Nonce) -> io::Result<()> {
        let mut call: Call = [0; _];
        let (len, _) = rustix::net::recv(&line, &mut call, RecvFlags::DONTWAIT)?;
        let (theirs, proof) = call.split_first_chunk().expect("a call starts with a nonce");
        let [called, answered, secret] = proofs(&self.key, &ours, theirs);
        if len == call.len() && called == *proof {
            line.expect(1)?;
            line.write(answered.as_bytes())?;
            line.secret = secret.into();
            let mut queue = self.queue();
            if !queue.closed {
                queue.callers.push_back(line);
                self.changed.notify_one();
            }
        }
        Ok(())
    }
}

/// A caller's nonce and its proof.
type Call = [u8; size_of::<Nonce>() + size_of::<Secret>()];

/// The caller's proof, the port's, and their secret.
fn proofs(key: &Key, port: &Nonce, caller: &Nonce) -> [blake3::Hash; 3] {
    ["call", "answer", "secret"]
        .map(|step| blake3::derive_key(step, [*key, *port, *caller].as_flattened()).into())
}

/// Calls the port that has this name, and waits up to `patience` for its program to accept.
pub fn call(name: &str, patience: Duration) -> io::Result<Line> {
    let name: Name =
        name.parse().map_err(|()| io::Error::other("that is not a name that MPI_Open_port gave"))?;
    let line = reach(&name)?;
    line.read::<1>(Instant::now().checked_add(patience)).map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut => {
            io::Error::other(format!("the port is open, but nothing accepted within {patience:?}"))
        }
        _ => io::Error::other("the port was closed, or its process ended, before it accepted"),
    })?;
    line.write(GO).map(|()| line)
}

fn reach(name: &Name) -> io::Result<Line> {
    let mut silent = Home::find()?.candidates(&name.entries);
    let (mut troubles, mut patience) = (Vec::new(), FIRST_PATIENCE);
    let deadline = Instant::now() + weft_settings::HOST_TIMEOUT.get();
    while !silent.is_empty() && Instant::now() < deadline {
        for address in std::mem::take(&mut silent) {
            match greet(Route { address, narrow: false }, &name.key, patience) {
                Ok(line) => return Ok(line),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => silent.push(address),
                Err(error) => troubles.push(format!("{address}: {error}")),
            }
        }
        patience = (patience * 4).min(deadline.saturating_duration_since(Instant::now()));
    }
    troubles.extend(silent.iter().map(|address| format!("{address}: no answer")));
    Err(io::Error::other(match troubles.join("; ") {
        none if none.is_empty() => "the port's host has no address that leads to it from here".into(),
        why => format!("the port is closed, its process has ended, or a firewall is in the way ({why})"),
    }))
}

fn greet(route: Route, key: &Key, patience: Duration) -> io::Result<Line> {
    let (mut line, deadline) =
        (Line::new(socket::dial(route, patience)?, false), Some(Instant::now() + patience));
    let other = || io::Error::other("something else listens there");
    let greeting = line.read::<32>(deadline)?;
    let ([banner, theirs], ours) = (bytemuck::cast::<_, [Nonce; 2]>(greeting), nonce());
    if banner != *BANNER {
        return Err(other());
    }
    let [called, answered, secret] = proofs(key, &theirs, &ours);
    line.write(&[&ours[..], called.as_bytes()].concat())?;
    let answer = line
        .read::<32>(deadline)
        .map_err(|it| if it.kind() == io::ErrorKind::TimedOut { it } else { other() })?;
    line.secret = secret.into();
    rustix::net::sockopt::set_tcp_user_timeout(&line, 0)?;
    if answered == answer { Ok(line) } else { Err(other()) }
}

/// Makes a line of a connected socket that the program has. The socket is left as it was.
pub fn join(socket: OwnedFd) -> io::Result<Line> {
    let (mut line, ours) = (Line::new(Private::new(socket), false), nonce());
    line.write(&[*BANNER, ours].concat())?;
    let [banner, theirs] = bytemuck::cast::<_, [Nonce; 2]>(line.read::<32>(None)?);
    if banner != *BANNER || theirs == ours {
        return Err(io::Error::other("its other end is not in Weft's MPI_Comm_join"));
    }
    line.is_first = ours < theirs;
    line.secret = blake3::derive_key("join", [ours.min(theirs), ours.max(theirs)].as_flattened());
    Ok(line)
}
