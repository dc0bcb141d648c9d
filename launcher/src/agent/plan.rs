//! What an agent finds out on its own host before the first rank starts.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};

use crate::job::{self, Job, Share, Word};
use crate::library::{self, Linkage};
use crate::machine::{self, Cpus, Layout};
use crate::placement::{Binding, Claim, Pinning, Placement};
use crate::report::Refusal;

/// How far into a command to look for the program that a wrapper such as `env` or `perf` will run.
const WRAPPER_WORDS: usize = 32;

pub struct Plan {
    /// Those that run on this host, by their place on the command line.
    pub programs: BTreeMap<usize, Program>,
    pub placement: Placement,
}

pub struct Program {
    pub path: PathBuf,
    pub words: Vec<Word>,
    pub directory: Option<PathBuf>,
    pub inherits_all: bool,
    /// Changes to the inherited environment.
    pub variables: BTreeMap<OsString, OsString>,
    search: Option<OsString>,
    uses_openmp: bool,
}

impl Plan {
    pub fn new(job: &Job, own: &Share, is_root: bool) -> Result<Self> {
        let home = job.surroundings.as_ref().filter(|_| !is_root).map(|around| Path::new(&around.directory));
        let lost = home.and_then(|home| Some((home, std::env::set_current_dir(home).err()?)));
        let (library, mut programs) = (library::path()?, BTreeMap::new());
        for appnum in own.ranks.iter().map(|&rank| job.appnum(rank)) {
            let (Entry::Vacant(place), given) = (programs.entry(appnum), &job.programs[appnum]) else {
                continue;
            };
            let independent =
                given.directory.as_ref().is_some_and(|directory| Path::new(directory).is_absolute());
            if let Some((home, error)) = lost.as_ref().filter(|_| !independent) {
                let advice = "Start from a directory that every host has, or name one with -wdir";
                bail!(Refusal::usage(format!("cannot run in {home:?}: {error}. {advice}")));
            }
            place.insert(Program::new(given, &library)?);
        }
        let allowed = machine::allowed_cpus()?;
        reserve_descriptors(job, own.ranks.len(), allowed.len())?;
        let ranks: Vec<_> = own.ranks.iter().map(|&rank| &programs[&job.appnum(rank)]).collect();
        Ok(Self { placement: place(&job.pinning, &ranks, allowed)?, programs })
    }
}

impl Program {
    fn new(given: &job::Program, library: &Path) -> Result<Self> {
        let inherited = given.inherited.iter().flat_map(|names| {
            std::env::vars_os().filter(|(name, _)| {
                name.as_encoded_bytes().starts_with(b"WEFT_") || names.iter().any(|known| **known == **name)
            })
        });
        let set = given.variables.iter().map(|(name, value)| (name.0.clone(), value.0.clone()));
        let mut program = Self {
            path: PathBuf::new(),
            words: given.words.clone(),
            directory: given
                .directory
                .as_ref()
                .map(|directory| enterable(Path::new(directory)))
                .transpose()?,
            inherits_all: given.inherited.is_none(),
            variables: inherited.chain(set).collect(),
            search: given.search.as_ref().map(|folders| folders.0.clone()),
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
                for name in library::to_preload(&linkages) {
                    program.set_list(
                        "LD_PRELOAD",
                        [program.variable("LD_PRELOAD"), Some(folder.join(name).into())],
                    );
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
        let search = [self.search.clone(), self.variable("PATH")];
        let search = search.iter().flatten().filter(|_| !name.as_encoded_bytes().contains(&b'/'));
        let folders =
            search.flat_map(std::env::split_paths).chain(self.directory.clone()).chain([".".into()]);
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

fn place(pinning: &Pinning, ranks: &[&Program], mut allowed: Cpus) -> Result<Placement> {
    let given = if let Binding::Given(each) = &pinning.binding { &each[..] } else { &[] };
    if let Some(cpu) =
        given.iter().take(ranks.len()).chain(&pinning.within).flatten().find(|cpu| !allowed.contains(cpu))
    {
        let allowed = machine::ranges(&allowed);
        bail!(Refusal::usage(format!("cannot bind to CPU {cpu}: the job may use only {allowed}")));
    }
    allowed.retain(|cpu| pinning.within.as_ref().is_none_or(|within| within.contains(cpu)));
    let mut placement = Placement::unbound();
    if pinning.binding != Binding::None && !(pinning.binding == Binding::Auto && ranks.len() > allowed.len())
    {
        let layout = Layout::discover(&allowed, pinning.needs_caches())
            .context("cannot bind the ranks (-bind-to none runs them unbound)")?;
        let share = layout.cores.len() / ranks.len();
        let widths =
            ranks.iter().map(|program| pinning.width.map_or(program.width(share), |width| width as usize));
        placement = Placement::new(pinning, &layout, &widths.collect::<Vec<_>>(), Claim::take);
    }
    let confined = placement.cpus.is_empty() && pinning.within.is_some();
    Ok(if confined { Placement::unclaimed(vec![allowed; ranks.len()]) } else { placement })
}

/// Raises the limit on open files if the job needs more. Ranks inherit it, and may connect to every peer.
fn reserve_descriptors(job: &Job, ranks: usize, cpus: usize) -> Result<()> {
    let needed = (3 * ranks + cpus + 64) as u64;
    let hard = machine::allow_descriptors(
        needed + 4 * u64::from(job.host_count) + 2 * u64::from(job.size - ranks as u32),
    )?;
    ensure!(
        needed <= hard,
        "{ranks} ranks need {needed} open files, and the hard limit is {hard}. Raise it (ulimit -Hn) or start fewer"
    );
    Ok(())
}
