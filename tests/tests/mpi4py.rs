//! mpi4py's own tests. `make test` runs a sample, and `make test-mpi4py` the ignored ones, which are all.

use std::io::Write;
use std::path::PathBuf;

use tempfile::TempDir;
use weft_tests::{FABRICS, Guest, Job, Run, outside};

/// How many tests mpi4py 4.1.2 has, and how many it skips on one rank, which is the most.
const WHOLE: (usize, usize) = (2127, 158);

fn folder() -> PathBuf {
    outside("../mpi4py")
}

/// Runs the test files whose names match `files`.
fn suite(files: &str, ranks: u32, names: &TempDir) -> Job {
    Job::of(folder().join("python/bin/python"))
        .args(["-B".as_ref(), folder().join("source/test/main.py").as_os_str()])
        .args(["--no-builddir", "-i", files])
        .env("WEFT_NAMES_FOLDER", names.path())
        .ranks(ranks)
        .limit(1800)
}

/// Checks that every rank ran at least so many tests, and skipped at most so many.
#[track_caller]
fn count(what: &str, run: &Run, ranks: u32, (fewest, most_skipped): (usize, usize)) {
    let numbers_after = |words: &str| -> Vec<usize> {
        let number = |rest: &str| rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok();
        run.stderr.split(words).skip(1).filter_map(number).collect()
    };
    let (ran, skipped) = (numbers_after("Ran "), numbers_after("OK (skipped="));
    let line = format!("mpi4py, {what}: the ranks ran {ran:?} tests, and skipped {skipped:?}\n");
    // Written past the test harness, which would hide it.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    assert!(ran.len() == ranks as usize && ran.iter().all(|&ran| ran >= fewest), "{run}");
    assert!(skipped.iter().all(|&skipped| skipped <= most_skipped), "{run}");
}

#[test]
fn a_sample() {
    let (files, names) = ("test_(comm|dynproc|environ|p2p_obj|session|win)\\.py", TempDir::new().unwrap());
    count("a sample", &suite(files, 2, &names).limit(240).succeeds(), 2, (100, 20));
}

fn whole(what: &str, build: impl Fn(Job) -> Job) {
    for (fabric, ranks) in FABRICS.into_iter().flat_map(|fabric| (1..=3).map(move |ranks| (fabric, ranks))) {
        let names = TempDir::new().unwrap();
        let run = build(suite("test_", ranks, &names)).fabric(fabric).succeeds();
        count(&format!("{what} over {fabric}"), &run, ranks, WHOLE);
    }
}

#[test]
#[ignore = "make test-mpi4py runs it"]
fn all_with_the_wheel() {
    whole("the wheel", |job| job);
}

#[test]
#[ignore = "make test-mpi4py runs it"]
fn all_on_the_standard_abi() {
    whole("the standard ABI", |job| job.env("PYTHONPATH", folder().join("standard")));
}

#[test]
#[ignore = "make test-mpi4py runs it"]
fn messages_collectives_and_windows_on_soft_roce() {
    let names = TempDir::new().unwrap();
    let parts = ["test_p2p_", "test_cco_", "test_(rma|win)"];
    let runs = Guest::new().succeeds(&parts.map(|files| suite(files, 2, &names)));
    for (files, run) in parts.iter().zip(runs) {
        count(&format!("{files} over verbs"), &run, 2, (100, 20));
    }
}
