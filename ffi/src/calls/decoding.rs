//! What a datatype says of itself.

use crate::argument::{Handles, Numbers, clip};
use crate::datatypes;
use crate::failure::{Outcome, lock};
use crate::{Abi, Arg, Calls, Failure};
use weft::Class;
use weft_datatype::{Argument, Combiner, Datatype};

/// A constructor's arguments, as `MPI_Type_get_contents` sorts them.
struct Contents {
    /// The integers, the addresses and the large counts.
    numbers: [Vec<i64>; 3],
    types: &'static [Datatype],
    combiner: i32,
}

impl<A: Abi> Calls<A> {
    pub fn type_size(datatype: &Datatype) -> Outcome<usize> {
        Ok(datatype.size())
    }

    pub fn type_get_extent(datatype: &Datatype) -> Outcome<(isize, isize)> {
        Ok((datatype.lower_bound(), datatype.extent()))
    }

    pub fn type_get_true_extent(datatype: &Datatype) -> Outcome<(isize, isize)> {
        Ok((datatype.true_lower_bound(), datatype.true_extent()))
    }

    pub fn type_extent(datatype: &Datatype) -> Outcome<isize> {
        Ok(datatype.extent())
    }

    pub fn type_lb(datatype: &Datatype) -> Outcome<isize> {
        Ok(datatype.lower_bound())
    }

    pub fn type_ub(datatype: &Datatype) -> Outcome<isize> {
        Ok(datatype.upper_bound())
    }

    pub fn type_set_name(datatype: Arg<i32>, name: Arg<&[u8]>) -> Outcome {
        *lock(&datatypes::labels::<A>(datatype)?.name) = clip(name.value, A::MAX_OBJECT_NAME);
        Ok(())
    }

    pub fn type_get_name(datatype: Arg<i32>) -> Outcome<Vec<u8>> {
        if datatype.value == A::DATATYPE_NULL {
            return Ok("MPI_DATATYPE_NULL".into());
        }
        Ok(lock(&datatypes::labels::<A>(datatype)?.name).clone())
    }

    pub fn get_address(location: Arg<*mut u8>) -> Outcome<isize> {
        Ok(location.value.expose_provenance().cast_signed())
    }

    pub fn aint_add(base: i64, displacement: i64) -> i64 {
        base.wrapping_add(displacement)
    }

    pub fn aint_diff(address: i64, other: i64) -> i64 {
        address.wrapping_sub(other)
    }

    pub fn type_get_envelope(datatype: Arg<i32>) -> Outcome<(usize, usize, usize, i32)> {
        let (integers, addresses, large_counts, types, combiner) = Self::type_get_envelope_c(datatype)?;
        if large_counts > 0 {
            let why = "a large-count constructor made it; decode it with the calls that end in _c";
            return Err(datatype.refuse_handle(Class::Type, why));
        }
        Ok((integers, addresses, types, combiner))
    }

    pub fn type_get_envelope_c(datatype: Arg<i32>) -> Outcome<(usize, usize, usize, usize, i32)> {
        let Contents { numbers: [integers, addresses, counts], types, combiner } = Self::contents(datatype)?;
        Ok((integers.len(), addresses.len(), counts.len(), types.len(), combiner))
    }

    pub fn type_get_contents(
        datatype: Arg<i32>,
        max_integers: usize,
        max_addresses: usize,
        max_types: usize,
        integers: Numbers,
        addresses: Numbers,
        types: Handles<A>,
    ) -> Outcome {
        Self::type_get_envelope(datatype)?;
        let (max_counts, counts) = (0, addresses);
        Self::type_get_contents_c(
            datatype,
            max_integers,
            max_addresses,
            max_counts,
            max_types,
            integers,
            addresses,
            counts,
            types,
        )
    }

