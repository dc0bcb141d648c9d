//! Turns a rank's request for a new job into that job, and starts its root agent.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use weft_pmi::service::Command;

use crate::agent::spawned;
use crate::hosts::{self, Map, list};
use crate::job::{Job, Lineage, Program, Word};
use crate::options::{Options, Segment};
use crate::placement::{Binding, Pinning};

/// What the new job takes after.
pub struct Parent<'a> {
    pub options: &'a Options,
    /// The program of the rank that asks, if this `mpiexec` started it.
    pub program: Option<&'a Program>,
    pub universe_size: Option<u32>,
    /// How many ranks run now. They have the first of the hosts' slots.
    pub running: u32,
}

impl Parent<'_> {
    pub fn describe(&self, commands: Vec<Command>, lineage: Lineage) -> Result<(Job, Map)> {
        ensure!(commands.iter().any(|command| command.ranks > 0), "no process is asked for");
        let given = self.options;
        let first_list = given.programs.first().map(|segment| &segment.hosts);
        let list = Some(&given.hosts.list).filter(|list| !list.is_empty()).or(first_list);
        // Anything else names CPUs for the first job's ranks.
        let binding = if given.pinning.binding == Binding::None { Binding::None } else { Binding::Auto };
        let options = Options {
            programs: commands.into_iter().map(|command| self.segment(command)).collect::<Result<_>>()?,
            hosts: hosts::Wishes {
                list: list.cloned().unwrap_or_default(),
                taken: self.running,
                ..given.hosts
            },
            starter: given.starter.clone(),
            output: given.output.clone(),
            pinning: Pinning { binding, within: given.pinning.within.clone(), ..Pinning::default() },
            reader: Some(None),
            universe_size: self.universe_size,
            ..Options::default()
        };
        let map = Map::new(&options)?;
        let job = Job::new(&options, &map)?;
        Ok((
            Job {
                name: format!("{}_{}", job.name, lineage.number),
                held: false,
                lineage: Some(lineage),
                ..job
            },
            map,
        ))
    }

    fn segment(&self, command: Command) -> Result<Segment> {
        let hint = |key: &str| {
            let found = command.hints.iter().find(|(known, _)| known == key.as_bytes());
            found.map(|(_, value)| OsStr::from_bytes(value.trim_ascii())).filter(|value| !value.is_empty())
        };
        let (here, model) =
            (Path::new(OsStr::from_bytes(&command.directory)), self.program.unwrap_or(&self.options.shared));
        let hosts = match (hint("host").or(hint("hosts")), hint("hostfile")) {
            (Some(names), _) => list::parse(&names.to_string_lossy()).context("the info key \"host\"")?,
            (None, Some(file)) => list::read(&here.join(file))?,
            (None, None) => Vec::new(),
        };
        let folders = hint("path")
            .map(|path| std::env::join_paths(std::env::split_paths(path).map(|it| here.join(it))));
        let directory = hint("wdir").map_or(here.to_owned(), |wdir| here.join(wdir));
        let mut words = Vec::from_iter(command.words.iter().cloned().map(OsString::from_vec).map(Word));
        let name = words.first_mut().context("a command is empty")?;
        // As on mpiexec's command line, a program may be named from the old directory or from the new one.
        if hint("wdir").is_some() && name.as_bytes().contains(&b'/') && here.join(&name.0).is_file() {
            *name = Word::new(here.join(&name.0));
        }
        let program = Program {
            ranks: command.ranks,
            words,
            directory: Some(Word::new(directory)).filter(|directory| !directory.is_empty()),
            search: folders.transpose()?.map(Word).or(model.search.clone()),
            ..model.clone()
        };
        Ok(Segment { program, ranks: Some(command.ranks), hosts })
    }
}

/// The first job's agent is a fork, but by now this process has another thread.
pub fn start_agent() -> Result<(Pid, UnixStream)> {
    let (socket, agents_socket) = UnixStream::pair()?;
    let mut command = std::process::Command::new(std::env::current_exe()?);
    let agent = command.arg(spawned::ARGUMENT).stdin(OwnedFd::from(agents_socket)).spawn();
    Ok((Pid::from_raw(agent.context("cannot start an agent")?.id() as i32), socket))
}
