//! Making and freeing datatypes. Each constructor is told whether its large-count form was called.

use crate::argument::{Handles, Numbers, Place};
use crate::datatypes::{self, Derived, Labels};
use crate::failure::{Outcome, lock};
use crate::registry::Object;
use crate::{Abi, Arg, Calls};
use std::sync::Mutex;
use weft::Class;
use weft_datatype::{Basic, DarrayAxis, Datatype, Distribution, Order, Recipe, SubarrayAxis, TypeClass};

/// Fortran's kinds count as predefined: each has one handle, which is never freed.
static FORTRAN_KINDS: Mutex<Vec<(Datatype, i32)>> = Mutex::new(Vec::new());

impl<A: Abi> Calls<A> {
    pub fn type_contiguous(large: bool, count: usize, old: &Datatype) -> Outcome<i32> {
        Self::construct(large, Recipe::Contiguous { count, old: old.clone() })
    }

    pub fn type_vector(
        large: bool,
        count: usize,
        length: usize,
        stride: isize,
        old: &Datatype,
    ) -> Outcome<i32> {
        Self::construct(large, Recipe::Vector { count, length, stride, old: old.clone() })
    }

    pub fn type_create_hvector(
        large: bool,
        count: usize,
        length: usize,
        stride: isize,
        old: &Datatype,
    ) -> Outcome<i32> {
        Self::construct(large, Recipe::Hvector { count, length, stride, old: old.clone() })
    }

    pub fn type_indexed(
        large: bool,
        count: usize,
        lengths: Numbers,
        at: Numbers,
        old: &Datatype,
    ) -> Outcome<i32> {
        let (lengths, displacements) = (lengths.naturals(count, Class::Arg)?, at.signed(count)?);
        Self::construct(large, Recipe::Indexed { lengths, displacements, old: old.clone() })
    }

    pub fn type_create_hindexed(
        large: bool,
        count: usize,
        lengths: Numbers,
        at: Numbers,
        old: &Datatype,
    ) -> Outcome<i32> {
        let (lengths, displacements) = (lengths.naturals(count, Class::Arg)?, at.signed(count)?);
        Self::construct(large, Recipe::Hindexed { lengths, displacements, old: old.clone() })
    }

    pub fn type_create_indexed_block(
        large: bool,
        count: usize,
        length: usize,
        at: Numbers,
        old: &Datatype,
    ) -> Outcome<i32> {
        Self::construct(
            large,
            Recipe::IndexedBlock { length, displacements: at.signed(count)?, old: old.clone() },
        )
    }

    pub fn type_create_hindexed_block(
        large: bool,
        count: usize,
        length: usize,
        at: Numbers,
        old: &Datatype,
    ) -> Outcome<i32> {
        Self::construct(
            large,
            Recipe::HindexedBlock { length, displacements: at.signed(count)?, old: old.clone() },
        )
    }

    pub fn type_create_struct(
        large: bool,
        count: usize,
        lengths: Numbers,
        at: Numbers,
        types: Handles<A>,
    ) -> Outcome<i32> {
        let (lengths, displacements) = (lengths.naturals(count, Class::Arg)?, at.signed(count)?);
        types.expect(count)?;
        let types =
            (0..count).map(|at| datatypes::get::<A>(types.get(at)).cloned()).collect::<Outcome<_>>()?;
        Self::construct(large, Recipe::Struct { lengths, displacements, types })
    }

    pub fn type_create_subarray(
        large: bool,
        dimensions: usize,
        sizes: Numbers,
        subsizes: Numbers,
        starts: Numbers,
        order: Arg<i32>,
        old: &Datatype,
    ) -> Outcome<i32> {
        let read = |numbers: Numbers| numbers.naturals(dimensions, Class::Arg);
        let (sizes, subsizes, starts) = (read(sizes)?, read(subsizes)?, read(starts)?);
        let axis = |at: usize| SubarrayAxis { size: sizes[at], subsize: subsizes[at], start: starts[at] };
        let (axes, order) = ((0..dimensions).map(axis).collect(), order.among(Self::ORDERS)?);
        Self::construct(large, Recipe::Subarray { axes, order, old: old.clone() })
    }

    pub fn type_create_darray(
        large: bool,
        processes: usize,
        rank: usize,
        dimensions: usize,
        sizes: Numbers,
        distributions: Numbers,
        arguments: Numbers,
        grid: Numbers,
        order: Arg<i32>,
        old: &Datatype,
    ) -> Outcome<i32> {
        let (sizes, grid) = (sizes.naturals(dimensions, Class::Arg)?, grid.naturals(dimensions, Class::Arg)?);
        let distributions =
            distributions.read(dimensions, (Class::Arg, "that is no distribution"), |value| {
                Self::DISTRIBUTIONS.iter().find(|(number, _)| value == (*number).into()).map(|&(_, it)| it)
            })?;
        let arguments = arguments.read(dimensions, (Class::Arg, "it must not be negative"), |value| {
            if value == A::DISTRIBUTE_DFLT_DARG.into() { Some(None) } else { value.try_into().ok().map(Some) }
        })?;
        let axis = |at: usize| DarrayAxis {
            size: sizes[at],
            distribution: distributions[at],
            argument: arguments[at],
            processes: grid[at],
        };
        let (axes, order) = ((0..dimensions).map(axis).collect(), order.among(Self::ORDERS)?);
        Self::construct(large, Recipe::Darray { processes, rank, axes, order, old: old.clone() })
    }

