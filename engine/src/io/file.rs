//! Opening a file, and every call on it that moves no data.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use weft_datatype::Datatype;

use super::access::{Locks, Rules, Site};
use super::disk::{self, Claim, Disk, LIMIT};
use super::hints::Hints;
use super::shared_pointer::SharedPointer;
use super::worker::Worker;
use super::{Mode, Representation, View, agree};
use crate::info::Info;
use crate::{Class, Comm, Error, Predefined, Result};

/// An aggregator's window: on a local file system it stays in the cache, and on others it spans whole stripes.
const WINDOW: (usize, usize) = (256 << 10, 16 << 20);
/// How many aggregators a local file system keeps busy. Others get one on each node.
const LOCAL_AGGREGATORS: usize = 8;

/// A file that the ranks of a communicator have open. Offsets count the etypes of a rank's [`View`].
pub struct File {
    pub(super) site: Arc<Site>,
    /// As the program gave it.
    name: PathBuf,
    pub(super) mode: Mode,
    pub(super) state: Mutex<State>,
    pub(super) shared: SharedPointer,
    /// A collective access may wait long for other ranks, so it has a queue apart from the independent ones.
    pub(super) workers: [Worker; 2],
}

pub(super) struct State {
    pub rules: Rules,
    pub pointer: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whence {
    Start,
    Current,
    End,
}

pub fn delete(name: &Path) -> Result<()> {
    let path = disk::resolve(name)?;
    std::fs::remove_file(&path).map_err(|error| disk::failure("delete", &path, error))
}

impl File {
    /// Collective.
    pub fn open(comm: &Comm, name: &Path, mode: Mode, info: &Info) -> Result<Self> {
        comm.require_intra()?;
        let comm = comm.duplicate()?;
        agree::same(&comm, "the access mode", mode.0.into())?;
        mode.check()?;
        let created = agree::by_first(&comm, || Disk::open(name, mode, true).map(Some))?;
        let disk = created.map_or_else(|| Disk::open(name, mode, false), Ok);
        let start = |disk: &Disk| if mode.has(Mode::APPEND) { disk.size() } else { Ok(0) };
        let (pointer, disk) = agree::outcome(&comm, disk.and_then(|disk| Ok((start(&disk)?, disk))))?;

        let local = agree::everywhere(&comm, disk.is_local())?;
        let locks = try_locks(&comm, &disk, local)?;
        let (candidates, nodes) = by_turns_of_nodes(&comm);
        let hints = match local {
            true => Hints::new(WINDOW.0, comm.size().min(LOCAL_AGGREGATORS)),
            false => Hints::new(WINDOW.1, nodes),
        };
        let (view, unique) = (Arc::new(View::whole_file()), mode.has(Mode::UNIQUE_OPEN));
        let rules = Rules { view, hints: hints.updated(&comm, info)?, atomic: false, coarse: true };
        Ok(Self {
            shared: SharedPointer::new(&comm, pointer)?,
            site: Arc::new(Site { comm, disk, local, locks, unique, candidates, spare: Mutex::default() }),
            name: name.into(),
            mode,
            state: Mutex::new(State { rules, pointer }),
            workers: Default::default(),
        })
    }

    /// Collective, and the file's last call. Afterwards any process reads what any rank wrote.
    pub fn close(&self) -> Result<()> {
        let comm = self.settle();
        self.site.disk.allow_sieving();
        let flushed = agree::outcome(comm, self.site.disk.flush());
        match self.mode.has(Mode::DELETE_ON_CLOSE) {
            true => agree::by_first(comm, || delete(&self.site.disk.path)).and(flushed),
            false => flushed,
        }
    }

    /// The file's own duplicate of the communicator.
    pub fn comm(&self) -> &Comm {
        &self.site.comm
    }

    /// Finishes this rank's nonblocking accesses, before a collective call.
    fn settle(&self) -> &Comm {
        self.workers.iter().for_each(|worker| worker.drain(self.comm().engine()));
        self.comm()
    }

