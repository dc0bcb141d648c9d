//! What a rank tells its peers of a port, and which of two ranks' ports are likely to reach each other.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

/// Kinds of network, best first. Ports of different kinds cannot reach each other.
const NETWORKS: [&str; 4] = ["InfiniBand", "RoCE v2 over IPv4", "RoCE v2 over IPv6", "RoCE v1"];
pub const INFINIBAND: u8 = 0;
pub const ROCE_V2_IPV4: u8 = 1;
pub const ROCE_V2_IPV6: u8 = 2;
pub const ROCE_V1: u8 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub gid: [u8; 16],
    pub longest_transfer: u32,
    pub lid: u16,
    pub partition: u16,
    /// An index into [`NETWORKS`].
    pub network: u8,
    pub needs_grh: u8,
    /// As `ibv_mtu`: 1 is 256 bytes, and each step doubles.
    pub mtu: u8,
    /// How many reads it can serve at once.
    pub reads_served: u8,
}

impl Address {
    pub fn network_name(&self) -> String {
        let kind = NETWORKS.get(usize::from(self.network)).unwrap_or(&"an unknown network");
        format!("{kind} in partition {:#06x}", self.partition)
    }

    pub fn may_reach(&self, other: &Self) -> bool {
        (self.network, self.partition) == (other.network, other.partition)
    }

    /// How many leading bits two addresses share, leaving out those that usually number a subnet's hosts.
    fn kinship(&self, other: &Self) -> u32 {
        let shared = (u128::from_be_bytes(self.gid) ^ u128::from_be_bytes(other.gid)).leading_zeros();
        shared.min(if self.network == ROCE_V2_IPV4 { 120 } else { 64 })
    }
}

/// Where a rank takes datagrams on one of its ports. Its card lists one for each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Door {
    pub address: Address,
    pub number: u32,
}

/// One of this rank's ports, and one of the peer's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pairing {
    pub ours: u8,
    pub theirs: u8,
}

impl Pairing {
    /// The pairing that shares no port with this one, if both ranks have two.
    pub fn opposite(self) -> Self {
        Self { ours: self.ours ^ 1, theirs: self.theirs ^ 1 }
    }

    /// Those that may work, best first: on one subnet, then on the ports nearest to the two ranks.
    pub fn all(ours: &[Door], theirs: &[Door]) -> Vec<Self> {
        let mut all = Vec::new();
        for (ours, Door { address: here, .. }) in (0..).zip(ours) {
            let reached = (0..).zip(theirs).filter(|(_, door)| here.may_reach(&door.address));
            all.extend(reached.map(|(theirs, door)| (here.kinship(&door.address), Self { ours, theirs })));
        }
        all.sort_by_key(|&(kinship, pairing)| (Reverse(kinship), pairing.ours + pairing.theirs));
        all.into_iter().map(|(_, pairing)| pairing).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn doors(ips: [&str; 2]) -> [Door; 2] {
        ips.map(|ip| {
            let gid = ip.parse::<Ipv4Addr>().unwrap().to_ipv6_mapped().octets();
            Door { address: Address { gid, network: ROCE_V2_IPV4, ..Address::zeroed() }, number: 0 }
        })
    }

    #[test]
    fn a_shared_subnet_counts_for_more_than_nearness() {
        let best = |ours, theirs| Pairing::all(&doors(ours), &doors(theirs))[0];
        assert_eq!(best(["10.0.0.1", "10.0.0.9"], ["10.0.0.8", "10.0.0.2"]), Pairing { ours: 0, theirs: 0 });
        assert_eq!(best(["10.1.0.1", "10.2.0.1"], ["10.2.7.2", "10.1.7.2"]), Pairing { ours: 0, theirs: 1 });
    }

    #[test]
    fn other_networks_and_partitions_are_not_tried() {
        let (ours, mut theirs) = (doors(["10.0.0.1", "10.0.0.2"]), doors(["10.0.0.3", "10.0.0.4"]));
        theirs[0].address.network = INFINIBAND;
        assert!(Pairing::all(&ours, &theirs).iter().map(|pairing| pairing.theirs).eq([1, 1]));
        theirs[1].address.partition = 5;
        assert_eq!(Pairing::all(&ours, &theirs), []);
    }
}
