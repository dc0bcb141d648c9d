//! What a rank on `mpiexec`'s own host inherits, carried to the other hosts.

use std::env;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use borsh::{BorshDeserialize, BorshSerialize};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};

use crate::job::{Variables, Word};

/// Variables that describe one host or one login. A name that ends in `_` stands for all that begin so.
const PARTICULAR: [&str; 14] = [
    "HOST",
    "HOSTNAME",
    "DISPLAY",
    "XAUTHORITY",
    "KRB5CCNAME",
    "SSH_",
    "XDG_SESSION_",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "SLURMD_NODENAME",
    "SLURM_NODEID",
    "PBS_NODENUM",
    "PBS_TASKNUM",
    "PBS_MOMPORT",
];

/// Batch systems set these for each host, so a host's own value wins.
const ASSIGNED: [&str; 4] = ["TMPDIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// Job scripts raise these, and a program that needs them crashes on the hosts that `ulimit` did not reach.
const LIMITS: [Resource; 4] =
    [Resource::RLIMIT_STACK, Resource::RLIMIT_CORE, Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK];

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Surroundings {
    environment: Variables,
    pub directory: Word,
    soft_limits: Vec<u64>,
    umask: u32,
}

impl Surroundings {
    pub fn capture() -> Result<Self> {
        let mask = umask(Mode::empty());
        umask(mask);
        let is_particular = |name: &[u8]| {
            PARTICULAR
                .map(str::as_bytes)
                .iter()
                .any(|known| name == *known || known.ends_with(b"_") && name.starts_with(known))
        };
        let carried = env::vars_os().filter(|(name, _)| !is_particular(name.as_encoded_bytes()));
        Ok(Self {
            environment: carried.map(|(name, value)| (Word(name), Word(value))).collect(),
            directory: Word::new(working_directory().context("cannot tell the current directory")?),
            soft_limits: LIMITS.iter().map(|&limit| Ok(getrlimit(limit)?.0)).collect::<Result<_>>()?,
            umask: mask.bits(),
        })
    }

    /// Makes this process like `mpiexec`, except for its directory.
    ///
    /// # Safety
    /// No other thread uses the environment.
    pub unsafe fn adopt(&self, starter: &crate::tree::Starter) -> io::Result<()> {
        umask(Mode::from_bits_truncate(self.umask));
        for (&limit, &wanted) in LIMITS.iter().zip(&self.soft_limits) {
            let (soft, hard) = getrlimit(limit)?;
            // A login host's limits on files and locked memory are often the lower ones.
            let exact = matches!(limit, Resource::RLIMIT_STACK | Resource::RLIMIT_CORE);
            setrlimit(limit, if exact { wanted } else { wanted.max(soft) }.min(hard), hard)?;
        }
        if starter.carries_environment() {
            return Ok(());
        }
        for (name, value) in &self.environment {
            let assigned = starter.is_batch() && ASSIGNED.iter().any(|known| **name == **known);
            // Linux lets a name begin with `=`, but no program can ask for such a one.
            if !(assigned && env::var_os(name).is_some() || name.as_encoded_bytes().contains(&b'=')) {
                // SAFETY: promised by the caller.
                unsafe { env::set_var(name, value) };
            }
        }
        Ok(())
    }
}

/// By the path that the user took: the true one may lie under a mount point that only this host has.
fn working_directory() -> io::Result<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match env::var_os("PWD").map(PathBuf::from) {
        Some(path) if path.is_absolute() && identity(&path) == identity(Path::new(".")) => Ok(path),
        _ => env::current_dir(),
    }
}
