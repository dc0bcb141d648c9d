//! The rank's line to whatever started it.

use std::os::fd::{BorrowedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{AddressFamily, sockopt};
use rustix::process::PTracer;
use weft_fabrics::fork::Private;
use weft_fabrics::{Directory, Fault};
use weft_pmi::Client;

/// With no client, the process is a job of one rank.
#[derive(Default)]
pub struct Launcher {
    client: Option<(Mutex<Client>, Option<Private<RawFd>>)>,
    pub rank: u32,
    pub size: u32,
}

impl Launcher {
    pub fn find() -> Result<Arc<Self>, Fault> {
        let found = Client::from_env().inspect_err(|_| leave_unless_first_to_fail()).map_err(fault)?;
        let Some(mut client) = found else { return Ok(Arc::new(Self::absent(0, 1))) };
        admit_siblings(client.descriptor());
        let foreign = client.weft().is_none();
        let (rank, size, descriptor) = (client.rank(), client.size(), client.descriptor().map(Private::new));
        let launcher = Arc::new(Self { client: Some((Mutex::new(client), descriptor)), rank, size });
        if foreign {
            super::early_exit::watch(&launcher);
        }
        Ok(launcher)
    }

    /// The version of PMI in use, if there is a launcher.
    pub fn protocol(&self) -> Option<&'static str> {
        self.client.as_ref().map(|(client, _)| client.lock().protocol())
    }

    /// Whether the launcher still expects to hear from this rank.
    pub fn is_waiting(&self) -> bool {
        self.client
            .as_ref()
            .and_then(|(client, _)| client.try_lock())
            .is_some_and(|client| !client.is_finalized())
    }

    pub fn absent(rank: u32, size: u32) -> Self {
        Self { client: None, rank, size }
    }

    /// Makes a call to the launcher, if there is one.
    pub fn ask<T: Default>(
        &self,
        call: impl FnOnce(&mut Client) -> Result<T, weft_pmi::Error>,
    ) -> Result<T, Fault> {
        self.client.as_ref().map_or(Ok(T::default()), |(client, _)| call(&mut client.lock()).map_err(fault))
    }

    pub fn abort(&self, status: i32, message: &str) -> ! {
        self.end_job(status, message, Client::abort)
    }

    /// Ends the job for a broken path. If the peer has died, the launcher reports that instead.
    pub fn abort_for_fault(&self, message: &str) -> ! {
        self.end_job(1, message, Client::abort_for_lost_peer)
    }

    fn end_job(&self, status: i32, message: &str, tell: fn(&mut Client, i32, &str)) -> ! {
        let message = &weft_fabrics::with_limits(message);
        // SAFETY: a null stream means all of them. What the program printed must arrive before the report.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        match self.client.as_ref().and_then(|(client, _)| client.try_lock_for(Duration::from_secs(1))) {
            Some(mut client) => {
                let message =
                    if client.weft().is_some() { message.into() } else { with_profile_note(message) };
                tell(&mut client, status, &message)
            }
            None => eprintln!("weft: {}", with_profile_note(message)),
        }
        // SAFETY: ends the process without exit handlers, which might call MPI.
        unsafe { libc::_exit(if status != 0 && status % 256 == 0 { 1 } else { status }) }
    }
}

/// Weft's own launcher says this by itself.
fn with_profile_note(message: &str) -> String {
    weft_settings::PROFILE
        .get()
        .map_or(message.into(), |files| format!("{message}\nweft: {}", files.unwritten()))
}

/// With no launcher to collect their reports, the children of one parent let the first of them speak.
fn leave_unless_first_to_fail() {
    let name = format!("weft-unlaunched-{}", std::os::unix::process::parent_id());
    match SocketAddr::from_abstract_name(name).and_then(|name| UnixDatagram::bind_addr(&name)) {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            // A launcher that sees this exit may kill the speaker.
            std::thread::sleep(Duration::from_secs(2));
            // SAFETY: ends the process without exit handlers, which might call MPI.
            unsafe { libc::_exit(1) }
        }
        claim => {
            std::thread::sleep(Duration::from_millis(500));
            drop(claim);
        }
    }
}

/// Under Yama, lets the launcher's other children use cross-memory attach on this process.
fn admit_siblings(socket: Option<RawFd>) {
    // SAFETY: the client keeps the descriptor open.
    let socket = socket.map(|socket| unsafe { BorrowedFd::borrow_raw(socket) });
    let local = socket.filter(|socket| sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX));
    let owner = local.and_then(|socket| sockopt::socket_peercred(socket).ok()).map(|owner| owner.pid);
    // Without Yama this fails and is not needed; with it, failure only costs speed.
    if let Some(launcher) = owner.or_else(rustix::process::getppid) {
        _ = rustix::process::set_ptracer(PTracer::ProcessID(launcher));
    }
}

fn fault(error: weft_pmi::Error) -> Fault {
    Fault::Broken(error.to_string())
}

impl Directory for Launcher {
    fn put(&self, key: &str, value: &[u8]) -> Result<(), Fault> {
        self.ask(|client| client.put(key, value))
    }

    fn fence(&self) -> Result<(), Fault> {
        self.ask(Client::fence)
    }

    fn get(&self, key: &str) -> Result<Vec<u8>, Fault> {
        self.ask(|client| client.get(key))
    }

    fn warn(&self, topic: &str, text: &str) {
        let line = format!("weft: {text}");
        match &self.client {
            Some((client, _)) => client.lock().warn(topic, &line),
            None => eprintln!("{line}"),
        }
    }
}
