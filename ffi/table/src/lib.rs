//! The table of MPI's functions and constants, and the sources that build scripts generate from it.
//!
//! The table is the text files beside this crate's manifest. A mistake in them stops the build.

mod c;
pub mod fortran;
mod hooks;
mod model;
mod rust;

pub use c::header;
pub use hooks::descriptions;
pub use model::{Abi, Constant, Function, Parameter, constants, functions};
pub use rust::{constants_impl, constants_trait, exports, fortran_entries};
