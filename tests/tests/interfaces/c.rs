use weft_tests::{Job, compile};

use crate::{place_of, source};

#[test]
fn every_collective_runs_in_every_form() {
    Job::new("collective_calls").ranks(4).succeeds_on_each_fabric();
}

#[test]
fn every_collective_runs_with_large_counts() {
    Job::of(compile("collective_calls", &[source("collective_calls.c")], &["-DLARGE"])).ranks(5).succeeds();
}

#[test]
fn datatypes_select_and_describe_their_data() {
    Job::new("datatype_calls").succeeds();
}

#[test]
fn objects_keep_what_they_are_given() {
    Job::new("objects").ranks(4).succeeds();
}

#[test]
fn completion_updates_handles_and_statuses() {
    Job::new("request_calls").ranks(1).succeeds();
}

#[test]
fn bad_input_gets_its_class_and_a_text() {
    Job::new("bad_input").succeeds_on_each_fabric();
}

#[test]
fn a_fatal_error_names_the_call_the_argument_and_the_line() {
    let run = Job::new("fatal_error").args(["rank"]).run();
    let cause = "MPI_Send on rank 1: dest is 5, but the communicator's ranks are 0 to 1 (called at ";
    assert_eq!(run.code, Some(1), "{run}");
    assert!(run.stderr.contains(cause), "{run}");
    assert!(run.stderr.contains(&format!("{})", place_of("fatal_error.c", "MPI_Send"))), "{run}");
}

#[test]
fn without_debug_information_a_fatal_error_names_the_function() {
    let run = Job::of(compile("fatal_error", &[source("fatal_error.c")], &["-g0"])).args(["rank"]).run();
    assert!(run.stderr.contains("(called from main, "), "{run}");
}

#[test]
fn a_call_before_or_after_mpi_says_so() {
    for (mistake, text) in [("early", "before MPI_Init"), ("late", "after MPI_Finalize")] {
        let run = Job::new("fatal_error").args([mistake]).run();
        assert!(run.code == Some(1) && run.stderr.contains(text), "{run}");
    }
}

#[test]
fn a_preloaded_tool_sees_exactly_the_programs_calls() {
    let tool = compile("profiling_tool.so", &[source("profiling_tool.c")], &["-shared", "-fPIC"]);
    let run = Job::new("profiled").ranks_under(["env", &format!("LD_PRELOAD={}", tool.display())]).succeeds();
    assert_eq!(run.stdout, "3 sends, 1 barriers\n".repeat(2));
}

#[test]
fn sessions_follow_one_another_with_or_without_the_world() {
    Job::new("sessions").ranks(3).succeeds_on_each_fabric();
    Job::new("sessions").ranks(4).args(["world"]).succeeds();
}

#[test]
fn partitioned_generalised_and_flush_requests_complete() {
    Job::new("special_requests").succeeds_on_each_fabric();
}

#[test]
fn tools_see_settings_and_gauges() {
    Job::new("inquiries").ranks(1).fabric("shm").succeeds();
}
