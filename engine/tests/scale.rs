//! 4,096 ranks on 256 nodes, in one thread. A rank's memory is what its engine really allocates, plus what
//! the real fabrics say they would for the connections that it had open.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use weft::datatype::{Basic, Datatype};
use weft::sim::{self, Sim, Weather};
use weft::{Collective, Comm, Engine, Envelope, Loan, Mode, Op, Predefined, Request};
use weft_fabrics::sim::Model;
use weft_fabrics::{tcp, verbs};

const RANKS: usize = 4096;
const PER_NODE: usize = 16;
const NOBODY: usize = RANKS;
/// A rank's 16 pool blocks and 4 trays of shared memory, and its rings to its node's other ranks.
const SHARED_MEMORY: usize = ((16 + 4) * 132 + (PER_NODE - 1) * 33) << 10;

thread_local!(static PAYER: Cell<usize> = const { Cell::new(NOBODY) });
static HELD: [AtomicUsize; RANKS + 1] = [const { AtomicUsize::new(0) }; RANKS + 1];
static PEAK: [AtomicUsize; RANKS + 1] = [const { AtomicUsize::new(0) }; RANKS + 1];

/// Charges each block to the rank that was running when it was made, and notes that rank after the block.
struct Ledger;

fn with_note(layout: Layout) -> (Layout, usize) {
    layout.extend(Layout::new::<usize>()).unwrap()
}

// SAFETY: each block is the system's, at least as large and as aligned as was asked for.
unsafe impl GlobalAlloc for Ledger {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let ((whole, note), payer) = (with_note(layout), PAYER.get());
        PEAK[payer].fetch_max(HELD[payer].fetch_add(whole.size(), Relaxed) + whole.size(), Relaxed);
        // SAFETY: the note is inside the block.
        unsafe {
            let block = System.alloc(whole);
            assert!(!block.is_null());
            block.add(note).cast::<usize>().write(payer);
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (whole, note) = with_note(layout);
        // SAFETY: the block is from `alloc`.
        unsafe {
            HELD[block.add(note).cast::<usize>().read()].fetch_sub(whole.size(), Relaxed);
            System.dealloc(block, whole);
        }
    }
}

#[global_allocator]
static LEDGER: Ledger = Ledger;

fn as_rank<T>(rank: usize, work: impl FnOnce() -> T) -> T {
    PAYER.set(rank);
    let result = work();
    PAYER.set(NOBODY);
    result
}

fn lend(words: &mut [u32]) -> Loan {
    // SAFETY: every vector here outlives the run that it is lent to, and is not touched during it.
    unsafe { Loan::bytes(words.as_mut_ptr().cast(), size_of_val(words)) }
}

struct Job {
    sim: Sim,
    engines: Vec<Arc<Engine>>,
    worlds: Vec<Comm>,
}

impl Job {
    /// Runs every rank until the requests that `start` gives it are complete.
    fn run(&self, mut start: impl FnMut(usize, &Comm) -> Vec<Request>) {
        let mut pending =
            Vec::from_iter((0..RANKS).map(|rank| as_rank(rank, || start(rank, &self.worlds[rank]))));
        let mut quiet_rounds = 0;
        while pending.iter().any(|requests| !requests.is_empty()) {
            quiet_rounds += 1;
            for (rank, requests) in pending.iter_mut().enumerate() {
                let mut lane = self.engines[rank].lock();
                if as_rank(rank, || lane.progress()) {
                    quiet_rounds = 0;
                }
                while let Some(status) = requests.last().and_then(|&request| lane.reap(request)) {
                    status.ok().unwrap();
                    requests.pop();
                }
            }
            assert!(quiet_rounds < 100, "the job is stuck");
            self.sim.wait(Duration::from_millis(10));
        }
    }

