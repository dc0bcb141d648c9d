//! libfabric, loaded at run time. All but a few calls go through the tables of its objects.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{io, mem};

use super::sys::*;
use crate::{Fault, vendor};

const FILE: &CStr = c"libfabric.so.1";

/// From this version of the interface on, EFA uses its device's RDMA wherever it has any.
const NEWEST_INTERFACE: u32 = 1 << 16 | 18;

/// libfabric and its providers take these from the environment alone. A user's own value stands.
const SETTINGS: [(&str, &str); 9] = [
    // Its registration caches watch memory by patching libc. Weft has its own.
    ("FI_MR_CACHE_MONITOR", "disabled"),
    ("FI_MR_CACHE_MAX_COUNT", "0"),
    ("FI_EFA_MR_CACHE_ENABLE", "0"),
    // On kernels before 5.13, EFA otherwise aborts a process that forks.
    ("FI_EFA_FORK_SAFE", "1"),
    // Otherwise ofi_rxm has megabytes of receives for each peer, and 1.17 reposts them to closed connections.
    ("FI_OFI_RXM_USE_SRX", "1"),
    ("FI_OFI_RXM_MSG_RX_SIZE", "256"),
    // The PSM libraries otherwise take over fatal signals and bind the process.
    ("IPATH_NO_BACKTRACE", "1"),
    ("HFI_NO_BACKTRACE", "1"),
    ("HFI_NO_CPUAFFINITY", "1"),
];

type GetInfo =
    unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;

pub struct Library {
    pub version: u32,
    pub getinfo: GetInfo,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    pub fn get(ranks: u32) -> Result<&'static Self, Fault> {
        static LIBRARY: OnceLock<Result<Library, Fault>> = OnceLock::new();
        LIBRARY.get_or_init(|| Self::load(ranks).map_err(Fault::Absent)).as_ref().map_err(Fault::clone)
    }

    fn load(ranks: u32) -> Result<Self, String> {
        // EFA aborts if told both to use huge pages and to be safe for forks.
        let wants_huge_pages = std::env::var_os("FI_EFA_USE_HUGE_PAGE").is_some();
        for (name, value) in SETTINGS {
            if !(wants_huge_pages && name == "FI_EFA_FORK_SAFE") {
                vendor::suggest(name, value);
            }
        }
        // ofi_rxm sizes a queue by this, and its default is more than some devices allow.
        vendor::suggest("FI_UNIVERSE_SIZE", &ranks.clamp(32, 1024).to_string());

        // SAFETY: the library's initialisers are the system's own, and it is never unloaded. The types are
        // those of <rdma/fabric.h>, and the named versions fix the layouts whatever the library's age.
        unsafe {
            let file = libc::dlopen(FILE.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            if file.is_null() {
                return Err(text(libc::dlerror()));
            }
            let version: unsafe extern "C" fn() -> u32 = symbol(file, c"fi_version", c"FABRIC_1.0")?;
            Ok(Self {
                version: version(),
                getinfo: symbol(file, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: symbol(file, c"fi_dupinfo", c"FABRIC_1.3")?,
                freeinfo: symbol(file, c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: symbol(file, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: symbol(file, c"fi_strerror", c"FABRIC_1.0")?,
            })
        }
    }

    pub fn interface(&self) -> u32 {
        self.version.min(NEWEST_INTERFACE)
    }

    /// The error for a code of either sign. libfabric's own lie above the system's.
    pub fn error(&self, code: c_int) -> io::Error {
        match code.abs() {
            code if code < FI_ERRNO_OFFSET as c_int => io::Error::from_raw_os_error(code),
            // SAFETY: any number gives a static string.
            code => io::Error::other(unsafe { text((self.strerror)(code)) }),
        }
    }

    pub fn check(&self, code: c_int) -> io::Result<()> {
        if code < 0 { Err(self.error(code)) } else { Ok(()) }
    }

    /// # Safety
    /// `open` stores a new object, which starts with a `fid`, unless it returns an error.
    pub unsafe fn make<T>(&self, open: impl FnOnce(*mut *mut T) -> c_int) -> io::Result<Object<T>> {
        let mut object = std::ptr::null_mut();
        self.check(open(&mut object))?;
        Ok(Object(NonNull::new(object).expect("the call succeeded")))
    }
}

/// # Safety
/// `F` is the type of that function.
unsafe fn symbol<F>(file: *mut c_void, name: &CStr, version: &CStr) -> Result<F, String> {
    // SAFETY: the file is open, and a function's address is a pointer.
    unsafe {
        let address = libc::dlvsym(file, name.as_ptr(), version.as_ptr());
        if address.is_null() {
            return Err(format!("libfabric is older than 1.9: {}", text(libc::dlerror())));
        }
        Ok(mem::transmute_copy(&address))
    }
}

/// # Safety
/// `string` is null, or ends with a zero.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

/// Calls a function in one of an object's tables, as libfabric's inline functions do.
macro_rules! call {
    ($object:expr, $($table:ident).+ => $function:ident($($argument:expr),* $(,)?)) => {
        (*(*$object.raw()).$($table).+).$function.expect("a provider fills its tables")($($argument),*)
    };
}
pub(super) use call;

/// One of libfabric's objects, closed on drop. Its holder drops it before those that it was made from.
pub struct Object<T>(NonNull<T>);

// SAFETY: the objects belong to no thread, and one fabric, which has `&mut` to itself, makes all the calls.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> *mut fid {
        self.0.as_ptr().cast()
    }

    /// # Safety
    /// `argument` is what `command` takes.
    pub unsafe fn control(&self, command: u32, argument: *mut c_void) -> c_int {
        // SAFETY: the object is live.
        unsafe { self.operations().control.map_or(-libc::ENOSYS, |f| f(self.fid(), command as _, argument)) }
    }

    /// # Safety
    /// `other` outlives this object, or refuses to close before it.
    pub unsafe fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both objects are live.
        unsafe { self.operations().bind.map_or(-libc::ENOSYS, |f| f(self.fid(), other.fid(), flags)) }
    }

    /// Gives the object back if it is still in use.
    pub fn close(self) -> Option<Self> {
        if self.try_close() == -libc::EBUSY {
            return Some(self);
        }
        mem::forget(self);
        None
    }

    fn try_close(&self) -> c_int {
        // SAFETY: the object is live, and is not used again if this succeeds.
        unsafe { self.operations().close.expect("every object closes")(self.fid()) }
    }

    fn operations(&self) -> &fi_ops {
        // SAFETY: every object starts with a `fid`, whose table is static.
        unsafe { &*(*self.fid()).ops }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        self.try_close();
    }
}
