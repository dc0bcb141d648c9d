//! A Rust program that uses the engine's safe API, under `mpiexec`.

use std::env;
use std::path::PathBuf;

use weft_tests::Job;

/// `cargo test --workspace` builds the examples, beside the folder that holds this test.
fn example(name: &str) -> PathBuf {
    let example = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(example.exists(), "{} is missing: run `cargo build --examples` first", example.display());
    example
}

#[test]
fn heat_settles_alike_on_any_number_of_ranks() {
    let heat = Job::of(example("heat"));
    let alone = heat.clone().ranks(1).succeeds().stdout;
    assert!(alone.ends_with(" steps, at a mean of 50.0 degrees\n"), "{alone}");
    for run in heat.ranks(3).succeeds_on_each_fabric() {
        assert_eq!(run.stdout, alone, "{run}");
    }
}
