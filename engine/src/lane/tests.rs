//! Random traffic over the seeded network, checked against a plain model of MPI's ordering rules.

mod failover;
mod garbled;

use std::collections::HashMap;

use weft_datatype::{Basic, Datatype};
use weft_fabrics::Fault;

use super::*;
use crate::sim::{self, Sim, Weather};
use crate::{ANY_SOURCE, ANY_TAG, Class};

const GAP: u8 = 0xEE;

/// A message's memory: its bytes in runs, with a gap after each that nothing may touch.
struct Memory {
    bytes: Vec<u8>,
    len: usize,
    run: usize,
}

impl Memory {
    fn new(random: &mut fastrand::Rng, len: usize) -> Self {
        let run = [3, 700, len.max(1), len.max(1)][random.usize(..4)];
        Self { bytes: vec![GAP; len.div_ceil(run) * (run + 1) + 1], len, run }
    }

    fn fill(&mut self, data: impl Iterator<Item = u8>) {
        data.enumerate().for_each(|(index, byte)| self.bytes[index + index / self.run] = byte);
    }

    fn buffer(&mut self) -> Buffer {
        let runs = self.len.div_ceil(self.run);
        let layout = Datatype::basic(Basic::Byte).vector(runs, self.run, self.run as isize + 1).unwrap();
        layout.commit();
        // SAFETY: each test keeps its memory until the run is over.
        unsafe { Buffer::typed(self.bytes.as_mut_ptr(), 1, &layout) }.unwrap().slice(0, self.len)
    }
}

fn content(serial: usize, len: usize) -> impl Iterator<Item = u8> {
    (0..len).map(move |index| (serial * 31 + index * 7 + index / 251) as u8)
}

struct Operation {
    /// The rank that started it.
    rank: usize,
    dest: usize,
    envelope: Envelope,
    memory: Memory,
    /// `None` for a receive.
    mode: Option<Mode>,
    request: Request,
    cancel_asked: bool,
    /// Its status, and how many operations had been started when it was seen to end.
    end: Option<(Status, usize)>,
}

struct Run {
    random: fastrand::Rng,
    sim: Sim,
    lanes: Vec<Lane>,
    /// In the order started; an operation's place is its serial number.
    operations: Vec<Operation>,
    is_garbled: bool,
}

