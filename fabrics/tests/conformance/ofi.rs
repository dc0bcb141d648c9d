//! libfabric: its own providers on loopback and on soft-RoCE, and the profile in tests/efa.

use std::path::Path;
use std::process::Command;
use std::sync::Once;

use weft_fabrics::{Access, Event, Fabric, Fault, Job, Post, Transfer, ofi};

use crate::carried::{self, carried, expose};
use crate::rig::{self, Item, Node, Open, Rig, job, noise};

fn open_on(job: &Job, provider: &str, device: &str) -> Result<Box<dyn Fabric>, Fault> {
    static PROFILE: Once = Once::new();
    PROFILE.call_once(|| {
        // A process that a test has started inherits the profile, and the guest needs none.
        if std::env::var_os("FI_PROVIDER_PATH").is_none() && provider != "verbs" {
            let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("efa");
            let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/efa/build"));
            assert!(build.arg(&folder).status().unwrap().success());
            // SAFETY: every test that loads libfabric waits here first.
            unsafe { std::env::set_var("FI_PROVIDER_PATH", folder) };
        }
    });
    ofi::open_on(job, &[provider], Some(device))
}

mod tcp {
    fn open(job: &super::Job) -> Result<Box<dyn super::Fabric>, super::Fault> {
        super::open_on(job, "tcp", "lo")
    }

    super::carried!(open);
}

mod rxd {
    fn open(job: &super::Job) -> Result<Box<dyn super::Fabric>, super::Fault> {
        super::open_on(job, "udp;ofi_rxd", "lo")
    }

    // This provider has no descriptor to sleep on, and takes minutes to give a peer up.
    crate::suite::conformance!(@cases [] open;
        random_traffic_arrives_whole_and_in_order
        ranks_that_call_at_once_agree
        packets_come_before_the_receiver_connects
        a_lone_send_needs_no_later_call
        a_burst_needs_no_later_call
        a_sender_far_ahead_is_stopped_and_loses_nothing
        closing_delivers_what_was_posted
        either_end_may_sever_and_dial_again
        a_damaged_card_or_another_version_is_refused
        another_job_is_not_heard
        nothing_outlives_the_fabric
    );
    super::carried!(@cases [] open;
        copies_move_exactly_their_bytes
        many_senders_to_an_absent_receiver_lose_nothing
    );
}

mod efa_direct {
    pub fn open(job: &super::Job) -> Result<Box<dyn super::Fabric>, super::Fault> {
        super::open_on(job, "efa", "efa_2")
    }

    super::carried!(open);
}

mod rxm {
    fn open(job: &super::Job) -> Result<Box<dyn super::Fabric>, super::Fault> {
        super::open_on(job, "verbs", "rxe0")
    }

    super::carried!(
        #[ignore = "needs an RDMA device; `ofi::on_soft_roce` runs it"]
        open
    );
}

#[test]
fn on_soft_roce() {
    carried::on_soft_roce(
        "ofi::rxm::",
        &["at_once", "many_senders", "random_traffic", "nothing_outlives", "signal"],
    );
}

fn description(device: &str) -> String {
    open_on(&job(0, 2), "efa", device).unwrap().describe().swap_remove(0)
}

#[test]
fn each_generation_of_efa_gets_its_best_fabric() {
    let reads = "sends of up to 8192 bytes, RDMA reads of up to 1048576 KiB";
    assert_eq!(description("efa_2"), format!("efa-direct efa_2-rdm: {reads}"));
    assert_eq!(description("efa_1"), format!("efa efa_1-rdm: {reads}"));
    assert_eq!(description("efa_0"), "efa-direct efa_0-rdm: sends of up to 8192 bytes, no RDMA");
}

#[test]
fn efas_two_fabrics_refuse_each_other() {
    let card = open_on(&job(1, 2), "efa", "efa_1").unwrap().card();
    let text = efa_direct::open(&job(0, 2)).unwrap().connect(1, &card).unwrap_err().to_string();
    assert_eq!(text, "rank 0 on host0 has efa-direct, but rank 1 on host1 has efa");
}

#[test]
fn if_one_end_has_no_reads_neither_exposes_memory() {
    let open: Open = |job| open_on(job, "efa", ["efa_0", "efa_2"][job.rank as usize % 2]);
    for node in &mut Rig::pair(open).nodes {
        assert_eq!(expose(node, &mut vec![1; 1 << 20], Access::Source), None);
    }
    crate::suite::random_traffic_arrives_whole_and_in_order(open);
}

