//! Known answers, limits and bad input.

use std::ptr::{null, null_mut};

use weft_datatype::*;

const CHAR: &Datatype = Datatype::basic(Basic::Char);
const INT: &Datatype = Datatype::basic(Basic::Int);
const DOUBLE: &Datatype = Datatype::basic(Basic::Double);

fn bounds(datatype: Result<Datatype>) -> (isize, isize) {
    let datatype = datatype.unwrap();
    (datatype.lower_bound(), datatype.upper_bound())
}

fn packed(datatype: &Datatype, base: *const u8, offset: usize, len: usize) -> Vec<u8> {
    let mut out = vec![0; len];
    // SAFETY: each test passes a base that holds the range.
    unsafe { datatype.pack(base, offset, out.as_mut_ptr(), len) };
    out
}

#[test]
fn odd_bounds_strides_empty_blocks_and_padding() {
    let padded = Datatype::structure(&[(1, 0, DOUBLE), (1, 8, CHAR)]).unwrap();
    assert_eq!((padded.size(), padded.extent(), padded.true_extent()), (9, 16, 9));
    assert_eq!(bounds(padded.vector(3, 1, -2)), (-64, 16));
    assert_eq!(bounds(INT.indexed(&[0, 2, 0], &[isize::MIN, 3, 90])), (12, 20));
    assert_eq!(bounds(INT.vector(5, 0, 7)), (0, 0));
    // Both as Intel MPI has them.
    let odd =
        Datatype::new(Recipe::Hvector { count: 2, length: 1, stride: 13, old: DOUBLE.clone() }).unwrap();
    assert_eq!(odd.extent(), 21);
    assert_eq!(bounds(Datatype::structure(&[(1, 0, &odd)])), (0, 24));
    assert_eq!(bounds(Datatype::structure(&[(1, 0, CHAR), (0, 64, DOUBLE)])), (0, 1));

    let [lb, ub] = [Basic::Lb, Basic::Ub].map(Datatype::basic);
    for marked in [INT.resized(-3, 9), Datatype::structure(&[(1, -3, lb), (1, 0, INT), (1, 6, ub)])] {
        let marked = marked.unwrap();
        assert_eq!(bounds(marked.repeated(2)), (-3, 15));
        assert_eq!(bounds(Datatype::structure(&[(1, 0, &marked), (1, 100, DOUBLE)])), (-3, 6));
    }
    assert_eq!(bounds(INT.resized(6, -9).unwrap().repeated(3)), (-12, -3));
}

#[test]
fn pairs_are_laid_out_as_c_structs() {
    use Basic::*;
    for (pair, size, extent) in
        [(ShortInt, 6, 8), (FloatInt, 8, 8), (DoubleInt, 12, 16), (LongDoubleInt, 20, 32)]
    {
        assert_eq!((Datatype::basic(pair).size(), Datatype::basic(pair).extent()), (size, extent));
    }
    assert_eq!(Basic::value_index(Long, Int), Some(LongInt));
    assert_eq!(Basic::value_index(Long, Long), None);
}

#[test]
fn displacements_may_be_addresses() {
    let (mut on_stack, mut on_heap) = ([1u8, 2], vec![3u8, 4]);
    let address = |bytes: &mut [u8]| bytes.as_mut_ptr().expose_provenance() as isize;
    let both =
        Datatype::structure(&[(2, address(&mut on_stack), CHAR), (2, address(&mut on_heap), CHAR)]).unwrap();
    assert_eq!(packed(&both, null(), 0, 4), [1, 2, 3, 4]);
    // SAFETY: the type holds the addresses of both arrays.
    unsafe { both.unpack(null_mut(), 1, [7, 8].as_ptr(), 2) };
    assert_eq!((on_stack, on_heap), ([1, 7], vec![8, 4]));
}

#[test]
fn cost_follows_the_description_and_offsets_pass_32_bits() {
    let huge = CHAR.vector(1_000_000_000_000, 2, 3).unwrap();
    huge.commit();
    assert_eq!(huge.elements(huge.size()), Some(2_000_000_000_000));
    let end = [1u8, 2, 0, 3, 4];
    let base = end.as_ptr().wrapping_sub(huge.extent() as usize - end.len());
    assert_eq!(packed(&huge, base, huge.size() - 3, 3), [2, 3, 4]);

    // Each level uses the one below twice, so there are 2^30 runs.
    let mut shared = CHAR.clone();
    for _ in 0..30 {
        let extent = shared.extent();
        shared =
            Datatype::structure(&[(1, 0, &shared), (1, extent + 1, INT), (1, extent + 7, &shared)]).unwrap();
    }
    shared.commit();
    assert_eq!(shared.elements(shared.size()), Some((1 << 31) - 1));
    assert_eq!(shared.run_at(shared.size() - 1), (shared.true_extent() - 1, 1));
}

#[test]
fn overflow_is_an_error() {
    let half = CHAR.repeated(1 << 62).unwrap();
    let axis = SubarrayAxis { size: 1 << 32, subsize: 1, start: 0 };
    for result in [
        half.repeated(2),
        half.resized(0, 0).unwrap().repeated(2),
        INT.repeated(usize::MAX),
        INT.vector(2, 1, isize::MAX / 2),
        INT.vector(1 << 40, 1, -(1 << 40)),
        INT.indexed(&[1], &[isize::MAX / 4]),
        INT.resized(1, isize::MAX),
        Datatype::structure(&[(1, isize::MIN, CHAR), (1, 8, CHAR)]),
        Datatype::new(Recipe::Subarray { axes: vec![axis; 2], order: Order::C, old: INT.clone() }),
    ] {
        assert_eq!(result, Err(Error::Overflow));
    }
    assert_eq!(half.size_of(2), Err(Error::Overflow));
    assert_eq!(half.span(3), Err(Error::Overflow));
}

