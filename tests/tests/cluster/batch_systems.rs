//! `mpiexec` inside an allocation. Slurm is real. The other systems are not packaged, so scripts stand in for
//! their remote shells.

use std::fs;
use std::process::Command;
use std::time::Duration;

use weft_tests::{Cluster, Job, Running, Slurm, prefix, program, run};

use crate::watching::*;

fn in_allocation(cluster: &Cluster, slurm: &Slurm, request: &str) -> Command {
    // With no keys, a job that used ssh would fail.
    fs::write(cluster.home().join(".ssh/authorized_keys"), "").unwrap();
    let mut salloc = slurm.command("salloc");
    salloc.arg("--quiet").args(request.split(' ')).arg(prefix().join("bin/mpiexec"));
    salloc
}

#[test]
fn slurm_s_allocation_is_filled_through_srun() {
    let cluster = Cluster::new(3);
    let slurm = Slurm::start(&cluster);
    let show = ["sh", "-c", "echo $PMI_RANK $(uname -n) $SLURMD_NODENAME $WEFT_INTERNAL_PASSWORD"];
    let lines =
        sorted_lines(run(in_allocation(&cluster, &slurm, "-N2 -w node[1-2] --ntasks-per-node=2").args(show)));
    assert_eq!(lines, ["0 node1 node1", "1 node1 node1", "2 node2 node2", "3 node2 node2"]);
    let ending = |how| {
        run(in_allocation(&cluster, &slurm, "-N3 --ntasks-per-node=2").arg(program("one_fails")).arg(how))
    };
    ending("never").succeeded();
    reports(&ending("segv"), 139, &["rank 5 ", "node2", "SIGSEGV"]);

    // As in an interactive shell, a step of the user's already holds the CPUs.
    let mut step = slurm.command("srun");
    step.args([
        "-N2",
        "-w",
        "node[0-1]",
        "--ntasks-per-node=4",
        "sh",
        "-c",
        r#"[ $SLURM_PROCID != 0 ] || "$0" -ppn 1 uname -n"#,
    ]);
    assert_eq!(sorted_lines(run(step.arg(prefix().join("bin/mpiexec")))), ["node0", "node1"]);
    nothing_is_left(&cluster);
}

