//! How a datatype was made: MPI's envelope and contents.

use crate::{Basic, DarrayAxis, Datatype, Distribution, Order, SubarrayAxis};

/// A constructor and its arguments. Those that start with `H`, `Struct` and `Resized` measure in bytes;
/// the others measure in extents of `old`.
#[derive(Clone, Debug)]
pub enum Recipe {
    Named(Basic),
    Dup { old: Datatype },
    Contiguous { count: usize, old: Datatype },
    Vector { count: usize, length: usize, stride: isize, old: Datatype },
    Hvector { count: usize, length: usize, stride: isize, old: Datatype },
    Indexed { lengths: Vec<usize>, displacements: Vec<isize>, old: Datatype },
    Hindexed { lengths: Vec<usize>, displacements: Vec<isize>, old: Datatype },
    IndexedBlock { length: usize, displacements: Vec<isize>, old: Datatype },
    HindexedBlock { length: usize, displacements: Vec<isize>, old: Datatype },
    Struct { lengths: Vec<usize>, displacements: Vec<isize>, types: Vec<Datatype> },
    Subarray { axes: Vec<SubarrayAxis>, order: Order, old: Datatype },
    Darray { processes: usize, rank: usize, axes: Vec<DarrayAxis>, order: Order, old: Datatype },
    Resized { lower_bound: isize, extent: isize, old: Datatype },
    F90Real { precision: Option<i32>, range: Option<i32> },
    F90Complex { precision: Option<i32>, range: Option<i32> },
    F90Integer { range: i32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    Resized,
    F90Real,
    F90Complex,
    F90Integer,
}

/// One number that `MPI_Type_get_contents` returns. For a type from a large-count constructor, `Count` and
/// `Address` go among the large counts. Otherwise `Address` goes among the addresses. The rest are integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Integer(i64),
    Count(i64),
    Address(isize),
    Order(Order),
    Distribution(Distribution),
    /// `MPI_DISTRIBUTE_DFLT_DARG`.
    DefaultBlock,
    /// `MPI_UNDEFINED`.
    Undefined,
}

impl Recipe {
    pub fn combiner(&self) -> Combiner {
        match self {
            Recipe::Named(_) => Combiner::Named,
            Recipe::Dup { .. } => Combiner::Dup,
            Recipe::Contiguous { .. } => Combiner::Contiguous,
            Recipe::Vector { .. } => Combiner::Vector,
            Recipe::Hvector { .. } => Combiner::Hvector,
            Recipe::Indexed { .. } => Combiner::Indexed,
            Recipe::Hindexed { .. } => Combiner::Hindexed,
            Recipe::IndexedBlock { .. } => Combiner::IndexedBlock,
            Recipe::HindexedBlock { .. } => Combiner::HindexedBlock,
            Recipe::Struct { .. } => Combiner::Struct,
            Recipe::Subarray { .. } => Combiner::Subarray,
            Recipe::Darray { .. } => Combiner::Darray,
            Recipe::Resized { .. } => Combiner::Resized,
            Recipe::F90Real { .. } => Combiner::F90Real,
            Recipe::F90Complex { .. } => Combiner::F90Complex,
            Recipe::F90Integer { .. } => Combiner::F90Integer,
        }
    }

    /// The datatypes among the constructor's arguments.
    pub fn types(&self) -> &[Datatype] {
        use Recipe::*;
        match self {
            Named(_) | F90Real { .. } | F90Complex { .. } | F90Integer { .. } => &[],
            Struct { types, .. } => types,
            Dup { old }
            | Contiguous { old, .. }
            | Vector { old, .. }
            | Hvector { old, .. }
            | Indexed { old, .. }
            | Hindexed { old, .. }
            | IndexedBlock { old, .. }
            | HindexedBlock { old, .. }
            | Subarray { old, .. }
            | Darray { old, .. }
            | Resized { old, .. } => std::slice::from_ref(old),
        }
    }

    /// The numbers among the constructor's arguments, in MPI's order.
    pub fn arguments(&self) -> Vec<Argument> {
        use Recipe::*;
        let integer = |value: usize| Argument::Integer(value as i64);
        let large = |value: usize| Argument::Count(value as i64);
        let distance = |value: &isize| match self {
            Vector { .. } | Indexed { .. } | IndexedBlock { .. } => Argument::Count(*value as i64),
            _ => Argument::Address(*value),
        };
        let digits = |value: Option<i32>| value.map_or(Argument::Undefined, |n| Argument::Integer(n.into()));
        let mut all = Vec::new();
        match self {
            Named(_) | Dup { .. } => {}
            Contiguous { count, .. } => all.push(large(*count)),
            Vector { count, length, stride, .. } | Hvector { count, length, stride, .. } => {
                all.extend([large(*count), large(*length), distance(stride)]);
            }
            Indexed { lengths, displacements, .. }
            | Hindexed { lengths, displacements, .. }
            | Struct { lengths, displacements, .. } => {
                all.push(large(lengths.len()));
                all.extend(lengths.iter().copied().map(large));
                all.extend(displacements.iter().map(distance));
            }
            IndexedBlock { length, displacements, .. } | HindexedBlock { length, displacements, .. } => {
                all.extend([large(displacements.len()), large(*length)]);
                all.extend(displacements.iter().map(distance));
            }
            Subarray { axes, order, .. } => {
                all.push(integer(axes.len()));
                all.extend(axes.iter().map(|axis| large(axis.size)));
                all.extend(axes.iter().map(|axis| large(axis.subsize)));
                all.extend(axes.iter().map(|axis| large(axis.start)));
                all.push(Argument::Order(*order));
            }
            Darray { processes, rank, axes, order, .. } => {
                all.extend([*processes, *rank, axes.len()].map(integer));
                all.extend(axes.iter().map(|axis| large(axis.size)));
                all.extend(axes.iter().map(|axis| Argument::Distribution(axis.distribution)));
                all.extend(axes.iter().map(|axis| axis.argument.map_or(Argument::DefaultBlock, integer)));
                all.extend(axes.iter().map(|axis| integer(axis.processes)));
                all.push(Argument::Order(*order));
            }
            Resized { lower_bound, extent, .. } => all.extend([lower_bound, extent].map(distance)),
            F90Real { precision, range } | F90Complex { precision, range } => {
                all.extend([*precision, *range].map(digits));
            }
            F90Integer { range } => all.push(digits(Some(*range))),
        }
        all
    }
}
