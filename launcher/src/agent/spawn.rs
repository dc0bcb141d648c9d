//! Starts one rank.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{self, SetArg};
use nix::unistd::Pid;

use super::plan::Plan;
use crate::job::{Job, Share};
use crate::message::Stream;

pub struct Spawner<'a> {
    job: &'a Job,
    own: &'a Share,
    has_stdin: bool,
    signal_mask: SigSet,
    /// Holds a low number, free of anything inherited, at which every rank finds its PMI socket.
    slot: File,
}

pub struct Started {
    pub pid: Pid,
    pub pmi: UnixStream,
    pub outputs: Vec<(Stream, OwnedFd)>,
    /// Present if it reads standard input that comes from another host.
    pub input: Option<io::PipeWriter>,
}

impl<'a> Spawner<'a> {
    pub fn new(job: &'a Job, own: &'a Share, has_stdin: bool, signal_mask: SigSet) -> io::Result<Self> {
        Ok(Self { job, own, has_stdin, signal_mask, slot: File::open("/dev/null")? })
    }

    /// Starts the rank that has this place among the host's.
    pub fn start(&self, plan: &Plan, place: usize) -> io::Result<Started> {
        let (job, rank) = (self.job, self.own.ranks[place]);
        let program = &plan.programs[&job.appnum(rank)];
        let mut command = Command::new(&program.path);
        if !program.inherits_all {
            command.env_clear();
        }
        command.arg0(&program.words[0]).args(&program.words[1..]).envs(&program.variables).process_group(0);
        if let Some(directory) = &program.directory {
            command.current_dir(directory);
        }
        let slot = self.slot.as_raw_fd();
        for (name, number) in [
            ("PMI_FD", slot as u32),
            ("PMI_RANK", rank),
            ("PMI_SIZE", job.size),
            ("MPI_LOCALRANKID", place as u32),
            ("MPI_LOCALNRANKS", self.own.ranks.len() as u32),
        ] {
            command.env(name, number.to_string());
        }

        let mut input = None;
        if job.reader != Some(rank) {
            command.stdin(Stdio::null());
        } else if !self.has_stdin {
            let (reader, writer) = io::pipe()?;
            command.stdin(reader);
            input = Some(writer);
        }
        let (ours, theirs) = job.terminal.map(terminal).and_then(Result::ok).map_or_else(pipe, Ok)?;
        let mut outputs = vec![(Stream::Out, ours)];
        if job.one_stream {
            command.stderr(theirs.try_clone()?);
        } else {
            let (ours, theirs) = pipe()?;
            outputs.push((Stream::Error, ours));
            command.stderr(theirs);
        }
        command.stdout(theirs);

        let (pmi, ranks_pmi) = UnixStream::pair()?;
        let cpus = plan.placement.cpus.get(place).map(|cpus| cpu_set(cpus)).transpose()?;
        let signal_mask = self.signal_mask;
        let prepare = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if let Some(cpus) = &cpus {
                sched_setaffinity(Pid::from_raw(0), cpus)?;
            }
            // SAFETY: in the child nothing uses the descriptor that this replaces.
            Errno::result(unsafe { libc::dup2(ranks_pmi.as_raw_fd(), slot) })?;
            Ok(signal_mask.thread_set_mask()?)
        };
        // SAFETY: `prepare` makes system calls and nothing else.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Started { pid: Pid::from_raw(child.id() as i32), pmi, outputs, input })
    }
}

fn cpu_set(cpus: &[usize]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(set)
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// A pseudo-terminal that passes bytes unchanged, and is as large as the real one.
fn terminal((rows, columns): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let ends = nix::pty::openpty(&size, None)?;
    let mut modes = termios::tcgetattr(&ends.slave)?;
    termios::cfmakeraw(&mut modes);
    termios::tcsetattr(&ends.slave, SetArg::TCSANOW, &modes)?;
    for end in [&ends.master, &ends.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((ends.master, ends.slave))
}
