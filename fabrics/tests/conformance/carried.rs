//! Cases for the fabrics that a library carries: ofi and dapl.

use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::time::Duration;

use weft_fabrics::{Access, Event, Post, Region, Transfer};

use crate::rig::{self, Item, Node, Open, Rig, noise};

/// Makes the whole suite, and these cases, tests of the fabric that `$open` opens.
macro_rules! carried {
    ($(#[$attribute:meta])? $open:ident) => {
        $crate::suite::conformance!($(#[$attribute])? $open);
        $crate::carried::carried!(@cases [$(#[$attribute])?] $open;
            copies_move_exactly_their_bytes
            a_reused_buffer_keeps_its_key_and_a_remapped_one_is_read_anew
            many_senders_to_an_absent_receiver_lose_nothing
            an_absent_peer_is_silent_and_not_lost
            signal_handlers_and_libc_stay_as_they_were
        );
    };
    (@cases $attributes:tt $open:expr; $($case:ident)*) => {
        $($crate::carried::carried!(@case $attributes $open; $case);)*
    };
    (@case [$($attribute:tt)*] $open:expr; $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::carried::$case($open);
        }
    };
}
pub(crate) use carried;

pub fn expose(node: &mut Node, memory: &mut [u8], access: Access) -> Option<Region> {
    // SAFETY: each test keeps its buffers until their transfers are over.
    unsafe { node.fabric.expose(1 - node.job.rank, NonNull::from(memory), access) }
}

/// Rank 1 reads `source` in `parts`, but rank 0 writes every other part if it can. Returns the source's key.
pub fn copy(rig: &mut Rig, source: &mut [u8], parts: usize) -> u64 {
    let (len, mut target) = (source.len(), vec![0; source.len() + 2]);
    let from = expose(&mut rig.nodes[0], source, Access::Source).unwrap();
    let to = expose(&mut rig.nodes[1], &mut target[1..], Access::Target).unwrap();
    for part in 0..parts {
        let (offset, end, token) = (len * part / parts, len * (part + 1) / parts, part as u64);
        let read = Transfer { local: to, remote: from, offset, len: end - offset, token };
        let write = Transfer { local: from, remote: to, ..read };
        // SAFETY: both regions stay exposed until every part has completed.
        rig.until(|nodes| unsafe {
            match if part % 2 == 1 { nodes[0].fabric.write(1, write) } else { Post::Refused } {
                Post::Refused => nodes[1].fabric.read(0, read) == Post::Posted,
                post => post == Post::Posted,
            }
        });
    }
    let mut tokens = Vec::new();
    rig.until(|nodes| {
        nodes.iter_mut().for_each(|node| tokens.append(&mut node.seen.completed));
        tokens.len() >= parts
    });
    tokens.sort_unstable();
    assert!(tokens.into_iter().eq(0..parts as u64));
    rig.nodes[0].fabric.conceal(from);
    rig.nodes[1].fabric.conceal(to);
    assert!(target[1..=len] == *source && target[0] == 0 && target[len + 1] == 0);
    from.key
}

pub fn copies_move_exactly_their_bytes(open: Open) {
    let mut rig = Rig::pair(open);
    for (len, parts) in [(300_001, 1), (1 << 20, 100), (9 << 20, 1)] {
        copy(&mut rig, &mut noise(len as u64, len), parts);
    }
    rig.close();
}

pub fn a_reused_buffer_keeps_its_key_and_a_remapped_one_is_read_anew(open: Open) {
    use rustix::mm::{MapFlags, ProtFlags};
    // While another test unmaps memory, the cache rightly trusts nothing.
    if !rig::is_alone() {
        return;
    }
    let mut rig = Rig::pair(open);
    let mut memory = memmap2::MmapMut::map_anon(300 << 10).unwrap();
    let keys = [1, 2].map(|byte| {
        memory.fill(byte);
        copy(&mut rig, &mut memory, 1)
    });
    if rig.nodes[0].fabric.describe().iter().any(|line| line.contains("cache: off")) {
        eprintln!("skipped in part: this machine allows no registration cache");
    } else {
        assert_eq!(keys[0], keys[1]);
    }
    let (rights, how) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: the new pages take the place of this test's own.
    unsafe { rustix::mm::mmap_anonymous(memory.as_mut_ptr().cast(), memory.len(), rights, how) }.unwrap();
    memory.fill(3);
    copy(&mut rig, &mut memory, 1);
    rig.close();
}

pub fn many_senders_to_an_absent_receiver_lose_nothing(open: Open) {
    const SENDERS: u32 = 5;
    let mut rig = Rig::new(open, SENDERS + 1);
    (1..=SENDERS).for_each(|sender| rig.deliver(sender, 0, b"hello"));
    let packet = |count: usize| noise(count as u64, 1100);
    let send_all =
        |node: &mut Node| (0..).take_while(|&count| node.try_send(0, &packet(count), false)).count();
    let sent: Vec<_> = rig.nodes[1..].iter_mut().map(send_all).collect();
    for (sender, items) in &rig.close()[0].from {
        assert!(items[1..] == Vec::from_iter((0..sent[*sender as usize - 1]).map(packet).map(Item::Packet)));
    }
}

pub fn an_absent_peer_is_silent_and_not_lost(open: Open) {
    let mut rig = Rig::new(open, 2);
    let caller = &mut rig.nodes[0];
    caller.reach(1);
    while caller.seen.events.is_empty() {
        if caller.fabric.arm() {
            assert!(rig::is_readable(
                [caller.descriptor(), caller.job.alarm.as_fd()],
                Duration::from_secs(60)
            ));
        }
        caller.job.alarm.take();
        caller.poll().unwrap();
    }
    assert!(matches!(caller.seen.events[..], [(1, Event::Silent(_))]), "{:?}", caller.seen.events);
    rig.deliver(0, 1, b"there you are");
    assert!(!rig.nodes[0].seen.events.iter().any(|(_, event)| matches!(event, Event::Broken(_))));
}

pub fn signal_handlers_and_libc_stay_as_they_were(open: Open) {
    let state = || {
        let functions =
            [libc::munmap as *const [u8; 16], libc::madvise as _, libc::mmap as _, libc::brk as _];
        // SAFETY: libc's code can be read, and an action is plain numbers that the call fills in.
        unsafe {
            let handlers = Vec::from_iter((1..32).map(|signal| {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            }));
            (handlers, functions.map(|code| code.read()))
        }
    };
    if rig::is_alone() {
        let (before, mut rig) = (state(), Rig::pair(open));
        copy(&mut rig, &mut noise(0, 300_000), 1);
        assert_eq!(state(), before);
    }
}

/// Runs the ignored tests under `module` in a guest that has soft-RoCE, but the `slow` ones only if asked.
pub fn on_soft_roce(module: &str, slow: &[&str]) {
    let mut guest = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/rxe-guest"));
    guest.env("RXE_TIMEOUT", "1800").arg(std::env::current_exe().unwrap());
    guest.args([module, "--ignored", "--test-threads=1"]);
    if std::env::var_os("WEFT_TEST_FULL").is_none_or(|value| value != "1") {
        eprintln!("skipped on soft-RoCE without WEFT_TEST_FULL=1: {slow:?}");
        guest.args(slow.iter().flat_map(|name| ["--skip", name]));
    }
    let output = guest.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !text.contains(" 0 passed"), "{text}");
}
