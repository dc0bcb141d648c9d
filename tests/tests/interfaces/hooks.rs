//! The call hooks, as `WEFT_DEBUG=3` shows them.

use std::process::Command;

use weft_tests::{Job, Run, compile, prefix, run};

use crate::{place_of, source};

#[track_caller]
fn assert_seen(run: &Run, times: usize, call: &str, place: &str) {
    let is_it = |line: &&str| line.contains(&format!(" calls {call} at ")) && line.ends_with(place);
    assert_eq!(run.stderr.lines().filter(is_it).count(), times, "{call} at {place}: {run}");
}

#[test]
fn every_call_is_seen_in_both_abis() {
    let folder = tempfile::tempdir().unwrap();
    for wrapper in ["mpicc", "mpicc_abi"] {
        let (mut compiler, program) =
            (Command::new(prefix().join("bin").join(wrapper)), folder.path().join(wrapper));
        run(compiler.args(["-O1", "-g", "-o"]).arg(&program).arg(source("traced.c"))).succeeded();
        let run = Job::of(program).env("WEFT_DEBUG", "3").succeeds();
        for (times, call, text) in [
            (2, "MPI_Init()", "MPI_Init"),
            (20, "MPI_Irecv(1 MPI_INT, source 1, tag any, copy)", "MPI_Irecv"),
            (20, "MPI_Send(1 MPI_INT, dest 0, tag 7, copy)", "7, copy"),
            (20, "MPI_Send(1 MPI_INT, dest 1, tag 8, MPI_COMM_WORLD)", "1, 8,"),
            (20, "MPI_Recv(1 MPI_INT, source 0, tag 8, MPI_COMM_WORLD)", "MPI_Recv"),
            (20, "MPI_Put(1 MPI_INT, target 1)", "MPI_Put"),
            (2, "MPI_Finalize()", "MPI_Finalize"),
        ] {
            assert_seen(&run, times, call, &place_of("traced.c", text));
        }
        assert_eq!(run.stderr.matches(" calls MPI_").count(), run.stderr.matches(" ends MPI_").count());
    }
}

#[test]
fn a_fortran_call_is_seen_at_its_own_line() {
    let run =
        Job::of(compile("traced_fortran", &[source("traced.f90")], &[])).env("WEFT_DEBUG", "3").succeeds();
    for root in 0..2 {
        let call = format!("MPI_Bcast(1 MPI_INTEGER, root {root}, MPI_COMM_WORLD)");
        assert_seen(&run, 40, &call, &place_of("traced.f90", &format!("MPI_INTEGER, {root}")));
    }
}
