//! Where a rank listens, and which of a peer's addresses are worth trying.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{fs, io};

use bytemuck::{Pod, Zeroable};

/// One line of a card.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// Equal for ranks that share a loopback interface.
    pub stack: [u8; 16],
    /// IPv4 addresses are mapped into IPv6.
    pub ip: [u8; 16],
    pub port: u16,
}

/// One way to call a peer.
#[derive(Clone, Copy)]
pub struct Route {
    pub address: SocketAddr,
    /// Full-sized packets have been lost this way, so only small ones are sent.
    pub narrow: bool,
}

/// Puts last the route on which a connection to `ip` has stalled. Behind address translation none may
/// match, and then all are suspect.
pub fn demote(routes: &mut [Route], ip: IpAddr, narrow: bool) {
    let is_known = routes.iter().any(|route| route.address.ip() == ip);
    let is_suspect = |route: &Route| !is_known || route.address.ip() == ip;
    routes.iter_mut().filter(|route| is_suspect(route)).for_each(|route| route.narrow |= narrow);
    routes.sort_by_key(is_suspect);
}

/// This rank's network stack.
pub struct Home {
    stack: [u8; 16],
    /// Each address that another host might reach, with the length of its subnet's prefix.
    subnets: Vec<(Ipv6Addr, u32)>,
}

impl Home {
    pub fn find() -> io::Result<Self> {
        let mut subnets: Vec<_> = if_addrs::get_if_addrs()?
            .into_iter()
            .filter(|interface| interface.is_oper_up() && !interface.is_loopback())
            .filter_map(|interface| match interface.addr {
                if_addrs::IfAddr::V4(v4) => Some((v4.ip.to_ipv6_mapped(), 96 + u32::from(v4.prefixlen))),
                // A link-local address means nothing without the sender's interface.
                if_addrs::IfAddr::V6(v6) => {
                    (!v6.ip.is_unicast_link_local()).then_some((v6.ip, v6.prefixlen.into()))
                }
            })
            .collect();
        subnets.sort_unstable();
        // Machines restored from one snapshot share the first two, but not their addresses.
        let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
        let namespace = fs::read_link("/proc/thread-self/ns/net").ok();
        let mut stack = [0; 16];
        let identity = format!("{boot:?} {namespace:?} {subnets:?}");
        blake3::Hasher::new().update(identity.as_bytes()).finalize_xof().fill(&mut stack);
        Ok(Self { stack, subnets })
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.subnets.iter().map(|(ip, _)| ip.to_canonical())
    }

    pub fn entries(&self, port: u16) -> Vec<Entry> {
        let ips = self.subnets.iter().map(|&(ip, _)| ip).chain([Ipv4Addr::LOCALHOST.to_ipv6_mapped()]);
        ips.map(|ip| Entry { stack: self.stack, ip: ip.octets(), port }).collect()
    }

    /// The addresses to try for the peer that published `entries`, likeliest first.
    pub fn candidates(&self, entries: &[Entry]) -> Vec<SocketAddr> {
        let mut candidates: Vec<_> = entries
            .iter()
            .map(|entry| (Ipv6Addr::from(entry.ip), entry))
            .filter(|(ip, entry)| ip.to_canonical().is_loopback() == (entry.stack == self.stack))
            // An address that both hosts have, such as a container bridge's, leads back to this one.
            .filter(|(ip, _)| self.subnets.iter().all(|(own, _)| own != ip))
            .collect();
        candidates.sort_by_key(|(ip, _)| (!self.is_near(*ip), ip.to_ipv4_mapped().is_none()));
        candidates.iter().map(|(ip, entry)| (IpAddr::from(*ip).to_canonical(), entry.port).into()).collect()
    }

    fn is_near(&self, ip: Ipv6Addr) -> bool {
        self.subnets.iter().any(|(own, prefix)| (own.to_bits() ^ ip.to_bits()).leading_zeros() >= *prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn home(stack: u8, ips: &[[u8; 4]]) -> Home {
        let subnets = ips.iter().map(|&ip| (Ipv4Addr::from(ip).to_ipv6_mapped(), 96 + 24)).collect();
        Home { stack: [stack; 16], subnets }
    }

    fn tried(from: &Home, to: &Home) -> Vec<String> {
        from.candidates(&to.entries(9)).iter().map(SocketAddr::to_string).collect()
    }

    #[test]
    fn a_peer_on_the_same_stack_is_reached_on_loopback_only() {
        let here = home(1, &[[10, 0, 0, 1]]);
        assert_eq!(tried(&here, &here), ["127.0.0.1:9"]);
    }

    #[test]
    fn a_shared_subnet_comes_first_and_a_shared_address_never() {
        let here = home(1, &[[10, 1, 0, 1], [172, 17, 0, 1]]);
        let there = home(2, &[[10, 0, 0, 2], [10, 1, 0, 2], [172, 17, 0, 1]]);
        assert_eq!(tried(&here, &there), ["10.1.0.2:9", "10.0.0.2:9"]);
    }
}
