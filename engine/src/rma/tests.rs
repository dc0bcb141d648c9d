//! Windows over the seeded network, which delays and refuses posts and enforces what adapters do.

use weft_datatype::{Basic, Datatype, Recipe};

use super::{Array, Epoch, LockKind, Operation, Place, Window};
use crate::sim::{self, Weather};
use crate::{Buffer, Comm, Predefined};

const RANKS: usize = 3;

fn in_all_weathers(program: impl Fn(&Comm, &mut fastrand::Rng) + Sync) {
    for seed in 0..8 {
        sim::run(&[0, 1, 2], seed, Weather::random(seed), |engine| {
            let world = Comm::world(&engine).unwrap();
            program(&world, &mut fastrand::Rng::with_seed(seed * 10 + world.rank() as u64));
        });
    }
}

#[test]
fn an_exclusive_lock_keeps_whole_arrays_consistent() {
    const TURNS: usize = 4;
    const LENGTHS: [usize; RANKS] = [1, 700, 9000];
    in_all_weathers(|world, random| {
        let array = Array::<u64>::new(world, LENGTHS[world.rank()]).unwrap();
        for turn in 0..TURNS * RANKS {
            let rank = (turn + world.rank()) % RANKS;
            let mut values = vec![0; LENGTHS[rank]];
            let split = random.usize(..values.len());
            let increment = |epoch: &Epoch<u64>| {
                epoch.get(0, &mut values)?;
                assert!(values.iter().all(|&value| value == values[0]));
                values.iter_mut().for_each(|value| *value += 1);
                epoch.put(0, &values[..split])?;
                epoch.flush()?;
                epoch.put(split, &values[split..])
            };
            array.lock(rank, LockKind::Exclusive, increment).unwrap();
        }
        world.barrier().unwrap();
        let mut values = vec![0; LENGTHS[world.rank()]];
        array.lock(world.rank(), LockKind::Shared, |own| own.get(0, &mut values)).unwrap();
        assert!(values.iter().all(|&value| value == (TURNS * RANKS) as u64));
        array.free().unwrap();
    });
}

#[test]
fn every_ticket_is_taken_once() {
    const EACH: usize = 10;
    in_all_weathers(|world, random| {
        let counter = Array::<u32>::new(world, 1).unwrap();
        let take = |epoch: &Epoch<u32>, by_swapping: bool| {
            let mut seen = epoch.fetch(0, u32::from(!by_swapping), Predefined::Sum)?;
            while by_swapping && epoch.compare_and_swap(0, seen, seen + 1)? != seen {
                seen = epoch.fetch(0, 0, Predefined::NoOp)?;
            }
            Ok(seen)
        };
        let mine = [(); EACH]
            .map(|()| counter.lock(0, LockKind::Shared, |epoch| take(epoch, random.bool())).unwrap());
        let mut all = [0; EACH * RANKS];
        world.allgather(&mine, &mut all).unwrap();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..(EACH * RANKS) as u32));
        counter.free().unwrap();
    });
}

#[test]
fn fences_separate_scattered_puts() {
    const ROWS: usize = 3000;
    in_all_weathers(|world, _| {
        let (mut memory, me) = (vec![0u64; ROWS * RANKS], world.rank());
        let element = Datatype::basic(Basic::Uint64).clone();
        let recipe = Recipe::Vector { count: ROWS, length: 1, stride: RANKS as isize, old: element };
        let column = Datatype::new(recipe).inspect(Datatype::commit).unwrap();
        // SAFETY: the memory and the data outlive their epochs, and are read only between them.
        unsafe {
            let window =
                Window::create(world, memory.as_mut_ptr().cast(), size_of_val(&memory[..]), 8).unwrap();
            for round in 0..4 {
                let data = Vec::from_iter((0..ROWS).map(|row| (round + row * RANKS + me) as u64));
                window.fence(false, true).unwrap();
                for rank in 0..RANKS as i32 {
                    let place = Place { rank, displacement: me as isize, count: 1, datatype: &column };
                    window.perform(Operation::Put(&Buffer::reading(&data)), place).unwrap();
                }
                window.fence(true, false).unwrap();
                assert!(memory.iter().copied().eq((round as u64..).take(memory.len())));
            }
            window.free().unwrap();
        }
    });
}
