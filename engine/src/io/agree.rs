//! Gives all ranks of a collective call the same outcome.

use crate::{Class, Comm, Error, Predefined, Result};

/// The classes that keep their identity on the way to another rank.
const CLASSES: [Class; 15] = {
    use Class::*;
    [
        Io,
        Access,
        Amode,
        Arg,
        BadFile,
        Conversion,
        FileExists,
        FileInUse,
        NoSpace,
        NoSuchFile,
        NotSame,
        Quota,
        ReadOnly,
        Type,
        UnsupportedOperation,
    ]
};

/// Returns once every rank has called it. A rank that has not failed gets the error of the first that has.
pub fn outcome<T>(comm: &Comm, mine: Result<T>) -> Result<T> {
    let mut first = [if mine.is_ok() { u64::MAX } else { comm.rank() as u64 }];
    comm.allreduce(&mut first, Predefined::Min)?;
    if first == [u64::MAX] {
        return mine;
    }
    let (first, mut report) = (first[0] as usize, Vec::new());
    if let Err(error) = &mine {
        report.push(CLASSES.iter().position(|&class| class == error.class()).unwrap_or(0) as u8);
        report.extend(error.to_string().bytes());
    }
    let mut len = [report.len() as u64];
    comm.broadcast(&mut len, first)?;
    report.resize(len[0] as usize, 0);
    comm.broadcast(&mut report, first)?;
    let text = format!("{} (on rank {first} of the file's group)", String::from_utf8_lossy(&report[1..]));
    mine.and(Err(Error::new(CLASSES[report[0] as usize], text)))
}

/// Has rank 0 act for all.
pub fn by_first<T: Default>(comm: &Comm, act: impl FnOnce() -> Result<T>) -> Result<T> {
    outcome(comm, if comm.rank() == 0 { act() } else { Ok(T::default()) })
}

/// Returns once every rank has called it, with an error unless all gave the same value.
pub fn same(comm: &Comm, what: &str, value: u64) -> Result<()> {
    let mut bounds = [value, !value];
    comm.allreduce(&mut bounds, Predefined::Min)?;
    if bounds[0] == !bounds[1] {
        return Ok(());
    }
    Err(Error::new(Class::NotSame, format!("{what} must be the same on every rank")))
}

pub fn everywhere(comm: &Comm, mine: bool) -> Result<bool> {
    let mut all = [u64::from(mine)];
    comm.allreduce(&mut all, Predefined::Min).map(|()| all == [1])
}
