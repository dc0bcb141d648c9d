use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::harness::*;

/// Each rank prints the ids of the agent, itself, a child, and a daemon that has left its session.
const BROOD: &str = "sleep 600 & echo $PPID $$ $! $(setsid sleep 600 >/dev/null & echo $!)";

fn stubborn_job() -> (Running, Vec<Pid>) {
    let mut job =
        Running::start(job("-n 2", &format!("trap '' INT TERM HUP; {BROOD}; wait")).process_group(0));
    let pids = job.pids(2);
    assert!(pids.len() == 8 && !pids.iter().any(|&pid| is_gone(pid)));
    (job, pids)
}

#[test]
fn nothing_outlives_a_killed_mpiexec() {
    let (job, pids) = stubborn_job();
    killpg(job.pid(), Signal::SIGKILL).unwrap();
    eventually(|| pids.iter().all(|&pid| is_gone(pid)));
    assert_eq!(job.finish().status, None);
}

#[test]
fn nothing_outlives_a_killed_agent() {
    let (job, pids) = stubborn_job();
    kill(pids[0], Signal::SIGKILL).unwrap();
    job.finish().reports(1, &["agent", "SIGKILL"]);
    assert!(pids.into_iter().all(is_gone));
}

#[test]
fn ranks_that_ignore_a_signal_to_end_are_killed() {
    let (job, pids) = stubborn_job();
    job.signal(Signal::SIGTERM);
    job.finish().reports(143, &["SIGTERM", "2 ranks"]);
    assert!(pids.into_iter().all(is_gone));
}

#[test]
fn what_ranks_leave_running_ends_with_the_job() {
    let mut job = Running::start(&mut job("-n 2", BROOD));
    let pids = job.pids(2);
    job.finish().reports(0, &["4 processes"]);
    assert!(pids.into_iter().all(is_gone));
}

#[test]
fn signals_reach_every_rank() {
    let script = "trap 'echo noted' USR1; trap 'echo saved; exit' TERM; echo $$
                  while :; do read -r -t 0.02 -u $PMI_FD; done";
    let mut job = Running::start(&mut job("-n 2", script));
    let ranks = job.pids(2);
    job.signal(Signal::SIGUSR1);
    assert_eq!([job.line(), job.line()], ["noted"; 2]);

    job.signal(Signal::SIGTSTP);
    eventually(|| ranks.iter().chain([&job.pid()]).all(|&pid| state(pid) == Some('T')));
    job.signal(Signal::SIGCONT);
    eventually(|| ranks.iter().all(|&pid| state(pid) != Some('T')));

    job.signal(Signal::SIGTERM);
    let outcome = job.finish();
    outcome.reports(143, &["SIGTERM"]);
    assert_eq!(outcome.out, "saved\nsaved\n");
}

#[test]
fn a_job_under_nohup_survives_a_hang_up() {
    let script = "trap 'exit 0' USR1; echo ready; while :; do read -r -t 0.02; done";
    let mut job = Running::start(command("nohup").args([MPIEXEC, "-bind-to", "none", "bash", "-c", script]));
    job.line();
    job.signal(Signal::SIGHUP);
    job.signal(Signal::SIGUSR1);
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn the_time_limit_ends_a_job() {
    run("-n 2 -timeout 0.2", "sleep 600").reports(124, &["time limit of 0.2 s"]);
}

#[test]
fn a_job_whose_output_is_stuck_can_be_ended() {
    let mut job = Running::start(&mut job("", "echo $$; exec yes"));
    let rank = job.pids(1)[0];
    eventually(|| state(rank) == Some('S'));
    job.signal(Signal::SIGTERM);
    eventually(|| is_gone(rank));
    assert_eq!(job.finish().status, Some(143));
}
