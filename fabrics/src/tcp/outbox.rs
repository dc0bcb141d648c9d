//! What waits to be written to one peer: frames in our memory, between runs of the user's.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::net::{self, SendAncillaryBuffer, SendFlags};

use super::frame::{self, WORD};
use crate::{Label, Token};

/// The most bytes of frames held for one peer.
pub const CAPACITY: usize = 256 << 10;
/// The most streams queued for one peer.
const STREAMS: usize = 256;
/// The most pieces in one write.
const PIECES: usize = 128;

struct Stream {
    /// Where in the frames these bytes go.
    at: usize,
    rest: NonNull<[u8]>,
    token: Token,
}

#[derive(Default)]
pub struct Outbox {
    /// Grows to what the peer's traffic needs. Bytes `head..tail` are unwritten.
    words: Vec<u64>,
    head: usize,
    tail: usize,
    streams: VecDeque<Stream>,
    streamed: usize,
}

// SAFETY: the pointers are to memory that its owner leaves alone until completion, on any thread.
unsafe impl Send for Outbox {}

impl Outbox {
    pub fn len(&self) -> usize {
        self.tail - self.head + self.streamed
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<NonNull<u8>> {
        let (header, packet) = self.room(frame::packet_span(len))?.split_first_mut()?;
        *header = frame::packet_header(len);
        Some(NonNull::from(packet).cast())
    }

    #[inline]
    pub fn commit(&mut self, len: usize) {
        self.words[self.tail / WORD] = frame::packet_header(len);
        self.tail += frame::packet_span(len);
    }

    /// Says whether there was room.
    ///
    /// # Safety
    /// `data` is not empty, and stays readable until [`Outbox::write`] returns its token.
    pub unsafe fn stream(&mut self, label: Label, data: NonNull<[u8]>, token: Token) -> bool {
        let fits = self.streams.len() < STREAMS && self.push(&frame::stream_header(label, data.len()));
        if fits {
            self.streams.push_back(Stream { at: self.tail, rest: data, token });
            self.streamed += data.len();
        }
        fits
    }

    /// Adds a whole frame, and says whether there was room.
    fn push(&mut self, words: &[u64]) -> bool {
        let Some(room) = self.room(size_of_val(words)) else { return false };
        room.copy_from_slice(words);
        self.tail += size_of_val(words);
        true
    }

    /// Forgets everything, and returns the tokens of the streams that are not all written.
    pub fn discard(&mut self) -> impl Iterator<Item = Token> + use<> {
        std::mem::take(self).streams.into_iter().map(|stream| stream.token)
    }

    /// Gives back the memory of an empty outbox.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }

    /// Makes one write of at most `most` bytes. Says whether the socket took all that it was offered.
    pub fn write(
        &mut self,
        socket: BorrowedFd,
        most: usize,
        finished: &mut Vec<Token>,
    ) -> Result<bool, Errno> {
        let frames: &[u8] = bytemuck::cast_slice(&self.words);
        let mut offered = 0;
        let written = if self.streams.is_empty() {
            offered = self.len().min(most);
            net::send(socket, &frames[self.head..][..offered], SendFlags::NOSIGNAL)
        } else {
            let mut pieces = [IoSlice::new(&[]); PIECES];
            let mut count = 0;
            for piece in self.pieces().filter(|piece| !piece.is_empty()).take(PIECES) {
                pieces[count] = IoSlice::new(&piece[..piece.len().min(most - offered)]);
                offered += pieces[count].len();
                count += 1;
                if offered == most {
                    break;
                }
            }
            net::sendmsg(socket, &pieces[..count], &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)
        };
        let written = match written {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            other => other?,
        };
        self.advance(written, finished);
        Ok(written == offered)
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let frames: &[u8] = bytemuck::cast_slice(&self.words);
        let mut from = self.head;
        let streams = self.streams.iter().flat_map(move |stream| {
            // SAFETY: the caller of `stream` keeps the memory readable while it is queued.
            [&frames[std::mem::replace(&mut from, stream.at)..stream.at], unsafe { stream.rest.as_ref() }]
        });
        streams.chain([&frames[self.streams.back().map_or(self.head, |last| last.at)..self.tail]])
    }

    fn advance(&mut self, mut written: usize, finished: &mut Vec<Token>) {
        while let Some(stream) = self.streams.front_mut()
            && written > stream.at - self.head
        {
            written -= stream.at - self.head;
            self.head = stream.at;
            let taken = written.min(stream.rest.len());
            // SAFETY: `taken` is within the slice.
            let start = unsafe { stream.rest.cast::<u8>().add(taken) };
            stream.rest = NonNull::slice_from_raw_parts(start, stream.rest.len() - taken);
            written -= taken;
            self.streamed -= taken;
            if stream.rest.is_empty() {
                finished.push(stream.token);
                self.streams.pop_front();
            }
        }
        self.head += written;
        if self.is_empty() {
            (self.head, self.tail) = (0, 0);
        }
    }

    #[inline]
    fn room(&mut self, span: usize) -> Option<&mut [u64]> {
        if self.tail + span > self.words.len() * WORD {
            self.make_room(span)?;
        }
        Some(&mut self.words[self.tail / WORD..][..span / WORD])
    }

    #[cold]
    fn make_room(&mut self, span: usize) -> Option<()> {
        // Sliding only when it frees as much as it moves keeps the cost per byte constant.
        let spent = self.head / WORD * WORD;
        if spent >= self.tail - spent {
            self.words.copy_within(spent / WORD..self.tail / WORD, 0);
            self.streams.iter_mut().for_each(|stream| stream.at -= spent);
            (self.head, self.tail) = (self.head - spent, self.tail - spent);
        }
        let needed = self.tail + span;
        (needed <= CAPACITY)
            .then(|| self.words.resize(self.words.len().max(needed.next_power_of_two() / WORD), 0))
    }
}
