//! Polled rings, which soft-RoCE does not ask for.

use std::time::Duration;

use weft_fabrics::verbs::{Tuning, open_with};
use weft_fabrics::{Fabric, Fault, Job};

use super::{packets, receives, tuning};
use crate::rig::{self, Rig, noise};
use crate::suite;

fn open(job: &Job) -> Result<Box<dyn Fabric>, Fault> {
    open_with(job, &Tuning { rings: Some(true), ..tuning() })
}

/// Sends until `from` is seen to write to a ring of `to`'s.
fn warm(rig: &mut Rig, from: u32, to: u32) {
    let deadline = rig::Deadline::new();
    loop {
        deadline.check();
        let before = receives();
        (0..4).for_each(|_| rig.deliver(from, to, b"busy"));
        if receives() == before {
            return rig.nodes[to as usize].seen.from.clear();
        }
    }
}

fn warm_pair() -> Rig {
    let mut rig = Rig::pair(open);
    warm(&mut rig, 0, 1);
    rig
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn the_promises_of_every_fabric_hold() {
    suite::random_traffic_arrives_whole_and_in_order(open);
    suite::sleepers_are_woken_for_all_their_work(open);
    suite::an_idle_fabric_sleeps(open);
    suite::either_end_may_sever_and_dial_again(open);
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn rings_are_not_used_unless_the_device_keeps_order() {
    let mut rig = Rig::pair(super::open);
    let before = receives();
    (0..50).for_each(|_| rig.deliver(0, 1, b"busy"));
    assert!(receives() - before >= 50);
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_ring_does_not_overtake_the_receive_queue() {
    let (mut rig, mut random) = (warm_pair(), fastrand::Rng::with_seed(1));
    let sent = Vec::from_iter((0..400).map(|seed| noise(seed, if random.bool() { 8 } else { 1100 })));
    for round in sent.chunks(20) {
        // The receiver looks only when parcels wait in both places, and each went alone.
        for packet in round {
            rig.nodes[0].poll().unwrap();
            rig.until_without(1, |nodes| nodes[0].try_send(1, packet, false));
        }
        rig.until(|nodes| nodes[1].got(0).last() == packets(round).last());
    }
    assert!(rig.nodes[1].got(0) == packets(&sent));
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn old_payload_is_never_taken_for_a_parcel() {
    let mut rig = warm_pair();
    let before = receives();
    // Each word is a sound trailer for the parcel that will next use the cell, and cells are left dirty.
    for count in 0..200u16 {
        let trailer = [[16, 0], [8, 0], count.wrapping_add(64).to_le_bytes(), [0, 1]].concat();
        rig.deliver(0, 1, &trailer.repeat(127 - usize::from(count) / 2));
    }
    // Credit comes back in notes, which take receive buffers too.
    let queued = receives() - before;
    assert!(queued < 100, "the ring was not used: {queued} receives");
    (0..100).for_each(|_| _ = rig.nodes[1].poll().unwrap());
    assert_eq!(rig.nodes[1].got(0).len(), 200);
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_write_that_crosses_the_withdrawal_wakes_the_sleeper() {
    let mut rig = warm_pair();
    for _ in 0..2 {
        // The sender is away, so it hears nothing of the receiver going to sleep.
        let deadline = rig::Deadline::new();
        while !rig.nodes[1].fabric.arm() {
            deadline.check();
            rig.nodes[1].poll().unwrap();
        }
        assert!(rig.nodes[0].try_send(1, b"crossing", false));
        while !rig::is_readable([rig.nodes[1].descriptor()], Duration::from_millis(1)) {
            deadline.check();
            rig.nodes[0].poll().unwrap();
        }
        rig.until(|nodes| nodes[1].got(0).len() == 1);
        warm(&mut rig, 0, 1);
    }
    rig.close();
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn an_idle_peer_gives_its_ring_to_a_busy_one() {
    const MORE_THAN_THERE_ARE_RINGS: u32 = 17;
    let mut rig = Rig::new(
        |job| open_with(job, &Tuning { rings: Some(true), ..super::one_port() }),
        1 + MORE_THAN_THERE_ARE_RINGS,
    );
    (1..MORE_THAN_THERE_ARE_RINGS).for_each(|peer| warm(&mut rig, peer, 0));
    (0..10_000).for_each(|_| _ = rig.nodes[0].poll().unwrap());
    warm(&mut rig, MORE_THAN_THERE_ARE_RINGS, 0);
    rig.deliver(1, 0, b"without a ring");
}
