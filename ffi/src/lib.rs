//! The bodies of MPI's C functions, for any ABI.
//!
//! An exported function is generated from its row of the table. It has [`Take`] check and convert the
//! arguments, calls a body in [`Calls`], has [`Give`] store the results, and lets [`finish`] handle a failure.

#![allow(clippy::too_many_arguments, reason = "MPI chose the parameters")]

mod abi;
mod allocator;
mod argument;
mod attribute;
mod calls;
mod classes;
mod communicator;
mod data;
mod datatypes;
mod express;
mod failure;
mod file;
mod give;
mod handlers;
mod hangs;
pub mod hooks;
mod registry;
mod requests;
mod runtime;
pub mod section;
mod status;
mod take;
mod window;

pub use abi::{Abi, Constants, RawStatus};
pub use argument::Arg;
pub use calls::Calls;
pub use calls::tools::ALL_HANDLES;
pub use express::Express;
pub use failure::{Failure, finish};
pub use give::Give;
pub use take::Take;
