//! One active port: its GID, MTU and partition, and how to address others from it.

use std::net::Ipv6Addr;

use rdma_sys::*;

use super::address::*;
use super::library::{Library, Owned, blank, check};
use super::tuning::{FULL_MEMBER, Tuning};
use crate::fork::Private;

const LINK_LAYER_ETHERNET: u8 = 2;
const FLAG_GRH_REQUIRED: u8 = 1;

/// An open device.
pub struct Context {
    pub limits: ibv_device_attr,
    /// A forked child would otherwise keep the rank's connections alive after it.
    _descriptors: [Private<i32>; 2],
    pub device: Owned<ibv_context>,
}

impl Context {
    /// # Safety
    /// `device` comes from a list that is not yet freed.
    pub unsafe fn open(library: &Library, device: *mut ibv_device) -> std::io::Result<Self> {
        let mut limits: ibv_device_attr = blank();
        // SAFETY: the device is live, and then so is its context.
        unsafe {
            let device = Owned::new((library.ibv_open_device)(device), library.ibv_close_device)?;
            check((library.ibv_query_device)(device.raw(), &mut limits))?;
            let _descriptors = [(*device.raw()).cmd_fd, (*device.raw()).async_fd].map(Private::new);
            Ok(Self { limits, _descriptors, device })
        }
    }

    /// `None` unless the port is active.
    pub fn query_port(&self, library: &Library, number: u8) -> Option<ibv_port_attr> {
        let mut port: ibv_port_attr = blank();
        // SAFETY: the context is open.
        check(unsafe { (library.ibv_query_port)(self.device.raw(), number, &mut port) }).ok()?;
        (port.state == ibv_port_state::IBV_PORT_ACTIVE).then_some(port)
    }
}

pub struct Port {
    /// The device and the port's number, as in `mlx5_0:1`.
    pub name: String,
    pub number: u8,
    pub address: Address,
    pub megabits: u32,
    pub gid_index: u8,
    pub partition_index: u16,
    pub tuning: Tuning,
    pub context: Context,
}

impl Port {
    pub fn new(
        library: &Library,
        context: Context,
        device: &str,
        number: u8,
        tuning: &Tuning,
    ) -> Result<Self, String> {
        let name = format!("{device}:{number}");
        let port = context.query_port(library, number).ok_or(format!("{name} is down; see `ibv_devinfo`"))?;

        // The table has holes, so a failure does not end the search.
        let indexes = (0..=u8::MAX).take(port.gid_tbl_len as usize);
        let allowed = indexes.filter(|&index| tuning.gid_index.is_none_or(|wanted| wanted == index));
        let gid = allowed.filter_map(|index| Gid::read(library, &context, number, index)).min();
        let gid = gid.ok_or_else(|| match tuning.gid_index {
            Some(index) => format!("{name} has no GID {index}; check WEFT_VERBS_GID_INDEX"),
            None => format!("{name} has no GID; give its network interface an address"),
        })?;

        let keys = (0..port.pkey_tbl_len).map(|index| {
            let mut key = 0;
            // SAFETY: the context is open. A failure leaves zero, which is no key.
            unsafe { (library.ibv_query_pkey)(context.device.raw(), number, index.into(), &mut key) };
            u16::from_be(key)
        });
        let (partition_index, partition) = choose_partition(keys, tuning.partition).ok_or_else(|| {
            let key = tuning.partition.map_or("any partition".into(), |key| format!("partition {key:#06x}"));
            format!("{name} is not in {key}; check WEFT_VERBS_PARTITION and the subnet manager")
        })?;

        let address = Address {
            gid: gid.ip.octets(),
            longest_transfer: port.max_msg_sz.min(tuning.longest_transfer),
            lid: port.lid,
            partition,
            network: gid.network,
            needs_grh: u8::from(
                port.link_layer == LINK_LAYER_ETHERNET || port.flags & FLAG_GRH_REQUIRED != 0,
            ),
            mtu: port.active_mtu.min(tuning.mtu.map_or(u32::MAX, |mtu| mtu.ilog2() - 7)) as u8,
            reads_served: context.limits.max_qp_rd_atom.clamp(0, 16) as u8,
        };
        let (megabits, tuning) = (megabits(port.active_width, port.active_speed), tuning.clone());
        Ok(Self { name, number, address, megabits, gid_index: gid.index, partition_index, tuning, context })
    }

