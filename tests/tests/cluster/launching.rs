//! `mpiexec` starts ranks on other hosts over ssh.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use weft_tests::{Cluster, Job, prefix, run};

use crate::watching::*;

#[test]
fn environment_directory_and_limits_arrive_intact_past_a_noisy_login() {
    let cluster = Cluster::new(2);
    let odd = OsStr::from_bytes(b"a 'b\" $(c) `d`;\\\n*!\xff");
    let (folder, own) = (cluster.home().join(odd), cluster.home().join("it's $here"));
    fs::create_dir(&folder).unwrap();
    fs::create_dir_all(own.join("bin")).unwrap();
    run(std::process::Command::new("cp").arg(prefix().join("bin/mpiexec")).arg(own.join("bin"))).succeeded();
    fs::write(cluster.home().join(".bashrc"), "printf 'Welcome\\nto'; echo oops >&2; export ODD=login")
        .unwrap();
    let show = r#"printf '%q ' "$ODD" "$SET" "$0" "$PWD" "$LD_LIBRARY_PATH" "${#LONG}" $(ulimit -s; umask; f); uname -n"#;
    let mut job = cluster.hosts[0].command("bash");
    job.args([
        "--norc",
        "-c",
        r#"cd "$0"; ulimit -Ss 12345; umask 027; f() { echo function; }; export -f f; exec "$@""#,
    ]);
    job.arg(&folder).arg(own.join("bin/mpiexec")).args(["-hosts", "node0,node1", "-genv", "SET"]).arg(odd);
    job.args(["bash", "--norc", "-c", show]).arg(odd).env("LONG", "x".repeat(100_000));
    let lines = sorted_lines(run(job.envs([("ODD", odd), ("LD_LIBRARY_PATH", odd)])));
    assert_eq!(lines[0].replace("node0", "node1"), lines[1]);
    assert!(lines[1].ends_with(" 100000 12345 0027 function node1"), "{lines:?}");
    assert_eq!(lines[1].matches(r"$(c) `d`;\\\n*!\377'").count(), 5, "{lines:?}");
}

#[test]
fn a_program_runs_through_a_tree_even_if_only_the_first_host_may_use_ssh() {
    let cluster = Cluster::new(5);
    let parents = || {
        sorted_lines(
            cluster
                .launch(script("echo $PMI_RANK ${SSH_CLIENT%% *}").ranks(5).options(["-fanout", "2"]))
                .launcher_under(["env", "-u", "SSH_CLIENT"])
                .run(),
        )
    };
    assert_eq!(parents(), ["0", "1 10.77.0.1", "2 10.77.0.2", "3 10.77.0.1", "4 10.77.0.4"]);
    cluster.launch(Job::new("one_fails").args(["never"]).ranks(40).options(["-fanout", "2"])).succeeds();

    let keys = cluster.home().join(".ssh/authorized_keys");
    fs::write(&keys, format!("from=\"10.77.0.1\" {}", fs::read_to_string(&keys).unwrap())).unwrap();
    assert_eq!(parents(), ["0", "1 10.77.0.1", "2 10.77.0.1", "3 10.77.0.1", "4 10.77.0.1"]);
    nothing_is_left(&cluster);
}

#[test]
fn names_are_kept_whole_and_a_job_on_one_host_looks_none_up() {
    let cluster = Cluster::named(&["n.east", "n.west"]);
    let (first, trace) = (&cluster.hosts[0], cluster.home().join("trace"));
    for options in [&[][..], &["-host", "n.east"]] {
        let job = Job::new("one_fails").args(["never"]).options(options).launcher_under(first.enter());
        job.launcher_under(["strace", "-f", "-e", "trace=openat", "-o"]).launcher_under([&trace]).succeeds();
        let opened = fs::read_to_string(&trace).unwrap();
        assert!(
            opened.contains("libmpi") && !opened.contains("/etc/hosts") && !opened.contains("resolv.conf")
        );
    }
    first.sh("echo 10.77.0.2 n.west >>/etc/hosts");
    let job = script("echo $PMI_RANK $(uname -n)")
        .options(["-hosts", "n.west,n.east"])
        .launcher_under(first.enter());
    assert_eq!(sorted_lines(job.run()), ["0 n.west", "1 n.east"]);
}

