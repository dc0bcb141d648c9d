//! The process that does one task on one host. Its standard input is a socket to its examiner.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use nix::poll::PollTimeout;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ReadCache};
use weft_fabrics::Fault;
use weft_fabrics::trial::{self, End, Terms};

use super::tasks::{Answer, Order, Survey};
use crate::library;
use crate::link::Link;

/// The argument that makes `weft` a probe.
pub const PROBE: &str = "--probe";

pub fn main() -> Result<()> {
    let mut link = Link::over(io::stdin().as_fd().try_clone_to_owned()?)?;
    let outcome = match link.wait_for(PollTimeout::NONE)? {
        Some(Order::Survey { host, directory }) => survey(&host, directory.as_deref().map(Path::new)),
        Some(Order::Try { terms, dials }) => try_link(&terms, dials, &mut link),
        _ => bail!("was given no task"),
    };
    tell(&mut link, &outcome.unwrap_or_else(|error| Answer::Failed(format!("{error:#}"))))?;
    // The examiner ends it. Leaving earlier would look like a crash.
    loop {
        link.wait_for::<Order>(PollTimeout::NONE)?;
    }
}

fn tell(link: &mut Link, answer: &Answer) -> io::Result<()> {
    link.queue(answer);
    link.wait_until_flushed()
}

fn survey(host: &str, directory: Option<&Path>) -> Result<Answer> {
    let path = library::path()?;
    let homeless =
        directory.and_then(|home| Some(format!("{home:?}: {}", std::env::set_current_dir(home).err()?)));
    Ok(Answer::Surveyed(Survey {
        library: build_of(&path).map_err(|error| format!("{}: {error}", path.display())),
        homeless,
        fabrics: trial::offers(host)?,
        // A rank raises its soft limit this far.
        locked_memory: Some(getrlimit(Resource::RLIMIT_MEMLOCK)?.1).filter(|&most| most != RLIM_INFINITY),
    }))
}

/// Versions that have the same number differ in this.
fn build_of(library: &Path) -> Result<String> {
    let file = File::open(library)?;
    let length = file.metadata()?.len();
    let file = ReadCache::new(file);
    let id = ElfFile64::<Endianness, _>::parse(&file).and_then(|elf| elf.build_id());
    Ok(match id.map_err(|error| anyhow!("it is damaged ({error})"))? {
        Some(id) => format!("build {}", hex::encode(&id[..id.len().min(6)])),
        None => format!("a build of {length} bytes"),
    })
}

fn try_link(terms: &Terms, dials: bool, link: &mut Link) -> Result<Answer> {
    let exchange = |cards| {
        let theirs = tell(link, &Answer::Cards(cards)).and_then(|()| link.wait_for(PollTimeout::NONE));
        match theirs {
            Ok(Some(Order::Cards(theirs))) => Ok(theirs),
            _ => Err(Fault::Broken("the other end sent no addresses".into())),
        }
    };
    let end = End::open(terms, dials, exchange).context("a fabric that opened before no longer does")?;
    if !dials {
        match end.follow()? {}
    }
    Ok(Answer::Measured(end.lead(|step| _ = tell(link, &Answer::Begins(step)))?))
}
