//! The part of PMIx's binary interface that a rank needs. It has been the same since version 2.

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const GLOBAL: u8 = 3;
pub const WHOLE_JOB: u32 = u32::MAX - 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Process {
    pub job: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Data {
    pub flag: bool,
    pub number: u32,
    pub bytes: Bytes,
    largest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

#[repr(C)]
pub struct Info {
    key: [u8; 512],
    directives: u32,
    value: Value,
}

impl Info {
    pub fn flag(name: &CStr) -> Self {
        let (mut key, mut data) = ([0; 512], Data { largest: [0; 3] });
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        data.flag = true;
        Self { key, directives: 0, value: Value { kind: BOOL, data } }
    }
}

pub struct Calls {
    pub init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    pub finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    pub abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> c_int,
    pub put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    pub commit: unsafe extern "C" fn() -> c_int,
    pub fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int,
    pub get:
        unsafe extern "C" fn(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    pub error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Calls {
    /// The library is never unloaded, since it starts a thread.
    pub fn load(path: &str) -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of pmix.h. The library's plug-ins expect its symbols to be global.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }
}
