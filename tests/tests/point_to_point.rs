//! Messages on every fabric.

use weft_tests::{Guest, Job, full};

#[test]
fn transfers() {
    Job::new("transfers").succeeds_on_each_fabric();
}

#[test]
fn matching() {
    for ranks in [2, 5] {
        Job::new("matching").ranks(ranks).succeeds_on_each_fabric();
    }
}

#[test]
fn requests() {
    Job::new("requests").succeeds_on_each_fabric();
}

#[test]
fn random_traffic() {
    for ranks in [1, 2, 3, 12] {
        Job::new("traffic").ranks(ranks).succeeds_on_each_fabric();
    }
}

#[test]
fn threads() {
    Job::new("threads").succeeds_on_each_fabric();
}

#[test]
fn background_progress() {
    Job::new("progress").succeeds_on_each_fabric();
}

#[test]
fn senders_that_run_ahead() {
    Job::new("flow").succeeds_on_each_fabric();
}

#[test]
fn sends_just_before_finalize() {
    Job::new("last_words").succeeds_on_each_fabric();
}

#[test]
fn a_message_over_4_gib() {
    Job::new("extremes").args(["a_message_over_4_gib"]).succeeds_on_each_fabric();
}

#[test]
fn a_hundred_thousand_communicators() {
    Job::new("extremes").args(["a_hundred_thousand_communicators"]).succeeds_on_each_fabric();
}

#[test]
fn strangers_at_a_tcp_port() {
    Job::new("strangers").ranks(3).fabric("tcp").succeeds();
}

#[test]
fn on_soft_roce() {
    let mut jobs = vec![
        Job::new("transfers"),
        Job::new("matching").ranks(3),
        Job::new("requests"),
        Job::new("traffic").ranks(3),
        Job::new("threads"),
        Job::new("lanes").env("WEFT_LANES", "3"),
        Job::new("progress"),
        Job::new("flow"),
        Job::new("last_words"),
        Job::new("host_program"),
        Job::new("extremes").args(["a_hundred_thousand_communicators"]),
    ];
    if full() {
        jobs.push(Job::new("extremes").args(["a_message_over_4_gib"]));
    } else {
        eprintln!("skipped on soft-RoCE without WEFT_TEST_FULL=1: the message over 4 GiB");
    }
    let limit = if full() { 600 } else { 120 };
    Guest::new().succeeds(&jobs.into_iter().map(|job| job.limit(limit)).collect::<Vec<_>>());
}
