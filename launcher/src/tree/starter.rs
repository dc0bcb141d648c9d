//! How an agent comes to run on another host.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use borsh::{BorshDeserialize, BorshSerialize};

use crate::hosts::allocation::{Allocation, System};
use crate::hosts::first_label;
use crate::job::{Share, Word};

/// How many hosts one agent starts. A job no larger than this needs ssh to work from `mpiexec`'s host only.
const FANOUT: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Method {
    Ssh,
    /// Any command that is used as `COMMAND HOST LINE`.
    Rsh,
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
    /// Every host is this one, which serves to try a job out.
    Fork,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Wishes {
    pub method: Option<Method>,
    pub command: Vec<Word>,
    pub arguments: Vec<Word>,
    pub fanout: Option<u32>,
}

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub struct Starter {
    pub method: Method,
    command: Vec<Word>,
    pub fanout: u32,
    patience_ms: u64,
}

impl Method {
    fn program(self) -> &'static str {
        match self {
            Self::Ssh => "ssh",
            Self::Rsh => "rsh",
            Self::Slurm => "srun",
            Self::Pbs => "pbs_tmrsh",
            Self::Lsf => "blaunch",
            Self::GridEngine => "qrsh",
            Self::Fork => "sh",
        }
    }

    /// Batch systems' programs are often missing from a job's PATH.
    fn find(self) -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let homes = match self {
            Self::Pbs => vec![variable("PBS_EXEC").unwrap_or("/opt/pbs".into()).join("bin")],
            Self::Lsf => variable("LSF_BINDIR").into_iter().collect(),
            Self::GridEngine => variable("SGE_BINARY_PATH").into_iter().collect(),
            _ => Vec::new(),
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path)
            .chain(homes)
            .map(|folder| folder.join(self.program()))
            .find(|file| file.is_file())
    }

    fn of_command(command: &OsStr) -> Self {
        let name = Path::new(command).file_name();
        let all = [Self::Ssh, Self::Slurm, Self::Pbs, Self::Lsf, Self::GridEngine];
        all.into_iter().find(|method| name == Some(method.program().as_ref())).unwrap_or(Self::Rsh)
    }
}

impl Starter {
    /// May rename hosts to what the batch system calls them, and may have it start this host's share too.
    pub fn choose(
        wishes: &Wishes,
        allocation: Option<&Allocation>,
        local: &mut Share,
        remote: &mut Vec<Share>,
    ) -> Result<Self> {
        let commanded = wishes.command.first().map(|command| Method::of_command(command));
        let allocation = allocation.filter(|_| !remote.is_empty());
        let names = allocation.and_then(|allocation| allocated_names(allocation, remote));
        let native = allocation.filter(|_| names.is_some()).map(|allocation| match allocation.system {
            System::Slurm => Method::Slurm,
            System::Pbs => Method::Pbs,
            System::Lsf => Method::Lsf,
            System::GridEngine => Method::GridEngine,
        });
        // A script in place of ssh need not know OpenSSH's options.
        let asked =
            wishes.method.filter(|&method| method != Method::Ssh || commanded.is_none()).or(commanded);
        let method = asked.or(native.filter(|method| method.find().is_some())).unwrap_or(Method::Ssh);
        if let Some(names) = names.filter(|_| native == Some(method)) {
            remote.iter_mut().zip(names).for_each(|(share, name)| share.host = name);
            // mpiexec may run in a step that has few of this host's CPUs, or in none that has any.
            let own =
                allocation.and_then(|allocation| allocated_names(allocation, std::slice::from_ref(local)));
            if let Some(mut own) = own.filter(|_| method == Method::Slurm && !local.ranks.is_empty()) {
                remote.insert(0, Share { host: own.remove(0), ranks: std::mem::take(&mut local.ranks) });
            }
        }
        let mut starter = Self {
            method,
            command: wishes.command.clone(),
            fanout: wishes.fanout.unwrap_or(FANOUT),
            patience_ms: (weft_settings::HOST_TIMEOUT.get().as_millis() as u64).max(1000),
        };
        if starter.is_batch() {
            // These have trees of their own, and may not work from the hosts that they start.
            starter.fanout = u32::MAX;
        }
        if starter.command.is_empty() {
            let found = starter.is_batch().then(|| method.find()).flatten();
            starter.command.push(found.map_or(Word::new(method.program()), Word::new));
        }
        starter.command.extend(wishes.arguments.iter().cloned());
        Ok(starter)
    }

