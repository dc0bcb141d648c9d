//! Fits values of any length and content into a store of short, plain texts.

use crate::{Error, wire};

/// A value is stored in hexadecimal parts, each led by one of these marks.
const MORE: char = 'm';
const LAST: char = 'z';

#[derive(Clone, Copy)]
pub struct Limits {
    key: usize,
    part_bytes: usize,
}

impl Limits {
    /// Both count a closing NUL. There are none if a part could hold no byte.
    pub fn new(key: usize, value: usize) -> Option<Self> {
        let digits = value.min(wire::MAX_LINE / 2).checked_sub(2)?;
        (digits >= 2).then_some(Self { key, part_bytes: digits / 2 })
    }

    pub fn put(
        self,
        key: &str,
        mut rest: &[u8],
        mut put: impl FnMut(&str, &str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for index in 0.. {
            let part;
            (part, rest) = rest.split_at(rest.len().min(self.part_bytes));
            let mark = if rest.is_empty() { LAST } else { MORE };
            put(&self.part_key(key, index)?, &format!("{mark}{}", hex::encode(part)))?;
            if mark == LAST {
                break;
            }
        }
        Ok(())
    }

    pub fn get(
        self,
        key: &str,
        mut get: impl FnMut(&str) -> Result<String, Error>,
    ) -> Result<Vec<u8>, Error> {
        let mut value = Vec::new();
        for index in 0.. {
            let text = get(&self.part_key(key, index)?)?;
            let part = text.strip_prefix([MORE, LAST]).and_then(|digits| hex::decode(digits).ok());
            value.extend(
                part.ok_or_else(|| Error::Refused { request: format!("get {key}"), answer: text.clone() })?,
            );
            if text.starts_with(LAST) {
                break;
            }
        }
        Ok(value)
    }

    fn part_key(self, key: &str, part: usize) -> Result<String, Error> {
        let full = format!("{key}+{part}");
        let plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte));
        if plain && full.len() < self.key { Ok(full) } else { Err(Error::Key(key.into())) }
    }
}
