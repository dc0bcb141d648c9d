//! Exchanges along a topology's edges.

use super::exchange::exchange;
use crate::collective::planner::Planner;
use crate::collective::schedule::Span;
use crate::collective::team::Neighbours;

pub fn along_edges(p: &mut Planner, edges: &Neighbours, inputs: &[Span], outputs: &[Span]) {
    let sends = edges.destinations.iter().zip(inputs).filter_map(|(&peer, &from)| Some((peer?, from)));
    let sources = (0..edges.sources.len()).map(|edge| edge ^ usize::from(edges.facing));
    let receives = sources.filter_map(|edge| Some((edges.sources[edge]?, outputs[edge])));
    exchange(p, &Vec::from_iter(sends), &Vec::from_iter(receives), None);
}
