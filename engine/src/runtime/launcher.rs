//! The rank's line to whatever started it.

use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use parking_lot::Mutex;
use weft_fabrics::fork::Private;
use weft_fabrics::{Directory, Fault};
use weft_pmi::Client;

/// With no client, the process is a job of one rank.
#[derive(Default)]
pub struct Launcher {
    client: Option<(Mutex<Client>, Private<RawFd>)>,
    pub rank: u32,
    pub size: u32,
}

impl Launcher {
    pub fn find() -> Result<Self, Fault> {
        let Some(client) = Client::from_env().map_err(fault)? else { return Ok(Self::absent(0, 1)) };
        admit_siblings(client.descriptor());
        let (rank, size, descriptor) = (client.rank(), client.size(), Private::new(client.descriptor()));
        Ok(Self { client: Some((Mutex::new(client), descriptor)), rank, size })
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
        // SAFETY: a null stream means all of them. What the program printed must arrive before the report.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        match self.client.as_ref().and_then(|(client, _)| client.try_lock_for(Duration::from_secs(1))) {
            Some(mut client) => tell(&mut client, status, message),
            None => eprintln!("weft: {message}"),
        }
        // SAFETY: ends the process without exit handlers, which might call MPI.
        unsafe { libc::_exit(if status != 0 && status % 256 == 0 { 1 } else { status }) }
    }
}

/// Under Yama, lets the launcher's other children use cross-memory attach on this process.
fn admit_siblings(launcher: RawFd) {
    // SAFETY: the client keeps the descriptor open.
    let launcher = unsafe { BorrowedFd::borrow_raw(launcher) };
    // Without Yama this fails and is not needed; with it, failure only costs speed.
    if let Ok(owner) = rustix::net::sockopt::socket_peercred(launcher) {
        _ = rustix::process::set_ptracer(rustix::process::PTracer::ProcessID(owner.pid));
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
}
