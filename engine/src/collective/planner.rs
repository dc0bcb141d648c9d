//! What algorithms write schedules with.

use std::ops::Range;

use super::board::{LONGEST_POST, ROUNDS_PER_CALL, ring_bytes};
use super::schedule::{Area, Readers, Schedule, Span, Step};
use super::shape::Operation;
use super::table::{Algorithm, Situation, Table};
use super::team::{Layout, Reach, Team};

pub struct Planner<'a> {
    schedule: &'a mut Schedule,
    table: &'a Table,
    pub layout: &'a Layout,
    /// This rank's node, with its boards if it has them.
    pub node: Team,
    pub unit: usize,
    pub commutative: bool,
    accumulator: Span,
    under_way: bool,
}

impl<'a> Planner<'a> {
    /// Starts `schedule` afresh, keeping its memory.
    pub fn new(schedule: &'a mut Schedule, table: &'a Table, layout: &'a Layout, node: Reach) -> Self {
        schedule.steps.clear();
        (schedule.scratch, schedule.rounds, schedule.agreed) = (0, 0, 0);
        let node = Team { reach: node, ..layout.node.clone() };
        let accumulator = Span::whole(Area::Scratch, 0);
        Self { schedule, table, layout, node, unit: 1, commutative: true, accumulator, under_way: false }
    }

    pub fn everyone(&self) -> Team {
        if self.layout.nodes() == 1 { self.node.clone() } else { self.layout.everyone.clone() }
    }

    pub fn choose(&self, operation: Operation, team: &Team, bytes: usize) -> Algorithm {
        let situation = Situation {
            ranks: team.size(),
            reach: team.reach,
            bytes,
            commutative: self.commutative,
            consecutive: team.reach == Reach::Nodes && self.layout.is_consecutive(),
            unit: self.unit,
        };
        self.table.choose(operation, &situation)
    }

    pub fn agree_on(&mut self, bytes: usize) {
        self.schedule.agreed = bytes;
    }

    pub fn scratch(&mut self, len: usize) -> Span {
        let offset = self.schedule.scratch.next_multiple_of(64);
        self.schedule.scratch = offset + len;
        Span { area: Area::Scratch, offset, len }
    }

    /// Sends nothing for an empty span, as its receiver expects nothing.
    pub fn send(&mut self, team: &Team, member: usize, from: Span) {
        if from.len > 0 {
            self.message(Step::Send { peer: team.rank(member), from });
        }
    }

    pub fn receive(&mut self, team: &Team, member: usize, into: Span) {
        if into.len > 0 {
            self.message(Step::Receive { peer: team.rank(member), into });
        }
    }

    /// Sends an empty message to one member, and expects one from another.
    pub fn signal(&mut self, team: &Team, to: usize, from: usize) {
        let nothing = Span::whole(Area::Scratch, 0);
        self.message(Step::Send { peer: team.rank(to), from: nothing });
        self.message(Step::Receive { peer: team.rank(from), into: nothing });
    }

    pub fn push(&mut self, step: Step) {
        self.schedule.steps.push(step);
    }

    /// Adds a step that may leave a message under way.
    pub fn message(&mut self, step: Step) {
        self.push(step);
        self.under_way = true;
    }

    pub fn wait(&mut self) {
        if std::mem::take(&mut self.under_way) {
            self.schedule.steps.push(Step::Wait);
        }
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        if from.len > to.len {
            self.schedule.steps.push(Step::Truncated { len: from.len, room: to.len });
        }
        let (from, to) = (from.first(to.len), to.first(from.len));
        match self.schedule.steps.last_mut() {
            Some(Step::Copy { from: source, to: target }) if source.precedes(from) && target.precedes(to) => {
                source.len += from.len;
                target.len += to.len;
            }
            _ if from.len == 0 => self.await_post(from),
            _ if from == to => {}
            _ => self.schedule.steps.push(Step::Copy { from, to }),
        }
    }

    pub fn reduce(&mut self, left: Span, right: Span, out: Span) {
        if out.len > 0 {
            self.schedule.steps.push(Step::Reduce { left, right, out });
        } else {
            self.await_post(left);
            self.await_post(right);
        }
    }

    /// Reduces `operands` in order into `out`, which may overlap any of them.
    pub fn fold(&mut self, operands: &[Span], out: Span) {
        let clobbered = |(index, span): (usize, &Span)| span.overlaps(out) && (index > 1 || *span != out);
        let target = if operands.iter().enumerate().any(clobbered) { self.accumulator(out.len) } else { out };
        let mut sum = operands[0];
        for &operand in &operands[1..] {
            self.reduce(sum, operand, target);
            sum = target;
        }
        self.copy(sum, target);
        self.copy(target, out);
    }

    fn accumulator(&mut self, len: usize) -> Span {
        if self.accumulator.len < len {
            self.accumulator = self.scratch(len);
        }
        self.accumulator.first(len)
    }

    /// Takes the next round of the node's boards. Every member takes each round, posting in it or not.
    pub fn round(&mut self) -> u32 {
        self.take_rounds(1)
    }

