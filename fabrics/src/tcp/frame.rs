//! The frames that follow the handshake. Each starts with a little-endian word: a kind, then a value.

use crate::Label;

pub const WORD: usize = 8;
/// The header of streamed bytes, which is the longest.
pub const STREAM_HEADER: usize = 3 * WORD;
pub const LONGEST_PACKET: usize = 63 << 10;

/// The value is the packet's length. The packet follows, padded to a whole word.
const PACKET: u64 = 1;
/// The value is the flow. Its offset, its length and that many bytes follow.
const STREAM: u64 = 2;

pub enum Frame<'a> {
    Packet(&'a [u8]),
    Stream(Label, usize),
}

pub struct Garbled;

pub const fn packet_span(len: usize) -> usize {
    WORD + len.next_multiple_of(WORD)
}

pub fn packet_header(len: usize) -> u64 {
    (PACKET | (len as u64) << 32).to_le()
}

pub fn stream_header(label: Label, len: usize) -> [u64; 3] {
    [STREAM | u64::from(label.flow) << 32, label.offset, len as u64].map(u64::to_le)
}

/// The frame that starts `bytes` and how many of them it takes; `None` if they end too soon.
pub fn parse(bytes: &[u8]) -> Result<Option<(Frame<'_>, usize)>, Garbled> {
    let word = |index: usize| bytes.get(index * WORD..)?.first_chunk().copied().map(u64::from_le_bytes);
    let Some(first) = word(0) else { return Ok(None) };
    let value = (first >> 32) as u32;
    Ok(match (first & u64::from(u32::MAX), value as usize) {
        (PACKET, len @ ..=LONGEST_PACKET) => {
            bytes.get(WORD..packet_span(len)).map(|padded| (Frame::Packet(&padded[..len]), packet_span(len)))
        }
        (STREAM, _) => word(1)
            .zip(word(2))
            .map(|(offset, len)| (Frame::Stream(Label { flow: value, offset }, len as usize), STREAM_HEADER)),
        _ => return Err(Garbled),
    })
}