    pub fn name(&self) -> String {
        Path::new(&self.command[0]).file_name().unwrap_or_default().display().to_string()
    }

    /// How long a host may say nothing.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(self.patience_ms)
    }

    pub fn is_batch(&self) -> bool {
        !matches!(self.method, Method::Ssh | Method::Rsh | Method::Fork)
    }

    /// Slurm copies the environment itself, and then adds what it has given the job on each host.
    pub fn carries_environment(&self) -> bool {
        self.method == Method::Slurm
    }

    /// The variable that holds the password, if agents have no stream to their parent and must dial in.
    pub fn password_variable(&self) -> Option<&'static str> {
        match self.method {
            Method::Slurm => Some(super::PASSWORD),
            // pbs_tmrsh passes neither input nor variables. PBS gives this to every task of the job, and
            // lets whoever knows it start more.
            Method::Pbs => Some("PBS_JOBCOOKIE"),
            _ => None,
        }
    }

    /// Runs the `agent` command on the hosts, of which only Slurm takes more than one.
    pub fn command(&self, hosts: &[&str], agent: Vec<OsString>) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        // The agent's own libraries may come from a module that the user loaded.
        let libraries = std::env::var_os("LD_LIBRARY_PATH").filter(|_| !self.carries_environment());
        let libraries = libraries
            .map(|path| ["/usr/bin/env".into(), ["LD_LIBRARY_PATH".into(), path].join(OsStr::new("="))]);
        let agent: Vec<OsString> = libraries.into_iter().flatten().chain(agent).collect();
        let quoted =
            shlex::bytes::try_join(agent.iter().map(|word| word.as_bytes())).expect("no word holds a NUL");
        let line = OsString::from_vec([b"exec ", &quoted[..]].concat());
        match self.method {
            Method::Ssh => {
                // With its own time-out, ssh says at which step it was stuck. A new master would outlive us.
                let timeout = format!("-oConnectTimeout={}", (self.patience_ms * 3 / 4000).max(1));
                command.args(["-T", "-oBatchMode=yes", "-oControlMaster=no", &timeout, hosts[0]]).arg(line)
            }
            Method::Rsh | Method::Lsf => command.arg(hosts[0]).arg(line),
            Method::GridEngine => command.args(["-inherit", "-V", hosts[0]]).arg(line),
            Method::Fork => command.arg("-c").arg(line),
            Method::Pbs => command.arg(hosts[0]).args(agent),
            Method::Slurm => {
                let count = hosts.len().to_string();
                command.args(["--nodes", &count, "--ntasks", &count, "--ntasks-per-node=1", "--nodelist"]);
                command.arg(hosts.join(",")).args(["--distribution=block", "--cpu-bind=none", "--mpi=none"]);
                command.args(["--export=ALL", "--input=none", "--kill-on-bad-exit=0", "--wait=0"]);
                for conflicting in [
                    "SLURM_EXACT",
                    "SLURM_EXCLUSIVE",
                    "SLURM_HOSTFILE",
                    "SLURM_LABELIO",
                    "SRUN_CPUS_PER_TASK",
                ] {
                    command.env_remove(conflicting);
                }
                // As variables, these do no harm to a Slurm too old to know them.
                command.envs([("SLURM_OVERLAP", "1"), ("SLURM_WHOLE", "1")]).args(agent)
            }
        };
        command
    }
}

/// What the batch system calls these hosts, if all are its own. `hostname` often adds a domain.
fn allocated_names(allocation: &Allocation, shares: &[Share]) -> Option<Vec<String>> {
    let allocated: HashSet<_> = allocation.hosts.iter().map(|entry| entry.name.as_str()).collect();
    let name = |share: &Share| {
        allocated.get(&*share.host).or(allocated.get(first_label(&share.host))).map(|&name| name.to_owned())
    };
    let names: Vec<_> = shares.iter().map(name).collect::<Option<_>>()?;
    (names.iter().collect::<HashSet<_>>().len() == names.len()).then_some(names)
}
