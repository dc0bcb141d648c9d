//! A plain interpreter of schedules. Ranks take turns at random, and no message is ever buffered, so a
//! schedule that leans on timing fails or sticks. Posts go through real boards, in ordinary memory.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use fastrand::Rng;

use crate::collective::board::{BOARD_BYTES, Boards, Claim, Member};
use crate::collective::schedule::{Area, BY_MESSAGE, Readers, Schedule, Span, Step};

pub type Operator = fn(u64, u64) -> u64;

#[derive(Default)]
pub struct Rank {
    pub schedule: Schedule,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    pub inputs: Vec<Vec<u8>>,
    pub outputs: Vec<Vec<u8>>,
    /// The longest chain of messages and posts that leads here.
    pub rounds: usize,
    pub bytes_sent: usize,
    pub posts_read: usize,
    scratch: Vec<u8>,
    step: usize,
    last_posted: usize,
    draft: Option<(Claim, u32, usize)>,
    /// Each message under way: its span, and whether it is being received.
    under_way: Vec<(Span, bool)>,
    unmatched: usize,
    rounds_after_wait: usize,
}

#[derive(Default)]
struct Wire {
    sends: VecDeque<(Span, usize)>,
    receives: VecDeque<Span>,
}

/// A post's length, the length of the chain that leads to it, and its readers, with whether each has come.
type Post = (usize, usize, HashMap<u32, bool>);

pub struct Job {
    pub ranks: Vec<Rank>,
    /// Each rank's node, as world ranks.
    nodes: Vec<Vec<u32>>,
    boards: Vec<Boards>,
    _memory: Vec<Vec<u128>>,
    wires: HashMap<(u32, u32), Wire>,
    posts: HashMap<(u32, u32), Post>,
}

impl Job {
    pub fn new(nodes: Vec<Vec<u32>>) -> Self {
        let mut memory: Vec<_> = nodes.iter().map(|_| vec![0u128; BOARD_BYTES / 16]).collect();
        let starts: Vec<_> =
            memory.iter_mut().map(|board| NonNull::new(board.as_mut_ptr().cast()).unwrap()).collect();
        static AWAKE: AtomicU32 = AtomicU32::new(0);
        let member = |&mate: &u32| Member::new(mate, starts[mate as usize], NonNull::from(&AWAKE));
        let view = |(rank, node): (u32, &Vec<u32>)| {
            let me = node.iter().position(|&mate| mate == rank).unwrap();
            // SAFETY: the memory is zeroed, long enough, and kept with the boards.
            unsafe { Boards::new(node.iter().map(member).collect(), me, 0) }
        };
        let boards = (0..).zip(&nodes).map(view).collect();
        Self {
            ranks: Vec::new(),
            nodes,
            boards,
            _memory: memory,
            wires: HashMap::new(),
            posts: HashMap::new(),
        }
    }

    pub fn run(&mut self, ranks: Vec<Rank>, operator: Operator, rng: &mut Rng) {
        self.ranks = ranks;
        self.ranks.iter_mut().for_each(|rank| rank.scratch = vec![0xee; rank.schedule.scratch]);
        let mut waiting: Vec<u32> = (0..self.ranks.len() as u32).collect();
        while !waiting.is_empty() {
            rng.shuffle(&mut waiting);
            let mut moved = false;
            for &rank in &waiting {
                let turn = if rng.bool() { usize::MAX } else { rng.usize(1..8) };
                moved |= (0..turn).take_while(|_| self.step(rank, operator).is_some()).count() > 0;
            }
            waiting.retain(|&rank| self.ranks[rank as usize].next().is_some());
            let stuck =
                || waiting.iter().map(|&rank| (rank, self.ranks[rank as usize].next())).collect::<Vec<_>>();
            assert!(moved || waiting.is_empty(), "stuck at {:?}", stuck());
        }
        assert!(self.wires.values().all(|wire| wire.sends.is_empty() && wire.receives.is_empty()));
        for (post, (.., readers)) in self.posts.drain() {
            assert!(readers.values().all(|&came| came), "{post:?} has a reader that never came");
        }
        for (index, node) in self.nodes.iter().enumerate() {
            let rounds: HashSet<_> =
                node.iter().map(|&mate| self.ranks[mate as usize].schedule.rounds).collect();
            assert_eq!(rounds.len(), 1, "a node's members count different rounds");
            self.boards[index].pass(self.ranks[index].schedule.rounds);
        }
    }

