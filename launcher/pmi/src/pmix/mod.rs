//! PMIx, which has no wire protocol of its own, through the site's library.

mod abi;

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use self::abi::{Bytes, Calls, Data, Info, Process, Value};
use crate::Error;
use crate::client::Protocol;

pub struct Pmix {
    calls: Calls,
    library: String,
    me: Process,
}

impl Pmix {
    /// Returns this process's rank and the job's size too.
    pub fn start() -> Result<(Self, u32, u32), Error> {
        let (calls, library) = load()?;
        let mut pmix = Self { calls, library, me: Process { job: [0; 256], rank: 0 } };
        // SAFETY: the sets are plain data. The library's thread inherits a mask that keeps the program's
        // signals from it, and the caller's mask is put back.
        let status = unsafe {
            let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let status = (pmix.calls.init)(&mut pmix.me, null(), 0);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
            status
        };
        pmix.check("PMIx_Init", status)?;
        let (rank, size) = (pmix.me.rank, pmix.number(abi::WHOLE_JOB, c"pmix.job.size")?);
        Ok((pmix, rank, size))
    }

    fn check(&self, call: &str, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the call returns a static string for any number.
        let name = unsafe { CStr::from_ptr((self.calls.error_string)(status)) };
        Err(Error::Pmix {
            call: call.into(),
            status: name.to_string_lossy().into(),
            library: self.library.clone(),
        })
    }

    /// If the value is bytes, they are the caller's to free.
    fn fetch(&self, rank: u32, key: &CStr, kind: u16) -> Result<Data, Error> {
        // Without this, asking for a key that nobody has put would wait for it.
        let at_once = Info::flag(c"pmix.immediate");
        let (mut found, request) = (null_mut(), format!("PMIx_Get of {}", key.to_string_lossy()));
        // SAFETY: on success the call hands over a value from `malloc`.
        let value = unsafe {
            let status =
                (self.calls.get)(&Process { rank, ..self.me }, key.as_ptr(), &at_once, 1, &mut found);
            self.check(&request, status)?;
            let value = found.read();
            libc::free(found.cast());
            value
        };
        let refused = || Error::Refused { request, answer: format!("a value of type {}", value.kind) };
        (value.kind == kind).then_some(value.data).ok_or_else(refused)
    }

    fn number(&self, rank: u32, key: &CStr) -> Result<u32, Error> {
        // SAFETY: `fetch` has checked the type.
        self.fetch(rank, key, abi::UINT32).map(|data| unsafe { data.number })
    }
}

impl Protocol for Pmix {
    fn name(&self) -> &'static str {
        "PMIx"
    }

    fn appnum(&mut self) -> Result<Option<u32>, Error> {
        Ok(self.number(self.me.rank, c"pmix.appnum").ok())
    }

    fn universe_size(&mut self) -> Result<Option<u32>, Error> {
        Ok(self.number(abi::WHOLE_JOB, c"pmix.univ.size").ok())
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        let name = CString::new(key)
            .ok()
            .filter(|_| owner(key) == self.me.rank)
            .ok_or_else(|| Error::Key(key.into()))?;
        let bytes = Bytes { start: value.as_ptr(), len: value.len() };
        let value = Value { kind: abi::BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: the call copies the key and the value.
        self.check("PMIx_Put", unsafe { (self.calls.put)(abi::GLOBAL, name.as_ptr(), &value) })
    }

    fn fence(&mut self) -> Result<(), Error> {
        let (job, collect) = (Process { rank: abi::WHOLE_JOB, ..self.me }, Info::flag(c"pmix.collect"));
        // SAFETY: each list has the one entry that it is said to have.
        unsafe {
            self.check("PMIx_Commit", (self.calls.commit)())?;
            self.check("PMIx_Fence", (self.calls.fence)(&job, 1, &collect, 1))
        }
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>, Error> {
        let name = CString::new(key).map_err(|_| Error::Key(key.into()))?;
        let data = self.fetch(owner(key), &name, abi::BYTE_OBJECT)?;
        // SAFETY: `fetch` has checked the type, and the bytes are ours.
        unsafe {
            let Bytes { start, len } = data.bytes;
            let value = if len == 0 { Vec::new() } else { std::slice::from_raw_parts(start, len).to_vec() };
            libc::free(start.cast_mut().cast());
            Ok(value)
        }
    }

    fn finalize(&mut self) -> Result<(), Error> {
        // SAFETY: an empty list.
        self.check("PMIx_Finalize", unsafe { (self.calls.finalize)(null(), 0) })
    }

    fn abort(&mut self, status: i32) -> Result<(), Error> {
        // SAFETY: an empty list of processes means the whole job.
        self.check("PMIx_Abort", unsafe { (self.calls.abort)(status, c"".as_ptr(), null(), 0) })
    }
}

fn owner(key: &str) -> u32 {
    key.rsplit_once('-').and_then(|(_, rank)| rank.parse().ok()).unwrap_or(0)
}

fn load() -> Result<(Calls, String), Error> {
    let load = |path: String| Calls::load(&path).map(|calls| (calls, path));
    let loaded = match weft_settings::PMIX_LIBRARY.get() {
        Some(path) => load(path),
        None => launchers_library()
            .and_then(|path| load(path).ok())
            .map_or_else(|| load("libpmix.so.2".into()), Ok),
    };
    loaded.map_err(|error| Error::NoLibrary(error.to_string()))
}

/// The copy that the parent process uses: it is of the right version, and often where the loader does not look.
fn launchers_library() -> Option<String> {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", std::os::unix::process::parent_id())).ok()?;
    let line = maps.lines().find(|line| line.contains("/libpmix.so"))?;
    Some(line[line.find('/')?..].into())
}
