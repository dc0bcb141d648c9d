//! Settings, and the job's report of itself, under Weft's own launcher.

use std::process::Command;

use weft_tests::{Job, Run, prefix, run};

fn job() -> Job {
    Job::new("launched").ranks(3)
}

#[track_caller]
fn says(run: &Run, text: &str, times: usize) {
    assert_eq!(run.stderr.matches(text).count(), times, "{text}{run}");
}

#[test]
fn a_misspelt_name_is_named_once_wherever_it_is_set() {
    let warning = "WEFT_DEBGU is not a setting. Did you mean WEFT_DEBUG?";
    says(&job().env("WEFT_DEBGU", "1").succeeds(), warning, 1);
    says(&job().ranks_under(["env", "WEFT_DEBGU=1"]).succeeds(), warning, 1);
}

#[test]
fn a_bad_value_ends_the_job_with_one_message() {
    for job in [job().env("WEFT_DEBUG", "loud"), job().ranks_under(["env", "WEFT_DEBUG=loud"])] {
        let run = job.run();
        assert!(run.code != Some(0) && run.stdout.is_empty(), "{run}");
        says(&run, "WEFT_DEBUG is \"loud\", which is not a whole number", 1);
    }
}

#[test]
fn intels_variables_ask_for_the_report_and_the_fabric() {
    for (level, tables) in [("5", 0), ("6,host", 1)] {
        let run = job().env("I_MPI_DEBUG", level).env("I_MPI_FABRICS", "tcp").succeeds();
        says(&run, "3 ranks, fabrics: tcp (by I_MPI_FABRICS)", 1);
        says(&run, ", CPUs ", 3);
        says(&run, "bytes up to", tables);
    }
    assert_eq!(job().env("I_MPI_DEBUG", "5").env("WEFT_DEBUG", "0").succeeds().stderr, "");
}

#[test]
fn info_lists_the_settings_with_their_values() {
    let info = run(Command::new(prefix().join("bin/weft")).arg("info").env("WEFT_PMI", "pmix")).succeeded();
    assert!(info.stdout.contains("WEFT_PMI=pmix (choice, set by WEFT_PMI)"), "{info}");
    assert!(info.stdout.contains("WEFT_DEBUG=0 (number, default)"), "{info}");
}