    /// Runs the rank's next step, if it can.
    fn step(&mut self, me: u32, operator: Operator) -> Option<()> {
        let index = me as usize;
        match self.ranks[index].next()? {
            Step::Send { peer, from } => {
                let rank = self.ranks[index].begin(from, false);
                rank.bytes_sent += from.len;
                self.wires.entry((me, peer)).or_default().sends.push_back((from, rank.rounds + 1));
                self.deliver(me, peer);
            }
            Step::Receive { peer, into } => self.receive(me, peer, into),
            Step::Wait => {
                let rank = Some(&mut self.ranks[index]).filter(|rank| rank.unmatched == 0)?;
                rank.under_way.clear();
                rank.rounds = rank.rounds.max(rank.rounds_after_wait);
            }
            Step::Copy { from, to } => {
                assert!(!from.overlaps(to), "a copy overlaps itself");
                let bytes = self.read(me, from)?;
                self.ranks[index].write(to, &bytes);
            }
            Step::Reduce { left, right, out } => {
                assert!([left, right].iter().all(|&operand| operand == out || !operand.overlaps(out)));
                assert!(left.len == out.len && right.len == out.len && out.len % 8 == 0);
                let (left, right) = (self.read(me, left)?, self.read(me, right)?);
                let sum = combine(&left, &right, operator);
                match out.area {
                    Area::Post { .. } => self.in_post(me, out, None)?.copy_from_slice(&sum),
                    _ => self.ranks[index].write(out, &sum),
                }
            }
            Step::Claim { round, len, readers } => {
                self.claim(me, round, len, readers, self.ranks[index].schedule.agreed as u32)?
            }
            Step::Publish => self.publish(me),
            Step::Post { round, from, readers, label } => {
                self.claim(me, round, from.len, readers, label)?;
                let bytes = self.read(me, from).unwrap();
                self.ranks[index].write(Span::whole(Area::Draft, from.len), &bytes);
                self.publish(me);
            }
            Step::Repost { round, readers, label } => {
                let claim = self.boards[index].claim_again(round, readers, label)?;
                self.ranks[index].draft = Some((claim, round, self.ranks[index].last_posted));
                self.publish(me);
            }
            Step::Take { member, round, into, window: [start, end], .. } => {
                let peer = self.boards[index].rank(member);
                if start > 0 && self.ranks[index].under_way.contains(&(into, true)) {
                    // It comes as a message.
                } else if self.boards[index].find(member, round)?.label == BY_MESSAGE {
                    self.in_post(me, Span::post(member as usize, round, 0), Some(BY_MESSAGE))?;
                    self.receive(me, peer, into);
                } else {
                    let to = into.part(start as usize..end as usize);
                    let post = Span::post(member as usize, round, to.len);
                    let bytes = self.in_post(me, post, Some(into.len as u32))?.to_vec();
                    self.ranks[index].write(to, &bytes);
                }
            }
            Step::Await { post } => _ = self.read(me, post)?,
            Step::Release { below } => self.boards[index].release(below, &[], |_| {}),
            step @ Step::Truncated { .. } => panic!("{step:?} in a correct call"),
        }
        self.ranks[index].step += 1;
        Some(())
    }

    fn receive(&mut self, me: u32, peer: u32, into: Span) {
        self.ranks[me as usize].begin(into, true);
        self.wires.entry((peer, me)).or_default().receives.push_back(into);
        self.deliver(peer, me);
    }

    fn claim(&mut self, me: u32, round: u32, len: usize, readers: Readers, label: u32) -> Option<()> {
        let claim = self.boards[me as usize].claim(round, len, readers, label)?;
        self.ranks[me as usize].draft = Some((claim, round, len));
        Some(())
    }

    fn publish(&mut self, me: u32) {
        let (rank, mut readers) = (&mut self.ranks[me as usize], HashMap::new());
        let (claim, round, len) = rank.draft.take().unwrap();
        self.boards[me as usize].publish(claim, |reader| _ = readers.insert(reader.rank, false));
        (rank.bytes_sent, rank.last_posted) = (rank.bytes_sent + len, len);
        assert!(self.posts.insert((me, round), (len, rank.rounds + 1, readers)).is_none());
    }

