//! Reads, writes, and the registrations behind them.

use std::ptr::NonNull;

use memmap2::MmapMut;
use rustix::process::{Resource, Rlimit};
use weft_fabrics::verbs::{Tuning, open_with};
use weft_fabrics::{Access, Fault, Post, Region, Transfer};

use super::{one_port, open};
use crate::rig::{self, Node, Rig, job, noise};

/// Long enough to be registered whether or not it can stay so.
const LONG: usize = 256 << 10;

fn expose(node: &mut Node, memory: &mut [u8], access: Access) -> Option<Region> {
    // SAFETY: each test keeps its buffers until their transfers are over.
    unsafe { node.fabric.expose(1 - node.job.rank, NonNull::from(memory), access) }
}

/// Rank 0 sends `source` to rank 1 in `parts`, which are read and written in turn. Returns the two keys.
fn send(rig: &mut Rig, source: &mut [u8], target: &mut [u8], parts: usize) -> [u64; 2] {
    let from = expose(&mut rig.nodes[0], source, Access::Source).unwrap();
    let to = expose(&mut rig.nodes[1], target, Access::Target).unwrap();
    for part in 0..parts {
        let (offset, end) = (source.len() * part / parts, source.len() * (part + 1) / parts);
        let read = Transfer { local: to, remote: from, offset, len: end - offset, token: part as u64 };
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
    assert!(target == source);
    [from.key, to.key]
}

pub fn transfer(rig: &mut Rig, len: usize, parts: usize) {
    let mut target = vec![0; len + 2];
    send(rig, &mut noise(len as u64, len), &mut target[1..=len], parts);
    assert!(target[0] == 0 && target[len + 1] == 0);
}

fn stop_being_root() {
    const NOBODY: u32 = 65534;
    // SAFETY: the call takes plain numbers.
    assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn reads_and_writes_move_exactly_their_bytes() {
    let mut rig = Rig::pair(open);
    for (len, parts) in [(1, 1), (4097, 2), (1 << 20, 1200), (17 << 20, 2)] {
        transfer(&mut rig, len, parts);
    }
    rig.close();
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_transfer_longer_than_the_port_allows_is_split() {
    let mut rig =
        Rig::pair(|job| open_with(job, &Tuning { longest_transfer: 1000 + job.rank, ..one_port() }));
    transfer(&mut rig, 300_001, 3);
    rig.close();
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn scattered_runs_land_in_their_places() {
    const RUN: usize = 3000;
    let mut rig = Rig::pair(open);
    let (mut source, mut target) = (noise(0, 100 * RUN), vec![0; 200 * RUN]);
    let remote = expose(&mut rig.nodes[0], &mut source, Access::Source).unwrap();
    let whole = expose(&mut rig.nodes[1], &mut target, Access::Target).unwrap();
    for run in 0..100 {
        let local = Region { address: whole.address + (run * RUN) as u64, ..whole };
        let transfer = Transfer { local, remote, offset: run * RUN, len: RUN, token: run as u64 };
        // SAFETY: both buffers outlive the completions.
        assert_eq!(unsafe { rig.nodes[1].fabric.read(0, transfer) }, Post::Posted);
    }
    rig.until(|nodes| nodes[1].seen.completed.iter().copied().eq(0..100));
    assert!(target == Vec::from_iter(source.chunks(RUN).map(|run| [run, &[0; RUN]].concat())).concat());
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_reused_buffer_stays_registered_until_its_pages_change() {
    if !rig::is_alone() {
        return;
    }
    stop_being_root();
    let mut rig = Rig::pair(open);
    let [mut source, mut target] = [0; 2].map(|_| MmapMut::map_anon(LONG).unwrap());
    let mut keys = send(&mut rig, &mut source, &mut target, 2);
    for round in 1..=4 {
        source.copy_from_slice(&noise(round, LONG));
        assert_eq!(send(&mut rig, &mut source, &mut target, 2), keys);
        for memory in [&mut source, &mut target] {
            let (start, rights) = (memory.as_mut_ptr().cast(), libc::PROT_READ | libc::PROT_WRITE);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: the pages are the test's own, and others take their place at once.
            unsafe {
                if round % 2 == 0 {
                    assert_eq!(libc::madvise(start, LONG, libc::MADV_DONTNEED), 0);
                } else {
                    assert_eq!(
                        (libc::munmap(start, LONG), libc::mmap(start, LONG, rights, flags, -1, 0)),
                        (0, start)
                    );
                }
            }
        }
        source.copy_from_slice(&noise(100 + round, LONG));
        keys = send(&mut rig, &mut source, &mut target, 2);
    }
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn memory_that_is_not_kept_is_open_only_as_asked() {
    for conceal in [false, true] {
        let mut rig = Rig::pair(open);
        let file = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        rustix::fs::ftruncate(&file, LONG as u64).unwrap();
        // SAFETY: nothing else has the file.
        let (mut ours, mut theirs) = (vec![1; LONG], unsafe { MmapMut::map_mut(&file) }.unwrap());
        let local = expose(&mut rig.nodes[0], &mut ours, Access::Target).unwrap();
        let remote = expose(&mut rig.nodes[1], &mut theirs, Access::Source).unwrap();
        let transfer = Transfer { local, remote, offset: 0, len: 64, token: 7 };
        if conceal {
            rig.nodes[1].fabric.conceal(remote);
        }
        let fabric = &mut rig.nodes[0].fabric;
        // SAFETY: the local region outlives the fabric's last poll.
        unsafe { if conceal { fabric.read(1, transfer) } else { fabric.write(1, transfer) } };
        assert_eq!(rig.nodes[0].fault(|_| ()), "rxe0:1: remote access error");
        assert_eq!((ours[0], theirs[0], &rig.nodes[0].seen.failed[..]), (1, 0, &[7][..]));
    }
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_kept_key_opens_only_its_buffer_and_only_as_asked() {
    for (access, offset) in [(Access::Source, 0), (Access::Target, 1000)] {
        let mut rig = Rig::pair(open);
        let [mut ours, mut theirs] = [0; 2].map(|_| MmapMut::map_anon(2 * LONG).unwrap());
        ours.fill(1);
        let local = expose(&mut rig.nodes[0], &mut ours, Access::Source).unwrap();
        let remote = expose(&mut rig.nodes[1], &mut theirs[..LONG + 1000], access).unwrap();
        let transfer = Transfer { local, remote, offset: LONG + offset, len: 1, token: 7 };
        // SAFETY: the local region outlives the fabric's last poll.
        unsafe { rig.nodes[0].fabric.write(1, transfer) };
        assert_eq!(rig.nodes[0].fault(|_| ()), "rxe0:1: remote access error");
        assert!(!theirs.contains(&1));
    }
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn the_locked_memory_limit_is_raised_or_named() {
    if !rig::is_alone() {
        return;
    }
    let limit = |most| {
        rustix::process::setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), maximum: Some(most) })
    };
    limit(8 << 20).unwrap();
    stop_being_root();
    let mut rig = Rig::pair(open);
    assert_eq!(expose(&mut rig.nodes[0], &mut vec![1; 16 << 20], Access::Source), None);
    // More than the limit, a part at a time.
    vec![1; 16 << 20].chunks_mut(1 << 20).for_each(|part| {
        let region = expose(&mut rig.nodes[0], part, Access::Source).unwrap();
        rig.nodes[0].fabric.conceal(region);
    });
    rig.deliver(0, 1, b"packets still go");
    rig.close();

    limit(64 << 10).unwrap();
    let Err(Fault::Broken(text)) = open(&job(0, 2)) else { panic!("64 KiB was enough") };
    assert!(text.contains("locked-memory limit is 64 KiB") && text.contains("ulimit -l"), "{text}");
}

#[test]
#[ignore = "`on_soft_roce` runs it"]
fn a_fork_takes_nothing_from_the_parent() {
    if !rig::is_alone() {
        return;
    }
    let mut rig = Rig::pair(open);
    let (mut source, mut target) = (vec![1; LONG], vec![0; LONG]);
    let keys = send(&mut rig, &mut source, &mut target, 2);
    let (gate, latch) = std::io::pipe().unwrap();
    // SAFETY: the child only reads and frees memory, and makes system calls.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop((latch, target));
        _ = rustix::io::read(gate, &mut [0]);
        // SAFETY: nothing needs to be cleaned up.
        unsafe { libc::_exit(source[LONG / 2].into()) };
    }
    // Were the pages shared with the child, this would move the parent to new ones.
    source.fill(2);
    assert_eq!(send(&mut rig, &mut source, &mut target, 2), keys);
    rig.deliver(0, 1, &noise(0, 5000));
    drop(latch);
    let (_, status) = rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(1));
}
