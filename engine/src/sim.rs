//! Whole jobs in one process, over the seeded network, for tests.

use std::sync::Arc;

use weft_fabrics::Rank;
pub use weft_fabrics::sim::{Sim, Traffic, Weather};

use crate::{Engine, Lane};

/// One lane per rank, for the caller to step in one thread.
pub fn lanes(size: u32, seed: u64, weather: Weather) -> (Sim, Vec<Lane>) {
    let sim = Sim::new(size, seed, weather);
    let lanes = Vec::from_iter((0..size).map(|rank| Lane::new(sim.network(rank))));
    (sim, lanes)
}

/// One rank's engine, with no thread of its own. `nodes` is as for [`run`].
pub fn engine(sim: &Sim, rank: Rank, nodes: &[Rank]) -> Arc<Engine> {
    Engine::simulated(sim.network(rank), nodes.to_vec())
}

/// Runs `program` on a thread per rank, and returns each rank's result. `nodes` gives, for each rank, the
/// lowest rank of the node that it should believe itself on; no memory is really shared.
pub fn run<T: Send>(
    nodes: &[Rank],
    seed: u64,
    weather: Weather,
    program: impl Fn(Arc<Engine>) -> T + Sync,
) -> Vec<T> {
    let sim = Sim::new(nodes.len() as u32, seed, weather);
    let engines = (0..nodes.len() as Rank).map(|rank| engine(&sim, rank, nodes));
    let engines = Vec::from_iter(engines);
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(engines.iter().map(|engine| scope.spawn(|| program(engine.clone()))));
        // A rank that has finished may still owe its peers answers, as it would in `MPI_Finalize`.
        let mut results = Vec::from_iter(threads.into_iter().map(|thread| (Some(thread), None)));
        while results.iter().any(|(thread, _)| thread.is_some()) {
            for ((thread, result), engine) in results.iter_mut().zip(&engines) {
                if let Some(finished) = thread.take_if(|thread| thread.is_finished()) {
                    // The other ranks would wait for ever for one that has panicked.
                    *result = Some(finished.join().unwrap_or_else(|_| std::process::exit(101)));
                }
                if thread.is_none() {
                    engine.lock().progress();
                }
            }
            std::thread::yield_now();
        }
        results.into_iter().filter_map(|(_, result)| result).collect()
    })
}
