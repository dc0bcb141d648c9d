//! Runs `mpiexec` as its users do, with shell scripts and small programs for ranks.

mod binding;
mod debugger;
mod failures;
mod harness;
mod killing;
mod library;
mod mapping;
mod starting;
mod streams;
mod tree;
