//! Verbs. Where there is no RDMA device, one test runs the rest in a guest that has soft-RoCE.

use std::num::NonZeroU32;
use std::process::Command;
use std::ptr::NonNull;

use rustix::process::{Resource, Rlimit};
use rustix::thread::CapabilitySet;
use weft_fabrics::verbs::{open, open_with_longest_transfer};
use weft_fabrics::{Access, Fault, Post, Region, Transfer};

use crate::rig::{self, Node, Rig, job, noise};

crate::suite::conformance!(
    #[ignore = "needs an RDMA device; `on_soft_roce` runs it"]
    open
);

#[test]
fn on_soft_roce() {
    let status = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/rxe-guest"))
        .arg(std::env::current_exe().unwrap())
        .args(["verbs::", "--ignored", "--skip", "on_soft_roce"])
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

fn expose(node: &mut Node, memory: &mut [u8], access: Access) -> Option<Region> {
    // SAFETY: each test keeps its buffers until their transfers are over.
    unsafe { node.fabric.expose(1 - node.job.rank, NonNull::from(memory), access) }
}

/// Rank 0 sends `len` bytes to rank 1 in `parts`, which are read and written in turn.
fn transfer(rig: &mut Rig, len: usize, parts: usize) {
    let (mut source, mut target) = (noise(len as u64, len), vec![0; len + 2]);
    let from = expose(&mut rig.nodes[0], &mut source, Access::Source).unwrap();
    let to = expose(&mut rig.nodes[1], &mut target[1..], Access::Target).unwrap();
    for part in 0..parts {
        let (offset, end, token) = (len * part / parts, len * (part + 1) / parts, part as u64);
        let read = Transfer { local: to, remote: from, offset, len: end - offset, token };
        let write = Transfer { local: from, remote: to, ..read };
        rig.until(|nodes| {
            // SAFETY: both regions stay exposed until every part has completed.
            let post = unsafe {
                if part % 2 == 0 { nodes[1].fabric.read(0, read) } else { nodes[0].fabric.write(1, write) }
            };
            post == Post::Posted
        });
    }
    rig.until_sleeping(|node| node.seen.completed.len() == (parts + node.job.rank as usize) / 2);
    for (node, (first, region)) in rig.nodes.iter_mut().zip([(1, from), (0, to)]) {
        assert!(node.seen.completed.drain(..).eq((first..parts as u64).step_by(2)));
        node.fabric.conceal(region);
    }
    assert!(target[1..=len] == source && target[0] == 0 && target[len + 1] == 0);
}

#[test]
#[ignore = "needs an RDMA device; `on_soft_roce` runs it"]
fn reads_and_writes_move_exactly_their_bytes() {
    let mut rig = Rig::new(open, 2);
    for (len, parts) in [(1, 1), (4097, 2), (1 << 20, 600), (20 << 20, 2)] {
        transfer(&mut rig, len, parts);
    }
    rig.close();
}

#[test]
#[ignore = "needs an RDMA device; `on_soft_roce` runs it"]
fn a_transfer_longer_than_the_port_allows_is_split() {
    let mut rig = Rig::pair(|job| open_with_longest_transfer(job, NonZeroU32::new(1000 + job.rank).unwrap()));
    transfer(&mut rig, 1_000_003, 3);
    rig.close();
}

#[test]
#[ignore = "needs an RDMA device; `on_soft_roce` runs it"]
fn a_source_cannot_be_written_nor_concealed_memory_read() {
    for conceal in [false, true] {
        let mut rig = Rig::pair(open);
        let (mut ours, mut theirs) = ([1; 64], [2; 64]);
        let local = expose(&mut rig.nodes[0], &mut ours, Access::Target).unwrap();
        let remote = expose(&mut rig.nodes[1], &mut theirs, Access::Source).unwrap();
        let transfer = Transfer { local, remote, offset: 0, len: 64, token: 0 };
        if conceal {
            rig.nodes[1].fabric.conceal(remote);
        }
        let fabric = &mut rig.nodes[0].fabric;
        // SAFETY: the local region outlives the fabric's last poll.
        unsafe { if conceal { fabric.read(1, transfer) } else { fabric.write(1, transfer) } };
        let text = rig.nodes[0].fault(|_| ());
        assert!(text.starts_with("rank 0 on host0 lost its connection to rank 1 on host1 over "), "{text}");
        assert!(text.ends_with(":1: remote access error"), "{text}");
        assert_eq!((ours, theirs), ([1; 64], [2; 64]));
    }
}

#[test]
#[ignore = "needs an RDMA device; `on_soft_roce` runs it"]
fn more_senders_than_receive_buffers_lose_nothing() {
    const SENDERS: usize = 20;
    let mut rig = Rig::new(open, SENDERS as u32 + 1);
    (1..=SENDERS).for_each(|sender| rig.deliver(sender as u32, 0, b"hello"));
    let send_all = |node: &mut Node| 1 + (0..).take_while(|&count| node.try_send(0, &[count], false)).count();
    let sent: Vec<_> = rig.nodes[1..].iter_mut().map(send_all).collect();
    assert!(sent.iter().sum::<usize>() > 1024 + SENDERS);
    rig.until(|nodes| (1..).zip(&sent).all(|(sender, &count)| nodes[0].got(sender).len() == count));
    for items in rig.close()[0].from.values() {
        assert!((0..).zip(&items[1..]).all(|(count, item)| *item == rig::Item::Packet(vec![count])));
    }
}

#[test]
#[ignore = "needs an RDMA device; `on_soft_roce` runs it"]
fn the_locked_memory_limit_is_raised_or_named() {
    if !rig::is_alone() {
        return;
    }
    let mut capabilities = rustix::thread::capabilities(None).unwrap();
    capabilities.effective.remove(CapabilitySet::IPC_LOCK);
    rustix::thread::set_capabilities(None, capabilities).unwrap();
    let limit = |most| {
        rustix::process::setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), maximum: Some(most) })
    };

    limit(8 << 20).unwrap();
    let mut rig = Rig::pair(open);
    assert_eq!(expose(&mut rig.nodes[0], &mut vec![1; 16 << 20], Access::Source), None);
    rig.deliver(0, 1, b"packets still go");
    rig.close();

    limit(64 << 10).unwrap();
    let Err(Fault::Broken(text)) = open(&job(0, 2)) else { panic!("64 KiB was enough") };
    assert!(text.contains("locked-memory limit is 64 KiB") && text.contains("ulimit -l"), "{text}");
}