#[test]
fn short_keys_offsets_bound_regions_and_a_low_limit_on_reads_are_honoured() {
    let open: Open = |job| open_on(job, "efa", "offsets");
    carried::copies_move_exactly_their_bytes(open);
    // More registrations than there are keys.
    let mut rig = Rig::pair(open);
    for _ in 0..300 {
        let mut memory = memmap2::MmapMut::map_anon(256 << 10).unwrap();
        let region = expose(&mut rig.nodes[0], &mut memory, Access::Source).unwrap();
        rig.nodes[0].fabric.conceal(region);
    }
}

#[test]
fn a_prefix_raw_keys_and_a_queue_that_cannot_wake_are_honoured() {
    assert!(description("fussy").ends_with("8152 bytes, no RDMA, waiters wake on a timer"));
    let open: Open = |job| open_on(job, "efa", "fussy");
    crate::suite::random_traffic_arrives_whole_and_in_order(open);
    let mut rig = Rig::pair(open);
    rig.nodes[1].job.alarm.take();
    rig.until(|nodes| nodes[1].fabric.arm());
    assert!(rig.nodes[0].try_send(1, b"wake up", false));
    rig.until_without(1, |nodes| nodes[1].got(0) == [Item::Packet(b"wake up".into())]);
}

/// Has rank 1 read from rank 0, with token 7.
fn start_read(rig: &mut Rig, source: &mut [u8], target: &mut [u8], spoil_key: u64) {
    let mut remote = expose(&mut rig.nodes[0], source, Access::Source).unwrap();
    let local = expose(&mut rig.nodes[1], target, Access::Target).unwrap();
    remote.key ^= spoil_key;
    // SAFETY: the callers keep both buffers until the token comes back.
    let post = unsafe {
        rig.nodes[1].fabric.read(0, Transfer { local, remote, offset: 0, len: source.len(), token: 7 })
    };
    assert_eq!(post, Post::Posted);
}

#[test]
fn a_failed_read_breaks_its_connection_alone() {
    let (mut source, mut target) = (noise(1, 1 << 20), vec![0; 1 << 20]);
    let mut rig = Rig::pair(efa_direct::open);
    start_read(&mut rig, &mut source, &mut target, 1 << 31);
    assert!(rig.nodes[1].fault(|_| ()).starts_with("efa-direct efa_2-rdm: Permission denied"));
    assert_eq!((&rig.nodes[1].seen.failed[..], &rig.nodes[1].seen.completed[..]), (&[7][..], &[][..]));
    rig.deliver(1, 0, b"again");
}

#[test]
fn a_read_that_never_ends_is_called_silent_and_given_back_after_a_sever() {
    let (mut source, mut target) = (noise(1, 1 << 20), vec![0; 1 << 20]);
    let mut rig = Rig::pair(|job| open_on(job, "efa", "stuck"));
    start_read(&mut rig, &mut source, &mut target, 0);
    let is_silent = |node: &Node| matches!(node.seen.events.last(), Some((0, Event::Silent(_))));
    rig.until_sleeping(|node| node.job.rank == 0 || is_silent(node));

    let (reader, deadline) = (&mut rig.nodes[1], rig::Deadline::new());
    reader.sever(0);
    while reader.poll().is_ok() {
        assert_eq!(reader.seen.failed, []);
        deadline.check();
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(reader.seen.failed, [7]);
}

#[test]
fn a_provider_or_device_that_is_not_there_is_named() {
    let Err(Fault::Broken(text)) = open_on(&job(0, 2), "tcp", "eth99") else { panic!("eth99 was found") };
    assert!(
        text.contains("no tcp provider of reliable datagrams on eth99") && text.contains("fi_info"),
        "{text}"
    );
}

#[test]
fn a_machine_without_such_an_adapter_loads_nothing() {
    if ["infiniband", "cxi"].iter().any(|class| Path::new("/sys/class").join(class).exists()) {
        return eprintln!("skipped: this machine may have an adapter");
    }
    if rig::is_alone() {
        assert!(matches!(ofi::open(&Job { named: false, ..job(0, 2) }), Err(Fault::Absent(_))));
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libfabric"));
    }
}