    pub fn route_to(&self, peer: &Address) -> ibv_ah_attr {
        let mut route: ibv_ah_attr = blank();
        (route.dlid, route.port_num, route.sl) = (peer.lid, self.number, self.tuning.service_level);
        let other_subnet = self.address.gid[..8] != peer.gid[..8];
        if other_subnet || self.address.needs_grh | peer.needs_grh != 0 {
            route.is_global = 1;
            route.grh.dgid = ibv_gid { raw: peer.gid };
            (route.grh.sgid_index, route.grh.hop_limit) = (self.gid_index, u8::MAX);
            route.grh.traffic_class = self.tuning.traffic_class;
        }
        route
    }

    pub fn describe(&self) -> String {
        let Self { name, address, gid_index, .. } = self;
        format!(
            "{name}: {}, {} Gb/s, GID {gid_index} ({}), MTU {}, service level {}",
            address.network_name(),
            f64::from(self.megabits) / 1000.0,
            Ipv6Addr::from(address.gid).to_canonical(),
            128 << address.mtu,
            self.tuning.service_level
        )
    }
}

/// The index and key of the wanted partition, or else of the first in which the port is a full member.
fn choose_partition(keys: impl Iterator<Item = u16>, wanted: Option<u16>) -> Option<(u16, u16)> {
    let mut limited = None;
    for (index, entry) in (0..).zip(keys) {
        let key = entry & !FULL_MEMBER;
        if key != 0 && wanted.is_none_or(|wanted| wanted == key) {
            if entry & FULL_MEMBER != 0 {
                return Some((index, key));
            }
            limited.get_or_insert((index, key));
        }
    }
    limited
}

/// Each code is one bit, whose position picks a value.
fn megabits(width: u8, speed: u8) -> u32 {
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const MEGABITS: [u32; 8] = [2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    let pick = |values: &[u32], code: u8| values.get(code.trailing_zeros() as usize).copied().unwrap_or(0);
    pick(&LANES, width) * pick(&MEGABITS, speed)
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
            IBV_GID_TYPE_ROCE_V2 if ip.to_ipv4_mapped().is_some() => ROCE_V2_IPV4,
            IBV_GID_TYPE_ROCE_V2 => ROCE_V2_IPV6,
            IBV_GID_TYPE_ROCE_V1 => ROCE_V1,
            _ => INFINIBAND,
        };
        let link_local = ip
            .to_ipv4_mapped()
            .map_or(network != INFINIBAND && ip.is_unicast_link_local(), |ip| ip.is_link_local());
        Self { network, link_local, index, ip }
    }

    fn read(library: &Library, context: &Context, port: u8, index: u8) -> Option<Self> {
        let (mut entry, size): (ibv_gid_entry, _) = (blank(), size_of::<ibv_gid_entry>());
        // SAFETY: the context is open, `entry` has the size given, and both views of a GID are plain bytes.
        unsafe {
            let device = context.device.raw();
            check((library._ibv_query_gid_ex)(device, port.into(), index.into(), &mut entry, 0, size))
                .ok()?;
            Some(Self::new(index, entry.gid_type, entry.gid.raw.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gids_are_preferred_by_kind_and_not_by_index() {
        let best_first = [
            (7, IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1"),
            (5, IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.0.1"),
            (3, IBV_GID_TYPE_ROCE_V2, "fd00::1"),
            (1, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
            (0, IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.1"),
        ];
        assert!(best_first.map(|(index, kind, ip)| Gid::new(index, kind, ip.parse().unwrap())).is_sorted());
    }

    #[test]
    fn a_tenant_gets_the_partition_in_which_it_is_a_full_member() {
        let choose = |wanted| choose_partition([0x7fff, 0, 0x8123, 0x8456].into_iter(), wanted);
        let chosen = [None, Some(0x456), Some(0x7fff), Some(9)].map(choose);
        assert_eq!(chosen, [Some((2, 0x123)), Some((3, 0x456)), Some((0, 0x7fff)), None]);
    }
}
