//! Runs `mpiexec` as its users do, with shell scripts and small programs for ranks.

mod binding;
mod failures;
mod harness;
mod killing;
mod library;
mod starting;
mod streams;
