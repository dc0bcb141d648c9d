//! The types that a setting can have, and how each is typed in.

use std::ops::RangeInclusive;
use std::time::Duration;

pub trait Value: Sized {
    /// The type's name in tables.
    const KIND: &str;
    /// What to type, to finish "... is not".
    const WANTED: &str;

    fn parse(text: &str) -> Option<Self>;
}

/// A number of bytes, with an optional binary suffix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bytes(pub usize);

pub type Ports = RangeInclusive<u16>;

/// A version of the process manager interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pmi {
    One,
    Two,
    X,
    None,
}

impl<T: Value> Value for Option<T> {
    const KIND: &str = T::KIND;
    const WANTED: &str = T::WANTED;

    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() { Some(None) } else { T::parse(text).map(Some) }
    }
}

impl Value for String {
    const KIND: &str = "text";
    const WANTED: &str = "text in UTF-8";

    fn parse(text: &str) -> Option<Self> {
        (!text.contains(char::REPLACEMENT_CHARACTER)).then(|| text.into())
    }
}

impl Value for bool {
    const KIND: &str = "switch";
    const WANTED: &str = "on or off";

    fn parse(text: &str) -> Option<Self> {
        match &*text.to_ascii_lowercase() {
            "1" | "on" | "yes" | "true" | "enable" => Some(true),
            "0" | "off" | "no" | "false" | "disable" => Some(false),
            _ => None,
        }
    }
}

impl Value for u32 {
    const KIND: &str = "number";
    const WANTED: &str = "a whole number from 0 to 4294967295";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().or_else(|| <bool as Value>::parse(text).map(Self::from))
    }
}

impl Value for Bytes {
    const KIND: &str = "size";
    const WANTED: &str = "a size, such as 4096, 64K, 16M or 1G";

    fn parse(text: &str) -> Option<Self> {
        let (number, unit) = split_unit(text);
        let shift = match &*unit {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            _ => return None,
        };
        number.parse::<usize>().ok()?.checked_mul(1 << shift).map(Self)
    }
}

impl Value for Duration {
    const KIND: &str = "time";
    const WANTED: &str = "a time, such as 30, 0.5s, 200ms or 2min";

    fn parse(text: &str) -> Option<Self> {
        let (number, unit) = split_unit(text);
        let seconds = match &*unit {
            "us" => 1e-6,
            "ms" => 1e-3,
            "" | "s" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        // The limit keeps a deadline inside what an `Instant` can hold.
        Self::try_from_secs_f64(number.parse::<f64>().ok()? * seconds)
            .ok()
            .filter(|time| time.as_secs() < 1 << 32)
    }
}

impl Value for Ports {
    const KIND: &str = "ports";
    const WANTED: &str = "a range of ports from 1 to 65535, such as 50000-50100";

    fn parse(text: &str) -> Option<Self> {
        let (low, high) = text.split_once(['-', ':']).unwrap_or((text, text));
        let (low, high) = (low.trim().parse().ok()?, high.trim().parse().ok()?);
        (0 < low && low <= high).then_some(low..=high)
    }
}

impl Value for Pmi {
    const KIND: &str = "choice";
    const WANTED: &str = "pmi1, pmi2, pmix or none";

    fn parse(text: &str) -> Option<Self> {
        let names = [("pmi1", Self::One), ("pmi2", Self::Two), ("pmix", Self::X), ("none", Self::None)];
        names
            .into_iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&text.replace('-', "")))
            .map(|(_, pmi)| pmi)
    }
}

fn split_unit(text: &str) -> (&str, String) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim_end(), unit.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: Value + PartialEq + std::fmt::Debug>(value: T, good: &[&str], bad: &[&str]) {
        for text in good {
            assert_eq!(T::parse(text).as_ref(), Some(&value), "{text}");
        }
        for text in bad {
            assert_eq!(T::parse(text), None, "{text}");
        }
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        check(true, &["1", "ON", "Yes"], &["2", "of"]);
        check(1u32, &["1", "+1", "true"], &["-1", "1.5", "4294967296"]);
        check(Bytes(2 << 20), &["2097152", "2048k", "2 MiB"], &["M", "2X", "-2M", "99999999999G"]);
        check(Duration::from_secs(90), &["90", "1.5min", "90000 ms"], &["-1", "inf", "9999999h", "3 days"]);
        check::<Ports>(7..=9, &["7-9", "7:9", "7 - 9"], &["9-7", "0-9", "7-65536", "7-"]);
        check::<Option<u32>>(None, &[""], &["x"]);
    }
}
