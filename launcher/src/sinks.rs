//! Where the ranks' output goes: `mpiexec`'s own streams, or files.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::hosts::Map;
use crate::message::Stream;
use crate::output::{Label, Lines};

#[derive(Debug, Default, PartialEq)]
pub struct Wishes {
    /// A pattern for the start of each line.
    pub prefix: String,
    /// Patterns for the names of the files that take standard output and standard error.
    pub files: [Option<OsString>; 2],
    /// Standard error goes where standard output does.
    pub merge: bool,
}

impl Wishes {
    /// Lays files out as Open MPI does.
    pub fn use_folder(&mut self, folder: &OsStr) {
        self.files =
            ["stdout", "stderr"].map(|name| Some(Path::new(folder).join("1/rank.%r").join(name).into()));
    }
}

/// What a pattern can name.
pub struct Roll {
    hosts: Vec<String>,
    host_of_rank: Vec<usize>,
    start: Instant,
}

impl Roll {
    pub fn new(map: &Map) -> Self {
        let hosts = map.shares().map(|share| share.host.clone()).collect();
        Self { hosts, host_of_rank: map.hosts_of_ranks(), start: Instant::now() }
    }

    pub fn host(&self, rank: u32) -> &str {
        &self.hosts[self.host_of_rank[rank as usize]]
    }

    fn fill(&self, mut pattern: &[u8], rank: u32) -> Vec<u8> {
        let mut text = Vec::new();
        while let [first, rest @ ..] = pattern {
            let value = match rest.first().filter(|_| *first == b'%') {
                Some(b'r') => Some(rank.to_string()),
                Some(b'h') => Some(self.host(rank).into()),
                Some(b'p') => Some(self.host_of_rank[rank as usize].to_string()),
                Some(b'g') => Some("0".into()),
                Some(b't') => Some(format!("{:.6}", self.start.elapsed().as_secs_f64())),
                Some(b'%') => Some("%".into()),
                _ => None,
            };
            text.extend(value.as_ref().map_or(&[*first][..], String::as_bytes));
            pattern = &rest[value.is_some().into()..];
        }
        text
    }
}

pub struct Sinks {
    /// Standard output, standard error, then the files.
    lines: Vec<Lines<Destination>>,
    /// For each stream, where each rank's goes; empty if all go to the stream of that name.
    routes: [Vec<usize>; 2],
    /// Where `mpiexec`'s own words go.
    own: usize,
}

impl Sinks {
    pub fn open(wishes: &Wishes, roll: &Rc<Roll>, one_stream: bool) -> Result<Self> {
        let label = (!wishes.prefix.is_empty()).then(|| {
            let (roll, prefix) = (roll.clone(), wishes.prefix.clone());
            Rc::new(move |rank| roll.fill(prefix.as_bytes(), rank)) as Label
        });
        let mut lines = Vec::new();
        for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
            lines.push(Lines::new(
                Destination { file: stream.try_clone_to_owned()?.into(), path: None },
                label.clone(),
            ));
        }
        let (mut routes, mut opened) = (<[Vec<usize>; 2]>::default(), HashMap::new());
        for (route, pattern) in routes.iter_mut().zip(&wishes.files).take(if one_stream { 1 } else { 2 }) {
            let Some(pattern) = pattern else { continue };
            crate::machine::allow_descriptors(2 * roll.host_of_rank.len() as u64 + 64)?;
            for rank in 0..roll.host_of_rank.len() as u32 {
                let path = PathBuf::from(OsString::from_vec(roll.fill(pattern.as_bytes(), rank)));
                if !opened.contains_key(&path) {
                    let file =
                        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
                    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
                    opened.insert(path.clone(), lines.len());
                    lines.push(Lines::new(Destination { file, path: Some(path.clone()) }, label.clone()));
                }
                route.push(opened[&path]);
            }
        }
        let together = one_stream && !wishes.merge && routes[0].is_empty();
        Ok(Self { lines, routes, own: if together { 0 } else { 1 } })
    }

    pub fn add(&mut self, rank: u32, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let place = self.routes[stream as usize].get(rank as usize).copied().unwrap_or(stream as usize);
        self.lines[place].add(rank, bytes, Instant::now())?;
        self.lines[place].advance(Instant::now())
    }

    pub fn add_own(&mut self, text: &str) -> io::Result<()> {
        self.lines[self.own].add_own(text.as_bytes(), Instant::now())
    }

    pub fn add_result(&mut self, text: &str) -> io::Result<()> {
        self.lines[0].add_own(text.as_bytes(), Instant::now())
    }

    /// When to call `advance`. No one waits for a prompt in a file.
    pub fn deadline(&self) -> Option<Instant> {
        self.lines[..2].iter().filter_map(Lines::deadline).min()
    }

    pub fn advance(&mut self) -> io::Result<()> {
        self.lines[..2].iter_mut().try_for_each(|lines| lines.advance(Instant::now()))
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.lines.iter_mut().try_for_each(Lines::finish)
    }
}

/// Writes at once, and waits for room even if another process has made the descriptor non-blocking.
struct Destination {
    file: File,
    path: Option<PathBuf>,
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match (nix::unistd::write(&self.file, bytes), &self.path) {
                (Err(Errno::EAGAIN), _) => {
                    poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?
                }
                (Err(error), Some(path)) => {
                    return Err(io::Error::other(format!("{}: {}", path.display(), error.desc())));
                }
                (written, _) => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
