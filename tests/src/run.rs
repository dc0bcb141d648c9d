//! Runs a command with a time limit, and keeps what it printed.

use std::fmt;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

/// Only a hang should reach this, even on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A command that has ended. Its `Display` is everything needed to repeat a failure.
pub struct Run {
    pub command: String,
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn succeeded(self) -> Run {
        assert_eq!(self.code, Some(0), "{self}");
        self
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let tail = |text: &str| {
            text.lines().skip(text.lines().count().saturating_sub(40)).collect::<Vec<_>>().join("\n")
        };
        let (stdout, stderr) = (tail(&self.stdout), tail(&self.stderr));
        write!(out, "\n{}\nexit: {:?}\n--- stdout\n{stdout}\n--- stderr\n{stderr}", self.command, self.code)
    }
}

/// A command that is ended if this is dropped.
pub struct Running {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    deadline: Instant,
}

impl Running {
    pub fn start(command: &mut Command, limit: Duration) -> Running {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Running { command: format!("{command:?}"), child, stdout, stderr, deadline: Instant::now() + limit }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn so_far(&mut self) -> Run {
        let code = self.child.try_wait().unwrap().and_then(|status| status.code());
        let text = |file: &NamedTempFile| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        Run { command: self.command.clone(), code, stdout: text(&self.stdout), stderr: text(&self.stderr) }
    }

    fn ends_by(&mut self, deadline: Instant) -> bool {
        while self.child.try_wait().unwrap().is_none() {
            if Instant::now() > deadline {
                return false;
            }
            sleep(Duration::from_millis(5));
        }
        true
    }

    #[track_caller]
    pub fn finish(mut self) -> Run {
        assert!(self.ends_by(self.deadline), "timed out: {}", self.so_far());
        self.so_far()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.ends_by(Instant::now()) {
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
            if !self.ends_by(Instant::now() + Duration::from_secs(10)) {
                let _ = self.child.kill();
                let _ = self.child.wait();
            }
        }
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Run {
    Running::start(command, PATIENCE).finish()
}
