//! A port's name: `weft/KEY/STACK/PORT/ADDRESS,ADDRESS`. It survives a shell and a text file.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::tcp::address::Entry;

/// What fits in MPICH's `MPI_MAX_PORT_NAME`. A host's last addresses are left out if need be.
pub const LONGEST_NAME: usize = 255;

pub type Key = [u8; 16];

pub struct Name {
    pub key: Key,
    /// Of one stack and one port, with the loopback address last.
    pub entries: Vec<Entry>,
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (loopback, others) = self.entries.split_last().ok_or(fmt::Error)?;
        let ip = |entry: &Entry| Ipv6Addr::from(entry.ip).to_canonical();
        let [key, stack] = [self.key, loopback.stack].map(u128::from_be_bytes);
        let mut text = format!("weft/{key:032x}/{stack:032x}/{}/{}", loopback.port, ip(loopback));
        for address in others.iter().map(|entry| format!(",{}", ip(entry))) {
            if text.len() + address.len() <= LONGEST_NAME {
                text += &address;
            }
        }
        text.fmt(out)
    }
}

impl FromStr for Name {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let ["weft", key, stack, port, addresses] = Vec::from_iter(text.trim().split('/'))[..] else {
            return Err(());
        };
        let bytes = |digits| u128::from_str_radix(digits, 16).map(u128::to_be_bytes).map_err(drop);
        let (stack, port) = (bytes(stack)?, port.parse().map_err(drop)?);
        let entry = |address: &str| match address.parse().map_err(drop)? {
            IpAddr::V4(ip) => Ok(Entry { stack, ip: ip.to_ipv6_mapped().octets(), port }),
            IpAddr::V6(ip) => Ok(Entry { stack, ip: ip.octets(), port }),
        };
        Ok(Self { key: bytes(key)?, entries: addresses.split(',').map(entry).collect::<Result<_, ()>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_of_many_addresses_has_a_name_that_fits_and_survives_a_text_file() {
        let entry = |last| Entry { stack: [3; 16], ip: [last; 16], port: 65535 };
        let text = Name { key: [7; 16], entries: (100..150).map(entry).collect() }.to_string();
        assert!(text.len() <= LONGEST_NAME);
        let read: Name = format!(" {text}\r\n").parse().unwrap();
        assert_eq!((read.key, read.entries[0].ip, read.entries[1].ip), ([7; 16], [149; 16], [100; 16]));
        assert!(text[..70].parse::<Name>().is_err());
    }
}
