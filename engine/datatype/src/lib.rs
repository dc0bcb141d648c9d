//! MPI datatypes, compiled to pack and unpack kernels.
//!
//! A [`Recipe`] is what the program asked for. It gives a type its bounds and its normal form, which
//! keeps only where the bytes are. Commit turns the normal form into a [`Packer`].

mod array;
mod basic;
mod bounds;
mod constructors;
mod datatype;
mod error;
mod external32;
mod form;
mod fortran;
mod instructions;
mod kernel;
mod layout;
mod normalise;
mod packer;
mod portable;
mod recipe;
mod signature;
mod stripes;
mod transfer;

pub use array::{DarrayAxis, Distribution, Order, SubarrayAxis};
pub use basic::{Basic, Family, Scalar};
pub use datatype::{Datatype, MAX_NESTING, Unowned};
pub use error::{Error, Result};
pub use fortran::TypeClass;
pub use instructions::InstructionSet;
pub use packer::Packer;
pub use recipe::{Argument, Combiner, Recipe};
pub use stripes::Stripe;
