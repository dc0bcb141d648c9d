//! Weft inside containers, beside the program's own children and signals, and when idle.

use std::fs;
use std::process::Command;

use weft_tests::{Job, program, run};

const UNSHARE: [&str; 2] = ["unshare", "--map-root-user"];

/// Large and small messages must arrive, and the user must hear nothing of how.
fn works_silently(confined: impl Fn(Job) -> Job) {
    for job in
        [Job::new("transfers"), Job::new("traffic").ranks(4), Job::new("threads"), Job::new("progress")]
    {
        let run = confined(job.env("WEFT_TEST_SAMPLE", "1")).succeeds();
        assert_eq!(run.stderr, "", "{run}");
    }
}

#[test]
fn with_a_tiny_dev_shm() {
    let mount = r#"mount -t tmpfs -o size=4k tmpfs /dev/shm && exec "$@""#;
    works_silently(|job| job.launcher_under(UNSHARE).launcher_under(["--mount", "sh", "-c", mount, "sh"]));
}

#[test]
fn with_cross_memory_attach_forbidden() {
    works_silently(|job| job.fabric("shm").launcher_under([program("confine")]));
}

/// Every rank is pid 1, so a library that trusted a peer's pid would read its own memory.
#[test]
fn with_each_rank_in_its_own_pid_namespace() {
    let own_pids = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    works_silently(|job| job.fabric("shm").launcher_under(UNSHARE).ranks_under(own_pids));
}

#[test]
fn beside_the_programs_children_and_signals() {
    Job::new("host_program").succeeds_on_each_fabric();
}

#[test]
fn idle_ranks_are_small() {
    for ranks in [2, 16] {
        Job::new("idle").args(["an_idle_rank_is_small"]).ranks(ranks).succeeds();
    }
}

#[test]
fn waiters_sleep() {
    Job::new("idle").args(["waiters_sleep"]).succeeds_on_each_fabric();
}

#[test]
fn the_progress_thread_does_not_tick() {
    Job::new("idle").args(["no_thread_ticks_while_the_program_is_away"]).succeeds_on_each_fabric();
}

#[test]
fn ranks_that_outnumber_cores_give_way() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let one_cpu = allowed.trim().split([',', '-']).next().unwrap();
    let job = Job::new("idle").args(["crowded_ranks_give_way"]).ranks(8);
    job.launcher_under(["taskset", "--cpu-list", one_cpu]).succeeds_on_each_fabric();
}

#[test]
fn a_one_node_job_opens_no_port_or_device() {
    let job = Job::new("idle").args(["no_port_or_device_is_open"]).ranks(3);
    job.succeeds();
    assert!(job.fabric("tcp").run().stderr.contains("domain is"), "the check should notice TCP");
}

#[test]
fn a_program_with_no_launcher_runs_as_one_rank() {
    let run = run(Command::new(program("hello")).env_clear()).succeeded();
    assert!(run.stdout.starts_with("rank 0 of 1 heard from 0\n"), "{run}");
}
