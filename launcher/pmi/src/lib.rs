//! The process manager interface that ranks and the launcher speak. Weft's launcher serves PMI-1; under
//! others, ranks also speak PMI-2 and PMIx.

mod client;
mod connection;
mod environment;
mod parts;
mod pmi1;
mod pmi2;
mod pmix;
pub mod service;
pub mod wire;

pub use client::Client;
pub use pmi1::Pmi1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the launcher set {name} to {value:?}, which is not {wanted}")]
    Setting { name: &'static str, value: String, wanted: &'static str },
    #[error(
        "PMI_FD={0} is not a connection to the launcher: something between mpiexec and this program closed it. \
         To run this program by itself, set WEFT_PMI=none"
    )]
    Descriptor(i32),
    #[error(
        "started as one of {tasks} tasks ({name} says so) by a launcher that offers no process manager. \
         Start it with Weft's mpiexec, or with srun --mpi=pmi2 or --mpi=pmix. \
         To run each task as a job of its own, set WEFT_PMI=none"
    )]
    ForeignLauncher { name: &'static str, tasks: u32 },
    #[error("cannot reach the launcher at {address}, which PMI_PORT names: {cause}")]
    Unreachable { address: String, cause: std::io::Error },
    #[error(
        "the launcher speaks PMIx, but its library cannot be loaded: {0}. \
         Set WEFT_PMIX_LIBRARY to the path of libpmix.so, or start the job with Weft's mpiexec or srun --mpi=pmi2"
    )]
    NoLibrary(String),
    #[error("{call} failed with {status}, in {library}")]
    Pmix { call: String, status: String, library: String },
    #[error("lost the launcher: {0}")]
    Lost(#[from] std::io::Error),
    #[error("the launcher answered {request:?} with {answer:?}")]
    Refused { request: String, answer: String },
    #[error("{0:?} cannot be a PMI key: a key is short, and made of letters, digits and -_.:/")]
    Key(String),
}
