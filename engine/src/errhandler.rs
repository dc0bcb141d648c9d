//! Error handlers, and the integer codes that stand for errors where an `Error` cannot travel.

use std::collections::{BTreeMap, VecDeque};

/// What a failed call does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Handler<F> {
    /// Ends the job.
    #[default]
    Fatal,
    /// Ends the processes of the object that the call was on; that is the whole job too.
    Abort,
    Return,
    /// Calls the program, then returns.
    User(F),
}

/// Predefined codes and classes are at most this; those that a program adds are above it.
pub const LAST_PREDEFINED: i32 = 0x3fff_ffff;
/// How many of the latest errors keep their full text.
pub const REMEMBERED: usize = 256;
const CLASS_BITS: u32 = 7;

/// The meaning of error codes. A predefined class is a number below 128, and is its own code.
#[derive(Debug, Default)]
pub struct Codes {
    recent: VecDeque<(i32, String)>,
    serial: i32,
    added: BTreeMap<i32, Added>,
}

#[derive(Debug)]
struct Added {
    class: i32,
    text: Vec<u8>,
}

impl Codes {
    pub const fn new() -> Self {
        Codes { recent: VecDeque::new(), serial: 0, added: BTreeMap::new() }
    }

    /// A code of the predefined `class` that leads back to `text`.
    pub fn record(&mut self, class: i32, text: String) -> i32 {
        self.serial = self.serial % (LAST_PREDEFINED >> CLASS_BITS) + 1;
        let code = self.serial << CLASS_BITS | class;
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front((code, text));
        code
    }

    pub fn class(&self, code: i32) -> Option<i32> {
        match code {
            0..=LAST_PREDEFINED => Some(code % (1 << CLASS_BITS)),
            _ => self.added.get(&code).map(|added| added.class),
        }
    }

    /// The text of a recent error, or of a code that the program added.
    pub fn text(&self, code: i32) -> Option<&[u8]> {
        let recent = self.recent.iter().find(|(held, _)| *held == code).map(|(_, text)| text.as_bytes());
        recent.or_else(|| self.added.get(&code).map(|added| &*added.text))
    }

    /// Adds a code of `class`, or with `None` a new class.
    pub fn add(&mut self, class: Option<i32>) -> Option<i32> {
        let code = self.last_used().checked_add(1)?;
        self.added.insert(code, Added { class: class.unwrap_or(code), text: Vec::new() });
        Some(code)
    }

    /// The text of a code that the program added, to change.
    pub fn added_text(&mut self, code: i32) -> Option<&mut Vec<u8>> {
        self.added.get_mut(&code).map(|added| &mut added.text)
    }

    /// Removes an added code or class, unless it still has a text or codes of its own.
    pub fn remove(&mut self, code: i32) -> bool {
        let has_codes = self.added.iter().any(|(&other, added)| other != code && added.class == code);
        let bare = !has_codes && self.added.get(&code).is_some_and(|added| added.text.is_empty());
        bare && self.added.remove(&code).is_some()
    }

    pub fn last_used(&self) -> i32 {
        self.added.last_key_value().map_or(LAST_PREDEFINED, |(&code, _)| code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_code_loses_its_text_but_not_its_class() {
        let mut codes = Codes::new();
        let old = codes.record(6, "old".into());
        for _ in 1..REMEMBERED {
            codes.record(4, "newer".into());
        }
        assert_eq!(codes.text(old), Some(&b"old"[..]));
        codes.record(4, "newest".into());
        assert_eq!((codes.text(old), codes.class(old)), (None, Some(6)));
    }

    #[test]
    fn a_class_goes_only_after_its_codes() {
        let mut codes = Codes::new();
        let class = codes.add(None).unwrap();
        let code = codes.add(Some(class)).unwrap();
        assert_eq!((codes.class(code), codes.class(class)), (Some(class), Some(class)));
        assert!(!codes.remove(class) && codes.remove(code) && codes.remove(class));
        assert_eq!((codes.class(code), codes.last_used()), (None, LAST_PREDEFINED));
    }
}
