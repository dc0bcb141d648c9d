//! Collectives between real processes. The engine's own tests check each algorithm on a model.

use weft_tests::{Cluster, Job, full};

fn job(ranks: u32, tests: &str) -> Job {
    Job::new("collectives").ranks(ranks).args(tests.split_whitespace()).limit(600)
}

#[test]
fn a_pair_and_small_nodes_pass_everything() {
    for ranks in if full() { vec![2, 3, 4, 5, 8, 9] } else { vec![2, 3] } {
        job(ranks, "").succeeds();
    }
}

#[test]
fn larger_nodes_and_plain_messages_give_the_same_results() {
    job(6, if full() { "mixed_calls halos" } else { "each_kind halos" }).succeeds();
    job(18, "halos").succeeds();
    job(4, "mixed_calls halos").fabric("tcp").succeeds();
}

#[test]
fn uneven_nodes_work_in_two_levels() {
    let cluster = Cluster::new(3);
    cluster.spread(job(7, if full() { "mixed_calls same_bits halos" } else { "each_kind halos" })).succeeds();
}

#[test]
fn a_large_node_takes_several_rounds() {
    job(if full() { 256 } else { 34 }, "each_kind").succeeds();
}

#[test]
fn sums_have_the_same_bits_in_every_run() {
    let [first, second] = [(); 2].map(|()| job(7, "same_bits").succeeds().stdout);
    assert!(first.contains("digest") && first == second, "{first}{second}");
}

#[test]
fn the_table_is_printed_with_the_setting_first() {
    let job = job(3, "each_kind").env("WEFT_DEBUG", "2");
    let run = job.env("WEFT_COLLECTIVES", "allreduce=rabenseifner").succeeds();
    let rules = Vec::from_iter(run.stderr.lines().filter(|line| line.starts_with("allreduce")));
    assert!(rules[0].ends_with("rabenseifner") && rules[1].ends_with("shared-flat"), "{run}");
}

#[test]
fn an_unknown_algorithm_ends_the_job_with_the_choices() {
    let run = job(2, "each_kind").env("WEFT_COLLECTIVES", "bcast=gossip").run();
    assert!(run.code != Some(0) && run.stderr.contains("the algorithms for bcast are"), "{run}");
}
