//! The bodies, by chapter.

mod abi;
pub(crate) mod attributes;
mod buffers;
pub(crate) mod collectives;
pub(crate) mod communicators;
mod completion;
mod constructors;
mod decoding;
mod dynamic;
mod environment;
mod errors;
mod events;
mod extensions;
mod files;
pub(crate) mod generalised;
pub(crate) mod groups;
pub(crate) mod info;
mod one_sided;
mod ops;
mod packing;
mod partitioned;
mod point_to_point;
mod representations;
pub(crate) mod sessions;
mod statuses;
pub(crate) mod tools;
mod topologies;
mod windows;

/// Holds every body, so that the table need not say where each is.
pub struct Calls<A>(std::marker::PhantomData<A>);
