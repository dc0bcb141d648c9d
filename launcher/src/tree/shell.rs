//! A running `ssh`, `srun` or the like.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, setsid};

use crate::{family, link};

/// How much of its standard error is kept.
const MEMORY: usize = 4096;

pub struct Shell {
    pub pid: Pid,
    pub status: Option<ExitStatus>,
    /// Absent once it has closed.
    pub errors: Option<PipeReader>,
    said: Vec<u8>,
}

impl Shell {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let (errors, writer) = io::pipe()?;
        link::set_nonblocking(&errors)?;
        // Its own session tells it and its children from what the ranks leave running.
        let prepare = || {
            setsid()?;
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: `prepare` makes system calls and nothing else.
        let child = unsafe { command.pre_exec(prepare) }.stderr(writer).spawn()?;
        Ok(Self {
            pid: Pid::from_raw(child.id() as i32),
            status: None,
            errors: Some(errors),
            said: Vec::new(),
        })
    }

    pub fn listen(&mut self) {
        let mut bytes = Vec::new();
        let Some(errors) = &self.errors else { return };
        match errors.take(1 << 16).read_to_end(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(1..) => {}
            _ => self.errors = None,
        }
        self.note(&bytes);
    }

    pub fn note(&mut self, bytes: &[u8]) {
        self.said.extend(bytes);
        self.said.drain(..self.said.len().saturating_sub(MEMORY));
    }

    /// The lines that it has finished, with nothing in them that a terminal would obey.
    pub fn lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.said);
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n') || self.status.is_some());
        let lines =
            whole.map(|line| line.trim().chars().filter(|letter| !letter.is_control()).take(400).collect());
        lines.filter(|line: &String| !line.is_empty()).collect()
    }

    pub fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            family::signal(self.pid, signal);
        }
    }
}
