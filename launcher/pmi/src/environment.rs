//! What a launcher leaves in a rank's environment.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use crate::Error;

/// Where other launchers say how many tasks they started.
const TASK_COUNTS: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

pub struct Inherited {
    pub socket: OwnedFd,
    pub rank: u32,
    pub size: u32,
}

pub fn has(name: &str) -> bool {
    std::env::var_os(name).is_some()
}

/// Refuses to be one of several tasks. Running on would make as many jobs of one rank, which looks like success.
pub fn check_alone() -> Result<(), Error> {
    let several = |name| Some((name, number(name).ok().filter(|&tasks| tasks > 1)?));
    TASK_COUNTS
        .into_iter()
        .find_map(several)
        .map_or(Ok(()), |(name, tasks)| Err(Error::ForeignLauncher { name, tasks }))
}

pub fn inherit() -> Result<Inherited, Error> {
    let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
    if rank >= size {
        return Err(Error::Setting { name: "PMI_RANK", value: rank.to_string(), wanted: "below PMI_SIZE" });
    }
    Ok(Inherited { socket: adopt(number("PMI_FD")? as RawFd)?, rank, size })
}

pub fn number(name: &'static str) -> Result<u32, Error> {
    let value = std::env::var(name).unwrap_or_default();
    value.parse().map_err(|_| Error::Setting { name, value, wanted: "a number" })
}

fn adopt(descriptor: RawFd) -> Result<OwnedFd, Error> {
    // SAFETY: all zeros is a valid `stat`; both calls accept any number as a descriptor.
    let inherited = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        libc::fstat(descriptor, &mut status) == 0
            && status.st_mode & libc::S_IFMT == libc::S_IFSOCK
            // One that is closed on exec was not inherited, or has been adopted already.
            && libc::fcntl(descriptor, libc::F_GETFD) == 0
            && libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) == 0
    };
    if !inherited {
        return Err(Error::Descriptor(descriptor));
    }
    // SAFETY: the launcher opened this socket for us, and the flag just set stops a second owner.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}
