//! The port at which agents dial in, when the batch system that starts them offers no stream to each.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, sockopt};

use super::seal::{self, Challenge, Seal, Secret};
use crate::link::Link;
use crate::machine;
use crate::message::{Down, GREETING, Up};

/// More than an agent ever says before it is let in.
const LONGEST_HELLO: usize = 1024;
const LISTENER: u64 = 0;

pub struct Door {
    listener: TcpListener,
    secret: Secret,
    readable: Epoll,
    /// Those who have yet to prove themselves, oldest first.
    guests: BTreeMap<u64, (Link, Challenge)>,
    most_guests: usize,
    arrivals: u64,
}

/// An agent of this job.
pub struct Caller {
    pub link: Link,
    pub host: String,
    pub greeting: String,
}

fn listen(address: SocketAddr) -> nix::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::Inet6 } else { AddressFamily::Inet };
    let listener =
        socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
    socket::setsockopt(&listener, sockopt::ReuseAddr, &true)?;
    if address.is_ipv6() {
        socket::setsockopt(&listener, sockopt::Ipv6V6Only, &false)?;
    }
    socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener.into())
}

impl Door {
    pub fn open(secret: Secret, hosts: usize) -> Result<Self> {
        let ports = weft_settings::PORTS.get().unwrap_or(0..=0);
        let both = machine::addresses().iter().any(IpAddr::is_ipv6);
        let any: IpAddr = if both { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let tries = ports.clone().map(|port| listen((any, port).into()));
        let listener = tries.into_iter().find(|tried| !matches!(tried, Err(nix::Error::EADDRINUSE)));
        let (low, high) = ports.into_inner();
        let listener =
            listener.with_context(|| format!("every port of WEFT_PORTS={low}-{high} is in use"))?;
        let listener = listener.context("cannot listen for the other hosts")?;
        let readable = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        readable.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        let most_guests = 2 * hosts + 256;
        Ok(Self { listener, secret, readable, guests: BTreeMap::new(), most_guests, arrivals: 0 })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }

    pub fn attend(&mut self) -> io::Result<Vec<Caller>> {
        let mut events = [EpollEvent::empty(); 64];
        let count = self.readable.wait(&mut events, EpollTimeout::ZERO)?;
        let mut callers = Vec::new();
        for key in events[..count].iter().map(EpollEvent::data) {
            if key == LISTENER {
                // A guest who has left already is no concern of the job's.
                _ = self.receive();
            } else if let Some((mut link, challenge)) = self.guests.remove(&key) {
                match self.hear(&mut link, &challenge) {
                    Ok(None) => _ = self.guests.insert(key, (link, challenge)),
                    Ok(Some(Up::Hello { greeting, host })) => {
                        self.readable.delete(link.input())?;
                        callers.push(Caller { link, host, greeting });
                    }
                    _ => {}
                }
            }
        }
        Ok(callers)
    }

    fn receive(&mut self) -> io::Result<()> {
        if self.guests.len() >= self.most_guests {
            self.guests.pop_first();
        }
        let (mut stream, challenge) = (self.listener.accept()?.0, seal::random()?);
        stream.set_nodelay(true)?;
        stream.write_all(&challenge)?;
        self.arrivals += 1;
        self.readable.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, self.arrivals))?;
        self.guests.insert(self.arrivals, (Link::over(stream)?, challenge));
        Ok(())
    }

    fn hear(&self, link: &mut Link, ours: &Challenge) -> io::Result<Option<Up>> {
        link.fill()?;
        if link.unread().len() > LONGEST_HELLO {
            return Err(ErrorKind::InvalidData.into());
        }
        if link.seal.is_none() {
            let Some(&theirs) = link.unread().first_chunk() else { return Ok(None) };
            link.seal = Some(Seal::new(&self.secret, false, ours, &theirs));
            link.skip(theirs.len());
        }
        link.take()
    }
}

/// Tries all of the root's addresses at once, and keeps the one over which the job's first message comes.
pub fn dial(
    addresses: &[IpAddr],
    port: u16,
    secret: Secret,
    host: &str,
    patience: Duration,
) -> Result<(Link, Down)> {
    let (sender, outcomes) = mpsc::channel();
    for &address in addresses {
        let (sender, host) = (sender.clone(), host.to_owned());
        std::thread::Builder::new().spawn(move || {
            sender.send((address, call((address, port).into(), &secret, host, patience))).is_ok()
        })?;
    }
    drop(sender);
    let mut failures = Vec::new();
    for (address, outcome) in outcomes {
        match outcome {
            Ok(answered) => return Ok(answered),
            Err(error) if !address.is_loopback() => failures.push(format!("{address}: {error}")),
            Err(_) => {}
        }
    }
    bail!("cannot reach mpiexec at port {port} ({})", failures.join("; "))
}

fn call(address: SocketAddr, secret: &Secret, host: String, patience: Duration) -> io::Result<(Link, Down)> {
    let mut stream = TcpStream::connect_timeout(&address, patience)?;
    let (ours, mut theirs) = (seal::random()?, Challenge::default());
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(&ours)?;
    stream.read_exact(&mut theirs)?;
    let mut link = Link::over(stream)?;
    link.seal = Some(Seal::new(secret, true, &ours, &theirs));
    link.queue(&Up::Hello { greeting: GREETING.into(), host });
    link.wait_until_flushed()?;
    let first = link.wait_for(patience.try_into().unwrap_or(PollTimeout::MAX))?;
    Ok((link, first.ok_or_else(|| io::Error::other("small packets pass, but large ones do not"))?))
}
