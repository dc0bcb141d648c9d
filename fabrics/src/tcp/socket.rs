//! Makes and tunes sockets, none of which blocks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::address::Route;
use crate::fork::Private;

pub type Socket = Private<OwnedFd>;

/// The segment that every IP network must pass.
pub const SMALL_SEGMENT: u32 = 536;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Loopback has no congestion, and an algorithm that paces its packets, such as BBR, only slows it.
/// Every kernel has this one and lets any user choose it.
const LOOPBACK_CONGESTION: &str = "reno";

/// On loopback the sender's core runs both ends of the protocol, unless the window holds it back: then the
/// reader's core sends what it makes room for. A real network needs the window that the kernel tunes.
const LOOPBACK_RECEIVE_BUFFER: usize = 256 << 10;

pub struct Listener {
    pub socket: Socket,
    pub port: u16,
    site_congestion: Option<String>,
}

impl Listener {
    /// Listens on every address of the host, at any port that `WEFT_PORTS` allows.
    pub fn open() -> io::Result<Self> {
        let Some(ports) = weft_settings::PORTS.get() else { return Ok(Self::at(0)?) };
        // Starting anywhere keeps a node's ranks from all trying the same ports.
        let (low, high, first) = (*ports.start(), *ports.end(), fastrand::u16(ports));
        let mut listeners = (first..=high).chain(low..first).map(Self::at);
        let free = listeners.find(|listener| !matches!(listener, Err(Errno::ADDRINUSE | Errno::ACCESS)));
        Ok(free.ok_or_else(|| {
            io::Error::other(format!("no port is free in WEFT_PORTS={low}-{high}; each rank needs one"))
        })??)
    }

    fn at(port: u16) -> Result<Self, Errno> {
        let (socket, any) = match new(AddressFamily::INET6) {
            Ok(socket) => {
                sockopt::set_ipv6_v6only(&socket, false)?;
                (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED))
            }
            Err(Errno::AFNOSUPPORT) => (new(AddressFamily::INET)?, Ipv4Addr::UNSPECIFIED.into()),
            Err(error) => return Err(error),
        };
        // The last job's closed connections must not keep a narrow range of ports busy.
        sockopt::set_socket_reuseaddr(&socket, port != 0)?;
        net::bind(&socket, &SocketAddr::new(any, port))?;
        // Pacing, once begun, outlives a change of algorithm, so connections start without it.
        let site_congestion = sockopt::tcp_congestion(&socket).ok();
        _ = sockopt::set_tcp_congestion(&socket, LOOPBACK_CONGESTION);
        net::listen(&socket, i32::MAX)?;
        let port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
        Ok(Self { socket, port, site_congestion })
    }

    pub fn accept(&self) -> Result<Socket, Errno> {
        let socket = Private::new(net::accept_with(&self.socket, FLAGS)?);
        if let (false, Some(name)) =
            (far_end(&socket).is_some_and(|ip| ip.is_loopback()), &self.site_congestion)
        {
            _ = sockopt::set_tcp_congestion(&socket, name);
        }
        Ok(socket)
    }
}

/// Starts to connect. The socket becomes writable when the outcome is known, within `timeout`.
pub fn dial(Route { address, narrow }: Route, timeout: Duration) -> Result<Socket, Errno> {
    let socket = new(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
    if address.ip().is_loopback() {
        _ = sockopt::set_tcp_congestion(&socket, LOOPBACK_CONGESTION);
    }
    if narrow {
        let (size, len) = (SMALL_SEGMENT, size_of_val(&SMALL_SEGMENT) as libc::socklen_t);
        // SAFETY: the option takes an integer. Should it fail, the connection stalls again and is reported.
        unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_MAXSEG,
                (&raw const size).cast(),
                len,
            )
        };
    }
    sockopt::set_tcp_user_timeout(&socket, timeout.as_millis().clamp(1, i32::MAX as u128) as u32)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error),
    }
}

/// Readies a proved connection. A stopped peer with a full buffer would run into the time limit of the dial.
pub fn settle(socket: &Socket) -> Result<(), Errno> {
    if far_end(socket).is_some_and(|ip| ip.is_loopback()) {
        sockopt::set_socket_recv_buffer_size(socket, LOOPBACK_RECEIVE_BUFFER)?;
    }
    sockopt::set_tcp_user_timeout(socket, 0)
}

/// Makes closing reset the connection, so that the kernel does not go on resending.
pub fn abandon(socket: &Socket) {
    _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}

pub fn far_end(socket: &Socket) -> Option<IpAddr> {
    Some(SocketAddr::try_from(net::getpeername(socket).ok()??).ok()?.ip().to_canonical())
}

/// Words for a failure, with the fix where there is one.
pub fn explain(error: Errno) -> String {
    match error {
        Errno::MFILE => "too many open files; raise the limit with `ulimit -n`".into(),
        Errno::TIMEDOUT => {
            "no answer; the host is cut off, or a firewall drops the port (see WEFT_PORTS)".into()
        }
        Errno::CONNREFUSED => {
            "refused; the rank has ended, or a firewall rejects the port (see WEFT_PORTS)".into()
        }
        _ => error.to_string(),
    }
}

/// A socket with the options that accepted ones inherit.
fn new(family: AddressFamily) -> Result<Socket, Errno> {
    let socket = Private::new(net::socket_with(family, SocketType::STREAM, FLAGS, None)?);
    sockopt::set_tcp_nodelay(&socket, true)?;
    // The peer's kernel answers these probes, so they find a dead host and never a slow rank.
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(30))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(5))?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    Ok(socket)
}