#[test]
#[ignore = "needs an RDMA device; `on_soft_roce` runs it"]
fn a_fork_takes_nothing_from_the_parent() {
    if !rig::is_alone() {
        return;
    }
    let mut rig = Rig::pair(open);
    let (mut source, mut target) = (vec![1; 1 << 16], vec![0; 1 << 16]);
    let remote = expose(&mut rig.nodes[0], &mut source, Access::Source).unwrap();
    let local = expose(&mut rig.nodes[1], &mut target, Access::Target).unwrap();
    let (gate, latch) = std::io::pipe().unwrap();
    // SAFETY: the child makes only system calls.
    if unsafe { libc::fork() } == 0 {
        drop(latch);
        _ = rustix::io::read(gate, &mut [0]);
        // SAFETY: nothing needs to be cleaned up.
        unsafe { libc::_exit(0) };
    }
    // Were the pages shared with the child, this would move the parent to new ones.
    source.fill(2);
    // SAFETY: both buffers outlive the completion.
    unsafe {
        rig.nodes[1].fabric.read(0, Transfer { local, remote, offset: 0, len: target.len(), token: 1 })
    };
    rig.until(|nodes| nodes[1].seen.completed == [1]);
    assert!(target == source);
    rig.deliver(0, 1, &noise(0, 5000));
}
