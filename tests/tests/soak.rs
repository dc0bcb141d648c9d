//! Long runs of random operations while things go wrong, and jobs that run out of descriptors or memory.

use weft_tests::soft_roce::across;
use weft_tests::{Cluster, FABRICS, Guest, Job, full};

const STOP_EACH_IN_TURN: &str = "for pid; do kill -STOP $pid; sleep 0.05; kill -CONT $pid; sleep 0.05; done";

fn soak(outage: &str) -> Job {
    let job = Job::new("soak").args(["nothing_goes_wrong_or_grows"]).ranks(3).env("WEFT_TEST_OUTAGE", outage);
    job.env(
        "WEFT_TEST_SECONDS",
        std::env::var("WEFT_TEST_SECONDS").unwrap_or(if full() { "12" } else { "2" }.into()),
    )
}

#[test]
fn with_ranks_stopped_and_continued() {
    let over_ofi =
        soak(STOP_EACH_IN_TURN).fabric("ofi").env("FI_PROVIDER", "tcp").env("WEFT_OFI_DEVICE", "lo");
    for run in soak(STOP_EACH_IN_TURN).succeeds_on_each_fabric().into_iter().chain([over_ofi.succeeds()]) {
        print!("{}", run.stdout);
    }
}

#[test]
fn with_connections_cut() {
    let run = Cluster::new(3).spread(soak(Cluster::RESET)).succeeds();
    assert!(run.stderr.contains("made a new one"), "{run}");
    print!("{}", run.stdout);
}

#[test]
fn with_a_rank_killed() {
    for fabric in FABRICS {
        let run = soak("sleep 0.3; kill -KILL $2").fabric(fabric).run();
        assert!(
            run.code == Some(137) && run.stderr.contains("rank 1 ") && run.stderr.lines().count() <= 2,
            "{run}"
        );
    }
}

#[test]
fn on_soft_roce() {
    if !full() {
        return eprintln!("skipped without WEFT_TEST_FULL=1");
    }
    let flap =
        format!("{STOP_EACH_IN_TURN}; /sbin/ip link set veth0 down; sleep 0.3; /sbin/ip link set veth0 up");
    let job =
        across(soak(&flap), "WEFT_VERBS_DEVICES", "rxe").fabric("verbs,tcp").env("WEFT_TEST_SAMPLE", "1");
    print!("{}", Guest::new().env("RXE_DEVICES", "2").succeeds(&[job])[0].stdout);
}

#[test]
fn repeated_rounds_leak_nothing() {
    for run in Job::new("soak").args(["repeated_rounds_leak_nothing"]).succeeds_on_each_fabric() {
        print!("{}", run.stdout);
    }
}

/// Under each limit the job works, or ends with a report that names the limit.
fn runs_out(option: &str, limits: impl Iterator<Item = u32> + Clone, of_launcher: bool) {
    let mut failures = 0;
    for (fabric, limit) in
        FABRICS.into_iter().flat_map(|fabric| limits.clone().map(move |limit| (fabric, limit)))
    {
        let under = ["sh", "-c", &format!("ulimit {option} {limit}; exec \"$@\""), "sh"];
        let job = Job::new("traffic").ranks(4).fabric(fabric).env("WEFT_TEST_SAMPLE", "1").limit(60);
        let run = if of_launcher { job.launcher_under(under) } else { job.ranks_under(under) }.run();
        let is_not_wefts = ["check.h", "error while loading"].iter().any(|words| run.stderr.contains(words));
        let names_limit = run.stderr.replace("ulimit -H", "ulimit -").contains(&format!("ulimit {option}"));
        assert!(run.code == Some(0) || names_limit || is_not_wefts, "{run}");
        failures += usize::from(run.code != Some(0));
    }
    assert!((1..2 * limits.count()).contains(&failures), "{failures} jobs failed");
}

#[test]
fn ranks_run_out_of_descriptors() {
    runs_out("-n", (7..24).step_by(if full() { 1 } else { 3 }), false);
}

#[test]
fn the_launcher_runs_out_of_descriptors() {
    runs_out("-n", (5..100).step_by(if full() { 1 } else { 13 }), true);
}

#[test]
fn ranks_run_out_of_address_space() {
    runs_out("-v", (16_000..80_000).step_by(if full() { 1000 } else { 9000 }), false);
}
