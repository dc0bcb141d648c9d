//! What a site may set. The defaults need nothing.

use std::time::Duration;

use weft_settings::*;

#[derive(Debug, Clone)]
pub struct Tuning {
    /// The devices or ports that may be used, as `mlx5_0` or `mlx5_0:1`; all if empty.
    pub devices: Vec<String>,
    pub gid_index: Option<u8>,
    pub mtu: Option<usize>,
    /// Without its membership bit.
    pub partition: Option<u16>,
    pub service_level: u8,
    pub traffic_class: u8,
    pub timeout: Duration,
    /// `None` asks the device.
    pub rings: Option<bool>,
    /// Reads and writes are split at this length, if the port allows more.
    pub longest_transfer: u32,
}

/// The bit of a partition key that marks a full member. Two limited members cannot talk.
pub const FULL_MEMBER: u16 = 1 << 15;

impl Tuning {
    pub fn from_settings() -> Result<Self, String> {
        let at_most = |name: &str, value: u32, most: u8| {
            let fitting = u8::try_from(value).ok().filter(|&value| value <= most);
            fitting.ok_or(format!("{name} is {value}, but may be at most {most}"))
        };
        let mtu = VERBS_MTU.get().map(|Bytes(mtu)| mtu);
        if let Some(mtu) = mtu.filter(|mtu| !mtu.is_power_of_two() || !(256..=4096).contains(mtu)) {
            return Err(format!("WEFT_VERBS_MTU is {mtu}, but must be 256, 512, 1024, 2048 or 4096"));
        }
        let devices = VERBS_DEVICES.get().unwrap_or_default();
        let gid_index =
            VERBS_GID_INDEX.get().map(|index| at_most(VERBS_GID_INDEX.entry.name, index, u8::MAX));
        Ok(Self {
            devices: devices.split([',', ' ']).filter(|name| !name.is_empty()).map(String::from).collect(),
            gid_index: gid_index.transpose()?,
            mtu,
            partition: VERBS_PARTITION.get().as_deref().map(partition_key).transpose()?,
            service_level: at_most(VERBS_SERVICE_LEVEL.entry.name, VERBS_SERVICE_LEVEL.get(), 15)?,
            traffic_class: at_most(VERBS_TRAFFIC_CLASS.entry.name, VERBS_TRAFFIC_CLASS.get(), u8::MAX)?,
            timeout: VERBS_TIMEOUT.get(),
            rings: VERBS_RINGS.get(),
            longest_transfer: u32::MAX,
        })
    }

    pub(super) fn allows(&self, device: &str, port: Option<u8>) -> bool {
        let is_named = |name: &String| match name.split_once(':') {
            Some((name, number)) => name == device && port.is_none_or(|port| number.parse() == Ok(port)),
            None => name == device,
        };
        self.devices.is_empty() || self.devices.iter().any(is_named)
    }

    /// The device's code for the timeout, which stands for 4.096 µs times 2 to its power. Zero is for ever.
    pub(super) fn timeout_code(&self) -> u8 {
        (self.timeout.as_nanos().div_ceil(4096).next_power_of_two().ilog2() as u8).clamp(1, 31)
    }
}

fn partition_key(text: &str) -> Result<u16, String> {
    let hexadecimal = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let key = hexadecimal.map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    let key = key.ok().map(|key| key & !FULL_MEMBER).filter(|&key| key != 0);
    key.ok_or(format!("WEFT_VERBS_PARTITION is {text:?}, which is not a partition key such as 0x8001"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_mean_what_a_site_expects() {
        assert_eq!(["0x8001", "0X1", "32769"].map(partition_key), [Ok(1), Ok(1), Ok(1)]);
        assert!(["0x8000", "0x10001", "blue"].iter().all(|text| partition_key(text).is_err()));

        let devices = vec!["mlx5_1".into(), "mlx5_2:2".into()];
        let tuning = Tuning { devices, ..Tuning::from_settings().unwrap() };
        let ports = [("mlx5_1", 2), ("mlx5_2", 2), ("mlx5_2", 1), ("mlx5_10", 1)];
        assert_eq!(ports.map(|(name, port)| tuning.allows(name, Some(port))), [true, true, false, false]);

        let code =
            |millis| Tuning { timeout: Duration::from_millis(millis), ..tuning.clone() }.timeout_code();
        assert_eq!([0, 67, 1000, 1 << 40].map(code), [1, 14, 18, 31]);
    }
}