#[test]
fn the_deepest_nesting_works_and_one_more_is_refused() {
    let (mut deep, mut expected) = (CHAR.clone(), vec![0]);
    for level in 1..=MAX_NESTING {
        let at = 3 * level + level.count_ones() as usize % 2;
        deep = Datatype::structure(&[(1, 0, &deep), (1, at as isize, Datatype::basic(Basic::Byte))]).unwrap();
        expected.push(at as u8);
    }
    let memory: Vec<u8> = (0..deep.extent()).map(|at| at as u8).collect();
    assert_eq!(packed(&deep, memory.as_ptr(), 0, deep.size()), expected);
    let mut external = vec![0; deep.size()];
    // SAFETY: the memory holds one element.
    unsafe { deep.pack_external32(memory.as_ptr(), 1, &mut external) }.unwrap();
    assert_eq!(external, expected);
    assert_eq!(deep.repeated(1), Err(Error::TooDeep));
}

#[test]
fn bad_arrays_name_their_fault() {
    let message = |recipe| Datatype::new(recipe).unwrap_err().to_string();
    let subarray = |axes| Recipe::Subarray { axes, order: Order::C, old: INT.clone() };
    let darray = |processes, rank, argument| {
        let axes = vec![DarrayAxis { size: 10, distribution: Distribution::Block, argument, processes: 2 }];
        Recipe::Darray { processes, rank, axes, order: Order::C, old: INT.clone() }
    };
    assert!(message(subarray(vec![])).contains("dimensions, not 0"));
    assert!(message(subarray(vec![SubarrayAxis { size: 4, subsize: 3, start: 2 }])).contains("do not fit"));
    assert!(message(darray(2, 2, None)).contains("rank 2"));
    assert!(message(darray(3, 0, None)).contains("2 places for 3"));
    assert!(message(darray(2, 0, Some(4))).contains("do not cover 10"));
    assert!(message(darray(2, 0, Some(0))).contains("blocks of 0"));
    assert!(INT.indexed(&[1], &[0, 1]).unwrap_err().to_string().contains("1 block lengths for 2"));
}

#[test]
fn contents_come_back_in_the_constructors_order() {
    use Argument::{Address, Count, Integer};
    let vector = INT.vector(2, 3, -4).unwrap();
    assert_eq!(vector.recipe().combiner(), Combiner::Vector);
    assert_eq!(vector.recipe().arguments(), [Count(2), Count(3), Count(-4)]);
    let mixed = Datatype::structure(&[(5, 8, &vector), (0, -1, CHAR)]).unwrap();
    assert_eq!(mixed.recipe().arguments(), [Count(2), Count(5), Count(0), Address(8), Address(-1)]);
    assert_eq!(mixed.recipe().types(), [vector, CHAR.clone()]);
    assert_eq!(mixed.uniform(), Some(Basic::Int));

    let axes = vec![DarrayAxis { size: 9, distribution: Distribution::Cyclic, argument: None, processes: 4 }];
    let darray = Recipe::Darray { processes: 4, rank: 3, axes, order: Order::Fortran, old: INT.clone() };
    let (cyclic, order) = (Argument::Distribution(Distribution::Cyclic), Argument::Order(Order::Fortran));
    let expected =
        [Integer(4), Integer(3), Integer(1), Count(9), cyclic, Argument::DefaultBlock, Integer(4), order];
    assert_eq!(darray.arguments(), expected);
}

#[test]
fn only_a_duplicate_inherits_a_commit() {
    let vector = INT.vector(2, 1, 2).unwrap();
    let duplicate = || Datatype::new(Recipe::Dup { old: vector.clone() }).unwrap();
    assert!(!vector.is_committed() && !duplicate().is_committed());
    vector.commit();
    assert!(duplicate().is_committed() && !vector.repeated(1).unwrap().is_committed());
}

#[test]
fn fortran_kinds() {
    let kind =
        |recipe| Datatype::new(recipe).ok().filter(Datatype::is_committed).and_then(|made| made.uniform());
    assert_eq!(kind(Recipe::F90Real { precision: Some(6), range: None }), Some(Basic::Real4));
    assert_eq!(kind(Recipe::F90Real { precision: Some(6), range: Some(38) }), Some(Basic::Real8));
    assert_eq!(kind(Recipe::F90Real { precision: None, range: Some(308) }), Some(Basic::LongDouble));
    assert_eq!(kind(Recipe::F90Complex { precision: Some(7), range: None }), Some(Basic::Complex16));
    assert_eq!(kind(Recipe::F90Integer { range: 10 }), Some(Basic::Integer8));
    assert_eq!(kind(Recipe::F90Real { precision: None, range: None }), None);
    assert_eq!(kind(Recipe::F90Real { precision: Some(34), range: None }), None);
    assert_eq!(kind(Recipe::F90Integer { range: 39 }), None);
    assert_eq!(Basic::match_size(TypeClass::Complex, 16), Ok(Basic::Complex16));
    assert!(Basic::match_size(TypeClass::Real, 3).is_err());
}
