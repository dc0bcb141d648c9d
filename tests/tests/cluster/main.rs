//! Jobs that span test hosts.

mod hosts;
