//! MPI's meaning, as a safe Rust API.

pub mod attribute;
mod buffer;
mod buffered;
mod channel;
mod collective;
mod comm;
mod completion;
pub mod diagnose;
mod dynamic;
pub mod errhandler;
mod error;
mod event_loop;
pub mod handle;
pub mod info;
pub mod io;
mod lane;
mod loan;
mod matching;
mod protocol;
mod ranks;
mod request;
mod rma;
mod runtime;
pub mod sim;
mod typed;

pub use buffer::Buffer;
pub use channel::Channel;
pub use collective::{Collective, Op, Predefined, Root, reduce_local};
pub use comm::{
    Cartesian, Comm, DistributedGraph, Edges, Graph, Group, Likeness, Partitions, PendingComm, RankRange,
    Topology, balance_dimensions,
};
pub use completion::RequestList;
pub use error::{Class, Error, Result};
pub use event_loop::{Completion, EventDescriptor};
pub use lane::{Lane, Message, Phase, Starter, Step, Task};
pub use loan::Loan;
pub use matching::{ANY_SOURCE, ANY_TAG, Envelope, PROC_NULL, TAG_UB};
pub use protocol::Mode;
pub use protocol::gauges::{GAUGES, Gauge};
pub use ranks::Ranks;
pub use request::{Request, Status};
pub use rma::{Array, Epoch, Flavour, LockKind, Operation, Place, Segment, Window};
pub use runtime::{Engine, LaneGuard};
pub use typed::{Pending, Plain};
pub use weft_datatype as datatype;
pub use weft_fabrics::Rank;
pub use weft_pmi::service::Command;
pub use weft_reduce as reduce;
