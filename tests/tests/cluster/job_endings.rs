//! However a job across hosts ends, there is one report, and nothing is left running.

use std::fs;

use weft_tests::{Cluster, Job, Running, full};

use crate::watching::*;

/// Two ranks on each host that ignore requests to end, each with a daemon.
fn stubborn_job(cluster: &Cluster, patience: &str) -> Running {
    let job = script("trap '' INT TERM HUP; (setsid sleep 600 &); exec sleep 600").options(["-fanout", "1"]);
    let job =
        cluster.launch(job.ranks(2 * cluster.hosts.len() as u32)).env("WEFT_HOST_TIMEOUT", patience).start();
    wait_for_sleepers(cluster, 4);
    job
}

fn signal(cluster: &Cluster, host: usize, name: &str, signal: &str) {
    let host = &cluster.hosts[host];
    host.sh(&format!("kill -{signal} {}", named(host, name)[0]));
}

#[test]
fn the_first_failure_gives_the_status_and_its_last_words_arrive() {
    let cluster = Cluster::new(3);
    for (how, status, words) in [
        ("exit", 3, "status 3"),
        ("abort", 7, "code 7"),
        ("segv", 139, "SIGSEGV"),
        ("kill", 137, "mpiexec did not send it"),
    ] {
        for _ in 0..if full() { 10 } else { 1 } {
            let run = cluster.launch(Job::new("one_fails").args([how]).ranks(6)).run();
            reports(&run, status, &["rank 5 ", " on node2 ", words, "5 other ranks"]);
            assert!(run.stdout == "last words\n" && run.stderr.lines().count() <= 2, "{run}");
        }
    }
    nothing_is_left(&cluster);
}

/// Really running out would endanger the whole machine, so a file stands in for the kernel's count of its kills.
#[test]
fn the_out_of_memory_killer_is_named() {
    let cluster = Cluster::new(2);
    assert!(fs::read_to_string("/proc/vmstat").unwrap().contains("\noom_kill "));
    cluster.hosts[1].sh("echo oom_kill 4 >/run/vmstat; mount --bind /run/vmstat /proc/vmstat");
    let job = script("((PMI_RANK)) || exec sleep 600; echo oom_kill 5 >/run/vmstat; kill -KILL $$");
    reports(&cluster.launch(job).run(), 137, &["rank 1", "node1", "SIGKILL", "out-of-memory killer"]);
}

#[test]
fn stalled_ranks_are_not_taken_for_dead_and_an_abort_is_the_one_report() {
    let cluster = Cluster::new(4);
    let (patience, stall) = if full() { ("30", "130") } else { ("8", "10") };
    let job = Job::new("stall_and_abort").args([cluster.home()]).args([stall]).ranks(16).limit(300);
    let run = cluster.launch(job).env("WEFT_HOST_TIMEOUT", patience).run();
    reports(&run, 42, &["rank 15 ", " on node3 ", "aborted", "15 other ranks"]);
    assert!(run.stdout == "cannot write the results\n" && run.stderr.lines().count() <= 2, "{run}");
    assert!((0..16).all(|rank| cluster.home().join(format!("rank{rank}")).exists()));
}

#[test]
fn nothing_outlives_a_launcher_that_is_killed_outright() {
    let cluster = Cluster::new(3);
    let job = stubborn_job(&cluster, "600");
    signal(&cluster, 0, "mpiexec", "KILL");
    nothing_is_left(&cluster);
    assert_eq!(job.finish().code, None);

    let job = stubborn_job(&cluster, "600");
    signal(&cluster, 0, "weft-agent", "KILL");
    reports(&job.finish(), 1, &["agent", "node0", "SIGKILL"]);
    nothing_is_left(&cluster);
}

#[test]
fn nothing_outlives_a_distant_agent() {
    let cluster = Cluster::new(3);
    for (name, how, words) in
        [("weft-agent", "KILL", "SIGKILL"), ("weft-agent", "TERM", "SIGTERM"), ("mpiexec", "KILL", "")]
    {
        let job = stubborn_job(&cluster, "600");
        signal(&cluster, 1, name, how);
        reports(&job.finish(), 1, &["node1", words]);
        nothing_is_left(&cluster);
    }
}

#[test]
fn an_interrupt_reaches_every_host() {
    let cluster = Cluster::new(3);
    let job = stubborn_job(&cluster, "600");
    signal(&cluster, 0, "mpiexec", "TERM");
    reports(&job.finish(), 143, &["SIGTERM", "6 ranks"]);
    nothing_is_left(&cluster);
}

#[test]
fn a_host_that_dies_is_named() {
    let mut cluster = Cluster::new(3);
    let job = stubborn_job(&cluster, "600");
    cluster.hosts[2].halt();
    reports(&job.finish(), 1, &["lost node2"]);
    cluster.hosts.pop();
    nothing_is_left(&cluster);
}

#[test]
fn a_host_that_is_cut_off_is_named_and_cleans_up_by_itself() {
    let cluster = Cluster::new(2);
    let job = stubborn_job(&cluster, "8");
    cluster.switch.sh("ip link set eth0-1 nomaster");
    reports(&job.finish(), 1, &["lost node1", "for 8 s", "cut off"]);
    nothing_is_left(&cluster);
}
