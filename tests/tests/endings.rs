//! One rank of a real MPI job fails: the user gets its status, its last words and one report.

use weft_tests::{FABRICS, Job};

fn ends(ending: &str, code: Option<i32>, words: &[&str]) {
    // Other ranks notice the loss too, so it takes several runs to show that the first cause always wins.
    for fabric in FABRICS.repeat(5) {
        let run = Job::new("endings").args([ending]).ranks(4).fabric(fabric).run();
        assert!(run.code.is_some_and(|actual| code.map_or(actual != 0, |code| actual == code)), "{run}");
        assert_eq!(run.stdout, "last words\n", "{run}");
        assert!(words.iter().chain(&["rank 3"]).all(|word| run.stderr.contains(word)), "{run}");
        assert!(!(0..3).any(|other| run.stderr.contains(&format!("rank {other} "))), "{run}");
    }
}

#[test]
fn a_rank_aborts() {
    ends("aborts", Some(7), &["MPI_Abort"]);
}

#[test]
fn a_rank_exits_with_a_status() {
    ends("exits", Some(5), &[]);
}

#[test]
fn a_rank_exits_without_finalize() {
    ends("exits_without_finalize", None, &["MPI_Finalize"]);
}

#[test]
fn a_rank_is_killed() {
    ends("is_killed", Some(128 + 9), &["KILL"]);
}

#[test]
fn a_rank_passes_a_bad_argument() {
    ends("passes_a_bad_rank", None, &["MPI_Send", "dest", "4321"]);
}
