//! The same model, over fabrics that break.

use std::time::Duration;

use weft_fabrics::Footprint;
use weft_fabrics::sim::{Model, Outage};

use super::*;

const NAMES: [&str; 3] = ["first", "second", "third"];

/// Three fabrics, each with other limits.
fn models(seed: u64, connections: usize) -> [Model; 3] {
    let footprint = Footprint { shared: 0, per_connection: 0, connections };
    [0, 1, 2].map(|at| Model {
        name: NAMES[at],
        limits: Weather::random(3 * seed + at as u64).limits,
        footprint,
    })
}

#[test]
fn broken_and_closed_connections_lose_double_and_reorder_nothing() {
    let seeds = if std::env::var_os("WEFT_TEST_FULL").is_some() { 10_000 } else { 1_000 };
    let mut failovers = 0;
    // In this one, a connection is cut before its callee has heard anything, and the caller is not told.
    for seed in std::iter::once(7976).chain(0..seeds) {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, cap) = (random.u32(2..=4), [1, 2, usize::MAX, usize::MAX][random.usize(..4)]);
        let sim = Sim::with_fabrics(size, seed, Weather::random(seed), &models(seed, cap));
        let mut run = Run::over(sim.clone(), size, random.usize(2_000..40_000), random.fork());
        // The last fabric is spared the run of fruitless connections that would have it given up.
        let mut spared_after = 3;
        for _ in 0..20 {
            (0..random.u8(..16)).for_each(|_| run.act());
            (0..random.u8(..8)).for_each(|_| run.progress(random.usize(..size as usize)));
            sim.wait(Duration::from_millis([0, 0, 0, 30, 700][random.usize(..5)]));
            let (one, other, fabric) = (random.u32(..size), random.u32(..size), random.usize(..3));
            if fabric < 2 {
                let outages = [None, None, Some(Outage::Refusing), Some(Outage::Silent)];
                sim.cut(fabric, one, other, outages[random.usize(..4)]);
            } else if spared_after > 0 {
                spared_after -= 1;
                sim.cut(fabric, one, other, None);
            }
        }
        run.settle();
        // A buffered send outlives its operation, and its last answer may be waiting for a path.
        for turn in 0..20_000 {
            if run.lanes.iter().any(|lane| lane.protocol.requests.live() > 0) {
                run.progress(turn % size as usize);
            }
        }
        run.check();
        failovers += sim.warnings().iter().filter(|warning| warning.contains("goes on over")).count();
    }
    assert!(failovers as u64 > seeds / 4, "only {failovers} failovers were tested");
}

/// Two ranks in calm weather.
struct Pair {
    sim: Sim,
    lanes: [Lane; 2],
}

impl Pair {
    fn new() -> Self {
        let sim = Sim::with_fabrics(2, 0, Weather::CALM, &models(0, usize::MAX));
        Self { lanes: [0, 1].map(|rank| Lane::new(sim.network(rank))), sim }
    }

    fn send(&mut self) {
        _ = self.lanes[0].isend(1, TAG, Buffer::EMPTY, Mode::Standard).unwrap();
    }

    /// Lets time pass, with only the first `awake` ranks running.
    fn wait(&mut self, awake: usize, time: Duration) {
        for _ in 0..100 {
            step(&mut self.lanes[..awake]);
            self.sim.wait(time / 100);
        }
    }

    fn received(&mut self) -> usize {
        std::iter::from_fn(|| self.lanes[1].claim(TAG)).count()
    }

    fn fault(&mut self) -> Option<String> {
        self.lanes[0].protocol.fault.take().map(|fault| fault.to_string())
    }
}

const MOMENT: Duration = Duration::from_secs(5);

#[test]
fn a_stopped_peer_keeps_the_best_path() {
    let mut pair = Pair::new();
    for _first_use_then_in_mid_job in 0..2 {
        pair.send();
        pair.wait(1, Duration::from_secs(200));
        pair.wait(2, MOMENT);
        assert_eq!((pair.received(), pair.fault(), pair.sim.warnings()), (1, None, Vec::new()));
    }
}

#[test]
fn a_path_that_no_handshake_crosses_is_passed_over_in_one_line() {
    let mut pair = Pair::new();
    pair.sim.cut(0, 0, 1, Some(Outage::Silent));
    pair.send();
    pair.wait(2, MOMENT);
    assert_eq!(pair.received(), 1);
    assert_eq!(pair.sim.warnings(), ["rank 0 cannot reach rank 1 over first (no answer), and uses second"]);
}

#[test]
fn with_no_path_left_the_fault_names_the_peer_and_every_cause() {
    let mut pair = Pair::new();
    pair.send();
    pair.wait(2, MOMENT);
    for (fabric, outage) in [Outage::Refusing, Outage::Silent, Outage::Refusing].into_iter().enumerate() {
        pair.sim.cut(fabric, 0, 1, Some(outage));
    }
    pair.send();
    pair.wait(2, Duration::from_secs(40));
    let causes = "first: cut, then refused; second: no answer; third: refused";
    assert_eq!(pair.fault(), Some(format!("no path is left to rank 1 ({causes})")));
}

#[test]
fn a_fabric_that_dies_hands_its_peers_to_the_next() {
    let mut pair = Pair::new();
    pair.send();
    pair.wait(2, MOMENT);
    pair.sim.fail(0, Fault::Broken("the adapter is gone".into()));
    pair.send();
    pair.wait(2, MOMENT);
    assert_eq!((pair.received(), pair.fault()), (2, None));
    let line = "rank 0 lost its first connection to rank 1 (the adapter is gone), and goes on over second";
    assert_eq!(pair.sim.warnings().first().unwrap(), line);
}

#[test]
fn a_rank_leaves_only_when_its_last_message_has_arrived() {
    let mut pair = Pair::new();
    pair.send();
    pair.wait(2, MOMENT);
    pair.sim.cut(0, 0, 1, Some(Outage::Refusing));
    pair.send();
    assert!(!pair.lanes[0].network.close());
    pair.wait(2, MOMENT);
    assert!(pair.lanes[0].network.close());
    assert_eq!((pair.received(), pair.fault()), (2, None));
}
