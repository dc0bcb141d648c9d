//! Which of a machine's adapters a rank should use.

use std::path::Path;
use std::{fs, ptr};

use crate::Rank;

/// Best first. Ranks take turns at adapters that are equally good, so that a node's traffic is spread.
pub fn in_order<M: Ord + Copy, T>(mut adapters: Vec<(M, T)>, rank: Rank) -> Vec<T> {
    adapters.sort_by_key(|&(merit, _)| merit);
    for equals in adapters.chunk_by_mut(|(one, _), (other, _)| one == other) {
        equals.rotate_left(rank as usize % equals.len());
    }
    adapters.into_iter().map(|(_, adapter)| adapter).collect()
}

/// The kernel's measure of the way from this thread's NUMA node to the PCI `device` in sysfs.
pub fn distance(device: &Path) -> Option<u32> {
    let mut here = 0u32;
    // SAFETY: the node is writable, and the other results are not asked for.
    unsafe { libc::syscall(libc::SYS_getcpu, ptr::null_mut::<u32>(), &raw mut here, ptr::null_mut::<u8>()) };
    let there: usize = fs::read_to_string(device.join("numa_node")).ok()?.trim().parse().ok()?;
    let distances = fs::read_to_string(format!("/sys/devices/system/node/node{here}/distance")).ok()?;
    // There is one distance for each node that exists, and their numbers may have gaps.
    let exists = |node: &usize| fs::exists(format!("/sys/devices/system/node/node{node}")).unwrap_or(false);
    distances.split_whitespace().nth((0..there).filter(exists).count())?.parse().ok()
}
