//! Builds the C programs in `programs/` with Weft's `mpicc` and runs them under its `mpiexec`.
//!
//! ```no_run
//! use weft_tests::Job;
//!
//! Job::new("matching").ranks(4).succeeds_on_each_fabric();
//! let run = Job::new("endings").args(["aborts"]).run();
//! assert_eq!(run.code, Some(7), "{run}");
//! ```
//!
//! `WEFT_PREFIX` names the installation under test, `build/prefix` by default.

mod cluster;
mod compile;
mod guest;
mod job;
mod run;
mod slurm;
pub mod soft_roce;
mod watching;

use std::env;
use std::path::{Path, PathBuf};

pub use cluster::{Cluster, Host};
pub use compile::{compile, program};
pub use guest::Guest;
pub use job::{FABRICS, Job};
pub use run::{Run, Running, run};
pub use slurm::Slurm;
pub use watching::{eventually, in_parallel, picture};

/// The top of the source tree.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn folder_from(variable: &str, default: &str) -> PathBuf {
    root().join(env::var_os(variable).unwrap_or(default.into()))
}

pub fn prefix() -> PathBuf {
    let prefix = folder_from("WEFT_PREFIX", "build/prefix");
    assert!(prefix.join("bin/mpicc").exists(), "Weft is not in {}: run `make` first", prefix.display());
    prefix
}

/// A prebuilt program that is not ours.
pub fn outside(name: &str) -> PathBuf {
    let program = folder_from("WEFT_OUTSIDE", "build/outside").join("bin").join(name);
    assert!(program.exists(), "{} is missing: run `make outside` first", program.display());
    program
}

/// `cargo test --workspace` builds the examples, beside the folder that holds this test.
pub fn example(name: &str) -> PathBuf {
    let example = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(example.exists(), "{} is missing: run `cargo build --examples` first", example.display());
    example
}

/// Whether long suites run whole, as under `make test-full`.
pub fn full() -> bool {
    env::var_os("WEFT_TEST_FULL").is_some_and(|value| value == "1")
}
