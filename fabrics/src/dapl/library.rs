//! libdat2 and its providers, loaded at run time.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{io, ptr};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::registry::Entry;
use super::sys::*;
use crate::{Fault, vendor};

const FILE: &str = "libdat2.so.2";

pub fn get() -> Result<&'static Dat, Fault> {
    static LIBRARY: OnceLock<Result<Dat, Fault>> = OnceLock::new();
    let load = || load().map_err(|error| Fault::Absent(error.to_string()));
    LIBRARY.get_or_init(load).as_ref().map_err(Fault::clone)
}

fn load() -> Result<Dat, libloading::Error> {
    // Otherwise the libraries write their troubles into the program's standard output.
    vendor::suggest("DAT_DBG_TYPE", "0");
    vendor::suggest("DAPL_DBG_TYPE", "0");
    // SAFETY: the library's initialisers are the system's own. Providers look for its symbols globally.
    unsafe { Dat::from_library(Library::open(Some(FILE), RTLD_NOW | RTLD_GLOBAL)?) }
}

/// Has the entry's provider register its adapter with libdat2, once. Returns the name to open it by.
///
/// The name is not the file's, so that what libdat2 made of the same line plays no part.
pub fn provide(entry: &Entry) -> Result<CString, String> {
    static PROVIDED: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let parameters = format!("{} {}", entry.device, entry.port);
    let name = format!(
        "weft-{:.32}",
        blake3::hash(format!("{} {parameters}", entry.library).as_bytes()).to_hex().as_str()
    );
    let name = CString::new(name).expect("it is letters and digits");
    let parameters = CString::new(parameters).map_err(|error| error.to_string())?;

    let mut provided = PROVIDED.lock().unwrap_or_else(PoisonError::into_inner);
    if !provided.contains(&name) {
        let mut info = dat_provider_info { dapl_version_major: DAT_VERSION_MAJOR, ..Default::default() };
        info.ia_name.iter_mut().zip(name.as_bytes()).for_each(|(to, &byte)| *to = byte as c_char);
        type Init = unsafe extern "C" fn(*const dat_provider_info, *const c_char);
        // SAFETY: the site names the library, which is never unloaded, and the standard gives the type.
        unsafe {
            let library =
                Box::leak(Box::new(Library::new(&entry.library).map_err(|error| error.to_string())?));
            library.get::<Init>(b"dat_provider_init").map_err(|error| error.to_string())?(
                &info,
                parameters.as_ptr(),
            );
        }
        provided.insert(name.clone());
    }
    Ok(name)
}

pub fn is(code: DAT_RETURN, kind: dat_return_type) -> bool {
    code & DAT_TYPE_MASK == kind
}

impl Dat {
    #[inline]
    pub fn check(&self, code: DAT_RETURN) -> io::Result<()> {
        if code == DAT_SUCCESS { Ok(()) } else { Err(self.error(code)) }
    }

    #[cold]
    fn error(&self, code: DAT_RETURN) -> io::Error {
        if is(code, DAT_INSUFFICIENT_RESOURCES) {
            return io::Error::from_raw_os_error(libc::ENOMEM);
        }
        let (mut major, mut minor) = (ptr::null(), ptr::null());
        // SAFETY: on success both are static strings.
        io::Error::other(unsafe {
            match self.dat_strerror(code, &mut major, &mut minor) {
                DAT_SUCCESS => [major, minor]
                    .map(|words| CStr::from_ptr(words).to_string_lossy())
                    .join(" ")
                    .trim()
                    .into(),
                _ => format!("error {code:#x}"),
            }
        })
    }

    /// # Safety
    /// `create` stores a new object that `free` undoes, unless it returns an error.
    pub unsafe fn make(
        &self,
        free: Free,
        create: impl FnOnce(*mut DAT_HANDLE) -> DAT_RETURN,
    ) -> io::Result<Handle> {
        let mut raw = ptr::null_mut();
        self.check(create(&mut raw)).map(|()| Handle { raw, free })
    }
}

type Free = unsafe extern "C" fn(DAT_HANDLE) -> DAT_RETURN;

/// One of the library's objects, freed on drop. Its holder drops it before those that it was made from.
pub struct Handle {
    pub raw: DAT_HANDLE,
    free: Free,
}

// SAFETY: the objects belong to no thread, and one fabric, which has `&mut` to itself, makes all the calls.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the object is live, and this is its only owner.
        unsafe { (self.free)(self.raw) };
    }
}

/// Opening and closing an adapter, and listening, change lists that a whole process shares without a lock.
pub fn alone<T>(work: impl FnOnce() -> T) -> T {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    work()
}