#[test]
fn agents_under_slurm_keep_to_the_ports_given_and_admit_no_stranger() {
    let cluster = Cluster::new(2);
    let slurm = Slurm::start(&cluster);
    let firewall = |ports: &str| {
        let rules = format!(
            "table ip wall {{ chain out {{ type filter hook output priority 0; tcp dport {ports} drop; }}; }}"
        );
        cluster.hosts[1].sh(&format!("nft flush ruleset; nft '{rules}'"));
    };
    let job = |patience| {
        let mut job = in_allocation(&cluster, &slurm, "-N2");
        job.args(["sleep", "600"]).envs([("WEFT_PORTS", "7000-7009"), ("WEFT_HOST_TIMEOUT", patience)]);
        Running::start(&mut job, Duration::from_secs(120))
    };
    firewall("7000-7009");
    reports(&job("8").finish(), 1, &["node1", "port 7000", "WEFT_PORTS"]);
    nothing_is_left(&cluster);

    // While node1 is held up, others call: one says nothing, one says junk, and one has the wrong password.
    let running = job("600");
    eventually(|| named(&cluster.hosts[1], "mpiexec").len() == 2);
    let agent = named(&cluster.hosts[1], "mpiexec")[0];
    let read =
        |file: &str| fs::read_to_string(cluster.hosts[1].file(&format!("/proc/{agent}/{file}"))).unwrap();
    let (words, environment) = (read("cmdline"), read("environ"));
    let password =
        environment.split('\0').find_map(|entry| entry.strip_prefix("WEFT_INTERNAL_PASSWORD=")).unwrap();
    for host in &cluster.hosts {
        for (pid, _) in host.processes() {
            assert!(
                !fs::read_to_string(host.file(&format!("/proc/{pid}/cmdline")))
                    .unwrap_or_default()
                    .contains(password)
            );
        }
    }
    let mut stranger = cluster.hosts[0].command("bash");
    stranger.args(["-c", r#"exec 5<>/dev/tcp/node0/7000; seq 300 >/dev/tcp/node0/7000; exec "$@""#, "bash"]);
    stranger
        .args(words.split_terminator('\0'))
        .envs([("SLURMD_NODENAME", "node1"), ("WEFT_INTERNAL_PASSWORD", "guess")]);
    let refused = run(&mut stranger);
    assert!(refused.code == Some(1) && refused.stderr.contains("cannot reach mpiexec"), "{refused}");

    firewall("1");
    wait_for_sleepers(&cluster, 1);
    cluster.hosts[1].sh(&format!("kill -KILL {}", named(&cluster.hosts[1], "weft-agent")[0]));
    reports(&running.finish(), 1, &["lost node1"]);
    nothing_is_left(&cluster);
}

/// Runs a job under a stand-in for a batch system's remote shell, which leaves a mark on the ranks that it starts.
fn check_stand_in(name: &str, stand_in: &str, hosts: (&str, &str), variables: &[(&str, &str)]) {
    let cluster = Cluster::new(3);
    let home = cluster.home();
    write_program(&home.join(name), stand_in);
    fs::write(home.join("nodes"), hosts.1).unwrap();
    let inside = |job: Job| {
        let job = variables.iter().fold(job.ranks(4), |job, (name, value)| job.env(name, value));
        let path = format!("{}:{}", home.display(), std::env::var("PATH").unwrap());
        job.env("PATH", path)
            .env(hosts.0, home.join("nodes"))
            .env("OWN", "a b")
            .launcher_under(cluster.hosts[0].enter())
    };
    let lines = sorted_lines(inside(script("echo $PMI_RANK $(uname -n) $OWN $MARK")).run());
    assert_eq!(lines, ["0 node0 a b", "1 node1 a b marked", "2 node1 a b marked", "3 node2 a b marked"]);
    reports(&inside(Job::new("one_fails").args(["abort"])).run(), 7, &["rank 3 ", "node2"]);
    nothing_is_left(&cluster);
}

/// As in PBS, the task gets no input and no shell, its output goes elsewhere, and it has only the job's variables.
#[test]
fn pbs_starts_agents_through_pbs_tmrsh() {
    let stand_in = r#"grep -qx "$1" "$PBS_NODEFILE" || exit 255
        ssh "$1" "read -r PBS_JOBCOOKIE; export PBS_JOBCOOKIE MARK=marked
                  exec $(printf '%q ' "${@:2}") </dev/null >/dev/null 2>&1" <<<"$PBS_JOBCOOKIE""#;
    let variables = [("PBS_JOBID", "7.server"), ("PBS_JOBCOOKIE", "0123456789ABCDEF0123456789ABCDEF")];
    check_stand_in("pbs_tmrsh", stand_in, ("PBS_NODEFILE", "node0\nnode1\nnode1\nnode2\n"), &variables);
}

#[test]
fn lsf_starts_agents_through_blaunch() {
    let stand_in = r#"exec ssh "$1" "export MARK=marked; $2""#;
    check_stand_in(
        "blaunch",
        stand_in,
        ("LSB_DJOB_HOSTFILE", "node0\nnode1\nnode1\nnode2\n"),
        &[("LSB_JOBID", "7")],
    );
}

#[test]
fn grid_engine_starts_agents_through_qrsh() {
    let stand_in = r#"[[ $1 == -inherit ]] && exec ssh "$3" "export MARK=marked; $4""#;
    let hosts =
        "node0 1 all.q@node0 UNDEFINED\nnode1 2 all.q@node1 UNDEFINED\nnode2 1 all.q@node2 UNDEFINED\n";
    check_stand_in("qrsh", stand_in, ("PE_HOSTFILE", hosts), &[("JOB_ID", "7")]);
}
