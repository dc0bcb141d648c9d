//! No false error: programs that were written for other ends get only the errors that they really have.

use std::collections::BTreeSet;

use weft_tests::{FABRICS, Job, Run, full, outside};

use crate::{checked, findings};

/// Each error must have one of the `real` texts, and each of those must be met.
#[track_caller]
fn has_only(job: Job, real: &[&str]) -> Run {
    let run = checked(job).limit(600).run();
    let errors = findings(&run).into_iter().filter(|finding| finding.starts_with("error"));
    let met = BTreeSet::from_iter(errors.map(|error| real.iter().position(|text| error.contains(text))));
    assert_eq!(met, (0..real.len()).map(Some).collect(), "{run}");
    assert_eq!(run.code, Some(if real.is_empty() { 0 } else { 122 }), "{run}");
    run
}

fn own(name: &str, ranks: u32) -> Job {
    Job::new(name).ranks(ranks).env("WEFT_TEST_SAMPLE", "1")
}

#[test]
fn our_correct_programs() {
    let programs = [
        ("collective_calls", 4),
        ("datatype_calls", 2),
        ("epochs", 3),
        ("matching", 3),
        ("objects", 4),
        ("one_sided", 3),
        ("request_calls", 1),
        ("sessions", 3),
        ("special_requests", 2),
        ("threads", 2),
        ("traffic", 3),
    ];
    for (number, (name, ranks)) in programs.into_iter().enumerate() {
        for turn in 0..=usize::from(full()) {
            has_only(own(name, ranks).fabric(FABRICS[(number + turn) % 2]), &[]);
        }
    }
}

#[test]
fn our_programs_that_err_on_purpose() {
    has_only(own("transfers", 2), &["a message is truncated"]);
    has_only(own("requests", 2), &["a message is truncated", "MPI_BYTE meets MPI_INT"]);
    has_only(own("last_words", 2), &["only if a send is buffered"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel builds its benchmarks only for x86-64")]
fn imb() {
    for (program, ranks) in [("IMB-MPI1", 4), ("IMB-NBC", 3), ("IMB-RMA", 2)] {
        let sizes = if full() { "0:22" } else { "15:16" };
        let run =
            has_only(Job::of(outside(program)).ranks(ranks).args(["-iter", "2", "-msglog", sizes]), &[]);
        assert!(run.stdout.contains("All processes entering MPI_Finalize"), "{run}");
    }
}

#[test]
fn scalapack() {
    let folder = outside("../scalapack");
    let testers: [(_, &[_]); 3] =
        [("xsinv", &[]), ("xdlu", &["MPI_Send from BI_TreeComb"]), ("xdqr", &["MPI_BYTE"])];
    for (name, real) in testers.into_iter().take(if full() { 3 } else { 1 }) {
        let job = Job::of(folder.join(name)).ranks(4).env("LD_LIBRARY_PATH", &folder);
        let run = has_only(job.options(["-wdir".as_ref(), folder.as_os_str()]), real);
        assert!(run.stdout.contains(" 0 tests completed and failed residual checks."), "{run}");
    }
}
