//! What the front and an agent say to each other, over any stream of bytes.

use std::io::{self, ErrorKind, Read};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Error,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// From the agent: what a rank wrote. No bytes means that it closed the stream.
    Output { rank: u32, stream: Stream, bytes: &'a [u8] },
    /// From the agent: lines for standard error.
    Notice(&'a [u8]),
    /// The agent's last frame: every process is gone.
    Finished { status: u8, report: &'a [u8] },
    /// From the front: pass this signal to the ranks.
    Forward(i32),
    /// From the front: pass this signal on, and end the job.
    Interrupt(i32),
    /// From the front.
    TimeIsUp,
}

/// A frame's kind, a number, and the length of the bytes that follow.
type Header = [[u8; 4]; 3];

impl<'a> Frame<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (kind, number, bytes): (u32, u32, &[u8]) = match *self {
            Self::Output { rank, stream: Stream::Out, bytes } => (0, rank, bytes),
            Self::Output { rank, stream: Stream::Error, bytes } => (1, rank, bytes),
            Self::Notice(text) => (2, 0, text),
            Self::Finished { status, report } => (3, status.into(), report),
            Self::Forward(signal) => (4, signal as u32, &[]),
            Self::Interrupt(signal) => (5, signal as u32, &[]),
            Self::TimeIsUp => (6, 0, &[]),
        };
        let header: Header = [kind, number, bytes.len() as u32].map(u32::to_le_bytes);
        out.extend(header.as_flattened());
        out.extend(bytes);
    }

    /// Waits for a whole frame, whose bytes it keeps in `buffer`.
    pub fn read(mut from: impl Read, buffer: &'a mut Vec<u8>) -> io::Result<Self> {
        let mut header = Header::default();
        from.read_exact(header.as_flattened_mut())?;
        let [kind, number, length] = header.map(u32::from_le_bytes);
        buffer.resize(length as usize, 0);
        from.read_exact(buffer)?;
        Ok(match kind {
            0 => Self::Output { rank: number, stream: Stream::Out, bytes: buffer },
            1 => Self::Output { rank: number, stream: Stream::Error, bytes: buffer },
            2 => Self::Notice(buffer),
            3 => Self::Finished { status: number as u8, report: buffer },
            4 => Self::Forward(number as i32),
            5 => Self::Interrupt(number as i32),
            6 => Self::TimeIsUp,
            _ => return Err(ErrorKind::InvalidData.into()),
        })
    }
}
