//! Every operation on every type, for each instruction set, against a plain model.

mod oracle;

use std::io::Write;

use fastrand::Rng;
use oracle::Value;
use weft_datatype::{Basic, Family, InstructionSet, Scalar};
use weft_reduce::{Kernel, Predefined, kernel, kernel_for};

/// Fills padding and the bytes around an array.
const UNTOUCHED: u8 = 0xa5;

fn fields(basic: Basic) -> Vec<(Scalar, usize)> {
    let scalar = basic.scalar();
    match basic.family() {
        Family::Complex => vec![(scalar, 0), (scalar, scalar.size())],
        Family::Pair { index, .. } => vec![(scalar, 0), (index.scalar(), scalar.size().max(4))],
        _ => vec![(scalar, 0)],
    }
}

fn element(basic: Basic, array: &[u8], index: usize) -> Vec<Value> {
    let read = |(scalar, at)| Value::read(scalar, &array[index * basic.extent() + at..]);
    fields(basic).into_iter().map(read).collect()
}

fn array(basic: Basic, elements: impl Iterator<Item = Vec<Value>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for values in elements {
        let start = bytes.len();
        bytes.resize(start + basic.extent(), UNTOUCHED);
        values.iter().zip(fields(basic)).for_each(|(value, (_, at))| value.write(&mut bytes[start + at..]));
    }
    bytes
}

/// Two arrays, and the portable kernel's result for each element alone, checked against the model.
fn worked_example(operation: Predefined, basic: Basic, count: usize, rng: &mut Rng) -> [Vec<u8>; 3] {
    let mut random = |_| fields(basic).iter().map(|field| Value::random(field.0, rng)).collect();
    let [left, right] = [(); 2].map(|()| array(basic, (0..count).map(&mut random)));
    let portable = kernel_for(operation, basic, InstructionSet::Portable).unwrap();
    let results = (0..count).map(|index| {
        let (at, mut out) = (index * basic.extent(), [0; 32]);
        // SAFETY: all three hold one element.
        unsafe { portable(left[at..].as_ptr(), right[at..].as_ptr(), out.as_mut_ptr(), 1) };
        let (a, b, got) =
            (element(basic, &left, index), element(basic, &right, index), element(basic, &out, 0));
        let expected = oracle::reduce(operation, &a, &b);
        let agree = got.iter().zip(&expected).all(|(got, expected)| got.matches(*expected));
        assert!(agree, "{operation:?} of {a:x?} and {b:x?} is {expected:x?}, not {got:x?}");
        got
    });
    let result = array(basic, results);
    [left, right, result]
}

/// Runs at random alignments, with `out` as the first, second or third array.
fn check_arrays(kernel: Kernel, count: usize, [left, right, result]: &[Vec<u8>; 3], rng: &mut Rng) -> bool {
    (0..3).all(|out| {
        let surrounded = |bytes: &[u8], shift| [&vec![UNTOUCHED; shift], bytes, &[UNTOUCHED; 64]].concat();
        let shifts = [(); 3].map(|()| rng.usize(..64));
        let contents = [left, right, &vec![UNTOUCHED; left.len()]];
        let mut buffers = [0, 1, 2].map(|which| surrounded(contents[which], shifts[which]));
        let mut expected = buffers.clone();
        expected[out] = surrounded(result, shifts[out]);
        let starts = [0, 1, 2].map(|which| buffers[which][shifts[which]..].as_mut_ptr());
        // SAFETY: all three hold `count` elements.
        unsafe { kernel(starts[0], starts[1], starts[out], count) };
        buffers == expected
    })
}

#[test]
fn every_instruction_set_gives_the_models_bits() {
    let (sets, missing): (Vec<_>, Vec<_>) =
        InstructionSet::ALL.into_iter().partition(|set| set.is_available());
    // Straight to the stream, which the test harness does not capture.
    std::io::stderr()
        .write_all(format!("skipped, as this processor lacks them: {missing:?}\n").as_bytes())
        .unwrap();
    let rng = &mut Rng::with_seed(1);
    for basic in Basic::ALL {
        for operation in Predefined::ALL.into_iter().filter(|&operation| kernel(operation, basic).is_some()) {
            let most = if basic.family() == Family::Integer { 200 } else { 1200 };
            for count in [0, rng.usize(1..64), rng.usize(most / 2..most)] {
                let example = worked_example(operation, basic, count, rng);
                for &set in &sets {
                    let kernel = kernel_for(operation, basic, set).unwrap();
                    assert!(
                        check_arrays(kernel, count, &example, rng),
                        "{operation:?} {basic:?} {set:?} {count}"
                    );
                }
            }
        }
    }
}

#[test]
fn each_family_allows_its_operations_and_no_others() {
    use Predefined::*;
    for basic in Basic::ALL {
        let own: &[Predefined] = match basic.family() {
            Family::Integer => &[Max, Min, Sum, Prod, Land, Lor, Lxor, Band, Bor, Bxor],
            Family::Float => &[Max, Min, Sum, Prod],
            Family::Complex => &[Sum, Prod],
            Family::Logical => &[Land, Lor, Lxor],
            Family::Byte => &[Band, Bor, Bxor],
            Family::Pair { .. } => &[Maxloc, Minloc],
            Family::Opaque | Family::Marker => &[],
        };
        for operation in Predefined::ALL {
            let is_allowed =
                own.contains(&operation) || matches!(operation, Replace | NoOp) && basic.size() > 0;
            assert_eq!(kernel(operation, basic).is_some(), is_allowed, "{operation:?} {basic:?}");
        }
    }
}

#[test]
fn a_pairs_padding_is_not_copied() {
    for basic in [Basic::ShortInt, Basic::DoubleInt, Basic::LongInt, Basic::LongDoubleInt] {
        for operation in [Predefined::Maxloc, Predefined::Minloc, Predefined::Replace] {
            let (zeros, mut out) = (vec![0; 40 * basic.extent()], vec![UNTOUCHED; 40 * basic.extent()]);
            // SAFETY: both arrays hold 40 elements.
            unsafe {
                kernel(operation, basic).unwrap()(zeros.as_ptr(), zeros.as_ptr(), out.as_mut_ptr(), 40)
            };
            assert_eq!(out, array(basic, (0..40).map(|index| element(basic, &zeros, index))));
        }
    }
}