    pub fn path(&self) -> &Path {
        &self.site.disk.path
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn size(&self) -> Result<u64> {
        self.site.disk.size()
    }

    /// Collective.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.resize(size, Disk::set_size)
    }

    /// Collective. Makes sure of the disk space for the first `size` bytes.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.resize(size, Disk::reserve)
    }

    fn resize(&self, size: u64, act: fn(&Disk, u64) -> Result<()>) -> Result<()> {
        self.require_writable()?;
        self.require_random_access()?;
        agree::same(self.settle(), "the size", size)?;
        agree::by_first(self.comm(), || act(&self.site.disk, size))
    }

    /// Collective. Afterwards what the ranks wrote is on the disk.
    pub fn sync(&self) -> Result<()> {
        let comm = self.settle();
        let synced =
            agree::outcome(comm, if self.mode.has(Mode::READ_ONLY) { Ok(()) } else { self.site.disk.sync() });
        self.site.disk.refresh();
        synced
    }

    /// The hints in use.
    pub fn info(&self) -> Info {
        let mut info = Info::default();
        info.set("filename", self.name.as_os_str().as_bytes());
        self.state.lock().rules.hints.describe(&mut info);
        info
    }

    /// Collective.
    pub fn set_info(&self, info: &Info) -> Result<()> {
        let hints = self.state.lock().rules.hints;
        let hints = hints.updated(self.settle(), info)?;
        // No rank may stop locking while another still sieves.
        self.comm().barrier()?;
        self.change_rules(|rules| rules.hints = hints)
    }

    /// Collective, and every rank makes a like change.
    fn change_rules(&self, change: impl FnOnce(&mut Rules)) -> Result<()> {
        let mut state = self.state.lock();
        let sieved = state.rules.sieves_writes();
        change(&mut state.rules);
        let begins_to_sieve = !sieved && state.rules.sieves_writes();
        drop(state);
        if begins_to_sieve {
            self.site.disk.allow_sieving();
            self.comm().barrier()?;
        }
        Ok(())
    }

    pub fn is_atomic(&self) -> bool {
        self.state.lock().rules.atomic
    }