    fn deliver(&mut self, sender: u32, receiver: u32) {
        let wire = self.wires.get_mut(&(sender, receiver)).unwrap();
        if wire.sends.is_empty() || wire.receives.is_empty() {
            return;
        }
        let ((from, rounds), into) = (wire.sends.pop_front().unwrap(), wire.receives.pop_front().unwrap());
        let bytes = self.ranks[sender as usize].bytes(from).to_vec();
        self.ranks[sender as usize].unmatched -= 1;
        let rank = &mut self.ranks[receiver as usize];
        rank.bytes(into).copy_from_slice(&bytes);
        rank.unmatched -= 1;
        rank.rounds_after_wait = rank.rounds_after_wait.max(rounds);
    }

    fn read(&mut self, me: u32, span: Span) -> Option<Vec<u8>> {
        if matches!(span.area, Area::Post { .. }) {
            return self.in_post(me, span, None).map(|bytes| bytes.to_vec());
        }
        let rank = &mut self.ranks[me as usize];
        rank.check_free(span, false);
        Some(rank.bytes(span).to_vec())
    }

    /// The post must have `label`, or else the size that all have agreed on.
    fn in_post(&mut self, me: u32, span: Span, label: Option<u32>) -> Option<&mut [u8]> {
        let Area::Post { member, round } = span.area else { panic!("{span:?} is no post") };
        let (rank, post) = (&mut self.ranks[me as usize], self.boards[me as usize].find(member, round)?);
        assert_eq!(post.label, label.unwrap_or(rank.schedule.agreed as u32));
        let (len, rounds, readers) =
            self.posts.get_mut(&(self.nodes[me as usize][member as usize], round)).unwrap();
        assert!(span.offset + span.len <= post.room.min(*len));
        *readers.get_mut(&me).expect("only its readers read a post") = true;
        rank.rounds = rank.rounds.max(*rounds);
        rank.posts_read += 1;
        // SAFETY: the span lies inside the post.
        Some(unsafe { std::slice::from_raw_parts_mut(post.start.add(span.offset), span.len) })
    }
}

impl Rank {
    fn next(&self) -> Option<Step> {
        self.schedule.steps.get(self.step).copied()
    }

    fn begin(&mut self, span: Span, receives: bool) -> &mut Self {
        self.check_free(span, receives);
        self.under_way.push((span, receives));
        self.unmatched += 1;
        self
    }

    fn check_free(&self, span: Span, writes: bool) {
        assert!(!writes || !matches!(span.area, Area::Input | Area::InputPiece(_)), "the input is written");
        let clash =
            self.under_way.iter().find(|(other, received)| (writes || *received) && other.overlaps(span));
        assert!(clash.is_none(), "{span:?} is used while {clash:?} is under way");
    }

    fn write(&mut self, span: Span, bytes: &[u8]) {
        self.check_free(span, true);
        self.bytes(span).copy_from_slice(bytes);
    }

    fn bytes(&mut self, span: Span) -> &mut [u8] {
        let area = match span.area {
            Area::Input => &mut self.input[..],
            Area::Output => &mut self.output,
            Area::Scratch => &mut self.scratch,
            Area::InputPiece(index) => &mut self.inputs[index as usize],
            Area::OutputPiece(index) => &mut self.outputs[index as usize],
            Area::Draft => {
                let (claim, _, len) = self.draft.unwrap();
                // SAFETY: the claim gave this much room.
                unsafe { std::slice::from_raw_parts_mut(claim.draft.start, len) }
            }
            Area::Post { .. } => panic!("a post is only copied or reduced from"),
        };
        &mut area[span.offset..][..span.len]
    }
}

pub fn combine(left: &[u8], right: &[u8], operator: Operator) -> Vec<u8> {
    let mut out = left.to_vec();
    for (out, right) in out.as_chunks_mut().0.iter_mut().zip(right.as_chunks().0) {
        *out = operator(u64::from_ne_bytes(*out), u64::from_ne_bytes(*right)).to_ne_bytes();
    }
    out
}
