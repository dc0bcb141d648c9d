//! MPI's meaning, as a safe Rust API.
