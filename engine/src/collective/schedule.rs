//! One rank's part in a collective, as a list of steps over symbolic buffers.
//!
//! All offsets and lengths count packed bytes, so ranks whose datatypes differ agree on them.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Input,
    Output,
    Scratch,
    InputPiece(u32),
    OutputPiece(u32),
    /// The post that this rank claimed last.
    Draft,
    /// What a member of the node posts in a round. A step that uses it waits for it. Its readers may also
    /// reduce into it, taking turns.
    Post {
        member: u32,
        round: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub area: Area,
    pub offset: usize,
    pub len: usize,
}

impl Span {
    pub fn whole(area: Area, len: usize) -> Self {
        Self { area, offset: 0, len }
    }

    pub fn post(member: usize, round: u32, len: usize) -> Self {
        Self::whole(Area::Post { member: member as u32, round }, len)
    }

    /// As much of `range` as lies inside this span.
    pub fn part(self, range: Range<usize>) -> Self {
        let (start, end) = (range.start.min(self.len), range.end.min(self.len));
        Self { area: self.area, offset: self.offset + start, len: end - start }
    }

    pub fn first(self, len: usize) -> Self {
        self.part(0..len)
    }

    /// Consecutive parts of the given lengths.
    pub fn cut(self, lengths: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let mut end = 0;
        let next = |len| {
            end += len;
            self.part(end - len..end)
        };
        lengths.into_iter().map(next).collect()
    }

    /// `count` parts of whole units, as even as can be.
    pub fn split(self, count: usize, unit: usize) -> Vec<Self> {
        let units = self.len / unit;
        self.cut((0..count).map(|index| (units / count + usize::from(index < units % count)) * unit))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.area == other.area && self.offset < other.end() && other.offset < self.end()
    }

    pub fn precedes(self, other: Self) -> bool {
        self.area == other.area && self.end() == other.offset
    }

    fn end(self) -> usize {
        self.offset + self.len
    }
}

/// Evenly spaced members of a node, wrapping round at its size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Readers {
    first: u32,
    stride: u32,
    count: u32,
}

impl Readers {
    /// `first` and `stride` are at most the node's size.
    pub fn new(first: usize, stride: usize, count: usize) -> Self {
        Self { first: first as u32, stride: stride as u32, count: count as u32 }
    }

    pub fn one(member: usize) -> Self {
        Self::new(member, 1, 1)
    }

    #[inline]
    pub fn count(self) -> usize {
        self.count as usize
    }

    #[inline(always)]
    pub fn iter(self, size: usize) -> impl Iterator<Item = usize> {
        let mut next = self.first as usize;
        (0..self.count).map(move |_| {
            let member = if next >= size { next - size } else { next };
            next = member + self.stride as usize;
            member
        })
    }
}

/// The label of an empty post that stands for a block which comes as a message.
pub const BY_MESSAGE: u32 = u32::MAX;

/// Steps run in order. Only messages stay under way while later steps run, until the next `Wait`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Step {
    /// Peers are world ranks.
    Send {
        peer: u32,
        from: Span,
    },
    Receive {
        peer: u32,
        into: Span,
    },
    Wait,
    Copy {
        from: Span,
        to: Span,
    },
    /// `out = left op right`; `out` is one of the two or overlaps neither.
    Reduce {
        left: Span,
        right: Span,
        out: Span,
    },
    /// Takes room on this rank's board, once earlier readers are done with it.
    Claim {
        round: u32,
        len: usize,
        readers: Readers,
    },
    /// Shows the draft to its readers.
    Publish,
    /// Claims, copies and publishes.
    Post {
        round: u32,
        from: Span,
        readers: Readers,
        label: u32,
    },
    /// Shows the bytes of the last post, which is long and not a pair's, in another round.
    Repost {
        round: u32,
        readers: Readers,
        label: u32,
    },
    /// Copies a window of a block from a post. The first window's label is the block's length, which is kept
    /// at `length` in scratch memory for the others, or [`BY_MESSAGE`], which starts a receive.
    Take {
        member: u32,
        round: u32,
        into: Span,
        window: [u32; 2],
        length: u32,
    },
    /// Waits for a post without reading it.
    Await {
        post: Span,
    },
    /// Tells the writers that this rank reads no more from rounds below this one.
    Release {
        below: u32,
    },
    /// The caller's own block is longer than the room that it gave for it.
    Truncated {
        len: usize,
        room: usize,
    },
}

impl Step {
    /// The member and round of each post that this step reads.
    pub fn posts(self) -> impl Iterator<Item = (u32, u32)> {
        let spans = match self {
            Step::Copy { from: post, .. } | Step::Await { post } => [Some(post), None],
            Step::Take { member, round, .. } => [Some(Span::post(member as usize, round, 0)), None],
            Step::Reduce { left, right, .. } => [Some(left), Some(right)],
            _ => [None, None],
        };
        spans.into_iter().flatten().filter_map(|span| match span.area {
            Area::Post { member, round } => Some((member, round)),
            _ => None,
        })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Schedule {
    pub steps: Vec<Step>,
    pub scratch: usize,
    /// How many rounds of the node's boards it takes; the same for all members.
    pub rounds: u32,
    /// The members whose posts it reads.
    pub writers: Vec<u32>,
    /// The size that all members must have been given. Posts carry it, so that a mismatch is an error.
    pub agreed: usize,
}
