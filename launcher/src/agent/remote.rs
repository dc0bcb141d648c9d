//! How an agent begins on another host. It is two processes, so that each can clean up if the other is killed.

use std::fs::File;
use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use nix::sys::prctl;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, kill};
use nix::unistd::{ForkResult, Pid, dup2_stdin, dup2_stdout, fork};

use crate::message::Down;
use crate::tree::{COMPLAINT, Invitation};
use crate::{family, report};

/// A batch system sends the last two to every process of a job, and so reaches the ranks by itself.
const WATCHED: [Signal; 6] = [SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2];

pub fn main(arguments: &[String]) -> u8 {
    let invitation = Invitation::parse(arguments);
    let host =
        invitation.as_ref().and_then(|invitation| Some(format!(" on {}", invitation.dial.as_ref()?.host)));
    invitation
        .context("does not understand its arguments: is this the same Weft?")
        .and_then(run)
        .unwrap_or_else(|error| {
            _ = io::stderr()
                .write_all(format!("{COMPLAINT}{}: {error:#}\n", host.unwrap_or_default()).as_bytes());
            1
        })
}

fn run(invitation: Invitation) -> Result<u8> {
    let watched = SigSet::from_iter(WATCHED);
    let inherited_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: no handler is installed. If our parent ignored this signal, children would leave no status.
    unsafe { nix::sys::signal::signal(SIGCHLD, SigHandler::SigDfl) }?;
    prctl::set_child_subreaper(true)?;
    // SAFETY: the process has one thread.
    if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? {
        release_streams()?;
        return keep(child, &watched);
    }
    prctl::set_pdeathsig(SIGHUP)?;
    let (link, Down::Start(job, mut shares)) = invitation.accept()? else { bail!("was sent no job") };
    release_streams()?;
    if let Some(surroundings) = &job.surroundings {
        // SAFETY: any other thread is still dialling, which does not use the environment.
        unsafe { surroundings.adopt(&job.starter) }.context("cannot take on mpiexec's limits")?;
    }
    let own = shares.remove(0);
    if job.examination {
        return crate::doctor::serve(&job, &own.host, link).context("failed").map(|()| 0);
    }
    super::serve(&job, &own, shares, link, false, inherited_mask).context("failed")?;
    Ok(0)
}

fn release_streams() -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&nothing).and_then(|()| dup2_stdout(&nothing))?)
}

fn keep(agent: Pid, watched: &SigSet) -> Result<u8> {
    let mut end = None;
    while end.is_none() {
        match watched.wait()? {
            SIGCHLD => _ = family::reap(|pid, status| end = end.or((pid == agent).then_some(status))),
            signal => _ = kill(agent, signal),
        }
    }
    family::kill_all(&[], |_, _| ());
    let status = end.expect("the loop has ended");
    status.code().map(|code| code as u8).with_context(|| report::ending(status))
}