#[test]
fn input_arrives_once_and_lines_stay_whole() {
    let cluster = Cluster::new(3);
    let mpiexec = format!("'{}' -hosts node1,node2 -n 6", prefix().join("bin/mpiexec").display());
    let sum = cluster.hosts[0].sh("seq 2000000 | cksum").stdout;
    let sums = sorted_lines(cluster.hosts[0].sh(&format!("seq 2000000 | {mpiexec} cksum")));
    assert_eq!(sums.iter().filter(|line| **line == sum.trim()).count(), 1, "{sums:?}");
    assert_eq!(sums.iter().filter(|line| line.ends_with(" 0")).count(), 5, "{sums:?}");

    // `head` writes blocks, which end in mid-line.
    let flood = script(r#"yes "$(printf "$PMI_RANK%.0s" {1..300})" | head -n 3000"#).ranks(9).options(["-l"]);
    let lines = sorted_lines(cluster.launch(flood).run());
    assert_eq!(lines.len(), 9 * 3000);
    for (rank, own) in lines.chunks(3000).enumerate() {
        let expected = format!("[{rank}] {}", rank.to_string().repeat(300));
        assert!(own.iter().all(|line| *line == expected));
    }

    // The answer is typed only once the prompt has shown.
    let dialogue = format!(
        r#"coproc {mpiexec} bash -c '((PMI_RANK)) && exit; printf "name? "; read -r name; echo $name'
           exec 5<&"${{COPROC[0]}}"; read -r -N 6 prompt <&5; echo "$prompt!" >&"${{COPROC[1]}}"; cat <&5"#
    );
    assert_eq!(run(cluster.hosts[0].command("bash").args(["-c", &dialogue])).stdout, "name? !\n");
}

#[test]
fn what_keeps_a_host_from_starting_is_named() {
    let cluster = Cluster::new(2);
    let on =
        |hosts: &str, job: Job| job.options(["-hosts", hosts]).launcher_under(cluster.hosts[0].enter()).run();
    let sleep = || script("exec sleep 600");
    reports(&on("node0,nowhere", sleep()), 1, &["on nowhere", "resolve", "`ssh nowhere true`"]);
    reports(&on("node0,nobody@node1", sleep()), 1, &["on nobody@node1", "Permission denied"]);

    cluster.hosts[0].sh("mkdir /run/here; cp /bin/sleep /dev/shm");
    reports(
        &on("node0,node1", Job::of("/dev/shm/sleep".into()).args(["600"])),
        127,
        &["on node1", "no such program"],
    );
    let elsewhere = cluster.launch(sleep()).launcher_under(["env", "-C", "/run/here"]);
    reports(&elsewhere.run(), 2, &["on node1", "/run/here", "-wdir"]);

    fs::write(cluster.home().join(".bashrc"), "echo weft-agent 0.0.1 protocol 0; exec cat").unwrap();
    reports(&on("node1", sleep()), 1, &["node1", "0.0.1", "same Weft"]);
    fs::write(cluster.home().join(".bashrc"), "").unwrap();
    cluster.hosts[1].sh(&format!("mount -t tmpfs tmpfs '{}'", prefix().display()));
    reports(&on("node1", sleep()), 1, &["node1", "Every host needs", "bin/mpiexec"]);
    nothing_is_left(&cluster);
}

#[test]
fn a_network_that_swallows_ssh_is_named() {
    let cluster = Cluster::new(2);
    let job = cluster.launch(script("true")).env("WEFT_HOST_TIMEOUT", "8");
    let drop = |packets: &str| {
        let rules =
            format!("table ip wall {{ chain in {{ type filter hook input priority 0; {packets} drop; }}; }}");
        cluster.hosts[1].sh(&format!("nft flush ruleset; nft '{rules}'"));
    };
    drop("tcp dport 22");
    reports(&job.run(), 1, &["on node1", "timed out"]);
    drop("ip length > 600");
    reports(&job.run(), 1, &["on node1", "MTU"]);
}
