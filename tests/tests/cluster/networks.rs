//! Networks that mislead, drop, block and break.

use weft_tests::{Cluster, Job, Run, compile, root};

/// Traffic that goes on while rank 0 runs `command`.
fn outage(command: &str) -> Job {
    Job::new("outage").env("WEFT_TEST_OUTAGE", command)
}

pub fn filter(rules: &str) -> String {
    format!("nft 'table inet test {{ chain input {{ type filter hook input priority 0; {rules}; }}; }}'")
}

#[track_caller]
fn check_warning(run: &Run, words: &[&str]) {
    let lines = Vec::from_iter(run.stderr.lines());
    assert!(lines.len() == 1 && words.iter().all(|word| lines[0].contains(word)), "{run}");
}

#[track_caller]
fn check_no_path(run: &Run, symptom: &str) {
    assert_eq!(run.code, Some(1), "{run}");
    let words = ["rank 0 on node0", "rank 1 on node1", "no path is left", symptom];
    assert!(words.iter().all(|word| run.stderr.contains(word)) && run.stderr.lines().count() <= 4, "{run}");
}

#[test]
fn a_shared_bridge_address_and_interfaces_that_reach_nothing_are_passed_over() {
    let cluster = Cluster::new(3);
    for (index, host) in cluster.hosts.iter().enumerate() {
        // The last of these subnets swallows calls, and the one before answers none by ARP.
        host.sh(&format!(
            "for name in docker0 dead0 dead1; do ip link add $name type veth peer name end-$name
                 ip link set $name up; ip link set end-$name up; done
             ip address add 172.17.0.1/16 dev docker0
             ip address add 10.1.0.{0}/24 dev dead0
             ip address add 10.2.0.{0}/24 dev dead1; ip link set dead1 arp off",
            index + 1
        ));
    }
    // Waiting for a dead address to time out would take longer than the job may.
    let run = cluster.spread(outage(":").ranks(3).env("WEFT_HOST_TIMEOUT", "1h")).succeeds();
    assert_eq!(run.stderr, "");
}

#[test]
fn peers_are_known_behind_address_translation() {
    let cluster = Cluster::new(2);
    for (index, host) in cluster.hosts.iter().enumerate() {
        host.sh(&format!(
            "ip route add local 10.77.0.10{index} dev eth0
             nft 'table ip test {{ chain out {{ type nat hook postrouting priority 100; oif eth0 snat to 10.77.0.10{index}; }}; }}'
             {}",
            filter("ct state new ip saddr 10.77.0.0/28 drop")
        ));
    }
    assert_eq!(cluster.spread(outage(":")).succeeds().stderr, "");
}

#[test]
fn a_network_that_drops_large_packets_is_worked_around_and_named() {
    let cluster = Cluster::new(4);
    for (index, host) in cluster.hosts.iter().enumerate() {
        // A virtual switch would pass a batch of packets whatever their size.
        host.sh("ip link set eth0 gso_max_segs 1");
        cluster.switch.sh(&format!("ip link set eth0-{index} mtu 1000"));
    }
    let program = compile("transpose", &[root().join("tests/programs/transpose.f90")], &[]);
    let run = cluster.spread(Job::of(program).ranks(16)).succeeds();
    check_warning(&run, &["lost its tcp connection to rank", "made a new one"]);
}

#[test]
fn blocked_ports_are_named_and_the_open_ones_can_be_chosen() {
    let cluster = Cluster::new(2);
    cluster.hosts.iter().for_each(|host| _ = host.sh(&filter("ct state new tcp dport != 2000-2001 drop")));
    check_no_path(&cluster.spread(outage(":").env("WEFT_HOST_TIMEOUT", "2")).run(), "firewall");
    for _while_the_last_connections_linger in 0..2 {
        cluster.spread(outage(":").ranks(4).env("WEFT_PORTS", "2000-2001")).succeeds();
    }
    let run = cluster.spread(outage(":").ranks(6).env("WEFT_PORTS", "2000-2001")).run();
    assert!(run.code == Some(1) && run.stderr.contains("no port is free in WEFT_PORTS=2000-2001"), "{run}");
}

#[test]
fn traffic_moves_to_a_second_network() {
    let mut cluster = Cluster::new(2);
    cluster.add_network();
    // Whichever of the two the ranks have taken.
    let command = "if ss -Htn state established | grep -q 10.77.0; then ip link set eth0 down; else ip link set eth1 down; fi";
    let run = cluster.spread(outage(command)).succeeds();
    check_warning(&run, &["rank 0 on node0", "rank 1 on node1", "made a new one"]);
}

#[test]
fn a_connection_that_is_reset_is_made_again() {
    let run = Cluster::new(2).spread(outage(Cluster::RESET)).succeeds();
    check_warning(&run, &["rank 0 on node0", "rank 1 on node1", "made a new one"]);
}

#[test]
fn a_host_that_is_cut_off_ends_the_job() {
    let job = outage(&filter("iif eth0 drop")).env("WEFT_HOST_TIMEOUT", "2");
    check_no_path(&Cluster::new(2).spread(job).run(), "no answer");
}

#[test]
fn a_stopped_rank_is_not_a_dead_one() {
    let job = outage("kill -STOP $PPID; sleep 8; kill -CONT $PPID").env("WEFT_HOST_TIMEOUT", "3");
    // Not on test hosts, since `nsenter` stops when its child does.
    assert_eq!(job.fabric("tcp").succeeds().stderr, "");
}

#[test]
fn connections_are_closed_and_made_again_under_a_cap() {
    Job::new("traffic")
        .ranks(6)
        .fabric("tcp")
        .env("WEFT_CONNECTIONS", "2")
        .env("WEFT_TEST_SAMPLE", "1")
        .succeeds();
}
