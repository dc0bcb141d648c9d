//! Verbs. Where there is no RDMA device, one test runs the rest in a guest that has soft-RoCE.

mod memory;
mod ports;
mod rings;

use std::process::Command;
use std::time::Duration;

use weft_fabrics::verbs::{Tuning, open_with};
use weft_fabrics::{Fabric, Fault, Job};

use crate::rig::{self, Item, Node, Rig, job, noise};

fn tuning() -> Tuning {
    Tuning { timeout: Duration::from_millis(500), ..Tuning::from_settings().unwrap() }
}

fn one_port() -> Tuning {
    Tuning { devices: vec!["rxe0".into()], ..tuning() }
}

fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    open_with(job, &one_port())
}

crate::suite::conformance!(
    #[ignore = "`on_soft_roce` runs it"]
    open
);

#[test]
fn on_soft_roce() {
    let status = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/rxe-guest"))
        .env("RXE_DEVICES", "2")
        .arg(std::env::current_exe().unwrap())
        // One at a time, since some read the devices' counters.
        .args(["verbs::", "--ignored", "--test-threads=1"])
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn a_machine_without_a_device_is_no_fault() {
    if std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some()) {
        return eprintln!("skipped: this machine has an RDMA device");
    }
    assert!(matches!(open(&job(0, 2)), Err(Fault::Absent(_))));
}

#[test]
fn the_library_is_not_linked() {
    if rig::is_alone() {
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libibverbs"));
    }
}

/// One of the counters of both devices.
fn counts(name: &str) -> [usize; 2] {
    [0, 1].map(|device| {
        // Otherwise the kernel repeats a value for 10 ms.
        std::fs::write(format!("/sys/class/infiniband/rxe{device}/ports/1/hw_counters/lifespan"), "0")
            .unwrap();
        let path = format!("/sys/class/infiniband/rxe{device}/ports/1/hw_counters/{name}");
        std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
    })
}

/// How many receive buffers have been filled.
fn receives() -> usize {
    counts("rdma_recvs").iter().sum()
}

fn packets(all: &[Vec<u8>]) -> Vec<Item> {
    all.iter().cloned().map(Item::Packet).collect()
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_burst_shares_work_requests() {
    let mut rig = Rig::pair(open);
    let sent = Vec::from_iter((0..1000).map(|seed| noise(seed, 24)));
    let before = receives();
    // If the sender is interrupted the burst looks over, but not a hundred times.
    assert!(sent.iter().all(|packet| rig.nodes[0].try_send(1, packet, false)));
    rig.until(|nodes| nodes[1].got(0).len() == sent.len());
    assert!(rig.nodes[1].got(0) == packets(&sent));
    assert!(receives() - before < 100);
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn more_senders_than_receive_buffers_lose_nothing() {
    const SENDERS: usize = 8;
    let mut rig = Rig::new(open, SENDERS as u32 + 1);
    (1..=SENDERS).for_each(|sender| rig.deliver(sender as u32, 0, b"hello"));
    let numbered = |count: usize| vec![count as u8; 4200];
    let send_all =
        |node: &mut Node| (0..).take_while(|&count| node.try_send(0, &numbered(count), false)).count();
    let before = receives();
    let sent: Vec<_> = rig.nodes[1..].iter_mut().map(send_all).collect();
    assert!(receives() - before < sent.iter().sum(), "the buffers did not run out");
    rig.until(|nodes| (1..).zip(&sent).all(|(sender, &count)| nodes[0].got(sender).len() == 1 + count));
    for items in rig.close()[0].from.values() {
        assert!(items[1..] == packets(&Vec::from_iter((0..items.len() - 1).map(numbered))));
    }
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn severed_connections_leak_nothing() {
    let mut rig = Rig::pair(open);
    let long = noise(0, 5000);
    // Each round strands buffers at both ends: in all, more than there are.
    for _ in 0..20 {
        assert_eq!((0..30).filter(|_| rig.nodes[0].try_send(1, &long, false)).count(), 30);
        rig.nodes[0].sever(1);
        rig.nodes[1].sever(0);
        rig.deliver(0, 1, b"fresh");
    }
}
