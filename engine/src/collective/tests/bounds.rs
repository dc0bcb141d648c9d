//! Large jobs take no more rounds, and no rank sends more bytes, than the textbook says.

use super::is_full;
use super::trial::{Cluster, Trial};
use crate::collective::shape::Operation::{self, *};
use crate::collective::table::Table;
use crate::collective::team::Reach;

const RANKS: usize = 1024;
const LOG: usize = 10;

/// The operation, the setting, the words in a vector or block, the most rounds, and the most vectors or
/// blocks that one rank sends.
type Bound = (Operation, &'static str, usize, usize, usize);

fn check(cluster: &mut Cluster, &(operation, setting, words, rounds, blocks): &Bound) {
    Trial::plain(operation, words).check(cluster, &Table::parse(setting).unwrap());
    let ranks = &cluster.job.ranks;
    let took = ranks.iter().map(|rank| rank.rounds).max().unwrap();
    let sent = ranks.iter().map(|rank| rank.bytes_sent).max().unwrap();
    assert!((1..=rounds).contains(&took), "{operation:?} '{setting}' took {took} rounds");
    assert!(sent <= blocks * words * 8, "{operation:?} '{setting}' sent {sent} bytes");
}

#[test]
fn at_1024_ranks_messages_stay_within_the_textbook_bounds() {
    let quick: &[Bound] = &[
        (Barrier, "", 0, LOG, 0),
        (Broadcast, "", 1, LOG / 2, 3 * LOG / 2),
        (Broadcast, "bcast=tree", 1024, LOG, LOG),
        (Reduce, "", 1, LOG / 2, 1),
        (Allreduce, "", 1, LOG, LOG),
        (Allreduce, "allreduce=rabenseifner", RANKS, 2 * LOG, 2),
        (Scan, "", 1, LOG, LOG),
        (Exscan, "", 1, LOG, LOG),
        (Gather, "", 1, LOG / 2, RANKS / 4),
        (Scatter, "", 1, LOG / 2, RANKS - 1),
    ];
    // Each of these has a step for every pair of ranks.
    let slow: &[Bound] = &[
        (ReduceScatter, "", 1, LOG, RANKS - 1),
        (Allgather, "", 1, LOG, RANKS - 1),
        (Alltoall, "", 1, LOG, LOG * RANKS / 2),
        (Allgather, "allgather=ring", 1, RANKS - 1, RANKS - 1),
        (Alltoall, "alltoall=pairwise", 1, RANKS - 1, RANKS - 1),
        (ReduceScatter, "reduce_scatter=pairwise", 1, RANKS - 1, RANKS - 1),
        (Broadcast, "bcast=split", RANKS, RANKS, 2),
        (Reduce, "reduce=split,reduce_scatter=pairwise", RANKS, RANKS, 1),
        (Allreduce, "allreduce=split,reduce_scatter=pairwise,allgather=ring", RANKS, 2 * (RANKS - 1), 2),
    ];
    let mut cluster = Cluster::new(&(0..RANKS as u32).collect::<Vec<_>>(), |_| Reach::Messages);
    quick.iter().chain(if is_full() { slow } else { &[] }).for_each(|bound| check(&mut cluster, bound));
}

#[test]
fn nodes_of_256_ranks_meet_in_few_rounds_and_read_few_boards() {
    // With four nodes: up a node's tree in 3 rounds, across in 2, and down in 2.
    let bounds: &[Bound] =
        &[(Broadcast, "", 1, 1 + 2, 4), (Reduce, "", 1, 3 + 1, 1), (Allreduce, "", 1, 3 + 2 + 2, 3)];
    let mut cluster =
        Cluster::new(&(0..RANKS as u32).map(|rank| rank / 256).collect::<Vec<_>>(), |_| Reach::Boards);
    for bound in bounds.iter().chain(&[(Barrier, "", 1, 2 + 2 + 2, 1)]) {
        check(&mut cluster, bound);
        assert!(cluster.job.ranks.iter().all(|rank| rank.posts_read <= 32));
    }
}