fn matches(wanted: Envelope, message: Envelope) -> bool {
    wanted.context == message.context
        && [ANY_SOURCE, message.source].contains(&wanted.source)
        && [ANY_TAG, message.tag].contains(&wanted.tag)
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, window) = (random.u32(1..=4), random.usize(2_000..40_000));
        Self::over(Sim::new(size, seed, Weather::random(seed)), size, window, random)
    }

    fn over(sim: Sim, size: u32, window: usize, random: fastrand::Rng) -> Self {
        let lane = |rank| Lane::with_peers(Peers::with_window(size, window), sim.network(rank));
        let mut lanes = Vec::from_iter((0..size).map(lane));
        lanes.iter_mut().for_each(|lane| lane.protocol.buffer_room = usize::MAX);
        Self { random, sim, lanes, operations: Vec::new(), is_garbled: false }
    }

    fn memory(&mut self, sizes: &[usize]) -> Memory {
        let most = sizes[self.random.usize(..sizes.len())];
        let len = self.random.usize(most / 2..=most);
        Memory::new(&mut self.random, len)
    }

    fn send(&mut self, rank: usize) {
        let dest = self.random.usize(..self.lanes.len());
        let envelope =
            Envelope { context: self.random.u64(..2), source: rank as i32, tag: self.random.i32(0..3) };
        let mut memory = self.memory(&[0, 8, 60, 900, 3_000, 12_000]);
        memory.fill(content(self.operations.len(), memory.len));
        let mode =
            [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered][self.random.usize(..4)];
        let request = self.lanes[rank].isend(dest as Rank, envelope, memory.buffer(), mode).unwrap();
        let mode = Some(mode);
        self.operations.push(Operation {
            rank,
            dest,
            envelope,
            memory,
            mode,
            request,
            cancel_asked: false,
            end: None,
        });
    }

    fn receive(&mut self, rank: usize, envelope: Envelope, probe_first: bool) {
        let mut memory = self.memory(&[0, 1_000, 24_000, 24_000, 24_000]);
        let lane = &mut self.lanes[rank];
        let request = match probe_first.then(|| lane.claim(envelope)) {
            None => lane.irecv(envelope, memory.buffer()).unwrap(),
            Some(None) => return,
            Some(Some(found)) => lane.receive_message(found.unwrap().0, memory.buffer()).unwrap(),
        };
        let (dest, mode) = (rank, None);
        self.operations.push(Operation {
            rank,
            dest,
            envelope,
            memory,
            mode,
            request,
            cancel_asked: false,
            end: None,
        });
    }

    fn progress(&mut self, rank: usize) {
        let (lane, now) = (&mut self.lanes[rank], self.operations.len());
        self.sim.wait(std::time::Duration::from_millis(1));
        lane.progress();
        assert!(self.is_garbled || lane.protocol.fault.is_none(), "{:?}", lane.protocol.fault);
        for operation in self.operations.iter_mut().filter(|op| op.rank == rank && op.end.is_none()) {
            operation.end = lane.reap(operation.request).map(|status| (status, now));
            if operation.end.is_some() && operation.mode.is_some() {
                // A send's memory is the program's again.
                operation.memory.bytes.fill(0);
            }
        }
    }

    fn act(&mut self) {
        let (rank, random) = (self.random.usize(..self.lanes.len()), &mut self.random);
        match random.u8(..20) {
            0..5 => self.send(rank),
            5..10 => {
                let source =
                    if random.u8(..3) == 0 { ANY_SOURCE } else { random.i32(0..self.lanes.len() as i32) };
                let envelope = Envelope { context: random.u64(..2), source, tag: random.i32(ANY_TAG..3) };
                let probe_first = random.u8(..4) == 0;
                self.receive(rank, envelope, probe_first);
            }
            10 => _ = self.lanes[rank].protocol.absorb(random.usize(..20_000)),
            11 => {
                let pending = Vec::from_iter(self.operations.iter_mut().filter(|op| op.end.is_none()));
                if let Some(operation) = random.choice(pending) {
                    operation.cancel_asked = true;
                    self.lanes[operation.rank].cancel(operation.request).unwrap();
                }
            }
            _ => self.progress(rank),
        }
    }

    /// Receives whatever is left, then cancels the receives that nothing matches.
    fn settle(&mut self) {
        for round in 0..100_000 {
            let count = |is_send: bool| {
                let ended = |op: &&Operation| op.end.as_ref().is_some_and(|(status, _)| !status.cancelled);
                self.operations.iter().filter(|op| op.mode.is_some() == is_send).filter(ended).count()
            };
            if count(true) == count(false)
                && self.operations.iter().all(|op| op.mode.is_none() || op.end.is_some())
            {
                for operation in self.operations.iter().filter(|op| op.end.is_none()) {
                    self.lanes[operation.rank].cancel(operation.request).unwrap();
                }
                (0..100 * self.lanes.len()).for_each(|turn| self.progress(turn % self.lanes.len()));
                return;
            }
            let rank = round % self.lanes.len();
            self.progress(rank);
            let context = self.random.u64(..2);
            self.receive(rank, Envelope { context, source: ANY_SOURCE, tag: ANY_TAG }, true);
        }
        panic!("the run is stuck");
    }

    fn check(&self) {
        let ops = &self.operations;
        let status = |serial: usize| &ops[serial].end.as_ref().expect("every operation ends").0;
        let live = |is_send| (0..ops.len()).filter(move |&serial| ops[serial].mode.is_some() == is_send);

        // Messages with one envelope must go to their receives in order, which says who got which.
        let mut unreceived = Vec::from_iter(live(true).filter(|&send| !status(send).cancelled));
        let mut receiver_of = HashMap::new();
        for receive in live(false).filter(|&receive| !status(receive).cancelled) {
            let (op, status) = (&ops[receive], status(receive));
            let got = Envelope { context: op.envelope.context, source: status.source, tag: status.tag };
            assert!(matches(op.envelope, got));
            // It must be the first message left from its sender that the receive could match.
            let could = |send: &Operation| send.dest == op.rank && matches(op.envelope, send.envelope);
            let first = unreceived
                .iter()
                .position(|&send| could(&ops[send]) && ops[send].envelope.source == got.source);
            let send = unreceived.remove(first.expect("a message came from nowhere"));
            assert_eq!(ops[send].envelope, got, "a message overtook another");
            receiver_of.insert(send, receive);

            let len = ops[send].memory.len.min(op.memory.len);
            let truncated = (len < ops[send].memory.len).then_some(Class::Truncate);
            assert_eq!((status.bytes, status.error.as_ref().map(crate::Error::class)), (len, truncated));
            let mut expected = Memory { bytes: vec![GAP; op.memory.bytes.len()], ..op.memory };
            expected.fill(content(send, len));
            assert!(op.memory.bytes == expected.bytes, "a receive has the wrong bytes");
        }
        assert_eq!(unreceived, [], "messages were lost");

        for (&send, &receive) in &receiver_of {
            let passed_over =
                live(false).filter(|&older| older < receive && status(older).cancelled).any(|older| {
                    let op = &ops[older];
                    !op.cancel_asked && op.rank == ops[send].dest && matches(op.envelope, ops[send].envelope)
                });
            assert!(!passed_over, "a message passed over an older receive");
            if ops[send].mode == Some(Mode::Synchronous) {
                assert!(
                    receive < ops[send].end.as_ref().unwrap().1,
                    "a synchronous send ended before its match"
                );
            }
        }
        assert!(live(true).all(|send| ops[send].cancel_asked || !status(send).cancelled));
        assert_eq!(self.sim.exposures(), 0, "memory is still exposed");
        assert!(
            self.lanes.iter().all(|lane| lane.protocol.requests.live() == 0 && lane.protocol.buffered == 0)
        );
    }
}

