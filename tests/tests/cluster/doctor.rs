//! `weft doctor` on sound clusters, and on the same with one thing wrong.

use std::fs;
use std::process::Command;

use weft_tests::{Cluster, Run, Slurm, prefix, run};

use crate::networks::filter;
use crate::watching::nothing_is_left;

/// Links slow enough that a busy machine hardly changes their speed.
fn even_cluster(hosts: usize) -> Cluster {
    let cluster = Cluster::new(hosts);
    (0..hosts).for_each(|host| throttle(&cluster, host, "100mbit"));
    cluster
}

/// Limits what reaches a host.
fn throttle(cluster: &Cluster, host: usize, rate: &str) {
    cluster.switch.sh(&format!("tc qdisc replace dev eth0-{host} root tbf rate {rate} burst 70k limit 8m"));
}

fn doctor(cluster: &Cluster) -> Command {
    let mut command = cluster.hosts[0].command(prefix().join("bin/weft"));
    command.args(["doctor", "-hosts", &cluster.list()]);
    command
}

/// The report on one line, however it was wrapped.
fn unwrapped(run: &Run) -> String {
    Vec::from_iter(run.stdout.split_whitespace()).join(" ")
}

/// Checks that these are the only problems, and that the report has these words.
#[track_caller]
fn finds(run: &Run, problems: &[&str], words: &[&str]) {
    let mut found = Vec::from_iter(run.stdout.lines().filter_map(|line| line.strip_prefix("PROBLEM ")));
    found.sort();
    assert_eq!((&found[..], run.code), (problems, Some(i32::from(!problems.is_empty()))), "{run}");
    words.iter().for_each(|word| assert!(unwrapped(run).contains(word), "no {word:?} in {run}"));
    assert_eq!(run.stderr, "", "{run}");
}

#[test]
fn a_sound_cluster_is_measured_and_a_slow_port_is_marked() {
    let cluster = even_cluster(3);
    let sound = run(&mut doctor(&cluster));
    finds(&sound, &[], &["3 of 3 checked", "6 of 6 tried", "No problems found"]);
    let rates =
        sound.stdout.lines().filter_map(|line| line.split_once(" MB/s")?.0.rsplit(' ').next()?.parse().ok());
    let rates: Vec<f64> = rates.collect();
    assert!(rates.len() == 6 && rates.iter().all(|rate| (4.0..14.0).contains(rate)), "{sound}");

    throttle(&cluster, 2, "12mbit");
    let slow = run(&mut doctor(&cluster));
    finds(&slow, &["node2: slow, with every host tried"], &["from node0 to node2", "ethtool"]);
    let marked = slow.stdout.lines().filter(|line| line.ends_with("SLOW")).map(|line| &line[..12]);
    assert_eq!(Vec::from_iter(marked), ["node0  node2", "node1  node2"], "{slow}");
    nothing_is_left(&cluster);
}

#[test]
fn hosts_that_cannot_run_a_job_do_not_hide_the_others() {
    let cluster = even_cluster(7);
    let [bin, library] = ["bin", "lib/libmpi.so.12"].map(|part| prefix().join(part).display().to_string());
    cluster.hosts[2].sh(&filter("tcp dport 22 reject with tcp reset"));
    cluster.hosts[3].sh(&format!("mount -t tmpfs tmpfs '{bin}'"));
    cluster.hosts[4].sh(&format!(
        "printf '#!/bin/sh\\necho weft-agent 0.0.1 protocol 0; cat' >/run/old; chmod +x /run/old
         mount --bind /run/old '{bin}/mpiexec'"
    ));
    cluster.hosts[5].sh(&format!("mount --bind /bin/true '{library}'"));
    // As a driver might.
    cluster.hosts[6].sh(&format!(
        "printf '#!/bin/sh\\nkill -SEGV $$' >/run/crash; chmod +x /run/crash; mount --bind /run/crash '{bin}/weft'"
    ));
    let run = run(doctor(&cluster).args(["-hosts", "nowhere"]));
    let problems = [
        "node2: a job cannot start",
        "node3: a job cannot start",
        "node4: a job cannot start",
        "node5: another build of Weft's library",
        "node6: the fabrics cannot be listed",
        "nowhere: a job cannot start",
    ];
    let words =
        ["`ssh node2 true` must work", "Every host needs", "0.0.1", "SIGSEGV", "6 carry large packets"];
    finds(&run, &problems, &words);
    nothing_is_left(&cluster);
}

#[test]
fn a_missing_directory_and_library_are_named() {
    let cluster = even_cluster(2);
    cluster.hosts[0].sh("mkdir /run/work");
    cluster.hosts[1].sh(&format!("mount -t tmpfs tmpfs '{}/lib'", prefix().display()));
    let problems = ["node1: Weft's library is missing", "node1: the working directory is missing"];
    finds(&run(doctor(&cluster).args(["-wdir", "/run/work"])), &problems, &["libmpi.so.12", "\"/run/work\""]);
}

