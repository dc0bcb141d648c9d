//! Damage for tests of parsers, of the kinds that get past a first check.

use fastrand::Rng;

/// Changes one thing in `bytes`: mostly a number among the first `head`, which is where the fields are.
pub fn garble(random: &mut Rng, bytes: &mut Vec<u8>, head: usize) {
    let width = [1, 4, 4, 8, 8][random.usize(..5)];
    let fields = bytes.len().min(head) / width;
    match random.u8(..10) {
        0 => bytes.truncate(random.usize(..=bytes.len())),
        1 => bytes.resize_with(bytes.len() + random.usize(..64), || random.u8(..)),
        _ if fields == 0 => bytes.push(random.u8(..)),
        _ => {
            let (field, mut old) = (&mut bytes[random.usize(..fields) * width..][..width], [0; 8]);
            old[..width].copy_from_slice(field);
            let (old, small) = (u64::from_le_bytes(old), random.i64(-9..=9) as u64);
            let bit = 1 << random.usize(..8 * width);
            let choices =
                [small, old.wrapping_add(small), old ^ bit, bit - 1, old.wrapping_mul(2), random.u64(..)];
            field.copy_from_slice(&choices[random.usize(..choices.len())].to_le_bytes()[..width]);
        }
    }
}
