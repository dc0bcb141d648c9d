//! Each mistake is found and named once, and its corrected twin is passed in silence.

use std::fs;
use std::path::PathBuf;

use weft_tests::{Job, Run, compile, full, root};

use crate::{checked, findings};

/// The status of a job in which the checker has found an error.
const FOUND: i32 = 122;
/// That of a job which MPI's own error handler has ended, after the finding.
const FATAL: i32 = 1;
const WARNED: i32 = 0;

fn source(name: &str) -> PathBuf {
    root().join("tests/programs").join(name)
}

/// `FILE:LINE` of each marked line in the paragraph that defines `case`.
fn named_places(file: &str, case: &str) -> Vec<String> {
    let text = fs::read_to_string(source(file)).unwrap();
    let lines = Vec::from_iter((1..).zip(text.lines()));
    let defines = |line: &str| {
        line.starts_with(&format!("static void {case}(")) || line == format!("  subroutine {case}")
    };
    let paragraph =
        lines.split(|(_, line)| line.is_empty()).find(|lines| lines.iter().any(|(_, line)| defines(line)));
    let marked = paragraph.unwrap().iter().filter(|(_, line)| line.contains(" named"));
    marked.map(|(number, _)| format!("{file}:{number} ")).collect()
}

#[track_caller]
fn assert_finds(run: &Run, (file, case): (&str, &str), status: i32, words: &[&str]) {
    let (findings, places) = (findings(run), named_places(file, case));
    assert_eq!((findings.len(), run.code), (1, Some(status)), "{case}: {run}");
    assert!(
        !places.is_empty() && findings[0].starts_with(if status == WARNED { "warning" } else { "error" }),
        "{run}"
    );
    for expected in places.iter().map(String::as_str).chain(words.iter().copied()) {
        assert!(findings[0].contains(expected), "{case} lacks {expected:?}: {run}");
    }
}

#[track_caller]
fn assert_finds_in_c(ranks: u32, cases: &[(&str, i32, &[&str])]) {
    for (number, &(case, status, words)) in cases.iter().enumerate() {
        let job = checked(Job::new("mistakes")).ranks(ranks).env("WRONG", "1").args([case]);
        assert_finds(&job.fabric(["shm", "tcp"][number % 2]).run(), ("mistakes.c", case), status, words);
    }
}

#[test]
fn the_corrected_twins_are_passed_in_silence() {
    for run in checked(Job::new("mistakes")).ranks(4).succeeds_on_each_fabric() {
        assert_eq!(run.stderr, "", "{run}");
    }
    assert_eq!(checked(Job::new("mistakes")).ranks(16).args(["bands_overlap"]).succeeds().stderr, "");
}

#[test]
fn types_that_differ_and_truncation() {
    let differ = "a send and its receive differ in type";
    assert_finds_in_c(
        4,
        &[
            ("types_late_in_a_dialogue", FOUND, &[differ, "rank 0: MPI_Send", "rank 1: MPI_Recv"]),
            (
                "types",
                FOUND,
                &[differ, "sends 4 MPI_INT with tag 0 on MPI_COMM_WORLD", "room for 4 MPI_FLOAT"],
            ),
            ("types_in_a_struct", FOUND, &[differ, "at byte 8, MPI_FLOAT meets MPI_INT"]),
            ("types_of_persistent_requests", FOUND, &[differ, "MPI_Ssend_init", "MPI_Recv_init"]),
            ("types_after_a_matched_probe", FOUND, &[differ, "MPI_Bsend", "MPI_Mrecv"]),
            (
                "types_across_groups",
                FOUND,
                &[differ, "rank 2: MPI_Sendrecv ", "rank 1: MPI_Sendrecv_replace"],
            ),
            ("types_among_threads", FOUND, &[differ, "with tag 3"]),
            ("bytes_match_only_bytes", FOUND, &["MPI_INT meets MPI_BYTE"]),
            ("types_stored_alike", WARNED, &["MPI_INT meets MPI_INTEGER, which is stored alike"]),
            ("truncation", FATAL, &["a message is truncated", "sends 5 MPI_INT", "room for 4 MPI_INT"]),
            ("truncation_that_is_ignored", FOUND, &["a message is truncated"]),
        ],
    );
}

#[test]
fn collectives_that_differ() {
    assert_finds_in_c(
        4,
        &[
            ("kinds", FOUND, &["differ in kind or order", "rank 2: MPI_Bcast", "rank 3: MPI_Barrier"]),
            ("order", FOUND, &["differ in kind or order", "rank 0: MPI_I", "rank 1: MPI_I"]),
            ("constructor_among_collectives", FOUND, &["differ in kind or order", "rank 1: MPI_Bcast"]),
            ("roots", FOUND, &["differ in root", "has rank 0 of the job", "has rank 1 of the job"]),
            (
                "roots_across_groups",
                FOUND,
                &["differ in root", "has rank 0 of the job", "has rank 2 of the job"],
            ),
            ("operations", FOUND, &["differ in operation", "MPI_MAX", "MPI_SUM", "rank 2:"]),
            ("sizes", FOUND, &["differ in size", "of 2 MPI_INT", "of 100000 MPI_INT"]),
            ("sizes_at_the_root", FOUND, &["differ in size", "rank 1:", "rank 3:"]),
            ("sizes_between_pairs", FOUND, &["differ in size", "rank 0:", "rank 2:"]),
            ("sizes_of_shares", FOUND, &["differ in size", "12 bytes", "8 bytes"]),
            ("sizes_between_neighbours", FOUND, &["differ in size", "rank 2:"]),
            ("collective_types", FOUND, &["differ in type", "rank 1:", "MPI_FLOAT meets MPI_INT"]),
            ("collective_left_out", FOUND, &["is not made by every rank", "never by rank 1"]),
        ],
    );
}

