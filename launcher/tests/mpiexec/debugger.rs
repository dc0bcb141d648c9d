//! gdb plays a parallel debugger, by the steps of the MPIR specification.

use crate::harness::*;

#[test]
fn a_debugger_finds_every_rank_waiting_in_mpi_init() {
    let folder = tempfile::tempdir().unwrap();
    let job =
        job("-launcher fork -hosts localhost,far:2", "echo $$ >pid$PMI_RANK; init; touch went; finalize");
    let mut gdb = command("gdb");
    gdb.args(["-batch", "-nx"]).env_remove("DEBUGINFOD_URLS");
    for step in [
        "set language c",
        "starti",
        "set var MPIR_being_debugged = 1",
        "break MPIR_Breakpoint",
        "continue",
        "shell for i in $(seq 600); do test -s pid2 || sleep 0.1; done; sleep 0.3; test -e went || echo held $(cat pid2)",
        r#"printf "state %d %d %d %d\n", MPIR_debug_state, MPIR_proctable_size, MPIR_i_am_starter, MPIR_partial_attach_ok"#,
        r#"printf "last %d %s %s\n", MPIR_proctable[2].pid, MPIR_proctable[2].host_name, MPIR_proctable[2].executable_name"#,
        "continue",
    ] {
        gdb.args(["-ex", step]);
    }
    let outcome = Outcome::of(gdb.args(["--args", MPIEXEC]).args(job.get_args()).current_dir(&folder));
    let line = |start| {
        outcome.out.lines().find_map(|line| line.strip_prefix(start)).unwrap_or_else(|| panic!("{outcome:?}"))
    };
    assert_eq!(line("state "), "1 3 0 0");
    assert!(
        line("last ").starts_with(&format!("{} far /", line("held "))) && line("last ").ends_with("/bash"),
        "{outcome:?}"
    );
    assert!(outcome.out.contains("exited normally") && folder.path().join("went").exists(), "{outcome:?}");
}
