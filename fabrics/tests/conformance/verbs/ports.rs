//! Two ports, and the settings. The guest's devices sit on the two ends of one cable.

use std::process::Command;

use weft_fabrics::verbs::{Tuning, open_with};
use weft_fabrics::{Event, Fault};

use super::memory::transfer;
use super::{counts, one_port, tuning};
use crate::rig::{Node, Rig, job};

/// Runs `start` now, and `end` when it is dropped.
struct Meanwhile(&'static str);

impl Meanwhile {
    fn new(start: &str, end: &'static str) -> Self {
        shell(start);
        Self(end)
    }
}

impl Drop for Meanwhile {
    fn drop(&mut self) {
        shell(self.0);
    }
}

fn shell(line: &str) {
    let status = Command::new("sh").arg("-c").arg(format!("PATH=$PATH:/usr/sbin:/sbin; {line}")).status();
    assert!(status.unwrap().success(), "{line}");
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn long_transfers_are_striped_over_both_ports() {
    const LEN: usize = 1 << 20;
    let mut rig = Rig::pair(|job| open_with(job, &tuning()));
    let mut share_of_second_port = || {
        let before = counts("sent_pkts");
        transfer(&mut rig, LEN, 2);
        let [first, second] = [0, 1].map(|port| counts("sent_pkts")[port] - before[port]);
        second * 100 / (first + second)
    };
    // The first long transfer only starts the second connection.
    assert!((0..20).any(|_| (40..60).contains(&share_of_second_port())));
    rig.close();
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn ports_that_do_not_reach_each_other_are_passed_over() {
    let _cut = Meanwhile::new("tc qdisc add dev veth0 root netem loss 100%", "tc qdisc del dev veth0 root");
    let mut rig = Rig::pair(|job| open_with(job, &tuning()));
    transfer(&mut rig, 1 << 20, 2);
    rig.close();
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_peer_that_does_not_answer_is_reported_once_and_still_reached() {
    let mut rig = Rig::new(super::open, 2);
    rig.nodes[0].fabric.dial(1);
    rig.until_without(1, |nodes| !nodes[0].seen.events.is_empty());
    rig.deliver(0, 1, b"at last");
    let silent = Event::Silent("rxe0:1: no answer to the handshake".into());
    assert_eq!(rig.nodes[0].seen.events, [(1, silent), (1, Event::Opened)]);
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_port_that_goes_down_is_named() {
    let mut rig = Rig::pair(super::open);
    let down = Meanwhile::new(
        "ip link set veth0 down",
        "ip link set veth0 up && ip route add 192.0.2.2 dev veth0 table 10",
    );
    assert_eq!(rig.nodes[0].fault(|node| _ = node.fabric.arm()), "rxe0:1: the port went down");
    assert_eq!(rig.nodes[0].fault(|node| node.fabric.dial(1)), "rxe0:1: the port is down");
    let Err(Fault::Broken(text)) = super::open(&job(0, 2)) else { panic!("a port that is down was opened") };
    assert!(text.starts_with("rxe0:1 is down"), "{text}");
    drop(down);
    rig.until(|_| open_with(&job(0, 2), &Tuning { devices: vec!["rxe1".into()], ..tuning() }).is_ok());
    rig.nodes[1].fault(|node| _ = node.fabric.arm());
    rig.deliver(0, 1, b"up again");
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn settings_are_obeyed_or_their_fault_is_named() {
    let line = |tuning| Some(open_with(&job(0, 2), &tuning).ok()?.describe().swap_remove(0));
    let usual = line(one_port()).unwrap();
    assert!(
        usual.starts_with("rxe0:1: RoCE v2 over IPv4") && usual.contains("(192.0.2.1), MTU 4096"),
        "{usual}"
    );
    assert!(line(Tuning { gid_index: Some(0), ..one_port() }).unwrap().contains("IPv6"));

    for (tuning, fault) in [
        (
            Tuning { devices: vec!["mlx5_0".into()], ..tuning() },
            "mlx5_0 names no port here; the devices are rxe",
        ),
        (Tuning { gid_index: Some(99), ..tuning() }, "rxe0:1 has no GID 99; check WEFT_VERBS_GID_INDEX"),
        (Tuning { partition: Some(5), ..tuning() }, "rxe1:1 is not in partition 0x0005"),
    ] {
        let Err(Fault::Broken(text)) = open_with(&job(0, 2), &tuning) else { panic!("{tuning:?} was taken") };
        assert!(text.contains(fault), "{text}");
    }

    let other = Node::new(|job| open_with(job, &Tuning { gid_index: Some(0), ..one_port() }), job(1, 2));
    let text =
        Node::new(super::open, job(0, 2)).fabric.connect(1, &other.fabric.card()).unwrap_err().to_string();
    assert!(
        text.contains("host0 has RoCE v2 over IPv4") && text.contains("host1 has RoCE v2 over IPv6"),
        "{text}"
    );

    // One end's MTU is enough to set the path's.
    let mut rig = Rig::pair(|job| {
        open_with(
            job,
            &Tuning { mtu: (job.rank == 1).then_some(256), service_level: 3, traffic_class: 104, ..tuning() },
        )
    });
    let sent = || counts("sent_pkts").iter().sum::<usize>();
    let before = sent();
    transfer(&mut rig, 64 << 10, 2);
    assert!(sent() - before >= 256);
}