#[test]
fn buffers_that_overlap_or_change() {
    assert_finds_in_c(16, &[("bands_overlap", FOUND, &["two buffers overlap", "MPI_Irecv"])]);
    assert_finds_in_c(
        4,
        &[
            ("send_overlaps_receive", FOUND, &["two buffers overlap", "receives into", "sends from"]),
            ("blocks_overlap", FOUND, &["two buffers overlap"]),
            ("receive_overlaps_itself", FOUND, &["has the same memory twice"]),
            ("send_buffer_changed", FOUND, &["a send buffer is changed", "MPI_Wait"]),
            ("scattered_buffer_changed", FOUND, &["a send buffer is changed", "MPI_Testall"]),
            ("buffer_reused_after_a_look", FOUND, &["a send buffer is changed"]),
        ],
    );
}

#[test]
fn sends_that_must_be_buffered() {
    let cases: [(_, _, &[_]); 3] = [
        ("all_send_first", FOUND, &["only if a send is buffered"]),
        ("both_send_late_in_a_dialogue", FOUND, &["only if a send is buffered", "rank 0:", "rank 1:"]),
        ("wait_before_a_barrier", FOUND, &["rank 0: MPI_Isend", "rank 1: MPI_Barrier"]),
    ];
    // Each sleeps until the job is proved stuck.
    std::thread::scope(|scope| {
        cases.into_iter().for_each(|case| _ = scope.spawn(move || assert_finds_in_c(4, &[case])))
    });
}

#[test]
fn a_send_that_is_tested_for_long_is_let_go() {
    if !full() {
        return eprintln!("skipped: it waits for 20 s, so only make test-full runs it");
    }
    assert_finds_in_c(2, &[("test_before_receiving", WARNED, &["a send has waited long"])]);
}

#[test]
fn one_sided_calls_outside_an_epoch_or_a_window() {
    assert_finds_in_c(
        4,
        &[
            ("outside_an_epoch", FOUND, &["outside an epoch", "no epoch is open to rank 0"]),
            ("after_the_last_fence", FOUND, &["outside an epoch"]),
            ("outside_the_window", FATAL, &["outside its window", "rank 1's window has 16 bytes"]),
        ],
    );
}

#[test]
fn leaks_are_warnings() {
    assert_finds_in_c(
        4,
        &[
            (
                "never_received",
                WARNED,
                &["a message is never received", "rank 3: MPI_Finalize", "with tag 99"],
            ),
            ("probed_but_never_received", WARNED, &["a message is never received"]),
            ("request_never_completed", WARNED, &["a request is never completed"]),
            ("request_never_freed", WARNED, &["a request is never freed"]),
            ("datatype_never_freed", WARNED, &["a datatype is never freed", "made 3 of them"]),
            ("communicator_never_freed", WARNED, &["a communicator is never freed"]),
            ("window_never_freed", WARNED, &["a window is never freed"]),
        ],
    );
}

#[test]
fn fortran_is_checked_at_its_own_lines() {
    for flags in [&[][..], &["-DF08"]] {
        let job =
            Job::of(compile("mistakes_fortran", &[source("mistakes.F90")], flags)).env("WEFT_CHECK", "1");
        assert_eq!(job.succeeds().stderr, "");
        for (case, status, words) in [
            ("types", FOUND, "MPI_INTEGER meets MPI_REAL"),
            ("roots", FOUND, "differ in root"),
            ("changed", FOUND, "a send buffer is changed"),
            ("leak", WARNED, "a datatype is never freed"),
        ] {
            assert_finds(&job.clone().args([case]).run(), ("mistakes.F90", case), status, &[words]);
        }
    }
}

#[test]
fn ranks_that_disagree_about_checking_are_refused() {
    let run = Job::new("hello").ranks_under(["sh", "-c", "WEFT_CHECK=$PMI_RANK exec \"$0\""]).run();
    assert!(run.code == Some(1) && run.stderr.contains("and WEFT_CHECK, but rank 0 runs"), "{run}");
}

#[test]
fn a_checked_job_is_not_profiled() {
    let folder = tempfile::tempdir().unwrap();
    let run = checked(Job::new("hello")).env("WEFT_PROFILE", folder.path().join("page.html")).run();
    assert!(run.code == Some(1) && run.stderr.contains("use -check_mpi or -profile, not both"), "{run}");
}
