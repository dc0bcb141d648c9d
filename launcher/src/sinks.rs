//! Where the ranks' output goes: `mpiexec`'s own streams, or files.

use std::cell::RefCell;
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

#[derive(Debug, Default, Clone, PartialEq)]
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

/// What a pattern can name. The ranks of all jobs are numbered through, as sources of output.
struct Roll {
    hosts: Vec<String>,
    sources: Vec<Source>,
    start: Instant,
}

struct Source {
    job: u32,
    rank: u32,
    /// Its place among the hosts of all jobs, and among those of its own.
    host: usize,
    host_in_job: usize,
}

impl Roll {
    fn fill(&self, mut pattern: &[u8], source: u32) -> Vec<u8> {
        let (mut text, Source { job, rank, host, host_in_job }) =
            (Vec::new(), &self.sources[source as usize]);
        while let [first, rest @ ..] = pattern {
            let value = match rest.first().filter(|_| *first == b'%') {
                Some(b'r') if *job == 0 => Some(rank.to_string()),
                Some(b'r') => Some(format!("{job}.{rank}")),
                Some(b'h') => Some(self.hosts[*host].clone()),
                Some(b'p') => Some(host_in_job.to_string()),
                Some(b'g') => Some(job.to_string()),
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
    roll: Rc<RefCell<Roll>>,
    label: Option<Label>,
    /// Standard output, standard error, then the files.
    lines: Vec<Lines<Destination>>,
    /// For each stream, the pattern for its files, and each file's place among the lines.
    patterns: [Option<OsString>; 2],
    opened: HashMap<PathBuf, usize>,
    /// For each stream, where each source's goes; empty if all go to the stream of that name.
    routes: [Vec<usize>; 2],
    /// Where `mpiexec`'s own words go.
    own: usize,
}

impl Sinks {
    pub fn open(wishes: &Wishes, one_stream: bool) -> Result<Self> {
        let roll =
            Rc::new(RefCell::new(Roll { hosts: Vec::new(), sources: Vec::new(), start: Instant::now() }));
        let label = (!wishes.prefix.is_empty()).then(|| {
            let (roll, prefix) = (roll.clone(), wishes.prefix.clone());
            Rc::new(move |source| roll.borrow().fill(prefix.as_bytes(), source)) as Label
        });
        let mut lines = Vec::new();
        for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
            lines.push(Lines::new(
                Destination { file: stream.try_clone_to_owned()?.into(), path: None },
                label.clone(),
            ));
        }
        let [out, errors] = wishes.files.clone();
        let own = if one_stream && !wishes.merge && out.is_none() { 0 } else { 1 };
        let (patterns, (opened, routes)) = ([out, errors.filter(|_| !one_stream)], Default::default());
        Ok(Self { roll, label, lines, patterns, opened, routes, own })
    }

    /// Makes room for a job's ranks. Returns the number of the first as a source.
    pub fn enrol(&mut self, job: u32, map: &Map) -> Result<u32> {
        let mut roll = self.roll.borrow_mut();
        let (first, first_host) = (roll.sources.len() as u32, roll.hosts.len());
        roll.hosts.extend(map.shares().map(|share| share.host.clone()));
        let source = |(host, rank)| Source { job, rank, host: first_host + host, host_in_job: host };
        roll.sources.extend(map.hosts_of_ranks().into_iter().zip(0..).map(source));
        for (route, pattern) in self.routes.iter_mut().zip(&self.patterns) {
            let Some(pattern) = pattern else { continue };
            crate::machine::allow_descriptors(2 * roll.sources.len() as u64 + 64)?;
            route.resize(first as usize, 0);
            for source in first..roll.sources.len() as u32 {
                let path = PathBuf::from(OsString::from_vec(roll.fill(pattern.as_bytes(), source)));
                if !self.opened.contains_key(&path) {
                    let file =
                        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
                    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
                    self.opened.insert(path.clone(), self.lines.len());
                    self.lines
                        .push(Lines::new(Destination { file, path: Some(path.clone()) }, self.label.clone()));
                }
                route.push(self.opened[&path]);
            }
        }
        Ok(first)
    }

    pub fn host(&self, source: u32) -> String {
        let roll = self.roll.borrow();
        roll.hosts[roll.sources[source as usize].host].clone()
    }

    pub fn add(&mut self, source: u32, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let place = self.routes[stream as usize].get(source as usize).copied().unwrap_or(stream as usize);
        self.lines[place].add(source, bytes, Instant::now())?;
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
