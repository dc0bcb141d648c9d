//! The normal form: where a type's bytes are, in the order in which they are packed.
//!
//! Offsets count from a form's first packed byte, so equal layouts are equal wherever they lie.
//! Forms share their parts, which keeps them as small as the description that they came from.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) enum Form {
    Run(usize),
    Nested(Arc<Node>),
}

#[derive(Debug)]
pub(crate) struct Node {
    pub size: usize,
    pub runs: usize,
    pub shortest_run: usize,
    pub shape: Shape,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Shape {
    Strided {
        count: usize,
        stride: isize,
        item: Form,
    },
    Listed {
        offsets: Arc<[i32]>,
        item: Form,
    },
    /// Unlike items, each at its place.
    Mixed {
        places: Arc<[Place]>,
        items: Box<[Form]>,
    },
}

/// Where something starts, in memory and in the packed stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    pub offset: isize,
    pub start: usize,
}

impl Place {
    /// The index of the place that holds byte `position` of the packed stream.
    #[inline]
    pub fn find(places: &[Place], position: usize) -> usize {
        if position == 0 { 0 } else { places.partition_point(|place| place.start <= position) - 1 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Piece {
    pub offset: isize,
    pub form: Form,
}

impl Piece {
    pub const EMPTY: Piece = Piece { offset: 0, form: Form::Run(0) };
}

/// Forms of up to this many runs are cheap to spell out or to compare.
pub(crate) const FEW_RUNS: usize = 64;

impl PartialEq for Form {
    /// Large lists are equal only to themselves: comparing them could take as long as packing them.
    fn eq(&self, other: &Form) -> bool {
        match (self, other) {
            (Form::Run(left), Form::Run(right)) => left == right,
            (Form::Nested(left), Form::Nested(right)) => {
                let is_cheap = left.runs <= FEW_RUNS || matches!(left.shape, Shape::Strided { .. });
                Arc::ptr_eq(left, right) || is_cheap && left.shape == right.shape
            }
            _ => false,
        }
    }
}

impl From<Shape> for Form {
    fn from(shape: Shape) -> Form {
        let (copies, items) = match &shape {
            Shape::Strided { count, item, .. } => (*count, std::slice::from_ref(item)),
            Shape::Listed { offsets, item } => (offsets.len(), std::slice::from_ref(item)),
            Shape::Mixed { items, .. } => (1, &items[..]),
        };
        Form::Nested(Arc::new(Node {
            size: copies * items.iter().map(Form::size).sum::<usize>(),
            runs: copies * items.iter().map(Form::runs).sum::<usize>(),
            shortest_run: items.iter().map(Form::shortest_run).min().unwrap_or(0),
            shape,
        }))
    }
}

impl Form {
    pub fn size(&self) -> usize {
        match self {
            Form::Run(length) => *length,
            Form::Nested(node) => node.size,
        }
    }

    pub fn runs(&self) -> usize {
        match self {
            Form::Run(_) => 1,
            Form::Nested(node) => node.runs,
        }
    }

    pub fn shortest_run(&self) -> usize {
        match self {
            Form::Run(length) => *length,
            Form::Nested(node) => node.shortest_run,
        }
    }

    pub fn shape(&self) -> Option<&Shape> {
        match self {
            Form::Run(_) => None,
            Form::Nested(node) => Some(&node.shape),
        }
    }

    pub fn is_run(&self) -> bool {
        matches!(self, Form::Run(_))
    }

    /// Whether copies that are `stride` apart make one run.
    pub fn fills(&self, stride: isize) -> bool {
        matches!(self, Form::Run(length) if *length as isize == stride)
    }

    /// If copies that are `stride` apart just continue this form's own stride: its count, stride and item.
    pub fn continued_by(&self, stride: isize) -> Option<(usize, isize, &Form)> {
        match self.shape()? {
            Shape::Strided { count, stride: inner, item }
                if inner.checked_mul(*count as isize) == Some(stride) =>
            {
                Some((*count, *inner, item))
            }
            _ => None,
        }
    }

    /// Calls `visit` with the offset and length of each run, for a form that starts at `origin`.
    pub fn for_each_run(&self, origin: isize, visit: &mut impl FnMut(isize, usize)) {
        match self.shape() {
            None => visit(origin, self.size()),
            Some(Shape::Strided { count, stride, item }) => {
                (0..*count as isize).for_each(|index| item.for_each_run(origin + index * stride, visit));
            }
            Some(Shape::Listed { offsets, item }) => {
                offsets.iter().for_each(|&offset| item.for_each_run(origin + offset as isize, visit));
            }
            Some(Shape::Mixed { places, items }) => {
                for (place, item) in places.iter().zip(items) {
                    item.for_each_run(origin + place.offset, visit);
                }
            }
        }
    }

    /// The offset of packed byte `position`, and the length of the run from there.
    pub fn run_at(&self, mut position: usize) -> (isize, usize) {
        let (mut form, mut origin) = (self, 0);
        while let Some(shape) = form.shape() {
            let (offset, item, rest) = match shape {
                Shape::Strided { stride, item, .. } => {
                    ((position / item.size()) as isize * stride, item, position % item.size())
                }
                Shape::Listed { offsets, item } => {
                    (offsets[position / item.size()] as isize, item, position % item.size())
                }
                Shape::Mixed { places, items } => {
                    let index = Place::find(places, position);
                    (places[index].offset, &items[index], position - places[index].start)
                }
            };
            (origin, form, position) = (origin + offset, item, rest);
        }
        (origin + position as isize, form.size() - position)
    }
}
