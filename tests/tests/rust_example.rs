//! A Rust program that uses the engine's safe API, under `mpiexec`.

use weft_tests::{Job, example};

#[test]
fn heat_settles_alike_on_any_number_of_ranks() {
    let heat = Job::of(example("heat"));
    let alone = heat.clone().ranks(1).succeeds().stdout;
    assert!(alone.ends_with(" steps, at a mean of 50.0 degrees\n"), "{alone}");
    for run in heat.ranks(3).succeeds_on_each_fabric() {
        assert_eq!(run.stdout, alone, "{run}");
    }
}
