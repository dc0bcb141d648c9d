//! The test hosts themselves.

use std::fs;
use std::process::Command;

use weft_tests::{Cluster, run};

#[test]
fn hosts_share_no_namespace_and_reach_each_other_by_ssh() {
    let mut cluster = Cluster::named(&["first", "second.example"]);
    cluster.add_network();
    let script = "uname -n; cd /proc/self/ns; readlink net uts pid mnt ipc";
    let here = run(Command::new("sh").args(["-c", script])).stdout;
    let first = cluster.hosts[0].sh(script).stdout;
    let second = cluster.hosts[0].sh(&format!("ssh node1 '{script}'")).stdout;
    assert!(first.starts_with("first\n") && second.starts_with("second.example\n"), "{first}{second}");
    assert_eq!(second, cluster.hosts[0].sh(&format!("ssh 10.77.1.2 '{script}'")).stdout);
    let lines: std::collections::HashSet<_> =
        here.lines().chain(first.lines()).chain(second.lines()).collect();
    assert_eq!(lines.len(), 18, "{lines:?}");
}

#[test]
fn nothing_outlives_a_cluster() {
    let cluster = Cluster::new(1);
    let home = cluster.home();
    let held = home.join("held");
    cluster.hosts[0].sh(&format!("exec 3>{}; flock 3; setsid sleep 1000 &", held.display()));
    let held = fs::File::open(held).unwrap();
    assert!(held.try_lock().is_err());
    drop(cluster);
    assert!(held.try_lock().is_ok() && !home.exists());
}
