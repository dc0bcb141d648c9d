//! What a program can ask about the binary interface. Fortran's types are fixed at their usual sizes.

use crate::calls::info::Shared;
use crate::failure::{Outcome, lock};
use crate::{Abi, Arg, Calls, Failure};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use weft::Class;
use weft::info::Info;

const FORTRAN_TYPES: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 integer8 \
                             integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 double_complex";

const FORTRAN_SIZES: [(&str, &str); 4] =
    [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")];

static WAS_TOLD: AtomicBool = AtomicBool::new(false);

impl<A: Abi> Calls<A> {
    pub fn abi_get_version() -> Outcome<(i32, i32)> {
        Ok(A::STANDARD_VERSION)
    }

    pub fn abi_get_info() -> Outcome<i32> {
        Self::add_info(sizes(&[("aint", "8"), ("count", "8"), ("offset", "8")]))
    }

    pub fn abi_get_fortran_info() -> Outcome<i32> {
        if !Self::knows_fortran() {
            return Ok(A::INFO_NULL);
        }
        let mut info = sizes(&FORTRAN_SIZES);
        FORTRAN_TYPES.split(' ').for_each(|name| info.set(format!("mpi_{name}_supported"), "true"));
        Self::add_info(info)
    }

    /// In MPICH's ABI, each header has its own choice of the optional Fortran types, so the library cannot
    /// speak for a program that has neither loaded its Fortran half nor told it.
    fn knows_fortran() -> bool {
        // SAFETY: the name ends with a NUL.
        let is_loaded = || !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"pmpi_init_".as_ptr()) }.is_null();
        A::STANDARD_VERSION.0 > 0 || WAS_TOLD.load(Relaxed) || is_loaded()
    }

    pub fn abi_get_fortran_booleans(
        size: Arg<i32>,
        truth: Arg<*mut u8>,
        falsehood: Arg<*mut u8>,
    ) -> Outcome<bool> {
        let bytes = size.among(&[(1, 1), (2, 2), (4, 4), (8, 8), (16, 16)])?;
        for (place, value) in [(truth.non_null()?, 1_u128), (falsehood.non_null()?, 0)] {
            // SAFETY: the program's promise that each is a logical of this size.
            unsafe { place.copy_from(value.to_le_bytes().as_ptr(), bytes) };
        }
        Ok(true)
    }

    pub fn abi_set_fortran_info(told: &Shared) -> Outcome {
        if Self::knows_fortran() {
            return Err(set_already());
        }
        for (key, size) in sizes(&FORTRAN_SIZES).iter() {
            if lock(told).get(key) != Some(size) {
                let [key, size] = [key, size].map(String::from_utf8_lossy);
                return Err(Failure::new(Class::Abi, format_args!("{key} must be {size}")));
            }
        }
        WAS_TOLD.store(true, Relaxed);
        Ok(())
    }

    pub fn abi_set_fortran_booleans(_: Arg<i32>, _: Arg<*mut u8>, _: Arg<*mut u8>) -> Outcome {
        Err(set_already())
    }
}

fn sizes(types: &[(&str, &str)]) -> Info {
    let mut info = Info::default();
    types.iter().for_each(|(name, size)| info.set(format!("mpi_{name}_size"), *size));
    info
}

fn set_already() -> Failure {
    Failure::new(Class::Abi, "the library knows Fortran's types already; the matching get call tells them")
}
