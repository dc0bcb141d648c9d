//! The process manager interface that ranks and the launcher speak: PMI-1.

mod client;
mod environment;
pub mod wire;

pub use client::Client;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the launcher set {name} to {value:?}, which is not {wanted}")]
    Setting { name: &'static str, value: String, wanted: &'static str },
    #[error(
        "PMI_FD={0} is not a connection to the launcher: something between mpiexec and this program closed it. \
         To run this program by itself, unset PMI_FD and PMI_SIZE"
    )]
    Descriptor(i32),
    #[error(
        "started as one of {tasks} tasks ({name} says so) by a launcher that offers no PMI-1 connection. \
         Start it with Weft's mpiexec, or with srun --mpi=pmi2"
    )]
    ForeignLauncher { name: &'static str, tasks: u32 },
    #[error("lost the launcher: {0}")]
    Lost(#[from] std::io::Error),
    #[error("the launcher answered {request:?} with {answer:?}")]
    Refused { request: String, answer: String },
    #[error("{0:?} cannot be a PMI key: a key is short, and made of letters, digits and -_.:/")]
    Key(String),
}
