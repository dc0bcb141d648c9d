//! The operating system's side of a file: whole reads and writes, byte-range locks, and errors by class.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::{Mutex, MutexGuard};

use super::Mode;
use crate::{Class, Error, Result};

/// Programs written for ROMIO may put one of these before a name, to pick its driver.
const PREFIXES: [&str; 8] = ["ufs:", "nfs:", "xfs:", "lustre:", "gpfs:", "panfs:", "pvfs2:", "beegfs:"];

/// The magic numbers of ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS.
const LOCAL_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];

/// No data lies at or above this offset. The bytes there are for locks alone.
pub const LIMIT: u64 = 1 << 62;

/// A shared lock on this byte says that its holder writes without locks, so nobody may sieve.
const UNLOCKED_WRITERS: Range<u64> = LIMIT + LIMIT / 2..LIMIT + LIMIT / 2 + 1;

pub struct Disk {
    file: File,
    pub path: PathBuf,
    pub readable: bool,
    /// A lock belongs to the open file, not to a thread, so threads must take turns.
    locking: Mutex<()>,
    bars_sieving: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    Shared,
    Exclusive,
}

pub struct Lock<'a> {
    disk: &'a Disk,
    bytes: Range<u64>,
    _turn: MutexGuard<'a, ()>,
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // It fails only with the file system, and the next access reports that.
        _ = self.disk.control(libc::F_OFD_SETLK, libc::F_UNLCK, &self.bytes);
    }
}

/// The path that a name stands for, whatever the working directory becomes.
pub fn resolve(name: &Path) -> Result<PathBuf> {
    let bytes = name.as_os_str().as_bytes();
    let plain = PREFIXES.iter().find_map(|prefix| bytes.strip_prefix(prefix.as_bytes())).unwrap_or(bytes);
    std::path::absolute(std::ffi::OsStr::from_bytes(plain))
        .map_err(|error| Error::new(Class::BadFile, format!("{name:?} is no file name: {error}")))
}

pub fn failure(action: &str, path: &Path, error: io::Error) -> Error {
    let class = match error.kind() {
        ErrorKind::NotFound => Class::NoSuchFile,
        ErrorKind::PermissionDenied => Class::Access,
        ErrorKind::AlreadyExists => Class::FileExists,
        ErrorKind::ReadOnlyFilesystem => Class::ReadOnly,
        ErrorKind::StorageFull => Class::NoSpace,
        ErrorKind::QuotaExceeded => Class::Quota,
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => Class::FileInUse,
        ErrorKind::InvalidFilename | ErrorKind::IsADirectory | ErrorKind::NotADirectory => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format!("cannot {action} {}: {error}", path.display()))
}

impl Disk {
    /// Only the `first` rank creates the file.
    pub fn open(name: &Path, mode: Mode, first: bool) -> Result<Self> {
        let (path, creates) = (resolve(name)?, first && mode.has(Mode::CREATE));
        let mut options = OpenOptions::new();
        options
            .write(!mode.has(Mode::READ_ONLY))
            .create(creates)
            .create_new(creates && mode.has(Mode::EXCLUSIVE));
        // Sieving reads what it is about to write.
        let (mut opened, mut readable) = (options.read(true).open(&path), true);
        if mode.has(Mode::WRITE_ONLY)
            && opened.as_ref().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
        {
            (opened, readable) = (options.read(false).open(&path), false);
        }
        let not_folder = |file: File| {
            if file.metadata()?.is_dir() { Err(ErrorKind::IsADirectory.into()) } else { Ok(file) }
        };
        let file = opened.and_then(not_folder).map_err(|error| failure("open", &path, error))?;
        Ok(Self { file, path, readable, locking: Mutex::new(()), bars_sieving: AtomicBool::new(false) })
    }

