//! Random datatypes.

use fastrand::Rng;
use weft_datatype::{Basic, DarrayAxis, Datatype, Distribution, Order, Recipe, SubarrayAxis};

fn basic(rng: &mut Rng) -> Datatype {
    let common =
        [Basic::Char, Basic::Short, Basic::Int, Basic::Double, Basic::ShortInt, Basic::Lb, Basic::Ub];
    let choices: &[Basic] = if rng.bool() { &common } else { &Basic::ALL };
    Datatype::basic(choices[rng.usize(..choices.len())]).clone()
}

/// Displacements that are evenly spaced, evenly spaced in groups, rising, or in any order.
fn displacements(rng: &mut Rng, count: usize, step: isize) -> Vec<isize> {
    let (style, stride, group, mut at) =
        (rng.u8(..4), rng.isize(-step..=step), rng.usize(2..5), rng.isize(-9..9));
    let mut next = |index: usize| {
        at += match style {
            0 => stride,
            1 => stride * (index % group + 1) as isize,
            2 => rng.isize(1..=step),
            _ => rng.isize(-2 * step..=2 * step),
        };
        at
    };
    (0..count).map(&mut next).collect()
}

/// Any constructor over any others, with odd bounds, empty blocks, markers and overlaps.
pub fn nested(rng: &mut Rng, depth: usize) -> Datatype {
    if depth == 0 {
        return basic(rng);
    }
    let old = nested(rng, depth - 1);
    let is_long = old.size() <= 32 && old.extent().abs() <= 64 && rng.u8(..4) == 0;
    let (count, length) = (rng.usize(..if is_long { 150 } else { 6 }), rng.usize(..7));
    let is_even = rng.bool();
    let lengths: Vec<usize> = (0..count).map(|_| if is_even { length } else { rng.usize(..7) }).collect();
    let (elements, bytes) = (displacements(rng, count, 8), displacements(rng, count, 70));
    let order = if rng.bool() { Order::C } else { Order::Fortran };
    let dimensions = 0..rng.usize(1..4);
    let recipe = match rng.u8(..14) {
        0 => Recipe::Dup { old },
        1 => Recipe::Contiguous { count, old },
        2 => Recipe::Vector { count, length, stride: rng.isize(-8..9), old },
        3 => Recipe::Hvector { count, length, stride: rng.isize(-99..99), old },
        4 => Recipe::Indexed { lengths, displacements: elements, old },
        5 => Recipe::Hindexed { lengths, displacements: bytes, old },
        6 => Recipe::IndexedBlock { length, displacements: elements, old },
        7 => Recipe::HindexedBlock { length, displacements: bytes, old },
        8 | 9 => {
            let others = [old, basic(rng), nested(rng, if is_long { 0 } else { depth - 1 })];
            let types = (0..count).map(|_| others[rng.usize(..3)].clone()).collect();
            Recipe::Struct { lengths, displacements: bytes, types }
        }
        10 => Recipe::Subarray { axes: dimensions.map(|_| subarray_axis(rng)).collect(), order, old },
        11 => {
            let axes: Vec<DarrayAxis> = dimensions.map(|_| darray_axis(rng)).collect();
            let processes = axes.iter().map(|axis| axis.processes).product();
            Recipe::Darray { processes, rank: rng.usize(..processes), axes, order, old }
        }
        _ => Recipe::Resized { lower_bound: rng.isize(-20..20), extent: rng.isize(-30..130), old },
    };
    Datatype::new(recipe).unwrap()
}

fn subarray_axis(rng: &mut Rng) -> SubarrayAxis {
    let size = rng.usize(1..7);
    let start = rng.usize(..size);
    SubarrayAxis { size, start, subsize: rng.usize(..=size - start) }
}

fn darray_axis(rng: &mut Rng) -> DarrayAxis {
    let (size, processes) = (rng.usize(1..12), rng.usize(1..4));
    let (distribution, argument, processes) = match rng.u8(..5) {
        0 => (Distribution::None, None, 1),
        1 => (Distribution::Block, None, processes),
        2 => (Distribution::Block, Some(size.div_ceil(processes) + rng.usize(..3)), processes),
        3 => (Distribution::Cyclic, None, processes),
        _ => (Distribution::Cyclic, Some(rng.usize(1..5)), processes),
    };
    DarrayAxis { size, distribution, argument, processes }
}

/// The shapes that have kernels of their own, and a count that is enough to reach their main loops.
pub fn for_a_kernel(rng: &mut Rng) -> (Datatype, usize) {
    let byte = Datatype::basic(Basic::Byte);
    let longest = [2, 9, 20, 70, 300][rng.usize(..5)];
    let (runs, gap) = ([1, 2, 3, 6, 20, 200][rng.usize(..6)], [2, 9, 90][rng.usize(..3)]);
    let (equal, is_even) = (rng.usize(1..=longest), rng.bool());
    let (mut fields, mut end) = (Vec::new(), 0);
    for _ in 0..runs {
        let length = if is_even { equal } else { rng.usize(1..=longest) };
        fields.push((length, end, byte));
        end += length as isize + rng.isize(0..gap);
    }
    if rng.u8(..4) == 0 {
        rng.shuffle(&mut fields);
    }
    let pattern = Datatype::structure(&fields).unwrap();
    let pattern = pattern.resized(0, if rng.u8(..6) == 0 { -end } else { end }).unwrap();
    let count = rng.usize(1..=(6000 / pattern.size()).max(2));
    match rng.u8(..6) {
        0 => (pattern.repeated(count).unwrap(), rng.usize(1..3)),
        1 => (pattern.vector(7, count.div_ceil(7), count as isize).unwrap(), rng.usize(1..3)),
        2 => {
            let chosen: Vec<isize> = (0..2 * count as isize).filter(|_| rng.bool()).collect();
            (pattern.indexed(&vec![1; chosen.len()], &chosen).unwrap(), 1)
        }
        3 => {
            let cell = byte.repeated([1, 4, 8, 8, 12, 16][rng.usize(..6)]).unwrap();
            let column = cell.vector(rng.usize(1..50), 1, 70).unwrap();
            (column.resized(0, cell.extent()).unwrap(), rng.usize(1..=70))
        }
        _ => (pattern, count),
    }
}
