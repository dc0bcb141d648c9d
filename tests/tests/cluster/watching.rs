//! What the tests of `mpiexec` across hosts share.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub use weft_tests::eventually;
use weft_tests::{Cluster, Host, Job, Run};

pub fn script(text: &str) -> Job {
    Job::of("bash".into()).args(["-c", text])
}

pub fn write_program(path: &Path, text: &str) {
    // A file that this process has just written may still be open in another test's forked child.
    let mut install = std::process::Command::new("sh");
    weft_tests::run(install.args(["-c", r#"printf '#!/bin/bash\n%s\n' "$1" >"$0""#]).arg(path).arg(text))
        .succeeded();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
pub fn sorted_lines(run: Run) -> Vec<String> {
    assert_eq!((run.code, &*run.stderr), (Some(0), ""), "{run}");
    let mut lines: Vec<_> = run.stdout.lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Checks the status, and that mpiexec said one line, with these words in it.
#[track_caller]
pub fn reports(run: &Run, status: i32, words: &[&str]) {
    let own: Vec<_> = run.stderr.lines().filter(|line| line.starts_with("mpiexec: ")).collect();
    assert_eq!((run.code, own.len()), (Some(status), 1), "{run}");
    assert!(words.iter().all(|word| own[0].contains(word)), "{words:?} are missing from {run}");
}

/// The ids of a host's processes of this name.
pub fn named(host: &Host, name: &str) -> Vec<u32> {
    host.processes().into_iter().filter(|process| process.1 == name).map(|process| process.0).collect()
}

#[track_caller]
pub fn wait_for_sleepers(cluster: &Cluster, on_each_host: usize) {
    eventually(|| cluster.hosts.iter().all(|host| named(host, "sleep").len() == on_each_host));
}

#[track_caller]
pub fn nothing_is_left(cluster: &Cluster) {
    let of_a_job = ["mpiexec", "weft-agent", "ssh", "srun", "bash", "sleep"];
    eventually(|| {
        cluster.hosts.iter().flat_map(Host::processes).all(|(_, name)| !of_a_job.contains(&&*name))
    });
}