    fn blame<T>(&self, action: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| failure(action, &self.path, error))
    }

    /// Whether one kernel holds all that there is of the file, which makes each call cheap.
    pub fn is_local(&self) -> bool {
        // SAFETY: all zeros is a valid `statfs`, which the call fills in.
        unsafe {
            let mut system: libc::statfs = std::mem::zeroed();
            libc::fstatfs(self.file.as_raw_fd(), &mut system) == 0
                && LOCAL_SYSTEMS.contains(&(system.f_type as u32))
        }
    }

    /// Returns how many bytes there were before the end of the file.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            match self.file.read_at(&mut bytes[done..], offset + done as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => done += self.blame("read", result)?,
            }
        }
        Ok(done)
    }

    /// Reads zeros past the end of the file.
    pub fn read_padded(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.read(offset, bytes).map(|found| bytes[found..].fill(0))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.blame("write", self.file.write_all_at(bytes, offset))
    }

    pub fn size(&self) -> Result<u64> {
        self.blame("find the size of", self.file.metadata()).map(|metadata| metadata.len())
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.blame("resize", self.file.set_len(size))
    }

    pub fn reserve(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        // SAFETY: the descriptor is open.
        match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
            0 => Ok(()),
            code => self.blame("reserve space for", Err(io::Error::from_raw_os_error(code))),
        }
    }

    pub fn sync(&self) -> Result<()> {
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to keep.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            result => self.blame("write", result),
        }
    }

    /// Taking a lock is what makes an NFS client drop its stale pages.
    pub fn refresh(&self) {
        _ = self.lock(Claim::Shared, LIMIT..LIMIT + 1);
    }

    /// A network file system may report a failed write only when a descriptor is closed.
    pub fn flush(&self) -> Result<()> {
        let copy = self.blame("close", self.file.try_clone())?;
        // SAFETY: the copy is ours to close.
        let closed = unsafe { libc::close(copy.into_raw_fd()) } == 0;
        self.blame("write", if closed { Ok(()) } else { Err(io::Error::last_os_error()) })
    }

    /// Waits for the bytes. The holder must not wait for another rank.
    pub fn lock(&self, claim: Claim, bytes: Range<u64>) -> Result<Lock<'_>> {
        let kind = if claim == Claim::Shared && self.readable { libc::F_RDLCK } else { libc::F_WRLCK };
        let _turn = self.locking.lock();
        self.blame("lock", self.control(libc::F_OFD_SETLKW, kind, &bytes))?;
        Ok(Lock { disk: self, bytes, _turn })
    }

    /// Keeps all others from sieving their writes, once those under way are over. Returns whether it could.
    pub fn bar_sieving(&self) -> bool {
        let bar =
            || self.readable && self.control(libc::F_OFD_SETLK, libc::F_RDLCK, &UNLOCKED_WRITERS).is_ok();
        if !self.bars_sieving.load(Acquire) && bar() && self.lock(Claim::Shared, 0..LIMIT).is_ok() {
            self.bars_sieving.store(true, Release);
        }
        self.bars_sieving.load(Acquire)
    }

    pub fn allow_sieving(&self) {
        if self.bars_sieving.swap(false, Release) {
            // At worst the others go on without sieving.
            _ = self.control(libc::F_OFD_SETLK, libc::F_UNLCK, &UNLOCKED_WRITERS);
        }
    }

    /// For the holder of an exclusive lock to ask: whoever bars sieving later waits for that lock.
    pub fn is_sieving_barred(&self) -> bool {
        !matches!(self.control(libc::F_OFD_GETLK, libc::F_WRLCK, &UNLOCKED_WRITERS), Ok(libc::F_UNLCK))
    }

    /// Whether this process can see someone else's lock on the bytes.
    pub fn sees_lock(&self, bytes: Range<u64>) -> bool {
        self.control(libc::F_OFD_GETLK, libc::F_WRLCK, &bytes).is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    fn control(&self, command: i32, kind: i32, bytes: &Range<u64>) -> io::Result<i32> {
        let (l_start, l_len) = (bytes.start as i64, (bytes.end - bytes.start) as i64);
        let mut lock =
            libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
        // SAFETY: each of the commands takes one `flock`.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut lock) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(lock.l_type.into())
    }
}
