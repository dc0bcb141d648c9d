//! `mpiexec -check_mpi`.

mod mistakes;
mod real_programs;

use weft_tests::{Job, Run};

fn checked(job: Job) -> Job {
    job.options(["-check_mpi"])
}

/// Each finding: its first line, and the lines that are indented below.
fn findings(run: &Run) -> Vec<String> {
    let finding = |text: &str| {
        let details = text.lines().skip(1).take_while(|line| line.starts_with("  "));
        Vec::from_iter(text.lines().take(1).chain(details)).join("\n")
    };
    let reports =
        run.stderr.split("weft: ").filter(|it| it.starts_with("error: ") || it.starts_with("warning: "));
    reports.map(finding).collect()
}
