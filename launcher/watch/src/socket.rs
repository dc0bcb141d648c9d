//! The abstract sockets on which jobs and ranks answer their owner, and nobody else.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{
    self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, UnixCredentials, sockopt,
};
use nix::unistd::geteuid;

/// What a socket's name says of its listener.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    /// The `mpiexec` with this process id.
    Launcher(u32),
    /// A rank that only its `mpiexec` asks.
    Rank,
    /// A rank with no `mpiexec` to ask it, of the job so named.
    Stray { job: String, rank: u32 },
}

fn prefix() -> String {
    format!("weft-watch/{}/", geteuid().as_raw())
}

/// Returns the socket, which does not block, and its name. Nobody can guess that and take it first.
pub fn listen(listener: &Listener) -> io::Result<(UnixListener, String)> {
    let nonce = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    let role = match listener {
        Listener::Launcher(pid) => format!("launcher/{pid}"),
        Listener::Rank => "rank".into(),
        Listener::Stray { job, rank } => format!("stray/{job}/{rank}"),
    };
    let name = format!("{}{nonce:x}/{role}", prefix());
    let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    socket.set_nonblocking(true)?;
    Ok((socket, name))
}

/// The next caller that is this process's own user, or root. Others are hung up on.
pub fn accept(listener: &UnixListener) -> Option<UnixStream> {
    const MOST_STRANGERS: usize = 64;
    let is_owner =
        |caller: &UnixStream| peer(caller).is_ok_and(|it| [0, geteuid().as_raw()].contains(&it.uid()));
    listener.incoming().take(MOST_STRANGERS).map_while(Result::ok).find(is_owner)
}

/// Connects without waiting for the listener, which may be stopped.
pub fn connect(name: &str) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

pub fn peer(stream: &UnixStream) -> io::Result<UnixCredentials> {
    Ok(socket::getsockopt(stream, sockopt::PeerCredentials)?)
}

/// Sends this end's only message, which fits the socket's buffer.
pub fn send(stream: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    socket::send(stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT)?;
    stream.shutdown(std::net::Shutdown::Write)
}

/// Reads the other end's only message.
pub fn receive(mut stream: &UnixStream, patience: Duration) -> io::Result<Vec<u8>> {
    stream.set_read_timeout(Some(patience))?;
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

/// The sockets in this network namespace that bear this user's id, with their names.
pub fn list() -> io::Result<Vec<(Listener, String)>> {
    let (table, prefix) = (std::fs::read("/proc/net/unix")?, prefix());
    let entry = |row: &str| {
        let name = row.rsplit_once(" @")?.1;
        let listener = match Vec::from_iter(name.strip_prefix(&prefix)?.split('/'))[1..] {
            ["launcher", pid] => Listener::Launcher(pid.parse().ok()?),
            ["stray", job, rank] => Listener::Stray { job: job.into(), rank: rank.parse().ok()? },
            _ => return None,
        };
        Some((listener, name.to_owned()))
    };
    let mut found = Vec::from_iter(String::from_utf8_lossy(&table).lines().filter_map(entry));
    found.sort();
    found.dedup();
    Ok(found)
}
