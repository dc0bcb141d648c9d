//! Jobs that span test hosts.

mod batch_systems;
mod doctor;
mod fortran;
mod hangs;
mod hosts;
mod job_endings;
mod launching;
mod networks;
mod other_jobs;
mod other_launchers;
mod watching;
