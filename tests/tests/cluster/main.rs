//! Jobs that span test hosts.

mod hosts;
mod other_launchers;
