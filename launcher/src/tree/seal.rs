//! Keeps a TCP link secret and proves who is at its other end.
//!
//! Each end sends a random number first. Keys come from the job's secret and both numbers, so a recording
//! of one link is no use on another.

use std::io::{self, ErrorKind};

use chacha20poly1305::aead::{Aead, AeadInPlace, KeyInit};
use chacha20poly1305::{ChaCha20Poly1305, Nonce};

pub type Secret = [u8; 32];
pub type Challenge = [u8; 16];

pub fn random<const LENGTH: usize>() -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// Makes a job's secret from a password that its batch system carries to every host.
pub fn secret(password: &[u8], salt: &str) -> Secret {
    blake3::derive_key("weft launcher secret", &[password, salt.as_bytes()].concat())
}

struct Direction {
    cipher: ChaCha20Poly1305,
    messages: u64,
}

impl Direction {
    fn new(secret: &Secret, dials: bool, sender: &Challenge, receiver: &Challenge) -> Self {
        let key = blake3::keyed_hash(secret, &[&[dials.into()][..], sender, receiver].concat());
        Self { cipher: ChaCha20Poly1305::new(key.as_bytes().into()), messages: 0 }
    }

    fn next_nonce(&mut self) -> Nonce {
        self.messages += 1;
        let mut nonce = Nonce::default();
        nonce[..8].copy_from_slice(&self.messages.to_le_bytes());
        nonce
    }
}

pub struct Seal {
    outward: Direction,
    inward: Direction,
}

impl Seal {
    pub fn new(secret: &Secret, dials: bool, ours: &Challenge, theirs: &Challenge) -> Self {
        Self {
            outward: Direction::new(secret, dials, ours, theirs),
            inward: Direction::new(secret, !dials, theirs, ours),
        }
    }

    pub fn close(&mut self, message: &mut Vec<u8>) {
        let nonce = self.outward.next_nonce();
        self.outward.cipher.encrypt_in_place(&nonce, &[], message).expect("a vector has room for the tag");
    }

    pub fn open(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        let nonce = self.inward.next_nonce();
        let opened = self.inward.cipher.decrypt(&nonce, message);
        opened.map_err(|_| io::Error::new(ErrorKind::InvalidData, "a message was not from this job"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_other_end_of_the_same_link_opens_a_message_and_only_once() {
        let (key, a, b) = ([1; 32], [2; 16], [3; 16]);
        let mut message = b"the environment".to_vec();
        Seal::new(&key, true, &a, &b).close(&mut message);
        assert!(!message.starts_with(b"the"));
        let mut right = Seal::new(&key, false, &b, &a);
        assert_eq!(right.open(&message).unwrap(), b"the environment");
        let (other_job, other_link) =
            (Seal::new(&[9; 32], false, &b, &a), Seal::new(&key, false, &[9; 16], &a));
        for mut wrong in [right, other_job, other_link, Seal::new(&key, true, &b, &a)] {
            assert!(wrong.open(&message).is_err());
        }
    }
}
