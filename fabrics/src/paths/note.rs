//! What the two ends of a path say to each other. A note is a packet too short to be the engine's.

use crate::PACKET_HEADER;

const LEN: usize = 13;
const _: () = assert!(LEN < PACKET_HEADER);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Note {
    /// The sender has chosen this connection, and its traffic goes on from `position`. Its regions are good
    /// if they carry `stamp`.
    Start { position: u64, stamp: u8 },
    /// Everything before this position has been delivered.
    Ack(u64),
    /// Asks for an [`Note::Ack`].
    Ask,
    /// The next packet is streamed bytes.
    Piece { offset: u64, flow: u32 },
    /// The next packet is part of one of this length.
    Part(u64),
    /// Proposes to close the connection, and acknowledges.
    Park(u64),
    /// Agrees to close it, and acknowledges.
    Parked(u64),
    /// Declines to close it.
    Stay,
    /// The sender is leaving the job, and needs nothing but an [`Note::Ack`].
    Bye,
}

impl Note {
    pub fn encode(self) -> Vec<u8> {
        let (kind, long, short) = match self {
            Self::Start { position, stamp } => (1, position, stamp.into()),
            Self::Ack(position) => (2, position, 0),
            Self::Ask => (3, 0, 0),
            Self::Piece { offset, flow } => (4, offset, flow),
            Self::Part(len) => (5, len, 0),
            Self::Park(position) => (6, position, 0),
            Self::Parked(position) => (7, position, 0),
            Self::Stay => (8, 0, 0),
            Self::Bye => (9, 0, 0),
        };
        [&u64::to_le_bytes(long)[..], &u32::to_le_bytes(short), &[kind]].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (long, rest) = bytes.split_first_chunk()?;
        let (short, kind) = rest.split_first_chunk()?;
        let (long, short) = (u64::from_le_bytes(*long), u32::from_le_bytes(*short));
        Some(match kind {
            [1] => Self::Start { position: long, stamp: short.try_into().ok()? },
            [2] => Self::Ack(long),
            [3] => Self::Ask,
            [4] => Self::Piece { offset: long, flow: short },
            [5] => Self::Part(long),
            [6] => Self::Park(long),
            [7] => Self::Parked(long),
            [8] => Self::Stay,
            [9] => Self::Bye,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_has_the_documented_layout() {
        let bytes = Note::Piece { offset: 0x0201, flow: 0x0403 }.encode();
        assert_eq!(bytes, [1, 2, 0, 0, 0, 0, 0, 0, 3, 4, 0, 0, 4]);
        assert_eq!(Note::decode(&bytes[..LEN - 1]), None);
        assert_eq!(Note::decode(&[0; LEN]), None);
    }
}
