//! The bodies, by chapter.

pub(crate) mod attributes;
pub(crate) mod collectives;
mod communicators;
mod completion;
mod constructors;
mod decoding;
mod environment;
mod errors;
pub(crate) mod groups;
pub(crate) mod info;
mod one_sided;
mod ops;
mod packing;
mod point_to_point;
mod statuses;
mod topologies;
mod windows;

/// Holds every body, so that the table need not say where each is.
pub struct Calls<A>(std::marker::PhantomData<A>);
