//! Runs jobs on soft-RoCE, all in one boot of `ci/rxe-guest`.
//!
//! ```no_run
//! use weft_tests::{Guest, Job};
//!
//! let jobs = [Job::new("transfers"), Job::new("traffic").ranks(3).fabric("verbs,tcp")];
//! Guest::new().env("RXE_DEVICES", "2").succeeds(&jobs);
//! ```

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::run::PATIENCE;
use crate::{Job, Run, Running, full, root};

/// How many times its own limit a job gets under emulation.
const SLOWDOWN: u32 = 3;

/// Jobs run over `verbs` unless they name a fabric, and sample their long loops unless [`full`].
pub struct Guest(Command);

impl Default for Guest {
    fn default() -> Guest {
        Guest::new()
    }
}

impl Guest {
    pub fn new() -> Guest {
        let guest = Guest(Command::new(root().join("ci/rxe-guest"))).env("WEFT_FABRICS", "verbs");
        let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
        let guest = guest.env("PATH", path);
        if full() { guest } else { guest.env("WEFT_TEST_SAMPLE", "1") }
    }

    /// A setting of `ci/rxe-guest`, or one for all the jobs.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Guest {
        self.0.env(name, value);
        self
    }

    /// Runs the jobs in order, whether or not they succeed.
    #[track_caller]
    pub fn run(mut self, jobs: &[Job]) -> Vec<Run> {
        // The guest can write only below its working directory.
        let folder = TempDir::new_in(root().join("build")).unwrap();
        let path = |job: usize, stream: &str| folder.path().join(format!("{job}.{stream}"));
        let mut script = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            script.extend(format!("timeout {} env", (SLOWDOWN * job.limit).as_secs()).bytes());
            for word in job.arguments_of_env() {
                script.extend([b" ", &quoted(&word)[..]].concat());
            }
            for (redirection, stream) in [(" >", "out"), (" 2>", "err"), ("; echo $? >", "code")] {
                script.extend([redirection.as_bytes(), &quoted(path(index, stream).as_ref())].concat());
            }
            script.extend(format!("; echo \"job {index} ended at $SECONDS s\"\n").bytes());
        }

        // Two emulated machines at once would each be slower than one after the other.
        let turn = File::create(root().join("build/guest.lock")).unwrap();
        turn.lock().unwrap();
        let limit = PATIENCE + SLOWDOWN * jobs.iter().map(|job| job.limit).sum::<Duration>();
        self.0.current_dir(root()).env("RXE_TIMEOUT", limit.as_secs().to_string());
        self.0.args(["bash", "-c"]).arg(OsStr::from_bytes(&script));
        print!("{}", Running::start(&mut self.0, limit).finish().succeeded().stdout);

        let text = |job, stream| String::from_utf8_lossy(&fs::read(path(job, stream)).unwrap()).into_owned();
        let run = |(index, job): (usize, &Job)| Run {
            command: format!("in the guest: {:?}", Command::new("env").args(job.arguments_of_env())),
            code: text(index, "code").trim().parse().ok(),
            stdout: text(index, "out"),
            stderr: text(index, "err"),
        };
        jobs.iter().enumerate().map(run).collect()
    }

    /// Reports every job that fails, since a boot is slow.
    #[track_caller]
    pub fn succeeds(self, jobs: &[Job]) -> Vec<Run> {
        let runs = self.run(jobs);
        let failures: String = runs.iter().filter(|run| run.code != Some(0)).map(Run::to_string).collect();
        assert!(failures.is_empty(), "{failures}");
        runs
    }
}

fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat()
}
