//! One `mpiexec` command line.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::run::PATIENCE;
use crate::{Run, Running, prefix, program};

/// The fabrics that need no special machine.
pub const FABRICS: [&str; 2] = ["shm", "tcp"];

#[derive(Clone)]
pub struct Job {
    /// `NAME=VALUE` words for `env`.
    settings: Vec<OsString>,
    around_launcher: Vec<OsString>,
    ranks: u32,
    options: Vec<OsString>,
    around_rank: Vec<OsString>,
    program: Vec<OsString>,
    pub(crate) limit: Duration,
}

fn words(words: impl IntoIterator<Item: AsRef<OsStr>>) -> impl Iterator<Item = OsString> {
    words.into_iter().map(|word| word.as_ref().to_owned())
}

impl Job {
    /// `programs/NAME.c` on two ranks.
    pub fn new(name: &str) -> Job {
        Job::of(program(name))
    }

    pub fn of(program: PathBuf) -> Job {
        let program = vec![program.into()];
        Job {
            settings: vec![],
            around_launcher: vec![],
            ranks: 2,
            options: vec![],
            around_rank: vec![],
            program,
            limit: PATIENCE,
        }
    }

    pub fn ranks(self, ranks: u32) -> Job {
        Job { ranks, ..self }
    }

    pub fn limit(self, seconds: u64) -> Job {
        Job { limit: Duration::from_secs(seconds), ..self }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.program.extend(words(arguments));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Job {
        self.settings.push([name.as_ref(), value.as_ref()].join(OsStr::new("=")));
        self
    }

    pub fn fabric(self, fabric: &str) -> Job {
        self.env("WEFT_FABRICS", fabric)
    }

    /// Puts a command such as `unshare` in front of `mpiexec`.
    pub fn launcher_under(mut self, command: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.around_launcher.extend(words(command));
        self
    }

    /// Adds options of `mpiexec`'s.
    pub fn options(mut self, options: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.options.extend(words(options));
        self
    }

    /// Puts a command in front of each rank.
    pub fn ranks_under(mut self, command: impl IntoIterator<Item: AsRef<OsStr>>) -> Job {
        self.around_rank.extend(words(command));
        self
    }

    pub(crate) fn arguments_of_env(&self) -> Vec<OsString> {
        let launcher = [prefix().join("bin/mpiexec").into(), "-n".into(), self.ranks.to_string().into()];
        [
            &self.settings[..],
            &self.around_launcher,
            &launcher,
            &self.options,
            &self.around_rank,
            &self.program,
        ]
        .concat()
    }

    pub fn start(&self) -> Running {
        Running::start(Command::new("env").args(self.arguments_of_env()), self.limit)
    }

    #[track_caller]
    pub fn run(&self) -> Run {
        self.start().finish()
    }

    #[track_caller]
    pub fn succeeds(&self) -> Run {
        self.run().succeeded()
    }

    #[track_caller]
    pub fn succeeds_on_each_fabric(&self) -> [Run; 2] {
        FABRICS.map(|fabric| self.clone().fabric(fabric).succeeds())
    }
}
