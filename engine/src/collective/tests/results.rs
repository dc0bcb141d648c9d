//! Every algorithm gives the naive result.

use fastrand::Rng;

use super::is_full;
use super::trial::{Cluster, Trial};
use crate::Class;
use crate::collective::board::RING;
use crate::collective::shape::Operation::{self, *};
use crate::collective::table::{OPERATIONS, Table, algorithms};
use crate::collective::team::Reach;

/// Each operation with the default table, and with each of its algorithms forced.
fn choices() -> Vec<(Operation, String)> {
    let mut choices = [Gatherv, Scatterv, Alltoallv].map(|operation| (operation, String::new())).to_vec();
    for (operation, name) in OPERATIONS.into_iter().chain([(Exscan, "scan")]) {
        let ruled = if operation == Exscan { Scan } else { operation };
        let forced = algorithms(ruled).into_iter().map(|algorithm| format!("{name}={}", algorithm.name()));
        choices.extend(forced.chain([String::new()]).map(|setting| (operation, setting)));
    }
    choices
}

/// One node, a node each, and uneven nodes of consecutive and of mingled ranks, of which some lack boards.
fn clusters(size: usize, rng: &mut Rng) -> [Cluster; 5] {
    let mingled: Vec<_> = (0..size).map(|_| rng.u32(0..5)).collect();
    let mut consecutive = mingled.clone();
    consecutive.sort_unstable();
    let mixed = |node| [Reach::Boards, Reach::Crowded, Reach::Messages][node as usize % 3];
    [
        Cluster::new(&vec![0; size], |_| Reach::Boards),
        Cluster::new(&vec![0; size], |_| Reach::Crowded),
        Cluster::new(&(0..size as u32).collect::<Vec<_>>(), |_| Reach::Messages),
        Cluster::new(&consecutive, mixed),
        Cluster::new(&mingled, mixed),
    ]
}

/// The clusters in which a setting can take effect.
fn suited<'a>(clusters: &'a mut [Cluster; 5], setting: &str) -> &'a mut [Cluster] {
    match setting {
        _ if setting.contains("shared") => &mut clusters[..2],
        _ if setting.contains("two-level") => &mut clusters[3..],
        _ => clusters,
    }
}

fn random_trial(operation: Operation, size: usize, words: usize, rng: &mut Rng) -> Trial {
    let uneven = matches!(operation, Gatherv | Scatterv | Alltoallv)
        || (matches!(operation, Allgather | ReduceScatter) && rng.bool());
    Trial {
        operation,
        words,
        uneven,
        root: rng.usize(..size),
        in_place: rng.bool(),
        commutative: rng.bool(),
        seed: rng.u64(..),
    }
}

fn check(trial: Trial, size: usize, cluster: &mut Cluster, setting: &str) {
    println!("{size} ranks, '{setting}', {trial:?}");
    trial.check(cluster, &Table::parse(setting).unwrap());
}

#[test]
fn every_algorithm_is_right_for_1_to_33_ranks() {
    let mut rng = Rng::with_seed(1);
    for size in 1..=33 {
        let mut clusters = clusters(size, &mut rng);
        for (operation, setting) in choices() {
            let clusters = suited(&mut clusters, &setting);
            for _ in 0..if is_full() { 40 } else { 2 } {
                let words = [rng.usize(0..3), rng.usize(3..80)][rng.usize(..2)];
                let cluster = &mut clusters[rng.usize(..clusters.len())];
                check(random_trial(operation, size, words, &mut rng), size, cluster, &setting);
            }
        }
    }
}

#[test]
fn every_algorithm_is_right_for_more_than_a_ring_holds() {
    let mut rng = Rng::with_seed(2);
    for (operation, setting) in choices() {
        for size in if is_full() { vec![2, 3, 4, 7, 18] } else { vec![rng.usize(2..4)] } {
            let mut clusters = clusters(size, &mut rng);
            let clusters = suited(&mut clusters, &setting);
            let blocks = if matches!(operation, Alltoall | Alltoallv | ReduceScatter) { size - 1 } else { 1 };
            let words = (RING + rng.usize(..RING / 2)) / 8 / blocks;
            let cluster = &mut clusters[rng.usize(..clusters.len())];
            check(random_trial(operation, size, words, &mut rng), size, cluster, &setting);
        }
    }
}

#[test]
fn any_mix_of_algorithms_is_right_at_any_size() {
    let (mut rng, choices) = (Rng::with_seed(3), choices());
    for _ in 0..if is_full() { 400 } else { 12 } {
        let size = rng.usize(2..12);
        let mut clusters = clusters(size, &mut rng);
        for _ in 0..12 {
            let setting = [(); 12].map(|()| choices[rng.usize(..choices.len())].1.as_str()).join(",");
            let (operation, scale) = (choices[rng.usize(..choices.len())].0, rng.u32(1..14));
            let trial = random_trial(operation, size, rng.usize(..1 << scale), &mut rng);
            check(trial, size, &mut clusters[rng.usize(..5)], &setting);
        }
    }
}

#[test]
fn reductions_give_the_same_bits_on_every_rank_and_run() {
    // Any change in the order or the grouping of its operands shows in the result.
    let touchy = |left: u64, right: u64| left.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) ^ right;
    let mut rng = Rng::with_seed(4);
    for (operation, setting) in choices().into_iter().filter(|(operation, _)| operation.reduces()) {
        let table = Table::parse(&setting).unwrap();
        for cluster in suited(&mut clusters(11, &mut rng), &setting) {
            let [first, second] = [1, 2].map(|turns| {
                Trial::plain(operation, 37).run(cluster, &table, touchy, turns);
                cluster.job.ranks.iter().map(|rank| rank.output.clone()).collect::<Vec<_>>()
            });
            assert!(first == second, "{operation:?} '{setting}' depends on timing");
            assert!(operation != Allreduce || first.iter().all(|output| *output == first[0]), "'{setting}'");
        }
    }
}

#[test]
fn a_bad_setting_is_named() {
    for (setting, hint) in
        [("allreduce", "looks like"), ("gossip=tree", "bcast, reduce"), ("scan=ring", "doubling")]
    {
        let error = Table::parse(&format!("bcast=tree,{setting}")).unwrap_err();
        let text = error.to_string();
        assert!(error.class() == Class::Arg && text.contains(setting) && text.contains(hint), "{text}");
    }
    assert!(Table::parse(" Allreduce = Doubling ,").is_ok());
}
