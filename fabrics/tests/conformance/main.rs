//! One suite that every network fabric passes, and the cases peculiar to each.

mod carried;
mod dapl;
mod ofi;
mod rig;
mod suite;
mod tcp;
mod verbs;
