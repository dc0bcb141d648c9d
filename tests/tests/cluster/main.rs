//! Jobs that span test hosts.

mod fortran;
mod hosts;
mod other_launchers;
