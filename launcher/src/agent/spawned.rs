//! How the root agent of a spawned job begins. Its link to the front is its standard input.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use nix::poll::PollTimeout;
use nix::sys::signal::SigSet;

use crate::link::Link;
use crate::message::Down;

pub const ARGUMENT: &str = "--spawned-agent";

pub fn main() -> io::Result<()> {
    let mut link = Link::over(io::stdin().as_fd().try_clone_to_owned()?)?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    let Some(Down::Start(job, mut shares)) = link.wait_for(PollTimeout::NONE)? else {
        return Err(ErrorKind::InvalidData.into());
    };
    // The front has blocked these, and the ranks must not inherit that.
    let mut ranks_mask = SigSet::thread_get_mask()?;
    crate::signals::watched().iter().for_each(|signal| ranks_mask.remove(signal));
    let own = shares.remove(0);
    super::serve(&job, &own, shares, link, true, ranks_mask)
}
