//! The cost of a small send and receive in instructions, which does not vary with load.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use weft_tests::{Job, run};

/// Per call, with the test's own loop, in an optimised build for x86-64.
const SEND_BUDGET: u64 = 150;
const RECEIVE_BUDGET: u64 = 240;

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the budgets count x86-64 instructions")]
fn a_small_send_and_receive_stay_within_budget() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    run(Command::new("mkfifo").args([path("sent"), path("taken")])).succeeded();
    let output = format!("--callgrind-out-file={}", path("counts.%q{PMI_RANK}").display());
    let job = Job::new("instructions").env("SENT_PIPE", path("sent")).env("TAKEN_PIPE", path("taken"));
    let counting =
        ["--toggle-collect=counted_*", "--dump-after=counted_sends", "--dump-after=counted_receives"];
    let job = job.ranks_under(["valgrind", "--quiet", "--tool=callgrind", "--combine-dumps=yes", &output]);
    let run = job.ranks_under(counting).succeeds();

    let numbers_after = |text: &str, label| {
        Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix(label)?.parse::<u64>().ok()))
    };
    // In a batch that follows a stall, the progress thread has taken the lock or the messages.
    let per_call = |file| {
        let batches = numbers_after(&fs::read_to_string(path(file)).unwrap(), "totals: ");
        batches.into_iter().filter(|&total| total > 0).min().unwrap()
            / numbers_after(&run.stdout, "batch ")[0]
    };
    let (send, receive) = (per_call("counts.0"), per_call("counts.1"));
    println!("MPI_Send takes {send} instructions and MPI_Recv takes {receive}");
    assert!((20..=SEND_BUDGET).contains(&send), "MPI_Send takes {send} instructions");
    assert!((20..=RECEIVE_BUDGET).contains(&receive), "MPI_Recv takes {receive} instructions");
}