#[test]
fn a_firewall_is_found_and_its_fix_works() {
    let cluster = even_cluster(3);
    cluster.hosts[1].sh(&filter("ct state new tcp dport != { 22, 2000 } reject with tcp reset"));
    let words = ["to node1", "refused", "WEFT_PORTS", "node2 node0 tcp"];
    finds(&run(&mut doctor(&cluster)), &["node1: no path, with every host tried"], &words);
    finds(&run(doctor(&cluster).args(["-genv", "WEFT_PORTS", "2000-2000"])), &[], &["6 carry"]);
}

#[test]
fn a_switch_port_that_drops_large_packets_is_found() {
    let cluster = even_cluster(3);
    for host in &cluster.hosts {
        // A virtual switch would pass a batch of packets whatever their size. The login must get through.
        host.sh("ip link set eth0 gso_max_segs 1");
        let clamp = "tcp sport 22 tcp flags & syn != 0 tcp option maxseg size set 900";
        host.sh(&format!(
            "nft 'table inet t {{ chain c {{ type filter hook output priority 0; {clamp}; }}; }}'"
        ));
    }
    cluster.switch.sh("ip link set eth0-2 mtu 1400");
    finds(
        &run(&mut doctor(&cluster)),
        &["node2: large packets are lost, with every host tried"],
        &["same MTU"],
    );
}

#[test]
fn a_host_that_is_lost_midway_is_reported_once() {
    let cluster = even_cluster(3);
    let weft = prefix().join("bin/weft").display().to_string();
    // Its second probe is the first to try a link.
    cluster.hosts[2].sh(&format!(
        "touch /run/weft; mount --bind '{weft}' /run/weft
         printf '#!/bin/sh\\nmkdir /run/once || kill -KILL $PPID; exec /run/weft $1' >/run/wrapper
         chmod +x /run/wrapper; mount --bind /run/wrapper '{weft}'"
    ));
    finds(&run(&mut doctor(&cluster)), &["node2: a job cannot start"], &["lost node2", "node0 node1 tcp"]);
    nothing_is_left(&cluster);
}

#[test]
fn a_low_limit_on_locked_memory_matters_only_to_fabrics_that_lock_it() {
    let cluster = even_cluster(2);
    cluster.hosts[1].sh("prlimit --memlock=65536:65536 --pid $(cat /run/sshd.pid)");
    finds(&run(&mut doctor(&cluster)), &[], &["at least 64 KiB, and no fabric here needs it"]);
    let run = run(doctor(&cluster).env("WEFT_FABRICS", "ofi").env("FI_PROVIDER", "tcp"));
    let words = [
        "node1: too little memory may be locked the hard limit is 64 KiB",
        "memlock unlimited",
        "node0 node1 ofi",
    ];
    assert!(run.code == Some(1) && words.iter().all(|word| unwrapped(&run).contains(word)), "{run}");
}

#[test]
fn a_fabric_that_does_not_open_or_get_through_is_named() {
    let cluster = even_cluster(3);
    cluster.hosts[1].sh(&filter("ct state new tcp dport != { 22, 2000 } reject with tcp reset"));
    cluster.hosts[2].sh("mount --bind /dev/null $(realpath /usr/lib/*/libfabric.so.1)");
    let settings = [("WEFT_FABRICS", "ofi,tcp"), ("FI_PROVIDER", "tcp"), ("WEFT_PORTS", "2000-2000")];
    let run = run(doctor(&cluster).envs(settings));
    let words =
        ["node2: ofi cannot be used", "the best fabric does not get through", "cannot reach node1 over ofi"];
    assert!(run.code == Some(1) && words.iter().all(|word| unwrapped(&run).contains(word)), "{run}");
}

#[test]
fn an_allocation_is_checked_through_its_batch_system() {
    let cluster = even_cluster(2);
    let slurm = Slurm::start(&cluster);
    fs::write(cluster.home().join(".ssh/authorized_keys"), "").unwrap();
    let mut salloc = slurm.command("salloc");
    salloc.args(["--quiet", "-N2", "--ntasks-per-node=4"]).arg(prefix().join("bin/weft")).arg("doctor");
    finds(&run(&mut salloc), &[], &["node[0-1], through srun", "2 of 2 tried"]);
}

#[test]
fn one_host_needs_no_options_and_a_wrong_command_line_is_refused() {
    let doctor = |line: &str| {
        run(Command::new(prefix().join("bin/weft")).args(line.split(' ')).env("WEFT_FABRICS", "shm,tcp"))
    };
    finds(&doctor("doctor"), &[], &["1 of 1 checked"]);
    finds(
        &doctor("doctor -hosts localhost,far -rsh /missing"),
        &["far: a job cannot start"],
        &["cannot run missing"],
    );
    for (line, words) in
        [("doctor node1", "-hosts a,b"), ("doctor -hosts", "needs a value"), ("doctor -hots a", "-host")]
    {
        let run = doctor(line);
        assert!(run.code == Some(2) && run.stderr.contains(words), "{run}");
    }
}
