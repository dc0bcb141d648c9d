//! MPICH's extensions that prebuilt programs import.

use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, Failure};
use weft::Class;

impl<A: Abi> Calls<A> {
    pub fn supports_gpu() -> i32 {
        0
    }

    pub fn gpu_query_support(_kind: Arg<i32>) -> Outcome<bool> {
        Ok(false)
    }

    pub fn needs_streams() -> Outcome {
        Err(Failure::new(Class::UnsupportedOperation, "Weft does not have MPICH's streams"))
    }

    pub fn needs_fault_tolerance() -> Outcome {
        Err(Failure::new(Class::UnsupportedOperation, "under Weft, a job does not outlive a failed rank"))
    }
}