    pub fn type_get_contents_c(
        datatype: Arg<i32>,
        max_integers: usize,
        max_addresses: usize,
        max_counts: usize,
        max_types: usize,
        integers: Numbers,
        addresses: Numbers,
        counts: Numbers,
        types: Handles<A>,
    ) -> Outcome {
        let contents = Self::contents(datatype)?;
        if contents.combiner == A::COMBINER_NAMED {
            return Err(datatype.refuse_handle(Class::Type, "a predefined datatype has no contents"));
        }
        let fit = |name, room: usize, needed: usize| -> Result<(), Failure> {
            let refuse =
                || Arg::new(name, room).refuse(Class::Arg, format_args!("the datatype has {needed}"));
            (needed <= room).then_some(()).ok_or_else(refuse)
        };
        let places = [
            (&"max_integers", max_integers, integers),
            (&"max_addresses", max_addresses, addresses),
            (&"max_large_counts", max_counts, counts),
        ];
        for ((name, room, place), numbers) in places.into_iter().zip(contents.numbers) {
            fit(name, room, numbers.len())?;
            place.write(numbers)?;
        }
        fit(&"max_datatypes", max_types, contents.types.len())?;
        types.expect(contents.types.len())?;
        for (at, part) in contents.types.iter().enumerate() {
            types.set(at, Self::datatype_handle(part)?);
        }
        Ok(())
    }

    fn contents(handle: Arg<i32>) -> Outcome<Contents> {
        const INTEGERS: usize = 0;
        const ADDRESSES: usize = 1;
        const LARGE_COUNTS: usize = 2;
        let datatype = datatypes::get::<A>(handle)?;
        let (recipe, large) = (datatype.recipe(), datatype.has_large_counts());
        let mut numbers = [const { Vec::new() }; 3];
        for argument in recipe.arguments() {
            let (array, number) = match argument {
                Argument::Count(count) => (if large { LARGE_COUNTS } else { INTEGERS }, count),
                Argument::Address(at) => (if large { LARGE_COUNTS } else { ADDRESSES }, at as i64),
                Argument::Integer(number) => (INTEGERS, number),
                Argument::Order(order) => (INTEGERS, number_of(Self::ORDERS, order)),
                Argument::Distribution(it) => (INTEGERS, number_of(Self::DISTRIBUTIONS, it)),
                Argument::DefaultBlock => (INTEGERS, A::DISTRIBUTE_DFLT_DARG.into()),
                Argument::Undefined => (INTEGERS, A::UNDEFINED.into()),
            };
            numbers[array].push(number);
        }
        Ok(Contents { numbers, types: recipe.types(), combiner: Self::combiner(recipe.combiner()) })
    }

    fn combiner(combiner: Combiner) -> i32 {
        match combiner {
            Combiner::Named => A::COMBINER_NAMED,
            Combiner::Dup => A::COMBINER_DUP,
            Combiner::Contiguous => A::COMBINER_CONTIGUOUS,
            Combiner::Vector => A::COMBINER_VECTOR,
            Combiner::Hvector => A::COMBINER_HVECTOR,
            Combiner::Indexed => A::COMBINER_INDEXED,
            Combiner::Hindexed => A::COMBINER_HINDEXED,
            Combiner::IndexedBlock => A::COMBINER_INDEXED_BLOCK,
            Combiner::HindexedBlock => A::COMBINER_HINDEXED_BLOCK,
            Combiner::Struct => A::COMBINER_STRUCT,
            Combiner::Subarray => A::COMBINER_SUBARRAY,
            Combiner::Darray => A::COMBINER_DARRAY,
            Combiner::Resized => A::COMBINER_RESIZED,
            Combiner::F90Real => A::COMBINER_F90_REAL,
            Combiner::F90Complex => A::COMBINER_F90_COMPLEX,
            Combiner::F90Integer => A::COMBINER_F90_INTEGER,
        }
    }
}

fn number_of<T: PartialEq>(choices: &[(i32, T)], meaning: T) -> i64 {
    choices.iter().find(|(_, it)| *it == meaning).expect("every choice has a constant").0.into()
}
