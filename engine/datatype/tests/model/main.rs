//! Random datatypes against a plain model of the type map.

mod guarded;
mod random;
mod type_map;

use std::io::Write;

use fastrand::Rng;
use guarded::{Guarded, page_size};
use type_map::TypeMap;
use weft_datatype::{Basic, Datatype, InstructionSet, Packer};

/// Calls `check` with seeded types and counts. `WEFT_TEST_SEEDS` asks for more of them.
fn for_each_case(mut check: impl FnMut(&mut Rng, &Datatype, usize, u64)) {
    let seeds = std::env::var("WEFT_TEST_SEEDS").map_or(1500, |text| text.parse().unwrap());
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let (datatype, count) = match seed as usize % 5 {
            0 => random::for_a_kernel(rng),
            depth => (random::nested(rng, depth), rng.usize(..5)),
        };
        if datatype.size() < 30_000 && datatype.span(count).unwrap().len() < 300_000 {
            check(rng, &datatype, count, seed);
        }
    }
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// The lowest displacement, and each byte's position in a buffer that holds just the data.
fn positions(datatype: &Datatype, count: usize) -> (isize, Vec<usize>) {
    let bytes = TypeMap::of(datatype).bytes(count);
    let lowest = bytes.iter().copied().min().unwrap_or(0);
    (lowest, bytes.iter().map(|byte| (byte - lowest) as usize).collect())
}

fn room_for(positions: &[usize]) -> usize {
    positions.iter().max().map_or(0, |last| last + 1)
}

fn overlaps(positions: &[usize]) -> bool {
    let mut seen = vec![false; room_for(positions)];
    positions.iter().any(|&position| std::mem::replace(&mut seen[position], true))
}

#[test]
fn bounds_follow_the_type_map() {
    for_each_case(|_, datatype, count, seed| {
        let map = TypeMap::of(datatype);
        let hull =
            |bytes: &[isize]| bytes.iter().min().map_or(0..0, |&low| low..bytes.iter().max().unwrap() + 1);
        let (one, all) = (map.bytes(1), map.bytes(count));
        assert_eq!(datatype.size(), one.len(), "seed {seed}");
        assert_eq!(
            (datatype.lower_bound(), datatype.extent()),
            (map.lower_bound(), map.extent()),
            "seed {seed}"
        );
        let true_lower = datatype.true_lower_bound();
        assert_eq!(true_lower..true_lower + datatype.true_extent(), hull(&one), "seed {seed}");
        assert_eq!(datatype.span(count), Ok(hull(&all)), "seed {seed}");
        if !all.is_empty() {
            let is_one_run = all.windows(2).all(|pair| pair[1] == pair[0] + 1);
            assert_eq!(datatype.contiguous(count), is_one_run.then_some(all[0]), "seed {seed}");
        }
    });
}

#[test]
fn runs_and_elements_follow_the_type_map() {
    for_each_case(|rng, datatype, count, seed| {
        let map = TypeMap::of(datatype);
        let bytes = map.bytes(count);
        let mut ends = vec![0];
        for (basic, _) in (0..count).flat_map(|_| map.data()) {
            ends.push(ends[ends.len() - 1] + basic.size());
        }
        let external: usize = map.data().map(|entry| entry.0.external32_size()).sum();
        assert_eq!(datatype.external32_size(), external, "seed {seed}");
        for _ in 0..bytes.len().min(20) {
            let (offset, elements) = (rng.usize(..bytes.len()), rng.usize(..ends.len()));
            let (displacement, length) = datatype.run_at(offset);
            assert!(length > 0, "seed {seed}");
            assert!(
                bytes[offset..].iter().take(length).zip(displacement..).all(|(a, b)| *a == b),
                "seed {seed}"
            );
            assert_eq!(datatype.elements(offset), ends.binary_search(&offset).ok(), "seed {seed}");
            assert_eq!(datatype.elements(ends[elements]), Some(elements), "seed {seed}");
            assert_eq!(datatype.bytes_of_elements(elements), Some(ends[elements]), "seed {seed}");
        }
    });
}

