//! Reads one peer's frames and hands them over. All peers share one buffer.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use super::frame::{self, Frame, Garbled};
use crate::{Label, Rank, Sink};

/// The most bytes read into the shared buffer at once.
const GULP: usize = 128 << 10;
/// What is read there while long streams are coming, whose bytes would have to be copied again.
const SIP: usize = 512;
/// A stream this long is worth a system call of its own.
const LONG_STREAM: usize = 24 << 10;
/// The most reads in one turn, so that one peer cannot hold up the rest.
const READS: usize = 8;

pub const SHARED_BUFFER: usize = frame::packet_span(frame::LONGEST_PACKET) + GULP;

pub enum Ending {
    Closed,
    Garbled,
    Failed(Errno),
}

#[derive(Default)]
pub struct Inbox {
    /// The start of a frame whose end has not come.
    partial: Vec<u8>,
    /// Where the next streamed bytes belong, and how many are yet to come.
    stream: Option<(Label, usize)>,
    sipping: bool,
}

impl Inbox {
    /// Says whether anything came.
    pub fn read(
        &mut self,
        socket: BorrowedFd,
        peer: Rank,
        buffer: &mut [u8],
        sink: &mut dyn Sink,
    ) -> Result<bool, Ending> {
        for reads in 0..READS {
            let landing = self.stream.and_then(|(label, left)| {
                let offer = sink.landing(peer, label).filter(|offer| !offer.is_empty())?;
                Some((label, left, NonNull::slice_from_raw_parts(offer.cast(), offer.len().min(left))))
            });
            let appetite = match landing {
                // The sink has more places for this stream.
                Some((_, left, memory)) if memory.len() < left && memory.len() >= LONG_STREAM => 0,
                Some((_, left, memory)) if memory.len() == left && self.sipping => SIP,
                None if self.stream.is_none() && self.sipping => SIP,
                _ => GULP,
            };
            let kept = self.partial.len();
            let spare = &mut buffer[kept..kept + appetite];
            let received = match landing {
                Some((.., memory)) => receive_across(socket, memory, spare),
                None => net::recv(socket, spare, RecvFlags::empty()).map(|(len, _)| len),
            };
            let mut len = match received {
                Ok(0) => return Err(Ending::Closed),
                Ok(len) => len,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(reads > 0),
                Err(error) => return Err(Ending::Failed(error)),
            };
            let mut go_on = true;
            if let Some((label, left, memory)) = landing {
                let landed = len.min(memory.len());
                sink.landed(peer, label, landed);
                self.streamed(label, left, landed);
                len -= landed;
                // The end of a stream may be what the program waits for, before it says where the next belongs.
                go_on = landed == memory.len() && landed < left;
            }
            buffer[..kept].copy_from_slice(&self.partial);
            self.sipping &= len < SIP;
            go_on &= self.deliver(&buffer[..kept + len], peer, sink).map_err(|Garbled| Ending::Garbled)?;
            if !go_on || len < appetite {
                break;
            }
        }
        Ok(true)
    }

    /// Says whether the sink wants more.
    fn deliver(&mut self, mut bytes: &[u8], peer: Rank, sink: &mut dyn Sink) -> Result<bool, Garbled> {
        let mut wanted = true;
        while !bytes.is_empty() {
            if let Some((label, left)) = self.stream {
                let (piece, rest) = bytes.split_at(left.min(bytes.len()));
                sink.piece(peer, label, piece);
                self.streamed(label, left, piece.len());
                bytes = rest;
                continue;
            }
            let Some((frame, span)) = frame::parse(bytes)? else { break };
            match frame {
                Frame::Packet(packet) => wanted &= sink.packet(peer, packet),
                Frame::Stream(label, len) => {
                    self.streamed(label, len, 0);
                    self.sipping = len >= LONG_STREAM;
                }
            }
            bytes = &bytes[span..];
        }
        self.partial = bytes.into();
        Ok(wanted)
    }

    fn streamed(&mut self, label: Label, left: usize, len: usize) {
        let next = Label { offset: label.offset.wrapping_add(len as u64), ..label };
        self.stream = (len < left).then_some((next, left - len));
    }
}

/// Fills `first`, which may be uninitialised, and then `second`.
fn receive_across(socket: BorrowedFd, first: NonNull<[u8]>, second: &mut [u8]) -> Result<usize, Errno> {
    let mut pieces = [first, NonNull::from(second)]
        .map(|piece| libc::iovec { iov_base: piece.as_ptr().cast(), iov_len: piece.len() });
    // SAFETY: all zeros is an empty message header.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (pieces.as_mut_ptr(), 2);
    // SAFETY: a landing is writable until the next call on its sink, and `second` is borrowed.
    let len = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, 0) };
    len.try_into().map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::garble;

    #[derive(Default)]
    struct Count(usize);

    impl Sink for Count {
        fn packet(&mut self, _peer: Rank, bytes: &[u8]) -> bool {
            self.0 += bytes.len();
            true
        }

        fn piece(&mut self, _peer: Rank, _label: Label, bytes: &[u8]) {
            self.0 += bytes.len();
        }

        fn landing(&mut self, _peer: Rank, _label: Label) -> Option<NonNull<[u8]>> {
            None
        }

        fn landed(&mut self, _peer: Rank, _label: Label, len: usize) {
            self.0 += len;
        }

        fn completed(&mut self, _token: crate::Token) {}
    }

    #[test]
    fn damaged_frames_are_refused_or_stay_within_what_came() {
        let stream = frame::stream_header(Label { flow: 1, offset: 8 }, 16);
        let words =
            [&[frame::packet_header(13), 1, 2][..], &stream, &[3, 4, frame::packet_header(0)]].concat();
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let (mut bytes, mut inbox, mut count) =
                (bytemuck::cast_slice(&words).to_vec(), Inbox::default(), Count::default());
            garble(&mut random, &mut bytes, usize::MAX);
            let mut feed =
                |piece: &[u8]| inbox.deliver(&[&inbox.partial, piece].concat(), 0, &mut count).is_ok();
            match bytes.chunks(random.usize(1..80)).all(&mut feed) {
                true => assert!(count.0 + inbox.partial.len() <= bytes.len()),
                false => refused += 1,
            }
        }
        assert!(refused > 1000);
    }
}
