//! Exchanges along a topology's edges.

use crate::collective::planner::Planner;
use crate::collective::schedule::{Span, Step};
use crate::collective::team::Neighbours;

/// Messages between two ranks match in order, which pairs up repeated edges.
pub fn exchange(p: &mut Planner, edges: &Neighbours, inputs: &[Span], outputs: &[Span]) {
    for (&destination, &from) in edges.destinations.iter().zip(inputs) {
        if let Some(peer) = destination.filter(|_| from.len > 0) {
            p.message(Step::Send { peer, from });
        }
    }
    for edge in (0..edges.sources.len()).map(|edge| edge ^ usize::from(edges.facing)) {
        if let Some(peer) = edges.sources[edge].filter(|_| outputs[edge].len > 0) {
            p.message(Step::Receive { peer, into: outputs[edge] });
        }
    }
}
