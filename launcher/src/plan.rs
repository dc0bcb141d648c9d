//! Everything that is decided before the first rank starts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::fstat;
use nix::unistd::{AccessFlags, access};

use crate::hosts::{self, Cpus, Layout};
use crate::library::{self, Linkage};
use crate::options::{self, Options, Variables};
use crate::placement::{Binding, Claim, Placement};
use crate::report::Refusal;

/// Pseudo-terminals are scarce, so a larger job prints into pipes.
const MOST_TERMINALS: u32 = 256;

/// How far into a command to look for the program that a wrapper such as `env` or `perf` will run.
const WRAPPER_WORDS: usize = 32;

pub struct Plan {
    pub host: String,
    pub programs: Vec<Program>,
    pub size: u32,
    pub universe_size: u32,
    pub placement: Placement,
    pub library: PathBuf,
    pub label: bool,
    pub time_limit: Option<Duration>,
    /// Standard output and standard error go to one place, so a rank's two streams stay in order.
    pub one_stream: bool,
    /// Ranks print to pseudo-terminals, so that they flush each line as they would by themselves.
    pub terminals: bool,
}

pub struct Program {
    pub ranks: u32,
    pub path: PathBuf,
    pub words: Vec<OsString>,
    pub directory: Option<PathBuf>,
    /// Changes to the inherited environment.
    pub variables: BTreeMap<OsString, OsString>,
    uses_openmp: bool,
}

impl Plan {
    pub fn new(options: Options) -> Result<Self> {
        let host = hosts::local_name()?;
        for named in &options.hosts {
            let name = named.split(':').next().unwrap_or_default();
            if ![&host, "localhost", "127.0.0.1"].contains(&name) {
                bail!(Refusal::usage(format!(
                    "cannot start ranks on {name:?}: only on this machine, {host}"
                )));
            }
        }
        let library = library::prefix()?.join("lib").join(library::NAME);
        let programs =
            options.programs.into_iter().map(|given| Program::new(given, &options.variables, &library));
        let programs = programs.collect::<Result<Vec<_>>>()?;
        let size = programs.iter().fold(0u32, |size, program| size.saturating_add(program.ranks));
        let allowed = hosts::allowed_cpus()?;
        reserve_descriptors(size, allowed.len())?;
        let identity = |status: libc::stat| (status.st_dev, status.st_ino);
        Ok(Self {
            host,
            size,
            universe_size: size.max(allowed.len() as u32),
            placement: place(options.binding, &programs, size as usize, &allowed)?,
            programs,
            library,
            label: options.label,
            time_limit: options.time_limit,
            one_stream: identity(fstat(io::stdout())?) == identity(fstat(io::stderr())?),
            terminals: size <= MOST_TERMINALS && io::stdout().is_terminal(),
        })
    }

    /// The program that a rank runs, with its place on the command line.
    pub fn program_of(&self, rank: u32) -> (usize, &Program) {
        let mut end = 0;
        let found = self.programs.iter().enumerate().find(|(_, program)| {
            end += program.ranks;
            rank < end
        });
        found.expect("the rank is in the job")
    }
}

