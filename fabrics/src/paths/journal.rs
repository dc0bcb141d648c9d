//! What has been sent to one peer and not yet acknowledged.
//!
//! Both ends count the same *positions*: a packet takes [`span`] of them, and a streamed byte takes one.
//! Packets are copied here. Streams stay in the user's memory, unless they are copied to free it.

use std::collections::VecDeque;
use std::ptr::NonNull;

use crate::Label;

const WORD: usize = 8;

/// A packet's length word and its padded bytes.
#[inline(always)]
pub const fn span(len: usize) -> usize {
    (WORD + len + WORD - 1) & !(WORD - 1)
}

enum Bytes {
    /// The user's memory, until `post` is released.
    Lent { start: NonNull<u8>, post: usize },
    /// So many bytes had been copied before these.
    Copied(u64),
}

struct Stream {
    position: u64,
    /// How many bytes had been streamed before this stream's first that is left.
    streamed: u64,
    len: usize,
    label: Label,
    bytes: Bytes,
}

pub enum Record<'a> {
    Packet(&'a [u8]),
    Piece(Label, &'a [u8]),
}

#[derive(Default)]
pub struct Journal {
    /// Bytes `head..tail` hold the packets.
    words: Vec<u64>,
    head: usize,
    tail: usize,
    /// How many bytes of packets came before `words`.
    slid: u64,
    streams: VecDeque<Stream>,
    streamed: u64,
    copies: VecDeque<u8>,
    copied: u64,
    start: u64,
}

// SAFETY: the pointers are to memory that its owner leaves alone until completion, on any thread.
unsafe impl Send for Journal {}

impl Journal {
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.slid + self.tail as u64 + self.streamed
    }

    pub fn len(&self) -> usize {
        (self.end() - self.start) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn memory(&self) -> usize {
        self.words.capacity() * WORD + self.copies.capacity() + self.streams.capacity() * size_of::<Stream>()
    }

    /// Where the next packet goes, if there is room as things stand for it and a spare word.
    #[inline(always)]
    pub fn slot(&mut self, len: usize) -> Option<NonNull<u8>> {
        if self.tail + span(len) >= self.words.len() * WORD {
            return None;
        }
        // SAFETY: the place is inside the words.
        Some(unsafe { NonNull::new_unchecked(self.words.as_mut_ptr().byte_add(self.tail + WORD).cast()) })
    }

    /// Keeps the packet in the slot.
    ///
    /// # Safety
    /// `slot` is what [`Journal::slot`] has just given for `len`.
    #[inline(always)]
    pub unsafe fn keep(&mut self, slot: NonNull<u8>, len: usize) {
        // SAFETY: the record's first word lies just before its slot.
        unsafe { slot.sub(WORD).cast().write(len as u64) };
        self.tail += span(len);
    }

    /// Reuses acknowledged room, if that frees as much as it moves, which keeps the cost per byte constant.
    pub fn slide(&mut self) {
        if self.head >= self.tail - self.head {
            self.words.copy_within(self.head / WORD..self.tail / WORD, 0);
            self.slid += self.head as u64;
            (self.head, self.tail) = (0, self.tail - self.head);
        }
    }

    /// Makes room for a packet, and for as much again as there is if `amply`.
    pub fn grow(&mut self, len: usize, amply: bool) {
        let words = (self.tail * (1 + usize::from(amply)) + span(len)) / WORD + 1;
        self.words.reserve_exact(words - self.words.len());
        self.words.resize(words, 0);
    }

    /// Gives back the memory of an empty journal.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            self.slide();
            (self.words, self.streams, self.copies) = Default::default();
        }
    }

    /// # Safety
    /// `data` is not empty, and stays readable until `post` is released.
    pub unsafe fn lend(&mut self, label: Label, data: NonNull<[u8]>, post: usize) {
        let (position, bytes) = (self.end(), Bytes::Lent { start: data.cast(), post });
        self.streams.push_back(Stream { position, streamed: self.streamed, len: data.len(), label, bytes });
        self.streamed += data.len() as u64;
    }

    /// Whether any of the user's memory is held. Lent streams always follow the copied ones.
    pub fn has_loans(&self) -> bool {
        self.streams.back().is_some_and(|stream| matches!(stream.bytes, Bytes::Lent { .. }))
    }

    /// Copies what is lent, and releases its posts.
    pub fn copy_loans(&mut self, mut release: impl FnMut(usize)) {
        let first = self.streams.partition_point(|stream| matches!(stream.bytes, Bytes::Copied(_)));
        for stream in self.streams.range_mut(first..) {
            if let Bytes::Lent { start, post } =
                std::mem::replace(&mut stream.bytes, Bytes::Copied(self.copied))
            {
                // SAFETY: the memory is lent until its post is released.
                self.copies.extend(unsafe { NonNull::slice_from_raw_parts(start, stream.len).as_ref() });
                self.copied += stream.len as u64;
                release(post);
            }
        }
    }

    /// Forgets what comes before `position`, and releases the posts of streams that end there.
    pub fn trim(&mut self, position: u64, mut release: impl FnMut(usize)) {
        while let Some(stream) = self.streams.front_mut().filter(|stream| stream.position < position) {
            let len = stream.len.min((position - stream.position) as usize);
            stream.len -= len;
            for count in [&mut stream.position, &mut stream.streamed, &mut stream.label.offset] {
                *count += len as u64;
            }
            match &mut stream.bytes {
                Bytes::Lent { post, .. } if stream.len == 0 => release(*post),
                // SAFETY: some of the stream is left.
                Bytes::Lent { start, .. } => *start = unsafe { start.add(len) },
                Bytes::Copied(before) => {
                    *before += len as u64;
                    self.copies.drain(..len);
                }
            }
            if stream.len == 0 {
                self.streams.pop_front();
            }
        }
        self.start = position;
        self.head = self.packet_offset(position, self.streams.front());
        // Starting again at the front keeps to memory that is in the cache.
        if self.is_empty() {
            self.slide();
            self.copies.clear();
        }
    }

    /// Whether the peer can have taken just what comes before `position`, and no part of a packet.
    pub fn can_end_at(&self, position: u64) -> bool {
        let mut at = self.start;
        while at < position.min(self.end()) {
            at += match self.record(at) {
                Record::Packet(packet) => span(packet.len()) as u64,
                Record::Piece(_, bytes) => (bytes.len() as u64).min(position - at),
            };
        }
        position <= self.start || at == position
    }

    /// What begins at `position`, which is before the end.
    pub fn record(&self, position: u64) -> Record<'_> {
        let ended = self.streams.partition_point(|stream| stream.position + stream.len as u64 <= position);
        let next = self.streams.get(ended);
        let Some(stream) = next.filter(|stream| stream.position <= position) else {
            let record = &self.words[self.packet_offset(position, next) / WORD..];
            return Record::Packet(&bytemuck::cast_slice(&record[1..])[..record[0] as usize]);
        };
        let past = (position - stream.position) as usize;
        let bytes = match stream.bytes {
            // SAFETY: the memory is lent while the stream is here.
            Bytes::Lent { start, .. } => unsafe {
                &NonNull::slice_from_raw_parts(start, stream.len).as_ref()[past..]
            },
            Bytes::Copied(before) => {
                let at = self.copies.len() - (self.copied - before) as usize + past;
                let (front, back) = self.copies.as_slices();
                let run = if at < front.len() { &front[at..] } else { &back[at - front.len()..] };
                &run[..run.len().min(stream.len - past)]
            }
        };
        Record::Piece(Label { offset: stream.label.offset + past as u64, ..stream.label }, bytes)
    }

    /// Where in `words` the packets from `position` on begin, given the first stream that is not before it.
    fn packet_offset(&self, position: u64, next: Option<&Stream>) -> usize {
        (position - next.map_or(self.streamed, |stream| stream.streamed) - self.slid) as usize
    }
}