    /// Takes so many rounds, and returns the first.
    pub fn take_rounds(&mut self, count: usize) -> u32 {
        self.schedule.rounds += count as u32;
        self.schedule.rounds - count as u32
    }

    /// Posts what `write` puts in the draft. Each of `readers`, and no one else, must read or await it.
    pub fn compose(&mut self, round: u32, len: usize, readers: Readers, write: impl FnOnce(&mut Self, Span)) {
        self.schedule.steps.push(Step::Claim { round, len, readers });
        write(self, Span::whole(Area::Draft, len));
        self.push(Step::Publish);
    }

    pub fn post(&mut self, round: u32, from: Span, readers: Readers) {
        self.push(Step::Post { round, from, readers, label: self.schedule.agreed as u32 });
    }

    /// Makes an empty post.
    pub fn announce(&mut self, round: u32, readers: Readers) {
        self.post(round, Span::whole(Area::Scratch, 0), readers);
    }

    /// Posts the reduction of `operands`. Reducing straight into lines that another core has is far slower
    /// than copying to them.
    pub fn post_sum(&mut self, round: u32, operands: &[Span], readers: Readers) {
        let sum = if let [only] = *operands { only } else { self.accumulator(operands[0].len) };
        self.fold(operands, sum);
        self.post(round, sum, readers);
    }

    pub fn await_post(&mut self, post: Span) {
        if matches!(post.area, Area::Post { .. }) {
            self.schedule.steps.push(Step::Await { post });
        }
    }

    /// Cuts `len` bytes into windows of whole units, at most `width` bytes each if a unit is.
    pub fn windows(&self, len: usize, width: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let width = (width / self.unit).max(1) * self.unit;
        (0..len).step_by(width).map(move |start| start..len.min(start + width))
    }

    /// Gives a round to each window of `len` bytes that flow one way. Short posts let a reader start while
    /// the writer goes on.
    pub fn rounds(&mut self, len: usize) -> Vec<Round> {
        self.rounds_of(len, 1, (len / 4).max(8 << 10))
    }

    /// The same where everyone posts `cells` such windows, and so has work to do meanwhile.
    pub fn mutual_rounds(&mut self, len: usize, cells: usize) -> Vec<Round> {
        self.rounds_of(len, cells, LONGEST_POST)
    }

    fn rounds_of(&mut self, len: usize, cells: usize, post: usize) -> Vec<Round> {
        let post = if self.node.reach == Reach::Crowded { LONGEST_POST } else { post.min(LONGEST_POST) };
        let width = (post / cells / 64).max(1) * 64;
        self.windows(len, width).map(|window| Round { number: self.round(), window }).collect()
    }

    /// How many times a member posts `bytes` before it starts to take. The ring has room for it to be as far
    /// again ahead of its readers.
    pub fn lead(&self, bytes: usize) -> usize {
        let most = if self.node.reach == Reach::Crowded { 7 } else { 1 };
        (ring_bytes(self.node.size()) / bytes / 2).saturating_sub(1).min(most)
    }

    /// Runs `post` some rounds ahead of `take`, so that members seldom wait for each other.
    pub fn pipeline(
        &mut self,
        rounds: &[Round],
        mut post: impl FnMut(&mut Self, &Round),
        mut take: impl FnMut(&mut Self, &Round),
    ) {
        let lead = self.lead(LONGEST_POST);
        for index in 0..rounds.len() + lead {
            if let Some(round) = rounds.get(index) {
                post(self, round);
            }
            if let Some(late) = index.checked_sub(lead) {
                take(self, &rounds[late]);
            }
        }
    }

    /// Ends the schedule, releasing each round after the last step that reads from it.
    pub fn finish(mut self) {
        self.wait();
        let Schedule { steps, rounds, writers, .. } = self.schedule;
        writers.clear();
        if self.node.reach == Reach::Messages {
            return *rounds = 0;
        }
        *rounds = (*rounds).max(1).next_multiple_of(ROUNDS_PER_CALL);
        let mut needed = *rounds;
        let mut reversed = Vec::with_capacity(steps.len());
        for &step in steps.iter().rev() {
            writers.extend(step.posts().map(|(member, _)| member));
            if let Some(round) = step.posts().map(|(_, round)| round).min().filter(|&round| round < needed) {
                reversed.push(Step::Release { below: needed });
                needed = round;
            }
            reversed.push(step);
        }
        reversed.reverse();
        *steps = reversed;
        writers.sort_unstable();
        writers.dedup();
    }
}

/// A round of the node's boards, and the bytes of each block that it carries.
pub struct Round {
    pub number: u32,
    window: Range<usize>,
}

impl Round {
    pub fn of(&self, block: Span) -> Span {
        block.part(self.window.clone())
    }

    pub fn len(&self) -> usize {
        self.window.len()
    }

    /// The post of a member that posts one whole window.
    pub fn by(&self, member: usize) -> Span {
        Span::post(member, self.number, self.len())
    }
}