    pub fn type_create_resized(
        large: bool,
        old: &Datatype,
        lower_bound: isize,
        extent: isize,
    ) -> Outcome<i32> {
        Self::construct(large, Recipe::Resized { lower_bound, extent, old: old.clone() })
    }

    pub fn type_dup(old: Arg<i32>) -> Outcome<i32> {
        let new = Self::construct(false, Recipe::Dup { old: datatypes::get::<A>(old)?.clone() })?;
        let (from, to) = (datatypes::labels::<A>(old)?, datatypes::labels::<A>(old.with(new))?);
        from.copy_attributes(old.value, to, new).inspect_err(|_| Derived::release(new))
    }

    pub fn type_create_f90_real(precision: Arg<i32>, range: Arg<i32>) -> Outcome<i32> {
        let [precision, range] = [precision, range].map(Self::defined);
        Self::construct(false, Recipe::F90Real { precision, range })
    }

    pub fn type_create_f90_complex(precision: Arg<i32>, range: Arg<i32>) -> Outcome<i32> {
        let [precision, range] = [precision, range].map(Self::defined);
        Self::construct(false, Recipe::F90Complex { precision, range })
    }

    pub fn type_create_f90_integer(range: Arg<i32>) -> Outcome<i32> {
        Self::construct(false, Recipe::F90Integer { range: range.value })
    }

    pub fn type_match_size(class: Arg<i32>, size: usize) -> Outcome<i32> {
        let class = class.among(&[
            (A::TYPECLASS_INTEGER, TypeClass::Integer),
            (A::TYPECLASS_REAL, TypeClass::Real),
            (A::TYPECLASS_COMPLEX, TypeClass::Complex),
        ])?;
        Ok(datatypes::handle_of::<A>(Basic::match_size(class, size)?))
    }

    pub fn type_get_value_index(value: Arg<i32>, index: Arg<i32>) -> Outcome<i32> {
        let parts = datatypes::get::<A>(value)?.named().zip(datatypes::get::<A>(index)?.named());
        let pair = parts.and_then(|(value, index)| Basic::value_index(value, index));
        Ok(pair.map_or(A::DATATYPE_NULL, datatypes::handle_of::<A>))
    }

    pub fn type_commit(datatype: Place<A>) -> Outcome {
        datatypes::get::<A>(datatype.get()).map(Datatype::commit)
    }

    pub fn type_free(place: Place<A>) -> Outcome {
        let handle = place.get();
        let recipe = datatypes::get::<A>(handle)?.recipe();
        if matches!(recipe, Recipe::Named(_)) || is_fortran_kind(recipe) {
            return Err(Derived::refuse_to_free(handle));
        }
        datatypes::labels::<A>(handle)?.attributes.clear(handle.value)?;
        Derived::free(place, A::DATATYPE_NULL)
    }

    pub(crate) const ORDERS: &'static [(i32, Order)] =
        &[(A::ORDER_C, Order::C), (A::ORDER_FORTRAN, Order::Fortran)];
    pub(crate) const DISTRIBUTIONS: &'static [(i32, Distribution)] = &[
        (A::DISTRIBUTE_BLOCK, Distribution::Block),
        (A::DISTRIBUTE_CYCLIC, Distribution::Cyclic),
        (A::DISTRIBUTE_NONE, Distribution::None),
    ];

    pub(crate) fn defined(value: Arg<i32>) -> Option<i32> {
        (value.value != A::UNDEFINED).then_some(value.value)
    }

    fn construct(large: bool, recipe: Recipe) -> Outcome<i32> {
        let datatype = Datatype::new(recipe)?;
        if large {
            datatype.mark_large_counts();
        }
        Self::datatype_handle(&datatype)
    }

    /// The handle of a predefined type, or a new one.
    pub(crate) fn datatype_handle(datatype: &Datatype) -> Outcome<i32> {
        let add = || Derived::add(|_| Derived { datatype: datatype.clone(), labels: Labels::default() });
        match datatype.recipe() {
            Recipe::Named(basic) => Ok(datatypes::handle_of::<A>(*basic)),
            recipe if is_fortran_kind(recipe) => {
                let mut kinds = lock(&FORTRAN_KINDS);
                let identity = |recipe: &Recipe| (recipe.combiner(), recipe.arguments());
                match kinds.iter().find(|(kind, _)| identity(kind.recipe()) == identity(recipe)) {
                    Some(&(_, handle)) => Ok(handle),
                    None => add().inspect(|&handle| kinds.push((datatype.clone(), handle))),
                }
            }
            _ => add(),
        }
    }
}

fn is_fortran_kind(recipe: &Recipe) -> bool {
    matches!(recipe, Recipe::F90Real { .. } | Recipe::F90Complex { .. } | Recipe::F90Integer { .. })
}
