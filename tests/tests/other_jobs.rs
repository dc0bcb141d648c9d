//! Spawning, connecting and joining on one host.

use std::process::Command;

use tempfile::{TempDir, tempdir};
use weft_tests::{FABRICS, Job, Run, compile, program, root, run};

const NAMES: &str = "WEFT_NAMES_FOLDER";

fn job(names: &TempDir) -> Job {
    Job::new("other_jobs").env(NAMES, names.path())
}

/// With no launcher.
fn alone(tests: &[&str]) -> Run {
    let names = tempdir().unwrap();
    run(Command::new(program("other_jobs"))
        .args(tests)
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env(NAMES, names.path()))
}

#[test]
fn jobs_spawn_connect_and_join() {
    let names = tempdir().unwrap();
    for run in job(&names).ranks(3).succeeds_on_each_fabric() {
        assert_eq!((run.stdout.lines().count(), &*run.stderr), (11, ""), "{run}");
    }
    assert_eq!(std::fs::read_dir(names.path()).unwrap().count(), 0);
}

#[test]
fn jobs_with_several_lanes_meet() {
    let tests = ["three_jobs_share_a_communicator", "halves_of_one_job_connect"];
    job(&tempdir().unwrap()).env("WEFT_LANES", "3").args(tests).succeeds();
}

#[test]
fn a_process_with_no_launcher_does_the_same() {
    let run = alone(&[]).succeeded();
    assert_eq!((run.stdout.lines().count(), &*run.stderr), (11, ""), "{run}");
}

#[test]
fn each_fortran_binding_spawns_and_connects() {
    let names = tempdir().unwrap();
    for flags in [&["-DHEADER", "-fallow-argument-mismatch"][..], &[], &["-DTYPES"]] {
        let program = compile("spawning", &[root().join("tests/programs/spawning.F90")], flags);
        Job::of(program).env(NAMES, names.path()).succeeds();
    }
}

#[test]
fn children_inherit_the_launch_and_their_output_is_labelled() {
    let options = ["-l", "-usize", "9", "-env", "HEIRLOOM", "a ring"];
    let run = job(&tempdir().unwrap()).options(options).args(["spawns_talkers"]).succeeds();
    for child in 0..2 {
        let line =
            run.stdout.lines().find(|line| line.starts_with(&format!("[1.{child}] child {child} on ")));
        assert!(line.is_some_and(|line| line.ends_with("has a ring in a universe of 9")), "{run}");
    }
}

#[test]
fn a_failure_in_any_job_ends_all_with_one_report() {
    for fabric in FABRICS {
        for (test, status, report) in [
            ("spawns_a_crash", 137, "rank 1 of spawned job 1 ("),
            ("spawns_a_late_failure", 5, "rank 0 of spawned job 1 ("),
            ("aborts_as_a_parent", 6, "aborted the job with code 6"),
        ] {
            let run = job(&tempdir().unwrap()).fabric(fabric).args([test]).run();
            assert_eq!((run.code, run.stderr.matches("mpiexec: ").count()), (Some(status), 1), "{run}");
            assert!(run.stderr.contains(report), "{run}");
        }
    }
}

#[test]
fn a_process_with_no_launcher_fails_with_its_children() {
    for test in ["spawns_a_crash", "spawns_a_late_failure"] {
        let run = alone(&[test]);
        assert!(run.code.is_some_and(|code| code != 0) && run.stderr.contains("of spawned job 1"), "{run}");
    }
}

#[test]
fn separate_jobs_find_each_other_by_name_and_agree_on_a_fabric() {
    let names = tempdir().unwrap();
    let server = job(&names).args(["serves"]).start();
    job(&names).ranks(3).fabric("tcp").args(["is_served"]).succeeds();
    server.finish().succeeded();
}

#[test]
fn the_death_of_a_connected_job_is_an_error() {
    for fabric in FABRICS {
        let names = tempdir().unwrap();
        let server = job(&names).fabric(fabric).args(["serves_for_ever"]).start();
        job(&names).args(["dies_connected"]).run();
        let run = server.finish();
        assert!(run.code == Some(1) && run.stderr.contains("of a connected job"), "{run}");
    }
}

#[test]
fn the_death_of_a_disconnected_job_is_not() {
    let pairs = FABRICS.map(|fabric| {
        let names = tempdir().unwrap();
        let [server, client] = ["serves_and_lingers", "dies_disconnected"]
            .map(|test| job(&names).fabric(fabric).args([test]).start());
        (names, server, client)
    });
    for (_names, server, client) in pairs {
        assert_eq!(client.finish().code, Some(137));
        server.finish().succeeded();
    }
}
