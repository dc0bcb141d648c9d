//! libibverbs, loaded at run time so that one build serves machines without it.
//!
//! Posting and polling are not here: those calls are inline, and go through the device's own table.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use rdma_sys::*;

use crate::Fault;

const FILE: &str = "libibverbs.so.1";

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Not every version has it.
            pub ibv_query_qp_data_in_order: Option<unsafe extern "C" fn(*mut ibv_qp, c_uint, u32) -> c_int>,
        }

        impl Library {
            fn bind(file: &'static libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of <infiniband/verbs.h>, and the file is never unloaded.
                unsafe {
                    Ok(Self {
                        $($name: *file.get(stringify!($name).as_bytes())?,)*
                        ibv_query_qp_data_in_order: file.get(b"ibv_query_qp_data_in_order").ok().map(|it| *it),
                    })
                }
            }
        }
    };
}

functions! {
    ibv_is_fork_initialized() -> ibv_fork_status;
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah(*mut ibv_ah) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut Event) -> c_int;
    ibv_ack_async_event(*mut Event);
    ibv_event_type_str(c_uint) -> *const c_char;
    ibv_wc_status_str(ibv_wc_status::Type) -> *const c_char;
}

/// `ibv_async_event`, with its kind as a number: a newer library has kinds that the Rust enum lacks.
#[repr(C)]
pub struct Event {
    pub element: *mut c_void,
    pub kind: c_uint,
}

impl Library {
    pub fn get() -> Result<&'static Self, Fault> {
        static LIBRARY: OnceLock<Result<Library, Fault>> = OnceLock::new();
        LIBRARY.get_or_init(Self::load).as_ref().map_err(Fault::clone)
    }

    fn load() -> Result<Self, Fault> {
        // SAFETY: the library's initialisers are the system's own.
        let file =
            unsafe { libloading::Library::new(FILE) }.map_err(|error| Fault::Absent(error.to_string()))?;
        let library = Self::bind(Box::leak(Box::new(file)))
            .map_err(|error| Fault::Absent(format!("{FILE} is older than rdma-core 35: {error}")))?;
        // SAFETY: neither call has preconditions.
        unsafe {
            // On older kernels a fork would take registered pages away from the parent. This fails only
            // if the program has registered memory already, and has thereby made the choice itself.
            if (library.ibv_is_fork_initialized)() == IBV_FORK_DISABLED {
                (library.ibv_fork_init)();
            }
        }
        Ok(library)
    }

    pub fn status_text(&self, status: ibv_wc_status::Type) -> String {
        // SAFETY: any number gives a static string.
        unsafe { CStr::from_ptr((self.ibv_wc_status_str)(status)) }.to_string_lossy().into()
    }

    pub fn event_text(&self, kind: c_uint) -> String {
        // SAFETY: any number gives a static string.
        unsafe { CStr::from_ptr((self.ibv_event_type_str)(kind)) }.to_string_lossy().into()
    }
}

/// A C struct for which all zeros is a value.
pub trait Blank {}

macro_rules! blank {
    ($($name:ty),*) => { $(impl Blank for $name {})* };
}

blank!(Event, ibv_device_attr, ibv_port_attr, ibv_gid_entry, ibv_srq_init_attr);
blank!(ibv_qp_init_attr, ibv_qp_attr, ibv_ah_attr, ibv_send_wr);

pub fn blank<T: Blank>() -> T {
    // SAFETY: the structs listed above hold only numbers and raw pointers.
    unsafe { mem::zeroed() }
}

/// The outcome of a call that returns an error number.
pub fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code)),
    }
}

/// An object of the library's, destroyed on drop. Its holder drops it before those that it was made from.
pub struct Owned<T> {
    object: ptr::NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: the library's objects belong to no thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `object` has just been returned by the call that `destroy` undoes.
    pub unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        ptr::NonNull::new(object).map(|object| Self { object, destroy }).ok_or_else(io::Error::last_os_error)
    }

    pub fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and this is its only owner.
        unsafe { (self.destroy)(self.raw()) };
    }
}