    /// Collective. In atomic mode, no access sees or undoes a part of another.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        agree::same(self.settle(), "the flag", atomic.into())?;
        if atomic && self.site.locks < Locks::AmongRanks {
            let text = format!(
                "atomic mode needs byte-range locks that all ranks see, which {} lacks. \
                 Mount Lustre with flock, and NFS without nolock",
                self.site.disk.path.display()
            );
            return Err(Error::new(Class::UnsupportedOperation, text));
        }
        self.state.lock().rules.atomic = atomic;
        Ok(())
    }

    pub fn view(&self) -> Arc<View> {
        self.state.lock().rules.view.clone()
    }

    /// Collective. The pointers go to the start of the view. With no displacement, that is at the shared pointer.
    pub fn set_view(
        &self,
        displacement: Option<u64>,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
        info: &Info,
    ) -> Result<()> {
        self.set_info(info)?;
        let displacement = match displacement {
            Some(displacement) => Ok(displacement),
            None if self.mode.has(Mode::SEQUENTIAL) => {
                self.shared_position().and_then(|at| self.byte_offset(at))
            }
            None => Err(Error::new(Class::Arg, "MPI_DISPLACEMENT_CURRENT is for a file in sequential mode")),
        };
        let view =
            displacement.and_then(|displacement| View::new(displacement, etype, filetype, representation));
        let view = if self.mode.has(Mode::READ_ONLY) { view } else { view.and_then(View::for_writing) };
        let view = Arc::new(agree::outcome(self.comm(), view)?);
        self.shared.set(0);
        // This also keeps the others from the shared pointer until it is set.
        let coarse = agree::everywhere(self.comm(), view.is_empty() || self.site.is_long(view.mean_run()))?;
        self.state.lock().pointer = 0;
        self.change_rules(|rules| (rules.view, rules.coarse) = (view, coarse))
    }

    /// Where in the file an offset of the view is.
    pub fn byte_offset(&self, offset: u64) -> Result<u64> {
        let view = self.view();
        let byte = view.stream_offset(offset)?;
        if view.is_empty() {
            Ok(view.displacement)
        } else {
            view.span(&(byte..byte + 1)).map(|_| view.run_at(byte).0)
        }
    }

    pub fn position(&self) -> Result<u64> {
        self.require_random_access().map(|()| self.state.lock().pointer)
    }

    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        let target = self.target(offset, whence, self.position()?)?;
        self.state.lock().pointer = target;
        Ok(())
    }

    pub fn shared_position(&self) -> Result<u64> {
        self.shared.advance(0)
    }

    /// Collective.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        self.require_random_access()?;
        agree::same(self.settle(), "the offset and whence", (offset as u64).rotate_left(2) ^ whence as u64)?;
        agree::by_first(self.comm(), || {
            self.target(offset, whence, self.shared_position()?).map(|to| self.shared.set(to))
        })
    }

    fn target(&self, offset: i64, whence: Whence, current: u64) -> Result<u64> {
        let from = match whence {
            Whence::Start => 0,
            Whence::Current => current,
            Whence::End => self.view().end(self.size()?),
        };
        let negative = || {
            Error::new(Class::Arg, format!("an offset of {offset} from {from} is before the view's start"))
        };
        let target = from.checked_add_signed(offset).ok_or_else(negative)?;
        self.view().stream_offset(target).map(|_| target)
    }

    pub(super) fn require_writable(&self) -> Result<()> {
        self.refuse_if(Mode::READ_ONLY, Class::ReadOnly, "MPI_MODE_RDONLY")
    }

    pub(super) fn require_readable(&self) -> Result<()> {
        self.refuse_if(Mode::WRITE_ONLY, Class::Access, "MPI_MODE_WRONLY")
    }

    pub(super) fn require_random_access(&self) -> Result<()> {
        self.refuse_if(Mode::SEQUENTIAL, Class::UnsupportedOperation, "MPI_MODE_SEQUENTIAL")
    }

    fn refuse_if(&self, mode: Mode, class: Class, name: &str) -> Result<()> {
        let refusal =
            || Error::new(class, format!("{} was opened with {name}", self.site.disk.path.display()));
        if self.mode.has(mode) { Err(refusal()) } else { Ok(()) }
    }
}

/// Rank 0 locks a random byte far past any data, and the others look for the lock.
fn try_locks(comm: &Comm, disk: &Disk, local: bool) -> Result<Locks> {
    let mut byte = [LIMIT + RandomState::new().hash_one(0) % (LIMIT / 2)];
    let held = disk.lock(Claim::Shared, byte[0]..byte[0] + 1);
    comm.broadcast(&mut byte, 0)?;
    let mut found = [held.is_ok(), comm.rank() == 0 || disk.sees_lock(byte[0]..byte[0] + 1)].map(u8::from);
    comm.allreduce(&mut found, Predefined::Min)?;
    Ok(match found {
        [0, _] => Locks::Absent,
        [_, 0] => Locks::Unproved,
        _ if local || comm.size() == comm.engine().size() as usize => Locks::Proved,
        _ => Locks::AmongRanks,
    })
}

/// Each node's first rank, then each node's second, and so on; and the number of nodes.
fn by_turns_of_nodes(comm: &Comm) -> (Vec<usize>, usize) {
    let mut counts = foldhash::HashMap::default();
    let mut turns = Vec::from_iter((0..comm.size()).map(|rank| {
        let node = comm.engine().node_of(comm.group().world_rank(rank));
        (*counts.entry(node).and_modify(|count| *count += 1).or_insert(0), rank)
    }));
    turns.sort_unstable();
    (turns.into_iter().map(|(_, rank)| rank).collect(), counts.len())
}