#[test]
fn random_traffic_follows_the_ordering_model() {
    let seeds = if std::env::var_os("WEFT_TEST_FULL").is_some() { 3_000 } else { 200 };
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        (0..300).for_each(|_| run.act());
        run.settle();
        run.check();
    }
}

const TAG: Envelope = Envelope { context: 0, source: 0, tag: 0 };

fn step(lanes: &mut [Lane]) {
    while lanes.iter_mut().map(Lane::progress).filter(|&moved| moved).count() > 0 {}
}

#[test]
fn a_stuck_receiver_absorbs_standard_sends_only_up_to_the_cap() {
    let (_sim, mut lanes) = sim::lanes(2, 0, Weather::CALM);
    let data = vec![1u8; 1 << 20];
    // SAFETY: the data outlives the lanes' use of it.
    let buffer = unsafe { Buffer::reading(&data) };
    let synchronous = lanes[0].isend(1, TAG, buffer.clone(), Mode::Synchronous).unwrap();
    let sends =
        Vec::from_iter((0..100).map(|_| lanes[0].isend(1, TAG, buffer.clone(), Mode::Standard).unwrap()));
    step(&mut lanes);
    assert_eq!(lanes[0].phase(sends[0]), Phase::Pending);
    assert!(lanes[1].protocol.absorb(usize::MAX));
    step(&mut lanes);
    assert_eq!(sends.iter().filter(|&&send| lanes[0].phase(send) == Phase::Done).count(), 63);
    assert_eq!(lanes[0].phase(synchronous), Phase::Pending);
}

#[test]
fn without_credit_only_envelopes_travel() {
    let (sim, mut lanes) = sim::lanes(2, 0, Weather::CALM);
    let data = [1u8; 8_000];
    for _ in 0..10_000 {
        // SAFETY: the data outlives the lanes' use of it.
        _ = lanes[0].isend(1, TAG, unsafe { Buffer::reading(&data) }, Mode::Standard).unwrap();
        step(&mut lanes);
    }
    assert!((15 << 20..17 << 20).contains(&sim.traffic(0).bytes));
}

#[test]
fn stale_and_wild_handles_are_errors() {
    let (_sim, mut lanes) = sim::lanes(1, 0, Weather::CALM);
    let lane = &mut lanes[0];
    let stale = lane.finished(Status::EMPTY).unwrap();
    assert_eq!(lane.reap(stale).unwrap().error, None);
    let reused = lane.irecv(TAG, Buffer::EMPTY).unwrap();
    assert_eq!(reused.index(), stale.index());
    for bad in [stale, Request::from_bits(12345), Request::from_bits(1 << 22)] {
        assert_eq!(lane.reap(bad).unwrap().error.unwrap().class(), Class::Request);
        assert!(lane.cancel(bad).is_err() && lane.free(bad).is_err() && lane.start(bad).is_err());
    }
    assert_eq!(lane.phase(reused), Phase::Pending);
}

#[test]
fn junk_packets_and_broken_paths_are_faults() {
    let mut random = fastrand::Rng::with_seed(7);
    for kind in (-12..=-2).filter(|kind| ![-6, -7].contains(kind)) {
        let (_sim, mut lanes) = sim::lanes(2, 0, Weather::CALM);
        let mut junk: [u8; 56] = std::array::from_fn(|_| random.u8(..));
        junk[12..16].copy_from_slice(&i32::to_ne_bytes(kind));
        weft_fabrics::Sink::packet(&mut lanes[0].protocol, 1, &junk);
        assert!(lanes[0].protocol.fault.take().unwrap().to_string().contains("rank 1"));
    }
    let (sim, mut lanes) = sim::lanes(2, 0, Weather::CALM);
    sim.fail(0, Fault::Broken("cut".into()));
    lanes[0].progress();
    assert_eq!(lanes[0].protocol.fault.take().unwrap().to_string(), "cut");
}
