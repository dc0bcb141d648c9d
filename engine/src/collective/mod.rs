//! Collective operations.
//!
//! A [`Collective`] describes one call. Its [`shape::Shape`] picks an algorithm from the [`table`], the
//! algorithm writes a [`schedule`], and one executor runs that for the blocking, nonblocking and
//! persistent forms alike, over messages and over the [`board`]s of ranks that share a node.

mod algorithm;
mod board;
mod brief;
mod call;
mod describe;
mod execute;
mod meeting;
mod op;
mod planner;
mod run;
mod schedule;
mod shape;
mod stream;
mod table;
mod team;
#[cfg(test)]
mod tests;
mod traffic;
mod typed;
mod venue;

pub use op::{Op, reduce_local};
pub use run::Collective;
pub use shape::Root;
pub(crate) use team::{Layout, Neighbours};
pub(crate) use traffic::Traffic;
pub(crate) use typed::{source, target};
pub(crate) use venue::{Commons, Site, Venue};
pub use weft_reduce::Predefined;
