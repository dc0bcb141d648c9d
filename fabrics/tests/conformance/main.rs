//! One suite that every network fabric passes, and the cases peculiar to each.

mod rig;
mod suite;
mod tcp;
mod verbs;
