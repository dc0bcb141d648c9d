//! Heat spreading along a rod that is divided among the ranks.
//!
//! ```sh
//! cargo build --release --example heat
//! build/prefix/bin/mpiexec -n 4 target/release/examples/heat
//! ```

use weft::{Comm, Engine, Mode, PROC_NULL, Predefined, Result};

const CELLS: usize = 60;
const HOT_END: f64 = 100.0;
const TOLERANCE: f64 = 1e-4;

/// Fills the cell at each end of `rod` from the neighbour that owns it. The rod's own ends stay as they are.
fn exchange_edges(world: &Comm, rod: &mut [f64]) -> Result<()> {
    let neighbour =
        |rank: Option<usize>| rank.filter(|&rank| rank < world.size()).map_or(PROC_NULL, |rank| rank as i32);
    let (left, right) = (neighbour(world.rank().checked_sub(1)), neighbour(Some(world.rank() + 1)));
    let last = rod.len() - 1;
    let sends = [
        world.isend_vec(vec![rod[1]], left, 0, Mode::Standard)?,
        world.isend_vec(vec![rod[last - 1]], right, 0, Mode::Standard)?,
    ];
    world.recv_slice(&mut rod[..1], left, 0)?;
    world.recv_slice(&mut rod[last..], right, 0)?;
    sends.into_iter().try_for_each(|send| send.wait().map(drop))
}

/// Returns the largest change.
fn relax(rod: &mut [f64]) -> f64 {
    let next = Vec::from_iter(rod.windows(3).map(|cells| (cells[0] + cells[2]) / 2.0));
    let changes = rod[1..].iter_mut().zip(next).map(|(cell, new)| (std::mem::replace(cell, new) - new).abs());
    changes.fold(0.0, f64::max)
}

fn main() -> Result<()> {
    let engine = Engine::start()?;
    let world = Comm::world(&engine)?;
    if world.size() > CELLS {
        engine.abort(1, &format!("the rod has {CELLS} cells, too few for {} ranks", world.size()));
    }
    let first_cell = |rank: usize| rank * CELLS / world.size();
    let own = first_cell(world.rank() + 1) - first_cell(world.rank());
    let mut rod = vec![0.0; own + 2];
    if world.rank() == 0 {
        rod[0] = HOT_END;
    }

    let (mut steps, mut change) = (0, [f64::INFINITY]);
    while change[0] > TOLERANCE {
        exchange_edges(&world, &mut rod)?;
        change = [relax(&mut rod)];
        world.allreduce(&mut change, Predefined::Max)?;
        steps += 1;
    }

    let mut heat = [rod[1..=own].iter().sum::<f64>()];
    world.allreduce(&mut heat, Predefined::Sum)?;
    if world.rank() == 0 {
        println!("steady after {steps} steps, at a mean of {:.1} degrees", heat[0] / CELLS as f64);
    }
    engine.shut_down()
}
