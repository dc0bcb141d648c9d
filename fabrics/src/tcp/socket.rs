//! Makes and tunes sockets, none of which blocks.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Loopback has no congestion, and an algorithm that paces its packets, such as BBR, only slows it.
/// Every kernel has this one and lets any user choose it.
const LOOPBACK_CONGESTION: &str = "reno";

pub struct Listener {
    pub socket: OwnedFd,
    pub port: u16,
    site_congestion: Option<String>,
}

impl Listener {
    /// Listens on every address of the host.
    pub fn open() -> io::Result<Self> {
        let socket = match new(AddressFamily::INET6) {
            Ok(socket) => {
                sockopt::set_ipv6_v6only(&socket, false)?;
                net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)))?;
                socket
            }
            Err(Errno::AFNOSUPPORT) => {
                let socket = new(AddressFamily::INET)?;
                net::bind(&socket, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)))?;
                socket
            }
            Err(error) => return Err(error.into()),
        };
        // Pacing, once begun, outlives a change of algorithm, so connections start without it.
        let site_congestion = sockopt::tcp_congestion(&socket).ok();
        _ = sockopt::set_tcp_congestion(&socket, LOOPBACK_CONGESTION);
        net::listen(&socket, i32::MAX)?;
        let port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
        Ok(Self { socket, port, site_congestion })
    }

    pub fn accept(&self) -> Result<OwnedFd, Errno> {
        let (socket, from) = net::acceptfrom_with(&self.socket, FLAGS)?;
        let local = from.and_then(|from| SocketAddr::try_from(from).ok()).is_some_and(is_loopback);
        if let (false, Some(name)) = (local, &self.site_congestion) {
            _ = sockopt::set_tcp_congestion(&socket, name);
        }
        Ok(socket)
    }
}

/// Starts to connect. The socket becomes writable when the outcome is known.
pub fn dial(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = new(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
    if is_loopback(address) {
        _ = sockopt::set_tcp_congestion(&socket, LOOPBACK_CONGESTION);
    }
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

/// Words for a failure, with the fix where there is one.
pub fn explain(error: Errno) -> String {
    match error {
        Errno::MFILE => "too many open files; raise the limit with `ulimit -n`".into(),
        _ => error.to_string(),
    }
}

/// A socket with the options that accepted ones inherit.
fn new(family: AddressFamily) -> Result<OwnedFd, Errno> {
    let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    // The peer's kernel answers these probes, so they find a dead host and never a slow rank.
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(15))?;
    Ok(socket)
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
