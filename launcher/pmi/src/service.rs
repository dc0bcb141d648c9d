//! Requests that only Weft's launcher serves. A rank with another launcher, or none, starts one to attend it.

use std::ffi::{CStr, OsStr};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{self, Child};

use borsh::{BorshDeserialize, BorshSerialize};

use crate::connection::Connection;

/// The argument that makes `mpiexec` serve the requests on its standard input.
pub const ATTEND: &str = "--attend";

/// The most bytes in a request.
pub const LONGEST_REQUEST: usize = 16 << 20;

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub enum Request {
    /// Answered once the new job is joining the port `parent`, or has ended without that.
    Spawn {
        commands: Vec<Command>,
        parent: String,
    },
    /// From a spawned job whose ranks have all started MPI.
    Joining,
    Publish {
        service: Vec<u8>,
        port: Vec<u8>,
    },
    Unpublish {
        service: Vec<u8>,
        port: Vec<u8>,
    },
    LookUp {
        service: Vec<u8>,
    },
    /// To an attendant, which answers when all its jobs have ended, and then exits.
    Leave,
}

/// A port for a look-up, or else nothing. A failure says why, in the user's terms.
pub type Answer = Result<Vec<u8>, String>;

/// One program of a job to spawn.
#[derive(Debug, Clone, Default, BorshSerialize, BorshDeserialize)]
pub struct Command {
    /// The program's name, then its arguments.
    pub words: Vec<Vec<u8>>,
    pub ranks: u32,
    /// Where the spawning process works.
    pub directory: Vec<u8>,
    /// Info keys and their values.
    pub hints: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Request {
    pub(crate) fn encode(&self) -> Result<Vec<u8>, String> {
        let bytes = borsh::to_vec(self).expect("a vector takes any bytes");
        let too_long = || format!("the arguments are longer than {} MiB", LONGEST_REQUEST >> 20);
        (bytes.len() <= LONGEST_REQUEST).then_some(bytes).ok_or_else(too_long)
    }
}

/// An `mpiexec` with no job of its own. It ends the jobs that it has started if this process dies.
pub struct Attendant {
    process: Child,
    connection: Connection,
}

impl Attendant {
    pub fn start() -> Result<Self, String> {
        let missing =
            "this call needs Weft's mpiexec, which is neither beside Weft's library nor in the PATH";
        let program = find_mpiexec().ok_or(missing)?;
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = process::Command::new(&program);
            // The setting is about this process's launcher, and its children have another.
            command.arg(ATTEND).stdin(OwnedFd::from(theirs)).env_remove("WEFT_PMI");
            io::Result::Ok(Self { process: command.spawn()?, connection: Connection::new(ours.into()) })
        };
        start().map_err(|error| format!("cannot run {}: {error}", program.display()))
    }

    pub fn serve(&mut self, request: &Request) -> Answer {
        let bytes = request.encode()?;
        let mut ask = || {
            self.connection.send_bytes(&[&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat())?;
            let len = u32::deserialize_reader(self.connection.reader())?;
            Answer::deserialize_reader(&mut self.connection.reader().take(len.into()))
        };
        ask().map_err(|error| format!("lost the mpiexec that this process started: {error}"))?
    }

    /// Waits for its jobs to end.
    pub fn dismiss(mut self) -> Result<(), String> {
        let answer = self.serve(&Request::Leave);
        // The program may have collected it already.
        _ = self.process.wait();
        answer.map(drop)
    }
}

/// Other MPIs have an `mpiexec` too, so the one to use is the one beside a `weft`.
fn find_mpiexec() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let installed = own_file().and_then(|library| Some(library.ancestors().nth(2)?.join("bin")));
    let mut folders = installed.into_iter().chain(std::env::split_paths(&path));
    folders.find(|folder| folder.join("weft").is_file()).map(|folder| folder.join("mpiexec"))
}

/// The library or program that holds this code.
fn own_file() -> Option<PathBuf> {
    // SAFETY: the structure is plain pointers, and the name that the call gives lasts while this code does.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(own_file as *const _, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}
