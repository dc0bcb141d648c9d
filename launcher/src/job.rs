//! What `mpiexec` has decided, in the form in which it travels to every host.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use borsh::{BorshDeserialize, BorshSerialize};
use nix::sys::stat::fstat;

use crate::hosts::Map;
use crate::options::Options;
use crate::placement::Pinning;
use crate::surroundings::Surroundings;
use crate::tree::Starter;

/// Pseudo-terminals are scarce, so a larger job prints into pipes.
const MOST_TERMINALS: u32 = 256;

/// An argument, a path or part of the environment: any bytes.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Word(pub OsString);

impl std::ops::Deref for Word {
    type Target = OsStr;

    fn deref(&self) -> &OsStr {
        &self.0
    }
}

impl AsRef<OsStr> for Word {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl Word {
    pub fn new(text: impl Into<OsString>) -> Self {
        Self(text.into())
    }
}

impl BorshSerialize for Word {
    fn serialize<W: Write>(&self, out: &mut W) -> io::Result<()> {
        self.as_encoded_bytes().serialize(out)
    }
}

impl BorshDeserialize for Word {
    fn deserialize_reader<R: Read>(from: &mut R) -> io::Result<Self> {
        Vec::deserialize_reader(from).map(|bytes| Self(OsString::from_vec(bytes)))
    }
}

pub type Variables = Vec<(Word, Word)>;

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Job {
    pub name: String,
    pub size: u32,
    pub universe_size: u32,
    pub host_count: u32,
    /// Which ranks share a host, as MPICH's library asks for it.
    pub process_mapping: Option<String>,
    pub programs: Vec<Program>,
    pub pinning: Pinning,
    /// The rank that reads standard input.
    pub reader: Option<u32>,
    /// Standard output and standard error go to one place, so a rank's two streams stay in order.
    pub one_stream: bool,
    /// The rows and columns of the pseudo-terminals, if ranks print to those so as to flush each line.
    pub terminal: Option<(u16, u16)>,
    pub dry_run: bool,
    /// Agents start no ranks, and take orders from `weft doctor`.
    pub examination: bool,
    /// Ranks wait in `MPI_Init` until a debugger has had its chance to attach.
    pub held: bool,
    /// What to say unless rank 0 tells of its profile.
    pub if_unprofiled: Option<String>,
    pub starter: Starter,
    /// Absent if no rank runs on another host.
    pub surroundings: Option<Surroundings>,
    /// Absent for the job of the command line.
    pub lineage: Option<Lineage>,
}

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Lineage {
    /// Spawned jobs are counted from 1.
    pub number: u32,
    pub parent_port: String,
}

#[derive(Debug, Default, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Program {
    pub ranks: u32,
    /// The program's name, then its arguments.
    pub words: Vec<Word>,
    pub variables: Variables,
    /// The only variables to inherit, if not all.
    pub inherited: Option<Vec<Word>>,
    pub directory: Option<Word>,
    /// Folders to search before the PATH.
    pub search: Option<Word>,
}

/// One host's part of a job.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Share {
    /// As the user or the batch system wrote it.
    pub host: String,
    /// In rising order.
    pub ranks: Vec<u32>,
}

impl Job {
    pub fn new(options: &Options, map: &Map) -> Result<Self> {
        let size = map.counts.iter().sum();
        let job_wide = &options.shared;
        let programs = options.programs.iter().zip(&map.counts).map(|(given, &ranks)| {
            let own = given.program.clone();
            Program {
                ranks,
                words: own.words,
                variables: [&job_wide.variables[..], &own.variables].concat(),
                inherited: own.inherited.or(job_wide.inherited.clone()),
                directory: own.directory.or(job_wide.directory.clone()),
                search: own.search.or(job_wide.search.clone()),
            }
        });
        let output = &options.output;
        let on_terminal = size <= MOST_TERMINALS && output.files[0].is_none() && io::stdout().is_terminal();
        Ok(Self {
            name: format!("weft_{}", std::process::id()),
            size,
            universe_size: options.universe_size.unwrap_or(map.slots).max(size),
            host_count: map.shares().count() as u32,
            process_mapping: map.process_mapping(),
            programs: programs.collect(),
            pinning: options.pinning.clone(),
            reader: options.reader(size)?,
            one_stream: is_one_stream(output)?,
            terminal: on_terminal.then(terminal_size),
            dry_run: options.dry_run,
            examination: false,
            held: crate::debugger::is_attached(),
            if_unprofiled: options
                .profile
                .as_ref()
                .filter(|_| !options.dry_run)
                .map(|files| files.unwritten()),
            starter: map.starter.clone(),
            surroundings: (!map.remote.is_empty()).then(Surroundings::capture).transpose()?,
            lineage: None,
        })
    }

    /// The place on the command line of the program that a rank runs.
    pub fn appnum(&self, rank: u32) -> usize {
        let mut end = 0;
        let found = self.programs.iter().position(|program| {
            end += program.ranks;
            rank < end
        });
        found.expect("the rank is in the job")
    }
}

/// Whether standard output and standard error go to one place.
pub fn is_one_stream(output: &crate::sinks::Wishes) -> Result<bool> {
    let identity = |status: libc::stat| (status.st_dev, status.st_ino);
    let same_place = match &output.files {
        [None, None] => identity(fstat(io::stdout())?) == identity(fstat(io::stderr())?),
        [out, errors] => out == errors,
    };
    Ok(same_place || output.merge)
}

fn terminal_size() -> (u16, u16) {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request fills a `winsize`, or fails and leaves the size unknown.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    (size.ws_row, size.ws_col)
}
