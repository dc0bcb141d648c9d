//! Ranks in one thread, each with a sink that records what it is given.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use weft_fabrics::{Alarm, Event, Fabric, Fault, Job, Label, Limits, Rank, Sink, Token};

pub type Open = fn(&Job) -> Result<Box<dyn Fabric>, Fault>;

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(120);

pub fn job(rank: Rank, size: u32) -> Job {
    Job {
        rank,
        size,
        secret: [7; 32],
        host: format!("host{rank}"),
        alarm: Arc::new(Alarm::new().unwrap()),
        named: true,
    }
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Packet(Vec<u8>),
    /// Streamed bytes from offset 0 of a flow.
    Flow(u32, Vec<u8>),
}

pub struct Recorder {
    pub from: HashMap<Rank, Vec<Item>>,
    pub completed: Vec<Token>,
    pub failed: Vec<Token>,
    pub events: Vec<(Rank, Event)>,
    pub open: HashSet<Rank>,
    /// Streamed bytes that went straight to a landing.
    pub landed: usize,
    landing: Vec<u8>,
    whim: fastrand::Rng,
}

impl Sink for Recorder {
    fn packet(&mut self, peer: Rank, bytes: &[u8]) -> bool {
        assert!(self.open.contains(&peer), "a packet came over no open connection");
        self.from.entry(peer).or_default().push(Item::Packet(bytes.into()));
        self.whim.u8(..8) > 0
    }

    fn piece(&mut self, peer: Rank, label: Label, bytes: &[u8]) {
        let items = self.from.entry(peer).or_default();
        if label.offset == 0 {
            items.push(Item::Flow(label.flow, Vec::new()));
        }
        let Some(Item::Flow(flow, so_far)) = items.last_mut() else { panic!("a packet overtook a stream") };
        assert_eq!(label, Label { flow: *flow, offset: so_far.len() as u64 });
        so_far.extend_from_slice(bytes);
    }

    fn landing(&mut self, _peer: Rank, _label: Label) -> Option<NonNull<[u8]>> {
        let most = 1 << self.whim.u32(..=self.landing.len().ilog2());
        (self.whim.u8(..4) > 0).then(|| NonNull::from(&mut self.landing[..self.whim.usize(1..=most)]))
    }

    fn landed(&mut self, peer: Rank, label: Label, len: usize) {
        let landing = std::mem::take(&mut self.landing);
        self.piece(peer, label, &landing[..len]);
        self.landing = landing;
        self.landed += len;
    }

    fn completed(&mut self, token: Token) {
        self.completed.push(token);
    }

    fn failed(&mut self, token: Token) {
        self.failed.push(token);
    }

    fn event(&mut self, peer: Rank, event: Event) {
        match event {
            Event::Opened => _ = self.open.insert(peer),
            Event::Broken(_) => _ = self.open.remove(&peer),
            Event::Silent(_) => {}
        }
        self.events.push((peer, event));
    }
}

pub struct Node {
    pub job: Job,
    pub fabric: Box<dyn Fabric>,
    pub seen: Recorder,
}

impl Node {
    pub fn new(open: Open, job: Job) -> Self {
        let whim = fastrand::Rng::with_seed(job.rank.into());
        let seen = Recorder {
            from: HashMap::new(),
            completed: Vec::new(),
            failed: Vec::new(),
            events: Vec::new(),
            open: HashSet::new(),
            landed: 0,
            landing: vec![0; 1 << 19],
            whim,
        };
        Self { fabric: open(&job).unwrap(), job, seen }
    }

    pub fn poll(&mut self) -> Result<bool, Fault> {
        self.fabric.poll(&mut self.seen)
    }

    /// Says whether the connection to `peer` is open, and dials if it is not.
    pub fn reach(&mut self, peer: Rank) -> bool {
        let open = self.seen.open.contains(&peer);
        if !open {
            self.fabric.dial(peer);
        }
        open
    }

    pub fn sever(&mut self, peer: Rank) {
        self.fabric.sever(peer);
        self.seen.open.remove(&peer);
    }

    pub fn try_send(&mut self, peer: Rank, bytes: &[u8], more: bool) -> bool {
        // Lengths vary, so both ways of sending get their share.
        if !bytes.len().is_multiple_of(3) {
            let mut words = vec![0u64; bytes.len().div_ceil(8) + 1];
            bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
            let packet = NonNull::slice_from_raw_parts(NonNull::from(&mut words[..]).cast(), bytes.len());
            // SAFETY: the words hold the packet, its padding and one more.
            return self.reach(peer) && unsafe { self.fabric.send_in_place(peer, packet, more) };
        }
        let Some(slot) = self.reach(peer).then(|| self.fabric.reserve(peer, bytes.len())).flatten() else {
            return false;
        };
        assert!(slot.cast::<u64>().is_aligned());
        // SAFETY: the fabric lent this many bytes.
        unsafe { slot.as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
        self.fabric.commit(peer, bytes.len(), more);
        true
    }

    pub fn got(&self, peer: Rank) -> &[Item] {
        self.seen.from.get(&peer).map_or(&[], Vec::as_slice)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the fabric.
        unsafe { BorrowedFd::borrow_raw(self.fabric.descriptor().unwrap()) }
    }

    /// Polls until a connection or a dial breaks, and returns its text.
    pub fn fault(&mut self, mut meanwhile: impl FnMut(&mut Self)) -> String {
        let deadline = Deadline::new();
        loop {
            deadline.check();
            meanwhile(self);
            self.poll().unwrap();
            if let Some((_, Event::Broken(text))) = self.seen.events.pop() {
                return text;
            }
        }
    }
}

pub struct Deadline(Instant);

impl Deadline {
    pub fn new() -> Self {
        Self(Instant::now() + HANG)
    }