/// Packs and unpacks ranges that are cut at random bytes. Only a range's own bytes are mapped, so a
/// kernel that strays past them faults, and one that writes to a gap is caught by the comparison.
fn check_kernels(set: InstructionSet) {
    if !set.is_available() {
        // Straight to the stream, which the test harness does not capture.
        return std::io::stderr()
            .write_all(format!("skipped: this processor has no {set:?}\n").as_bytes())
            .unwrap();
    }
    for_each_case(|rng, datatype, count, seed| {
        let packer = Packer::new(datatype, set);
        let (lowest, all) = positions(datatype, count);
        for cut in 0..4 {
            let offset = if cut < 2 { 0 } else { rng.usize(..=all.len()) };
            let longest = if cut == 3 { 80 } else { usize::MAX };
            let len = if cut == 0 { all.len() } else { rng.usize(..=longest.min(all.len() - offset)) };
            let is_whole = cut == 0 && set == InstructionSet::best() && rng.bool();
            let first = all[offset..offset + len].iter().copied().min().unwrap_or(0);
            let range: Vec<usize> =
                all[offset..offset + len].iter().map(|position| position - first).collect();

            let mut expected = noise(rng, room_for(&range));
            let memory = Guarded::new(&expected, rng.u8(..4) > 0);
            let base = memory.start().wrapping_offset(-lowest).wrapping_sub(first);
            let packed = Guarded::new(&noise(rng, len), rng.u8(..4) > 0);
            // SAFETY: both buffers hold the range.
            unsafe {
                if is_whole {
                    datatype.pack_elements(base, count, packed.start());
                } else {
                    packer.pack(base, offset, packed.start(), len);
                }
            }
            assert!(range.iter().map(|&at| &expected[at]).eq(packed.bytes()), "pack, seed {seed}, cut {cut}");

            // Where entries overlap, they all carry the same byte, so the order of writing does not matter.
            let update = noise(rng, expected.len());
            range.iter().for_each(|&at| expected[at] = update[at]);
            let packed = Guarded::new(&range.iter().map(|&at| update[at]).collect::<Vec<_>>(), rng.bool());
            // SAFETY: both buffers hold the range.
            unsafe {
                if is_whole {
                    datatype.unpack_elements(base, count, packed.start());
                } else {
                    packer.unpack(base, offset, packed.start(), len);
                }
            }
            assert!(memory.bytes() == expected, "unpack, seed {seed}, cut {cut}");
        }
    });
    check_holes(set);
}

/// Short runs that end where an unmapped page begins, in the middle of a buffer.
fn check_holes(set: InstructionSet) {
    let (page, byte) = (page_size(), Datatype::basic(Basic::Byte));
    let memory = Guarded::new(&vec![7; 16 * page], true);
    for hole in (1..16).step_by(2) {
        // SAFETY: the page is inside the buffer, which is not read as a whole afterwards.
        let status = unsafe { libc::mprotect(memory.start().add(hole * page).cast(), page, libc::PROT_NONE) };
        assert_eq!(status, 0);
    }
    for runs in [1, 3, 40, 900] {
        let tail = byte.vector(runs, 1, 2).unwrap().resized(0, 2 * page as isize).unwrap();
        let packer = Packer::new(&tail, set);
        let (base, mut packed) = (memory.start().wrapping_add(page + 1 - 2 * runs), vec![0; 8 * runs]);
        // SAFETY: the eight elements lie in the pages that are still mapped.
        unsafe {
            packer.pack(base, 0, packed.as_mut_ptr(), packed.len());
            packer.unpack(base, 0, packed.as_ptr(), packed.len());
        }
        assert_eq!(packed, vec![7; 8 * runs]);
    }
}

#[test]
fn portable_kernels() {
    check_kernels(InstructionSet::Portable);
}

#[test]
fn neon_kernels() {
    check_kernels(InstructionSet::Neon);
}

#[test]
fn avx2_kernels() {
    check_kernels(InstructionSet::Avx2);
}

#[test]
fn avx512_kernels() {
    check_kernels(InstructionSet::Avx512);
}

#[test]
fn copies_between_two_types() {
    let byte = Datatype::basic(Basic::Byte);
    for_each_case(|rng, datatype, count, seed| {
        let block = [1, 5, 1500, 100_000][rng.usize(..4)];
        let other = byte.repeated(block).unwrap().resized(0, block as isize + rng.isize(0..3)).unwrap();
        let len = rng.usize(..=count * datatype.size());
        let other_at = (0..len).map(|at| at / block * other.extent() as usize + at % block).collect();
        let mut sides = [(datatype, positions(datatype, count)), (&other, (0, other_at))];
        if rng.bool() && !overlaps(&sides[0].1.1) {
            sides.reverse();
        }
        let [(from_type, (from_lowest, from_at)), (to_type, (to_lowest, to_at))] = sides;
        let (source, mut target) = (noise(rng, room_for(&from_at)), noise(rng, room_for(&to_at)));
        let mut expected = target.clone();
        (0..len).for_each(|index| expected[to_at[index]] = source[from_at[index]]);
        let from = source.as_ptr().wrapping_offset(-from_lowest);
        // SAFETY: both buffers hold at least `len` bytes of their type.
        unsafe {
            Datatype::copy(from_type, from, to_type, target.as_mut_ptr().wrapping_offset(-to_lowest), len)
        };
        assert!(target == expected, "seed {seed}");
    });
}
