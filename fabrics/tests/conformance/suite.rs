//! What the trait promises, whatever the fabric.

use std::ptr::NonNull;
use std::time::Duration;

use weft_fabrics::{Access, Event, Label, Limits, Post, Rank, Transfer};

use crate::rig::{self, Item, Node, Open, Rig, job, noise};

/// Makes each case a test of the fabric that `$open` opens.
macro_rules! conformance {
    ($(#[$attribute:meta])? $open:ident) => {
        $crate::suite::conformance!(@cases [$(#[$attribute])?] $open;
            random_traffic_arrives_whole_and_in_order
            sleepers_are_woken_for_all_their_work
            ranks_that_call_at_once_agree
            packets_come_before_the_receiver_connects
            a_lone_send_needs_no_later_call
            a_burst_needs_no_later_call
            a_sender_far_ahead_is_stopped_and_loses_nothing
            an_idle_fabric_sleeps
            closing_delivers_what_was_posted
            a_lost_peer_is_reported
            either_end_may_sever_and_dial_again
            posts_come_back_from_a_severed_connection
            no_write_lands_after_its_target_has_severed
            a_damaged_card_or_another_version_is_refused
            another_job_is_not_heard
            nothing_outlives_the_fabric
        );
    };
    (@cases $attributes:tt $open:expr; $($case:ident)*) => {
        $($crate::suite::conformance!(@case $attributes $open; $case);)*
    };
    (@case [$($attribute:tt)*] $open:expr; $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::suite::$case($open);
        }
    };
}
pub(crate) use conformance;

/// What one rank sends to another, and how far it has got.
struct Script {
    from: Rank,
    to: Rank,
    items: Vec<Item>,
    sent: usize,
    posted: Vec<u64>,
}

impl Script {
    /// Lengths are spread over every order of magnitude that `limits` allow.
    fn all(size: u32, limits: Limits, count: usize, seed: u64) -> Vec<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut item = |index: usize| {
            let is_flow = limits.stream != usize::MAX && random.u8(..4) == 0;
            let most = if is_flow { 1 << 20 } else { limits.packet };
            let top = most >> random.u32(..=most.ilog2());
            let len = if random.bool() { top } else { random.usize(1..=top) };
            let bytes = noise(random.u64(..), len);
            if is_flow { Item::Flow(index as u32, bytes) } else { Item::Packet(bytes) }
        };
        let pairs =
            (0..size).flat_map(|from| (0..size).map(move |to| (from, to))).filter(|(from, to)| from != to);
        pairs
            .map(|(from, to)| Self {
                from,
                to,
                items: (0..count).map(&mut item).collect(),
                sent: 0,
                posted: Vec::new(),
            })
            .collect()
    }

    /// Posts until the fabric answers retry.
    fn send(&mut self, node: &mut Node) {
        while let Some(item) = self.items.get(self.sent).filter(|_| node.reach(self.to)) {
            let token = u64::from(self.to) << 32 | self.sent as u64;
            let more = self.sent.is_multiple_of(3) && self.sent + 1 < self.items.len();
            let post = match item {
                Item::Packet(bytes) if node.try_send(self.to, bytes, more) => Post::Done,
                Item::Packet(_) => Post::Retry,
                // SAFETY: scripts outlive the traffic.
                &Item::Flow(flow, ref bytes) => unsafe {
                    node.fabric.stream(self.to, Label { flow, offset: 0 }, NonNull::from(&bytes[..]), token)
                },
            };
            match post {
                Post::Done => {}
                Post::Posted => self.posted.push(token),
                Post::Retry => return,
                Post::Refused => panic!("a fabric that offers streams refused one"),
            }
            self.sent += 1;
        }
    }

    /// Does `node`'s part of every script, and says whether it has received all of its share.
    fn play(scripts: &mut [Self], node: &mut Node) -> bool {
        let rank = node.job.rank;
        scripts.iter_mut().filter(|script| script.from == rank).for_each(|script| script.send(node));
        scripts.iter().filter(|script| script.to == rank).all(|script| {
            let got = node.got(script.from);
            got.len() >= script.items.len() && got.last() == script.items.last()
        })
    }

    fn check(scripts: &[Self], rig: Rig) {
        for (rank, mut seen) in (0..).zip(rig.close()) {
            for script in scripts.iter().filter(|script| script.to == rank) {
                assert!(seen.from[&script.from] == script.items, "from {} to {rank}", script.from);
            }
            let sent = scripts.iter().filter(|script| script.from == rank);
            seen.completed.sort_unstable();
            assert_eq!(seen.completed, sent.flat_map(|script| script.posted.clone()).collect::<Vec<_>>());
        }
    }
}

fn exchange(mut rig: Rig, count: usize, seed: u64) {
    let mut scripts = Script::all(rig.nodes.len() as u32, rig.limits, count, seed);
    rig.until(|nodes| {
        nodes.iter_mut().map(|node| Script::play(&mut scripts, node)).filter(|done| !done).count() == 0
    });
    Script::check(&scripts, rig);
}

pub fn random_traffic_arrives_whole_and_in_order(open: Open) {
    exchange(Rig::new(open, 2), 1000, 1);
    exchange(Rig::new(open, 6), 100, 2);
}

pub fn sleepers_are_woken_for_all_their_work(open: Open) {
    let mut rig = Rig::new(open, 3);
    let mut scripts = Script::all(3, rig.limits, 300, 3);
    rig.until_sleeping(|node| Script::play(&mut scripts, node));
    Script::check(&scripts, rig);
}

pub fn ranks_that_call_at_once_agree(open: Open) {
    for seed in 0..24 {
        let (mut rig, mut random) = (Rig::new(open, 2), fastrand::Rng::with_seed(seed));
        let mut scripts = Script::all(2, rig.limits, 3, seed);
        for _ in 0..16 {
            let node = &mut rig.nodes[random.usize(..2)];
            if random.bool() { _ = Script::play(&mut scripts, node) } else { _ = node.poll().unwrap() }
        }
        rig.until(|nodes| {
            Script::play(&mut scripts, &mut nodes[0]) & Script::play(&mut scripts, &mut nodes[1])
        });
        assert!(
            rig.nodes
                .iter()
                .all(|node| node.seen.events.iter().filter(|it| it.1 == Event::Opened).count() == 1)
        );
        Script::check(&scripts, rig);
    }
}

pub fn packets_come_before_the_receiver_connects(open: Open) {
    let mut nodes: Vec<_> = (0..2).map(|rank| Node::new(open, job(rank, 2))).collect();
    let cards = [nodes[0].fabric.card(), nodes[1].fabric.card()];
    let limits = nodes[0].fabric.connect(1, &cards[1]).unwrap();
    let mut rig = Rig { nodes, limits };
    // Enough that a fabric with credits must return some to a peer whose card it has not seen.
    (0..300).for_each(|seed| rig.deliver(0, 1, &noise(seed, 9)));
    let theirs = rig.nodes[1].fabric.connect(0, &cards[0]).unwrap();
    assert_eq!(format!("{theirs:?}"), format!("{limits:?}"));
    assert!(limits.packet >= 1024);
    rig.deliver(1, 0, b"reply");
    rig.close();
}

pub fn a_lone_send_needs_no_later_call(open: Open) {
    let mut rig = Rig::pair(open);
    let [sender, receiver] = &mut rig.nodes[..] else { unreachable!() };
    for count in 1..=20 {
        if count % 2 == 0 {
            _ = sender.poll().unwrap()
        } else {
            std::thread::sleep(Duration::from_millis(2))
        }
        assert!(sender.try_send(1, b"alone", false));
        let deadline = rig::Deadline::new();
        while receiver.got(0).len() < count {
            deadline.check();
            receiver.poll().unwrap();
        }
    }
}

pub fn a_burst_needs_no_later_call(open: Open) {
    for mut rig in [Rig::new(open, 2), Rig::pair(open)] {
        rig.until(|nodes| nodes[0].try_send(1, b"first", false));
        let sent = 1 + (0..1000).take_while(|_| rig.nodes[0].try_send(1, b"follower", false)).count();
        rig.until_without(0, |nodes| nodes[1].got(0).len() == sent);
    }
}

/// Sends from rank 0 while rank 1 is away, until no more will go. Returns what went.
fn fill(rig: &mut Rig) -> Vec<Item> {
    let (mut sent, mut refusals) = (Vec::new(), 0);
    while refusals < 20 {
        let bytes = noise(sent.len() as u64, rig.limits.packet);
        if rig.nodes[0].try_send(1, &bytes, false) {
            sent.push(Item::Packet(bytes));
            assert!(sent.len() * rig.limits.packet < 256 << 20, "the fabric buffers without bound");
        } else {
            refusals += 1;
            std::thread::sleep(Duration::from_millis(1));
            rig.nodes[0].poll().unwrap();
        }
    }
    sent
}

pub fn a_sender_far_ahead_is_stopped_and_loses_nothing(open: Open) {
    let mut rig = Rig::pair(open);
    let sent = fill(&mut rig);
    rig.until_without(0, |nodes| nodes[1].got(0).len() == sent.len());
    assert!(rig.nodes[1].got(0) == sent);
    rig.deliver(0, 1, b"room again");
}

pub fn an_idle_fabric_sleeps(open: Open) {
    let mut rig = Rig::pair(open);
    (0..50).for_each(|_| rig.deliver(0, 1, b"busy"));
    rig.until(|nodes| {
        nodes.iter_mut().all(|node| {
            use std::os::fd::AsFd;
            !node.job.alarm.take()
                && node.fabric.arm()
                && !rig::is_readable([node.descriptor(), node.job.alarm.as_fd()], Duration::from_millis(100))
        })
    });
    assert!(rig.nodes[0].try_send(1, b"wake up", false));
    assert!(rig::is_readable([rig.nodes[1].descriptor()], Duration::from_secs(60)));
}

pub fn closing_delivers_what_was_posted(open: Open) {
    let mut rig = Rig::pair(open);
    let sent = fill(&mut rig);
    // Unread data at the closing end is what turns a close into a reset.
    assert!(rig.nodes[1].try_send(0, b"unread", false));
    assert!(rig.close()[1].from[&0] == sent);
    Rig::new(open, 2).close();
}

pub fn a_lost_peer_is_reported(open: Open) {
    let mut rig = Rig::pair(open);
    rig.nodes.pop();
    assert_ne!(rig.nodes[0].fault(|node| _ = node.try_send(1, b"anyone there?", false)), "");
}

pub fn either_end_may_sever_and_dial_again(open: Open) {
    let mut rig = Rig::pair(open);
    for round in 0..6 {
        let (from, to) = (round % 2, 1 - round % 2);
        (0..10).for_each(|_| _ = rig.nodes[to as usize].try_send(from, b"stale", false));
        rig.nodes[from as usize].sever(to);
        // In the first rounds the other end may never learn of it.
        if round > 3 {
            rig.nodes[to as usize].sever(from);
        }
        rig.deliver(from, to, b"fresh");
        rig.deliver(to, from, b"fresh");
        assert!(rig.nodes[from as usize].got(to).iter().all(|item| *item == Item::Packet(b"fresh".into())));
        rig.nodes.iter_mut().for_each(|node| node.seen.from.clear());
    }
    rig.close();
}

pub fn posts_come_back_from_a_severed_connection(open: Open) {
    let mut rig = Rig::pair(open);
    let (mut source, mut target) = (noise(0, 2 << 20), vec![0; 2 << 20]);
    let [sender, receiver] = &mut rig.nodes[..] else { unreachable!() };
    // SAFETY: both buffers outlive the posts, which the test waits for.
    let (regions, posted) = unsafe {
        let local = sender.fabric.expose(1, source[..].as_mut().into(), Access::Source);
        let regions = local.zip(receiver.fabric.expose(0, target[..].as_mut().into(), Access::Target));
        let mut post = |&token: &u64| match regions {
            Some((local, remote)) => {
                sender.fabric.write(1, Transfer { local, remote, offset: 0, len: source.len(), token })
            }
            None => sender.fabric.stream(1, Label { flow: 0, offset: 0 }, source[..].into(), token),
        };
        (regions, Vec::from_iter((0..16).filter(|token| post(token) == Post::Posted)))
    };
    sender.sever(1);
    receiver.sever(0);
    rig.until(|nodes| nodes[0].seen.completed.len() + nodes[0].seen.failed.len() >= posted.len());
    if let Some((local, remote)) = regions {
        rig.nodes[0].fabric.conceal(local);
        rig.nodes[1].fabric.conceal(remote);
    }
    let seen = rig.close().swap_remove(0);
    let mut returned = [seen.completed, seen.failed].concat();
    returned.sort_unstable();
    assert_eq!(returned, posted);
}

/// The memory is the program's again, although its registration is kept and the writer has not been told.
pub fn no_write_lands_after_its_target_has_severed(open: Open) {
    let mut rig = Rig::pair(open);
    let (mut source, mut target) = (vec![1; 300_000], vec![0; 300_000]);
    let [writer, owner] = &mut rig.nodes[..] else { unreachable!() };
    // SAFETY: both buffers outlive the post, which the test waits for.
    let post = unsafe {
        let local = writer.fabric.expose(1, source[..].as_mut().into(), Access::Source);
        let remote = owner.fabric.expose(0, target[..].as_mut().into(), Access::Target);
        owner.sever(0);
        local.zip(remote).map(|(local, remote)| {
            owner.fabric.conceal(remote);
            writer.fabric.write(1, Transfer { local, remote, offset: 0, len: source.len(), token: 7 })
        })
    };
    if post != Some(Post::Posted) {
        return eprintln!("skipped: this fabric has no writes");
    }
    rig.until(|nodes| nodes[0].seen.failed == [7]);
    assert!(!target.contains(&1));
}

pub fn a_damaged_card_or_another_version_is_refused(open: Open) {
    let mut card = Node::new(open, job(1, 2)).fabric.card();
    let mut node = Node::new(open, job(0, 2));
    for len in [0, 1, card.len() - 1] {
        assert!(node.fabric.connect(1, &card[..len]).unwrap_err().to_string().contains("damaged"));
    }
    card[..4].copy_from_slice(&999u32.to_ne_bytes());
    let text = node.fabric.connect(1, &card).unwrap_err().to_string();
    assert!(text.contains("rank 1 on host1 speaks wire version 999") && text.contains("host0"), "{text}");
}

pub fn another_job_is_not_heard(open: Open) {
    let mut rig = Rig::new(open, 2);
    let mut other = Node::new(open, weft_fabrics::Job { secret: [8; 32], ..job(0, 2) });
    other.fabric.connect(1, &rig.nodes[1].fabric.card()).unwrap();
    for _ in 0..50 {
        other.try_send(1, b"from another job", false);
        _ = other.poll();
        rig.nodes[1].poll().unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(rig.nodes[1].got(0), []);
    rig.deliver(0, 1, b"from this one");
}

pub fn nothing_outlives_the_fabric(open: Open) {
    if rig::is_alone() {
        // A vendor's library keeps a few descriptors from its first use on.
        Rig::pair(open).close();
        let before = rig::open_descriptors();
        exchange(Rig::new(open, 3), 20, 4);
        assert_eq!(rig::open_descriptors(), before);
    }
}
