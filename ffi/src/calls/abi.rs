//! What a program can ask about the binary interface. Fortran's types are fixed at their usual sizes.

use crate::calls::info::Shared;
use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, Failure};
use weft::Class;
use weft::info::Info;

const FORTRAN_TYPES: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 integer8 \
                             integer16 real2 real4 real8 real16 complex4 complex8 complex16 complex32 double_complex";

impl<A: Abi> Calls<A> {
    pub fn abi_get_version() -> Outcome<(i32, i32)> {
        Ok(A::STANDARD_VERSION)
    }

    pub fn abi_get_info() -> Outcome<i32> {
        Self::add_info(sizes(&[("aint", "8"), ("count", "8"), ("offset", "8")]))
    }

    pub fn abi_get_fortran_info() -> Outcome<i32> {
        let mut info = sizes(&[("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")]);
        FORTRAN_TYPES.split(' ').for_each(|name| info.set(format!("mpi_{name}_supported"), "true"));
        Self::add_info(info)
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

    pub fn abi_set_fortran_info(_: &Shared) -> Outcome {
        Err(set_already())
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
