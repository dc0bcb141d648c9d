//! Which of a job's names stand for this host.

use std::net::{IpAddr, ToSocketAddrs};

use crate::machine;

pub fn first_label(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// A wrong "no" only costs a remote shell to ourselves, so few names are worth looking up.
pub fn are_local(names: &[String], own_name: &str, may_look_up: bool) -> Vec<bool> {
    let slurm_name = std::env::var("SLURMD_NODENAME").unwrap_or_default();
    let addresses = std::cell::LazyCell::new(machine::addresses);
    let is_ours = |address: IpAddr| address.is_loopback() || addresses.contains(&address);
    let plainly = |name: &String| {
        [own_name, "localhost", &slurm_name].iter().any(|own| own.eq_ignore_ascii_case(name))
            || name.parse().is_ok_and(is_ours)
    };
    let mut local: Vec<_> = names.iter().map(plainly).collect();
    if may_look_up && !local.contains(&true) {
        for (index, name) in names.iter().enumerate() {
            // People list their own host first, under a name such as `master`.
            if index == 0 || first_label(name).eq_ignore_ascii_case(first_label(own_name)) {
                let found = (name.as_str(), 0).to_socket_addrs();
                local[index] = found.is_ok_and(|mut found| found.any(|address| is_ours(address.ip())));
            }
        }
    }
    local
}