    #[track_caller]
    pub fn check(&self) {
        assert!(Instant::now() < self.0, "nothing happened for {HANG:?}");
        std::thread::yield_now();
    }
}

pub struct Rig {
    pub nodes: Vec<Node>,
    pub limits: Limits,
}

impl Rig {
    pub fn new(open: Open, size: u32) -> Self {
        let mut nodes: Vec<_> = (0..size).map(|rank| Node::new(open, job(rank, size))).collect();
        let cards: Vec<_> = nodes.iter().map(|node| node.fabric.card()).collect();
        let mut limits = None;
        for node in &mut nodes {
            for peer in (0..size).filter(|&peer| peer != node.job.rank) {
                limits = Some(node.fabric.connect(peer, &cards[peer as usize]).unwrap());
            }
        }
        Self { nodes, limits: limits.unwrap() }
    }

    /// Two ranks that have each heard from the other.
    pub fn pair(open: Open) -> Self {
        let mut rig = Self::new(open, 2);
        rig.deliver(0, 1, b"ping");
        rig.deliver(1, 0, b"pong");
        rig.nodes.iter_mut().for_each(|node| node.seen.from.clear());
        rig
    }

    /// Polls every rank until `done`.
    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut [Node]) -> bool) {
        let deadline = Deadline::new();
        while !done(&mut self.nodes) {
            deadline.check();
            self.nodes.iter_mut().for_each(|node| _ = node.poll().unwrap());
        }
    }

    #[track_caller]
    pub fn deliver(&mut self, from: Rank, to: Rank, bytes: &[u8]) {
        let before = self.nodes[to as usize].got(from).len();
        self.until(|nodes| nodes[from as usize].try_send(to, bytes, false));
        self.until(|nodes| nodes[to as usize].got(from).len() > before);
        assert_eq!(self.nodes[to as usize].got(from)[before..], [Item::Packet(bytes.into())]);
    }

    /// As [`Rig::until`], but `absent` is polled only when its alarm rings, like a rank that computes.
    #[track_caller]
    pub fn until_without(&mut self, absent: Rank, mut done: impl FnMut(&mut [Node]) -> bool) {
        let deadline = Deadline::new();
        while !done(&mut self.nodes) {
            deadline.check();
            for node in self.nodes.iter_mut().filter(|node| node.job.rank != absent || node.job.alarm.take())
            {
                node.poll().unwrap();
            }
        }
    }

    /// As [`Rig::until`], but a rank is polled, and `step` run for it, only when it would not be asleep.
    #[track_caller]
    pub fn until_sleeping(&mut self, mut step: impl FnMut(&mut Node) -> bool) {
        let mut done = vec![false; self.nodes.len()];
        let mut asleep = done.clone();
        while done.contains(&false) {
            if !asleep.contains(&false) {
                let sources = self.nodes.iter().flat_map(|node| [node.descriptor(), node.job.alarm.as_fd()]);
                assert!(is_readable(sources, HANG), "every rank sleeps, and nothing wakes any");
            }
            for (rank, node) in self.nodes.iter_mut().enumerate() {
                if !asleep[rank] || node.job.alarm.take() || is_readable([node.descriptor()], Duration::ZERO)
                {
                    node.poll().unwrap();
                    done[rank] = step(node);
                    asleep[rank] = node.fabric.arm();
                }
            }
        }
    }

    /// Closes every rank, and drops each as soon as it may go. Returns what they saw.
    pub fn close(self) -> Vec<Recorder> {
        let (mut open, mut seen) = (self.nodes, Vec::new());
        let deadline = Deadline::new();
        while !open.is_empty() {
            deadline.check();
            let closed = open.extract_if(.., |node| {
                node.poll().unwrap();
                node.fabric.close()
            });
            seen.extend(closed.map(|node| (node.job.rank, node.seen)));
        }
        seen.sort_by_key(|&(rank, _)| rank);
        seen.into_iter().map(|(_, seen)| seen).collect()
    }
}

pub fn is_readable<'a>(sources: impl IntoIterator<Item = BorrowedFd<'a>>, within: Duration) -> bool {
    let mut sources: Vec<_> =
        sources.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let within = Timespec::try_from(within).unwrap();
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, Some(&within))).unwrap() > 0
}

/// Says whether this process is the calling test's own. If not, runs the test in one, where it may
/// count descriptors and change limits, and checks that it passes.
pub fn is_alone() -> bool {
    const MARK: &str = "CONFORMANCE_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", std::thread::current().name().unwrap()])
        .env(MARK, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains(" 1 passed"), "{}: {text}", output.status);
    false
}

pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}
