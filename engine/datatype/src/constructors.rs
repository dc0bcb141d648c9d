//! What each of MPI's constructors means.

use crate::error::{multiply, require};
use crate::layout::{Block, Layout};
use crate::{Basic, Datatype, Recipe, Result, array, fortran};

impl Recipe {
    pub(crate) fn layout(&self) -> Result<Layout> {
        use Recipe::*;
        // What one step of a stride or displacement is, in bytes.
        let unit = match self {
            Vector { old, .. } | Indexed { old, .. } | IndexedBlock { old, .. } => old.extent(),
            _ => 1,
        };
        match self {
            Dup { old } => Ok(old.layout().clone()),
            Contiguous { count, old } => old.layout().repeated(*count, old.extent()),
            Vector { count: 0, .. } | Hvector { count: 0, .. } => Ok(Layout::EMPTY),
            Vector { count, length, stride, old } | Hvector { count, length, stride, old } => {
                let stride = if *count > 1 { multiply(*stride, unit)? } else { 0 };
                old.layout().repeated(*length, old.extent())?.repeated(*count, stride)
            }
            Indexed { lengths, displacements, old } | Hindexed { lengths, displacements, old } => {
                one_each("block lengths", lengths, displacements)?;
                blocks(displacements, unit, |index| (lengths[index], old))
            }
            IndexedBlock { length, displacements, old } | HindexedBlock { length, displacements, old } => {
                blocks(displacements, unit, |_| (*length, old))
            }
            Struct { lengths, displacements, types } => {
                one_each("block lengths", lengths, displacements)?;
                one_each("types", types, displacements)?;
                let fields = blocks(displacements, unit, |index| (lengths[index], &types[index]))?;
                Ok(Layout { bounds: fields.bounds.padded()?, ..fields })
            }
            Subarray { axes, order, old } => array::subarray(axes, *order, old),
            Darray { processes, rank, axes, order, old } => {
                array::darray(*processes, *rank, axes, *order, old)
            }
            Resized { lower_bound, extent, old } => old.layout().resized(*lower_bound, *extent),
            Named(_) | F90Real { .. } | F90Complex { .. } | F90Integer { .. } => {
                Ok(self.kind()?.map_or(Layout::EMPTY, Layout::of))
            }
        }
    }

    /// The predefined type that this recipe stands for, if it is not built from other types.
    pub(crate) fn kind(&self) -> Result<Option<Basic>> {
        Ok(match *self {
            Recipe::Named(basic) => Some(basic),
            Recipe::F90Real { precision, range } => Some(fortran::real_kind(precision, range)?.0),
            Recipe::F90Complex { precision, range } => Some(fortran::real_kind(precision, range)?.1),
            Recipe::F90Integer { range } => Some(fortran::integer_kind(range)?),
            _ => None,
        })
    }
}

fn one_each<T>(what: &str, list: &[T], displacements: &[isize]) -> Result<()> {
    let (given, needed) = (list.len(), displacements.len());
    require!(given == needed, "there are {given} {what} for {needed} displacements");
    Ok(())
}

fn blocks<'a>(
    displacements: &[isize],
    unit: isize,
    block: impl Fn(usize) -> (usize, &'a Datatype),
) -> Result<Layout> {
    Layout::of_blocks(displacements.iter().enumerate().map(|(index, &displacement)| {
        let (length, old) = block(index);
        // An empty block's displacement means nothing, and programs leave it unset.
        let displacement = if length == 0 { 0 } else { multiply(displacement, unit)? };
        Ok(Block { displacement, length, stride: old.extent(), item: old.layout() })
    }))
}

/// Short ways to write the commonest recipes. [`Datatype::new`] takes them all.
impl Datatype {
    /// `MPI_Type_contiguous`.
    pub fn repeated(&self, count: usize) -> Result<Datatype> {
        Datatype::new(Recipe::Contiguous { count, old: self.clone() })
    }

    pub fn vector(&self, count: usize, length: usize, stride: isize) -> Result<Datatype> {
        Datatype::new(Recipe::Vector { count, length, stride, old: self.clone() })
    }

    pub fn indexed(&self, lengths: &[usize], displacements: &[isize]) -> Result<Datatype> {
        let (lengths, displacements) = (lengths.to_vec(), displacements.to_vec());
        Datatype::new(Recipe::Indexed { lengths, displacements, old: self.clone() })
    }

    /// `MPI_Type_create_struct`, from each field's length, displacement and type.
    pub fn structure(fields: &[(usize, isize, &Datatype)]) -> Result<Datatype> {
        Datatype::new(Recipe::Struct {
            lengths: fields.iter().map(|field| field.0).collect(),
            displacements: fields.iter().map(|field| field.1).collect(),
            types: fields.iter().map(|field| field.2.clone()).collect(),
        })
    }

    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Datatype> {
        Datatype::new(Recipe::Resized { lower_bound, extent, old: self.clone() })
    }
}