impl Program {
    fn new(given: options::Program, job_variables: &Variables, library: &Path) -> Result<Self> {
        let mut program = Self {
            ranks: given.ranks.unwrap_or(1),
            path: PathBuf::new(),
            words: given.words,
            directory: given.directory.map(|directory| enterable(&directory)).transpose()?,
            variables: job_variables.iter().cloned().chain(given.variables).collect(),
            uses_openmp: false,
        };
        if let Some(directory) = &program.directory {
            program.variables.insert("PWD".into(), directory.into());
        }
        program.path = program.find(&program.words[0])?;

        let own = Linkage::of(&program.path);
        ensure!(
            !own.needs_open_mpi(),
            "{} was built for Open MPI, whose binary interface is not Weft's. Build it again with Weft's mpicc",
            program.path.display()
        );
        let wrapped = program.words[1..]
            .iter()
            .take(WRAPPER_WORDS)
            .filter(|word| !word.as_encoded_bytes().starts_with(b"-"));
        let mut linkages = vec![own];
        linkages.extend(wrapped.filter_map(|word| program.find(word).ok()).map(|path| Linkage::of(&path)));
        program.uses_openmp = linkages.iter().any(Linkage::needs_openmp);
        if let Some(folder) = library.parent().filter(|_| library.exists()) {
            program.set_list("LD_LIBRARY_PATH", [Some(folder.into()), program.variable("LD_LIBRARY_PATH")]);
            if linkages.iter().any(|linkage| linkage.bypasses(library)) {
                // The user's own come first, since a profiler must.
                program.set_list("LD_PRELOAD", [program.variable("LD_PRELOAD"), Some(library.into())]);
                if linkages.iter().any(Linkage::needs_fortran) {
                    let fortran = folder.join(crate::library::FORTRAN_NAME);
                    program.set_list("LD_PRELOAD", [program.variable("LD_PRELOAD"), Some(fortran.into())]);
                }
            }
        }
        Ok(program)
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(OsStr::new(name)).cloned().or_else(|| std::env::var_os(name))
    }

    fn set_list(&mut self, name: &str, items: [Option<OsString>; 2]) {
        let items: Vec<_> = items.into_iter().flatten().filter(|item| !item.is_empty()).collect();
        self.variables.insert(name.into(), items.join(OsStr::new(":")));
    }

    /// Looks in the PATH as a shell would, then in the ranks' directory, then in ours.
    fn find(&self, name: &OsStr) -> Result<PathBuf> {
        let search = self.variable("PATH").filter(|_| !name.as_encoded_bytes().contains(&b'/'));
        let folders =
            search.iter().flat_map(std::env::split_paths).chain(self.directory.clone()).chain([".".into()]);
        let mut refusal =
            Refusal { status: 127, text: format!("cannot run {name:?}: there is no such program") };
        for path in folders.map(|folder| folder.join(name)).filter(|path| path.exists()) {
            if path.is_file() && access(&path, AccessFlags::X_OK).is_ok() {
                return Ok(std::path::absolute(path)?);
            }
            refusal =
                Refusal { status: 126, text: format!("cannot run {name:?}: it is not an executable file") };
        }
        Err(refusal.into())
    }

    /// How many threads a rank runs. Left to itself, OpenMP starts one for each CPU that it is given.
    fn width(&self, share: usize) -> usize {
        let asked = self.variable("OMP_NUM_THREADS").and_then(|levels| {
            let counts = levels.to_str()?.split(',').map(|count| count.trim().parse::<u16>().ok());
            counts.into_iter().try_fold(1u16, |threads, count| Some(threads.saturating_mul(count?)))
        });
        asked.map_or(if self.uses_openmp { share } else { 1 }, usize::from).max(1)
    }
}

fn enterable(directory: &Path) -> Result<PathBuf> {
    let entered = access(&directory.join("."), AccessFlags::X_OK).map_err(io::Error::from);
    entered
        .and_then(|()| directory.canonicalize())
        .map_err(|error| Refusal::usage(format!("cannot run in {directory:?}: {error}")).into())
}

fn place(binding: Binding, programs: &[Program], size: usize, allowed: &Cpus) -> Result<Placement> {
    if binding == Binding::None || binding == Binding::Auto && size > allowed.len() {
        return Ok(Placement::unbound());
    }
    let layout =
        Layout::discover(allowed).context("cannot bind the ranks (-bind-to none runs them unbound)")?;
    let share = layout.cores.len() / size;
    let widths =
        programs.iter().flat_map(|program| std::iter::repeat_n(program.width(share), program.ranks as usize));
    Ok(Placement::new(binding, &layout, &widths.collect::<Vec<_>>(), Claim::take))
}

/// Raises the limit on open files if the job needs more. Ranks inherit it: they have as many peers.
fn reserve_descriptors(size: u32, cpus: usize) -> Result<()> {
    let needed = 3 * u64::from(size) + cpus as u64 + 64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        needed <= hard,
        "{size} ranks need {needed} open files, and the hard limit is {hard}. Raise it (ulimit -Hn) or start fewer"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.max(needed), hard)?)
}