    /// Each rank exchanges a message of `words` with each of its `partners`.
    fn exchange(&self, words: usize, partners: impl Fn(usize) -> Vec<usize>) {
        let lists = Vec::from_iter((0..RANKS).map(partners));
        let mut outputs = Vec::from_iter((0..RANKS as u32).map(|rank| vec![rank; words]));
        let mut inputs = Vec::from_iter(lists.iter().map(|list| vec![u32::MAX; list.len() * words]));
        let from = |rank| Envelope { context: u64::MAX, source: rank as i32, tag: 0 };
        self.run(|rank, world| {
            let (mut lane, mut requests) = (world.engine().lock(), Vec::new());
            for (&peer, input) in lists[rank].iter().zip(inputs[rank].chunks_mut(words)) {
                let (input, output) = (lend(input).keep(), lend(&mut outputs[rank]).keep());
                requests.push(lane.irecv(from(peer), input).unwrap());
                requests.push(lane.isend(peer as u32, from(rank), output, Mode::Standard).unwrap());
            }
            requests
        });
        for (list, input) in lists.iter().zip(&inputs) {
            assert!(list.iter().zip(input.chunks(words)).all(|(&peer, got)| got == outputs[peer]));
        }
    }

    fn allreduce(&self) {
        let mut sums = Vec::from_iter((0..RANKS as u32).map(|rank| [rank]));
        let (sum, datatype) = (Op::from(Predefined::Sum), Datatype::basic(Basic::Uint32));
        self.run(|rank, world| {
            let call = Collective::allreduce(world, None, lend(&mut sums[rank]), datatype, &sum);
            vec![call.unwrap().start().unwrap()]
        });
        assert!(sums.iter().all(|&[sum]| sum as usize == RANKS * (RANKS - 1) / 2));
    }

    fn alltoall(&self) {
        let word = |from: usize, to: usize| (from * RANKS + to) as u32;
        let mut outputs =
            Vec::from_iter((0..RANKS).map(|from| Vec::from_iter((0..RANKS).map(|to| word(from, to)))));
        let mut inputs = vec![vec![u32::MAX; RANKS]; RANKS];
        self.run(|rank, world| {
            let (output, input) = (lend(&mut outputs[rank]), lend(&mut inputs[rank]));
            vec![Collective::alltoall(world, Some(output), input).unwrap().start().unwrap()]
        });
        assert!((0..RANKS).all(|to| (0..RANKS).all(|from| inputs[to][from] == word(from, to))));
    }
}

#[test]
fn each_of_4096_ranks_stays_within_32_mib() {
    let footprint = verbs::footprint(RANKS as u32);
    let limits = verbs::LIMITS;
    let sim =
        Sim::with_fabrics(RANKS as u32, 0, Weather::CALM, &[Model { name: "verbs", limits, footprint }]);
    let nodes = Vec::from_iter((0..RANKS).map(|rank| (rank / PER_NODE * PER_NODE) as u32));
    let engines =
        Vec::from_iter((0..RANKS).map(|rank| as_rank(rank, || sim::engine(&sim, rank as u32, &nodes))));
    let worlds =
        Vec::from_iter((0..RANKS).map(|rank| as_rank(rank, || Comm::world(&engines[rank]).unwrap())));
    let job = Job { sim, engines, worlds };

    // The faces of a periodic 16 x 16 x 16 grid.
    let step = |rank: usize, stride: usize, by: usize| {
        rank - rank / stride % 16 * stride + (rank / stride + by) % 16 * stride
    };
    job.exchange(1000, |rank| {
        [1, 16, 256].iter().flat_map(|&stride| [1, 15].map(|by| step(rank, stride, by))).collect()
    });
    job.allreduce();
    // In an all-to-all of long blocks each rank talks to every other. Sixteen million pairs do not fit one
    // machine, so two ranks do what all would.
    let busy = [0, 2049];
    job.exchange(2000, |rank| match busy.contains(&rank) {
        true => (1..RANKS).map(|distance| (rank + distance) % RANKS).collect(),
        false => busy.into(),
    });
    if std::env::var_os("WEFT_TEST_FULL").is_some() {
        job.alltoall();
    } else {
        eprintln!("skipped without WEFT_TEST_FULL=1: the all-to-all of short blocks on every rank");
    }

    let memory = |rank: usize| {
        let connections = job.sim.most_connections(rank as u32);
        let fabrics =
            footprint.shared + connections * footprint.per_connection + tcp::IDLE_MEMORY + SHARED_MEMORY;
        (PEAK[rank].load(Relaxed) + fabrics, PEAK[rank].load(Relaxed), connections)
    };
    let [least, most] = [(0..RANKS).map(memory).min().unwrap(), (0..RANKS).map(memory).max().unwrap()];
    println!("{footprint:?}; bytes in all, bytes allocated and connections: from {least:?} to {most:?}");
    assert!(most.0 <= 32 << 20);
}
