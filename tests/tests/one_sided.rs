//! Windows on every fabric, and across nodes of several ranks.

use weft_tests::{Cluster, Guest, Job, program};

const PROGRAMS: [&str; 3] = ["one_sided", "epochs", "window_objects"];

fn sampled(name: &str) -> Job {
    Job::new(name).env("WEFT_TEST_SAMPLE", "1")
}

#[test]
fn on_two_ranks() {
    for name in PROGRAMS {
        Job::new(name).succeeds_on_each_fabric();
    }
}

#[test]
fn on_one_rank_and_on_several() {
    sampled("one_sided").ranks(1).succeeds();
    for name in PROGRAMS {
        sampled(name).ranks(3).succeeds_on_each_fabric();
    }
}

/// Past 16 ranks, a fence is a flush and a barrier.
#[test]
fn fences_on_many_ranks() {
    sampled("epochs").args(["a_fence_orders_everyones_accesses"]).ranks(17).succeeds_on_each_fabric();
}

/// Node peers take locks and accumulate in shared memory while the others do so by orders.
#[test]
fn on_two_hosts_of_two_ranks() {
    let cluster = Cluster::new(2);
    for name in PROGRAMS {
        cluster.spread(sampled(name).ranks(4)).succeeds();
    }
}

#[test]
fn with_cross_memory_attach_forbidden() {
    Job::new("epochs").args(["the_target_computes_or_polls"]).launcher_under([program("confine")]).succeeds();
}

#[test]
fn on_soft_roce() {
    Guest::new().succeeds(&PROGRAMS.map(Job::new));
}
