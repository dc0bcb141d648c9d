//! What one C ABI of MPI does differently from another.

use std::ffi::c_int;

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

pub trait Abi: Constants + Sized + Send + Sync + 'static {
    /// A handle of any kind, as C holds it. Bodies see the integer that Fortran would hold.
    type Handle: Copy + 'static;
    type Status: RawStatus;

    const NAME: &'static str;
    /// The version of MPI's standard ABI that this is, or -1 twice.
    const STANDARD_VERSION: (i32, i32);
    /// Whether an object that was never given an error handler uses the one that `MPI_COMM_WORLD` has now.
    const BORROWS_WORLDS_HANDLER: bool;

    fn to_int(handle: Self::Handle) -> i32;
    fn from_int(handle: i32) -> Self::Handle;
    /// The address that `MPI_UNWEIGHTED` stands for.
    fn unweighted() -> usize;
    /// Whether `keyval` names a predefined key, in C or in Fortran.
    fn is_key(keyval: i32, predefined: i32) -> bool;
}

/// An `MPI_Status`.
pub trait RawStatus: Copy + 'static {
    /// All of it, as Fortran sees it.
    fn words(&mut self) -> &mut [c_int];
    /// The public fields: source, tag and error.
    fn envelope(&mut self) -> &mut [c_int; 3];
    /// The bytes received, and whether the request was cancelled.
    fn outcome(&self) -> (usize, bool);
    fn set_outcome(&mut self, bytes: usize, cancelled: bool);
}
