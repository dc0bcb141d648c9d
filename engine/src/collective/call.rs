//! One call's arguments.

use weft_datatype::Datatype;

use super::op::{Op, Reducer};
use super::shape::{Lengths, Operation, Root, Shape};
use crate::Loan;

/// The arguments that a call gives rank by rank.
#[derive(Clone, Copy, Default)]
pub struct Lists<'a> {
    pub inputs: &'a [Loan],
    pub outputs: &'a [Loan],
    pub shares: &'a [usize],
}

impl Lists<'_> {
    #[inline(always)]
    pub fn have(&self, lengths: &Lengths) -> bool {
        let same =
            |pieces: &[Loan], lengths: &[usize]| pieces.iter().map(Loan::len).eq(lengths.iter().copied());
        same(self.inputs, &lengths.inputs)
            && same(self.outputs, &lengths.outputs)
            && self.shares.iter().eq(&lengths.shares)
    }

    pub fn measure(&self, lengths: &mut Lengths) {
        for (pieces, lengths) in [(self.inputs, &mut lengths.inputs), (self.outputs, &mut lengths.outputs)] {
            lengths.clear();
            lengths.extend(pieces.iter().map(Loan::len));
        }
        self.shares.clone_into(&mut lengths.shares);
    }
}

/// Keeps alive the datatypes and the operation that a call refers to.
pub struct Held {
    _datatypes: Vec<Datatype>,
    _op: Option<Op>,
}

impl Held {
    #[inline]
    pub fn new(call: &Call, lists: &Lists, op: Option<&Op>) -> Self {
        let mut datatypes = Vec::from_iter(call.reducer.as_ref().and_then(Reducer::derived).cloned());
        for loans in [&[call.input, call.output], lists.inputs, lists.outputs] {
            datatypes.extend(loans.iter().filter_map(Loan::datatype).cloned());
        }
        Self { _datatypes: datatypes, _op: op.cloned() }
    }
}

/// What a call that outlives its caller needs.
pub struct Kept {
    inputs: Vec<Loan>,
    outputs: Vec<Loan>,
    shares: Vec<usize>,
    _held: Held,
}

impl Kept {
    pub fn new(call: &Call, lists: Lists, op: Option<&Op>) -> Self {
        let (inputs, outputs, shares) =
            (lists.inputs.to_vec(), lists.outputs.to_vec(), lists.shares.to_vec());
        Self { inputs, outputs, shares, _held: Held::new(call, &lists, op) }
    }

    pub fn lists(&self) -> Lists<'_> {
        Lists { inputs: &self.inputs, outputs: &self.outputs, shares: &self.shares }
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub shape: Shape,
    pub input: Loan,
    pub output: Loan,
    pub reducer: Option<Reducer>,
}

impl Call {
    #[inline(always)]
    pub fn new(operation: Operation, input: Option<Loan>, output: Option<Loan>) -> Self {
        let (input, output) = (input.unwrap_or(Loan::EMPTY), output.unwrap_or(Loan::EMPTY));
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
