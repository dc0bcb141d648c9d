//! Finds an active port, and says how to address others from it.

use std::ffi::CStr;
use std::io;
use std::net::Ipv6Addr;

use bytemuck::{Pod, Zeroable};
use rdma_sys::*;

use super::library::{Library, Owned, blank, check};
use crate::Fault;

const LINK_LAYER_ETHERNET: u8 = 2;
const FLAG_GRH_REQUIRED: u8 = 1;

/// Kinds of network. Ports of different kinds cannot reach each other.
const NETWORKS: [&str; 4] = ["RoCE v2 over IPv4", "RoCE v2 over IPv6", "RoCE v1", "InfiniBand"];
const INFINIBAND: u8 = 3;

/// What a peer must know of a port.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    gid: [u8; 16],
    pub longest_transfer: u32,
    lid: u16,
    /// An index into [`NETWORKS`].
    pub network: u8,
    needs_grh: u8,
    pub mtu: ibv_mtu::Type,
    /// How many reads it can serve at once.
    pub reads_served: u32,
}

impl Address {
    pub fn network_name(&self) -> &'static str {
        NETWORKS.get(usize::from(self.network)).unwrap_or(&"an unknown network")
    }
}

pub struct Port {
    /// The device and the port's number, as in `mlx5_0:1`.
    pub name: String,
    pub number: u8,
    pub address: Address,
    pub limits: ibv_device_attr,
    gid_index: u8,
    pub context: Owned<ibv_context>,
}

impl Port {
    /// The first active one.
    pub fn find(library: &Library) -> Result<Self, Fault> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = unsafe { (library.ibv_get_device_list)(&mut count) };
        if list.is_null() {
            return Err(Fault::Absent(format!("no RDMA device: {}", io::Error::last_os_error())));
        }
        let mut reasons = Vec::new();
        let found = (0..count as usize).find_map(|index| {
            // SAFETY: the list holds `count` devices until it is freed.
            unsafe { Self::on_device(library, *list.add(index)) }.map_err(|reason| reasons.push(reason)).ok()
        });
        // SAFETY: a device that was opened outlives its list.
        unsafe { (library.ibv_free_device_list)(list) };
        found.ok_or_else(|| match count {
            0 => Fault::Absent("no RDMA device".into()),
            _ => Fault::Broken(reasons.join("; ")),
        })
    }

    /// # Safety
    /// `device` comes from a list that is not yet freed.
    unsafe fn on_device(library: &Library, device: *mut ibv_device) -> Result<Self, String> {
        // SAFETY: the device is live, and its name ends with a zero.
        let name = unsafe { CStr::from_ptr((*device).name.as_ptr()) }.to_string_lossy();
        let failed = |error| format!("cannot open {name}: {error}");
        // SAFETY: the device is live.
        let context = unsafe { Owned::new((library.ibv_open_device)(device), library.ibv_close_device) }
            .map_err(failed)?;
        let mut limits: ibv_device_attr = blank();
        // SAFETY: the context is open.
        check(unsafe { (library.ibv_query_device)(context.raw(), &mut limits) }).map_err(failed)?;
        if limits.max_srq == 0 {
            return Err(format!("{name} has no shared receive queues"));
        }
        for number in 1..=limits.phys_port_cnt {
            let mut port: ibv_port_attr = blank();
            // SAFETY: the context is open.
            check(unsafe { (library.ibv_query_port)(context.raw(), number, &mut port) }).map_err(failed)?;
            if port.state != ibv_port_state::IBV_PORT_ACTIVE {
                continue;
            }
            let Some(gid) = best_gid(library, &context, number, &port) else { continue };
            let address = Address {
                gid: gid.ip.octets(),
                longest_transfer: port.max_msg_sz,
                lid: port.lid,
                network: gid.network,
                needs_grh: u8::from(
                    port.link_layer == LINK_LAYER_ETHERNET || port.flags & FLAG_GRH_REQUIRED != 0,
                ),
                mtu: port.active_mtu,
                reads_served: limits.max_qp_rd_atom.clamp(0, 16) as u32,
            };
            let name = format!("{name}:{number}");
            return Ok(Self { name, number, address, limits, gid_index: gid.index, context });
        }
        Err(format!("{name} has no active port; see `ibv_devinfo`"))
    }

    pub fn route_to(&self, peer: &Address) -> ibv_ah_attr {
        let mut route: ibv_ah_attr = blank();
        (route.dlid, route.port_num) = (peer.lid, self.number);
        let other_subnet = self.address.gid[..8] != peer.gid[..8];
        if other_subnet || self.address.needs_grh | peer.needs_grh != 0 {
            route.is_global = 1;
            route.grh.dgid = ibv_gid { raw: peer.gid };
            (route.grh.sgid_index, route.grh.hop_limit) = (self.gid_index, u8::MAX);
        }
        route
    }
}

/// The order of the fields is the order of preference.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Gid {
    network: u8,
    link_local: bool,
    index: u8,
    ip: Ipv6Addr,
}

impl Gid {
    fn new(index: u8, kind: ibv_gid_type, ip: Ipv6Addr) -> Self {
        let network = match kind {
            IBV_GID_TYPE_ROCE_V2 => u8::from(ip.to_ipv4_mapped().is_none()),
            IBV_GID_TYPE_ROCE_V1 => 2,
            _ => INFINIBAND,
        };
        Self { network, link_local: network != INFINIBAND && ip.is_unicast_link_local(), index, ip }
    }
}

fn best_gid(
    library: &Library,
    context: &Owned<ibv_context>,
    number: u8,
    port: &ibv_port_attr,
) -> Option<Gid> {
    // The table has holes, so a failure does not end the search.
    let gids = (0..=u8::MAX).take(port.gid_tbl_len as usize).filter_map(|index| {
        let mut entry: ibv_gid_entry = blank();
        let size = size_of::<ibv_gid_entry>();
        // SAFETY: the context is open, and `entry` has the size given.
        check(unsafe {
            (library._ibv_query_gid_ex)(context.raw(), number.into(), index.into(), &mut entry, 0, size)
        })
        .ok()?;
        // SAFETY: both views of a GID are plain bytes.
        Some(Gid::new(index, entry.gid_type, unsafe { entry.gid.raw }.into()))
    });
    gids.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gids_are_preferred_by_kind_and_not_by_index() {
        let best_first = [
            (5, IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1"),
            (3, IBV_GID_TYPE_ROCE_V2, "fd00::1"),
            (1, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
            (0, IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.1"),
        ];
        assert!(best_first.map(|(index, kind, ip)| Gid::new(index, kind, ip.parse().unwrap())).is_sorted());
    }
}
