//! Each kernel, for each instruction set that the processor has, beside a `memcpy` of as many bytes.

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use weft_datatype::{Basic, Datatype, InstructionSet, Packer, Result};
use weft_reduce::{Predefined, kernel_for};

/// Packed bytes: a tiny message, a slot of a fabric, and more than the second-level cache holds.
const SIZES: [usize; 3] = [256, 16 << 10, 2 << 20];

const BYTE: &Datatype = Datatype::basic(Basic::Byte);
const DOUBLE: &Datatype = Datatype::basic(Basic::Double);

/// Makes a type of roughly this many bytes.
type Layout = fn(usize) -> Result<Datatype>;

/// One layout for each kernel.
const LAYOUTS: [(&str, Layout); 8] = [
    ("every-other-float", |bytes| Datatype::basic(Basic::Float).vector(bytes / 4, 1, 2)),
    ("column", |bytes| DOUBLE.vector(bytes / 8, 1, 25)),
    ("rows", |bytes| BYTE.vector(bytes / 216, 216, 3456)),
    ("records", |bytes| BYTE.indexed(&[4, 9], &[0, 8])?.resized(0, 24)?.repeated(bytes / 13)),
    ("particles", |bytes| BYTE.indexed(&[48, 5], &[0, 76])?.resized(0, 88)?.repeated(bytes / 53)),
    ("gather", |bytes| scattered(DOUBLE, bytes / 8, 1)),
    ("ragged", |bytes| scattered(BYTE, bytes / 10, 19)),
    ("transpose", |bytes| {
        let edge = (bytes / 8).isqrt();
        DOUBLE.vector(edge, 1, edge as isize)?.resized(0, 8)?.repeated(edge)
    }),
];

fn scattered(old: &Datatype, blocks: usize, longest: usize) -> Result<Datatype> {
    let (mut rng, mut end) = (fastrand::Rng::with_seed(1), 0);
    let lengths: Vec<usize> = (0..blocks).map(|_| rng.usize(1..=longest)).collect();
    let place = |length: &usize| {
        let start = end + rng.isize(0..7);
        end = start + *length as isize;
        start
    };
    old.indexed(&lengths, &lengths.iter().map(place).collect::<Vec<_>>())
}

fn instruction_sets() -> impl Iterator<Item = InstructionSet> {
    InstructionSet::ALL.into_iter().filter(|set| set.is_available())
}

fn beside_memcpy(criterion: &mut Criterion, name: String, bytes: usize) -> BenchmarkGroup<'_, WallTime> {
    let mut group = criterion.benchmark_group(name);
    let (from, mut to) = (vec![1u8; bytes], vec![1; bytes]);
    group.throughput(Throughput::Bytes(bytes as u64));
    group.bench_function("memcpy", |timer| timer.iter(|| black_box(&mut to).copy_from_slice(&from)));
    group
}

fn packing(criterion: &mut Criterion) {
    for (name, layout) in LAYOUTS {
        for size in SIZES {
            let datatype = layout(size).unwrap();
            let (mut memory, mut packed) =
                (vec![1; datatype.upper_bound() as usize], vec![1; datatype.size()]);
            let (base, stream, len) = (memory.as_mut_ptr(), packed.as_mut_ptr(), packed.len());
            let mut group = beside_memcpy(criterion, format!("{name}/{size}"), len);
            for set in instruction_sets() {
                let packer = Packer::new(&datatype, set);
                // SAFETY: both buffers hold one element.
                let pack = || unsafe { black_box(&packer).pack(base, 0, stream, len) };
                // SAFETY: as above.
                let unpack = || unsafe { black_box(&packer).unpack(base, 0, stream, len) };
                group.bench_function(format!("pack/{set:?}"), |timer| timer.iter(pack));
                group.bench_function(format!("unpack/{set:?}"), |timer| timer.iter(unpack));
            }
        }
    }
}

fn reducing(criterion: &mut Criterion) {
    use {Basic::*, Predefined::*};
    for (operation, basic) in [
        (Sum, Double),
        (Sum, Float16),
        (Max, Float),
        (Min, Int),
        (Land, CBool),
        (Prod, CDoubleComplex),
        (Maxloc, FloatInt),
        (Minloc, DoubleInt),
    ] {
        for size in SIZES {
            let (input, mut output) = (vec![0; size], vec![0; size]);
            let (left, out, count) = (input.as_ptr(), output.as_mut_ptr(), size / basic.extent());
            let mut group = beside_memcpy(criterion, format!("{operation:?}-{basic:?}/{size}"), size);
            for set in instruction_sets() {
                let kernel = kernel_for(operation, basic, set).unwrap();
                // SAFETY: both arrays hold `count` elements.
                let reduce = || unsafe { kernel(left, out, out, count) };
                group.bench_function(format!("reduce/{set:?}"), |timer| timer.iter(reduce));
            }
        }
    }
}

criterion_group! {
    name = kernels;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(20))
        .measurement_time(Duration::from_millis(100))
        .sample_size(20)
        .nresamples(2000);
    targets = packing, reducing
}
criterion_main!(kernels);
