//! Hints: text values under text keys.

/// Keys keep the order in which they were first set, so each has a stable number.
///
/// Text is kept as bytes, because a value may be a file name in any encoding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info(Vec<(Vec<u8>, Vec<u8>)>);

impl Info {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.position(key.as_ref()).map(|at| &*self.0[at].1)
    }

    pub fn set(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref().to_vec());
        match self.position(key) {
            Some(at) => self.0[at].1 = value,
            None => self.0.push((key.to_vec(), value)),
        }
    }

    /// Whether the key was there.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> bool {
        self.position(key.as_ref()).map(|at| self.0.remove(at)).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    fn position(&self, key: &[u8]) -> Option<usize> {
        self.0.iter().position(|(held, _)| held == key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_keeps_its_place_when_set_again() {
        let mut info = Info::default();
        for (key, value) in [("b", "1"), ("a", "2"), ("c", "3"), ("b", "4")] {
            info.set(key, value);
        }
        assert!(info.delete("a") && !info.delete("a"));
        assert_eq!(info.iter().collect::<Vec<_>>(), [(&b"b"[..], &b"4"[..]), (b"c", b"3")]);
    }
}
