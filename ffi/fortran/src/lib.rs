//! MPI's Fortran procedures, with MPICH's ABI. Each calls the C function, so a profiling tool for C sees it.

mod convert;
mod descriptor;
mod marks;
mod texts;

/// A weak alias must be in the module of the function that it names, so those written by hand are here too.
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod exports {
    use crate::convert::*;
    use crate::descriptor::*;
    use crate::marks::*;
    use crate::texts::*;
    use std::ffi::c_int;

    include!(concat!(env!("OUT_DIR"), "/wrappers.rs"));

    unsafe extern "C" {
        fn PMPI_File_f2c(file: c_int) -> *mut u8;
        fn PMPI_File_c2f(file: *mut u8) -> c_int;
    }

    type Unused = *const u8;
    type Out = *mut c_int;

    #[unsafe(no_mangle)]
    unsafe extern "C" fn copy_value(
        _: Unused,
        _: Unused,
        _: Unused,
        value: *const i64,
        copy: *mut i64,
        flag: Out,
        ierror: Out,
    ) {
        (*copy, *flag, *ierror) = (*value, 1, 0);
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn copy_old_value(
        _: Unused,
        _: Unused,
        _: Unused,
        value: Out,
        copy: Out,
        flag: Out,
        ierror: Out,
    ) {
        (*copy, *flag, *ierror) = (*value, 1, 0);
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn copy_nothing(
        _: Unused,
        _: Unused,
        _: Unused,
        _: Unused,
        _: Unused,
        flag: Out,
        ierror: Out,
    ) {
        (*flag, *ierror) = (0, 0);
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn delete_nothing(_: Unused, _: Unused, _: Unused, _: Unused, ierror: Out) {
        *ierror = 0;
    }

    /// By this code the C library knows that there is no conversion.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn convert_nothing(
        _: Unused,
        _: Unused,
        _: Unused,
        _: Unused,
        _: Unused,
        _: Unused,
        ierror: Out,
    ) {
        *ierror = c_int::MIN;
    }

    #[unsafe(no_mangle)]
    extern "C" fn handles_equal(left: &c_int, right: &c_int) -> c_int {
        (left == right).into()
    }

    #[unsafe(no_mangle)]
    extern "C" fn handles_differ(left: &c_int, right: &c_int) -> c_int {
        (left != right).into()
    }

    /// Its whole purpose is that the program's compiler cannot see into it.
    #[unsafe(no_mangle)]
    extern "C" fn be_opaque() {}
}
