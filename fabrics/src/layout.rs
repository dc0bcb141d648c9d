//! Tells every rank which ranks share each node.

use crate::cards::damaged;
use crate::{Directory, Fault, Rank};

/// In a job this small, reading every node's list costs less than another fence.
const FEW_RANKS: u32 = 32;
const WHOLE: &str = "weft-nodes";

/// A first value, a step and a length. Ranks placed in blocks or in turn make few of these.
type Run = [u32; 3];

fn key(first: Rank) -> String {
    format!("weft-node-{first}")
}

/// For a node's lowest rank to call, before a fence.
pub fn publish(members: &[Rank], directory: &dyn Directory) -> Result<(), Fault> {
    directory.put(&key(members[0]), bytemuck::cast_slice(members))
}

/// For each rank, the lowest rank of its node. Every rank calls it.
pub fn learn(rank: Rank, size: u32, directory: &dyn Directory) -> Result<Vec<Rank>, Fault> {
    if size <= FEW_RANKS {
        return read_lists(size, directory);
    }
    // One rank reads the lists for all, or start-up would grow as ranks times nodes.
    if rank == 0 {
        directory.put(WHOLE, bytemuck::cast_slice(&compress(&read_lists(size, directory)?)))?;
    }
    directory.fence()?;
    let bytes = directory.get(WHOLE)?;
    let nodes = Vec::from_iter(
        expand(bytes.chunks_exact(size_of::<Run>()).map(bytemuck::pod_read_unaligned)).take(size as usize),
    );
    if nodes.len() == size as usize { Ok(nodes) } else { Err(damaged(WHOLE)) }
}

fn read_lists(size: u32, directory: &dyn Directory) -> Result<Vec<Rank>, Fault> {
    let mut nodes = vec![None; size as usize];
    for first in 0..size {
        if nodes[first as usize].is_none() {
            let key = key(first);
            for member in directory.get(&key)?.as_chunks().0 {
                *nodes.get_mut(Rank::from_ne_bytes(*member) as usize).ok_or_else(|| damaged(&key))? =
                    Some(first);
            }
        }
    }
    nodes.into_iter().collect::<Option<_>>().ok_or_else(|| damaged("weft-node"))
}

fn compress(nodes: &[Rank]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for &node in nodes {
        match runs.last_mut() {
            Some([first, step, length @ 1]) => (*step, *length) = (node.wrapping_sub(*first), 2),
            Some([first, step, length]) if first.wrapping_add(step.wrapping_mul(*length)) == node => {
                *length += 1
            }
            _ => runs.push([node, 0, 1]),
        }
    }
    runs
}

fn expand(runs: impl Iterator<Item = Run>) -> impl Iterator<Item = Rank> {
    runs.flat_map(|[first, step, length]| {
        (0..length).map(move |at| first.wrapping_add(step.wrapping_mul(at)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_layout_survives_and_regular_ones_are_short() {
        let (blocks, turns) = (|rank: u32| rank / 64 * 64, |rank: u32| rank % 64);
        let scattered = |rank: u32| rank.wrapping_mul(2_654_435_761) >> 29;
        for (node_of, most_runs) in [(blocks as fn(u32) -> u32, 64), (turns, 64), (scattered, 2048)] {
            let nodes = Vec::from_iter((0..4095).map(node_of));
            let runs = compress(&nodes);
            assert!(runs.len() <= most_runs);
            assert_eq!(Vec::from_iter(expand(runs.into_iter())), nodes);
        }
    }
}
