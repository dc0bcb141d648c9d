//! One call's arguments.

use super::op::Reducer;
use super::shape::{Lengths, Operation, Root, Shape};
use crate::Buffer;

/// The arguments that a call gives rank by rank.
#[derive(Clone, Copy, Default)]
pub struct Lists<'a> {
    pub inputs: &'a [Buffer],
    pub outputs: &'a [Buffer],
    pub shares: &'a [usize],
}

impl Lists<'_> {
    #[inline]
    pub fn have(&self, lengths: &Lengths) -> bool {
        let same =
            |pieces: &[Buffer], lengths: &[usize]| pieces.iter().map(Buffer::len).eq(lengths.iter().copied());
        same(self.inputs, &lengths.inputs)
            && same(self.outputs, &lengths.outputs)
            && self.shares.iter().eq(&lengths.shares)
    }

    pub fn measure(&self, lengths: &mut Lengths) {
        for (pieces, lengths) in [(self.inputs, &mut lengths.inputs), (self.outputs, &mut lengths.outputs)] {
            lengths.clear();
            lengths.extend(pieces.iter().map(Buffer::len));
        }
        self.shares.clone_into(&mut lengths.shares);
    }
}

/// A copy of the lists, for a call that outlives its caller's.
pub struct OwnedLists(Vec<Buffer>, Vec<Buffer>, Vec<usize>);

impl OwnedLists {
    pub fn new(lists: Lists) -> Self {
        Self(lists.inputs.to_vec(), lists.outputs.to_vec(), lists.shares.to_vec())
    }

    pub fn borrow(&self) -> Lists<'_> {
        Lists { inputs: &self.0, outputs: &self.1, shares: &self.2 }
    }
}

#[derive(Clone)]
pub struct Call {
    pub shape: Shape,
    pub input: Buffer,
    pub output: Buffer,
    pub reducer: Option<Reducer>,
}

impl Call {
    #[inline]
    pub fn new(operation: Operation, input: Option<Buffer>, output: Option<Buffer>) -> Self {
        let (input, output) = (input.unwrap_or(Buffer::EMPTY), output.unwrap_or(Buffer::EMPTY));
        let shape = Shape {
            operation,
            in_place: false,
            commutative: true,
            root: Root::Rank(0),
            unit: 1,
            share_unit: 0,
            input: input.len(),
            output: output.len(),
        };
        Self { shape, input, output, reducer: None }
    }
}
