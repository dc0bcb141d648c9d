//! The processes that this one has started, or adopted when their parents died.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid};

/// Collects the children that have ended, and says whether any still run.
pub fn reap(mut ended: impl FnMut(Pid, ExitStatus)) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: `status` is writable. (nix's wrapper cannot report a real-time signal.)
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            0 => return true,
            -1 => return false,
            child => ended(Pid::from_raw(child), ExitStatus::from_raw(status)),
        }
    }
}

/// Signals a child, with its process group if it leads one. Its id cannot be reused until it is reaped.
pub fn signal(child: Pid, signal: Signal) {
    let _ = killpg(child, signal).or_else(|_| kill(child, signal));
}

/// This process's children, except those in the sessions to spare.
pub fn children(spared_sessions: &[Pid]) -> Vec<Pid> {
    let us = getpid();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let status = std::fs::read(entry.path().join("stat")).ok()?;
        // The fields follow the program's name, which is in brackets and may hold anything.
        let fields = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
        let field = |index| fields.split_whitespace().nth(index)?.parse().ok().map(Pid::from_raw);
        (field(1)? == us && !spared_sessions.contains(&field(3)?)).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// Kills every descendant: each generation becomes our children as the one before it dies.
/// Returns how many processes would not die.
pub fn kill_all(spared_sessions: &[Pid], mut ended: impl FnMut(Pid, ExitStatus)) -> usize {
    let deadline = Instant::now() + Duration::from_secs(10);
    while reap(&mut ended) {
        let children = children(spared_sessions);
        if children.is_empty() || Instant::now() > deadline {
            return children.len();
        }
        children.into_iter().for_each(|child| signal(child, Signal::SIGKILL));
        std::thread::sleep(Duration::from_millis(2));
    }
    0
}
