//! Finds the machine's ports, and puts them in the order in which a rank should want them.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::io;

use rdma_sys::*;

use super::library::Library;
use super::port::{Context, Port};
use super::tuning::Tuning;
use crate::nearest::{distance, in_order};
use crate::{Fault, Rank};

/// The order of the fields is the order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    megabits: Reverse<u32>,
    network: u8,
    distance: u32,
}

/// The usable ports, best first, of which there is at least one.
pub fn ports(library: &Library, tuning: &Tuning, rank: Rank) -> Result<Vec<Port>, Fault> {
    let mut count = 0;
    // SAFETY: `count` is writable.
    let list = unsafe { (library.ibv_get_device_list)(&mut count) };
    if list.is_null() {
        return Err(Fault::Absent(format!("no RDMA device: {}", io::Error::last_os_error())));
    }
    let (mut found, mut names, mut reasons) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..count as usize {
        // SAFETY: the list holds `count` devices until it is freed, and each name ends with a zero.
        let (name, ports) = unsafe {
            let device = *list.add(index);
            let name = CStr::from_ptr((*device).name.as_ptr()).to_string_lossy().into_owned();
            // EFA shows here too, but only libfabric can use it.
            if (*device).transport_type == ibv_transport_type::IBV_TRANSPORT_UNSPECIFIED {
                continue;
            }
            let ports = tuning.allows(&name, None).then(|| on_device(library, device, &name, tuning));
            (name, ports.unwrap_or_default())
        };
        for port in ports {
            match port {
                Ok(port) => {
                    let device = format!("/sys/class/infiniband/{name}/device");
                    let distance = distance(device.as_ref()).unwrap_or(0);
                    let (megabits, network) = (Reverse(port.megabits), port.address.network);
                    found.push((Merit { megabits, network, distance }, port));
                }
                Err(reason) => reasons.push(reason),
            }
        }
        names.push(name);
    }
    // SAFETY: a device that was opened outlives its list.
    unsafe { (library.ibv_free_device_list)(list) };

    if names.is_empty() {
        Err(Fault::Absent("no RDMA device".into()))
    } else if found.is_empty() && reasons.is_empty() {
        let (wanted, names) = (tuning.devices.join(","), names.join(", "));
        Err(Fault::Broken(format!("WEFT_VERBS_DEVICES={wanted} names no port here; the devices are {names}")))
    } else if found.is_empty() {
        Err(Fault::Broken(reasons.join("; ")))
    } else {
        found.sort_by(|(_, one), (_, other)| one.name.cmp(&other.name));
        Ok(in_order(found, rank))
    }
}

/// # Safety
/// `device` comes from a list that is not yet freed.
unsafe fn on_device(
    library: &Library,
    device: *mut ibv_device,
    name: &str,
    tuning: &Tuning,
) -> Vec<Result<Port, String>> {
    // Each port has a context of its own, so that it has its own events too.
    // SAFETY: the caller's promise is the same.
    let open =
        || unsafe { Context::open(library, device) }.map_err(|error| format!("cannot open {name}: {error}"));
    let (count, mut first) = match open() {
        Ok(context) if context.limits.max_srq == 0 => {
            return vec![Err(format!("{name} has no shared receive queues"))];
        }
        Ok(context) => (context.limits.phys_port_cnt, Some(context)),
        Err(reason) => return vec![Err(reason)],
    };
    let numbers = (1..=count).filter(|&number| tuning.allows(name, Some(number)));
    numbers
        .map(|number| Port::new(library, first.take().map_or_else(open, Ok)?, name, number, tuning))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_takes_the_nearest_of_the_fastest_ports() {
        let port =
            |megabits, distance, name| (Merit { megabits: Reverse(megabits), network: 0, distance }, name);
        let ports = vec![port(25, 10, "slow"), port(200, 32, "far"), port(200, 10, "a"), port(200, 10, "b")];
        assert_eq!(in_order(ports.clone(), 4), ["a", "b", "far", "slow"]);
        assert_eq!(in_order(ports, 5), ["b", "a", "far", "slow"]);
    }
}
