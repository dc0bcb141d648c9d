//! MPI's portable representation: big-endian, with fixed sizes.

use crate::{Basic, Datatype, Error, Family, Result, Scalar};

/// Native bytes converted at a time.
const CHUNK: usize = 4096;

/// How each number of a predefined type is converted.
#[derive(Clone, Copy)]
struct Conversion {
    basic: Basic,
    native: usize,
    external: usize,
}

impl Conversion {
    fn of(basic: Basic) -> Conversion {
        let parts = if basic.family() == Family::Complex { 2 } else { 1 };
        Conversion { basic, native: basic.size() / parts, external: basic.external32_size() / parts }
    }

    /// Widens the low `bytes` bytes, keeping the sign of the one signed type that changes size.
    fn extend(self, bits: u128, bytes: usize) -> u128 {
        let spare = 128 - 8 * bytes;
        if self.basic == Basic::Long {
            ((bits << spare).cast_signed() >> spare).cast_unsigned()
        } else {
            bits << spare >> spare
        }
    }

    fn encode(self, native: &[u8], external: &mut [u8]) -> Result<()> {
        let mut bytes = [0; 16];
        bytes[..self.native].copy_from_slice(native);
        let mut bits = self.extend(u128::from_le_bytes(bytes), self.native);
        if self.basic.scalar() == Scalar::F80 {
            bits = x87_to_quad(bits);
        }
        if self.extend(bits, self.external) != bits {
            let (name, value) = (self.basic.name(), bits.cast_signed());
            return Err(Error::Conversion { name, value, bytes: self.external });
        }
        external.copy_from_slice(&bits.to_be_bytes()[16 - self.external..]);
        Ok(())
    }

    fn decode(self, external: &[u8], native: &mut [u8]) {
        let mut bytes = [0; 16];
        bytes[16 - self.external..].copy_from_slice(external);
        let mut bits = self.extend(u128::from_be_bytes(bytes), self.external);
        if self.basic.scalar() == Scalar::F80 {
            bits = quad_to_x87(bits);
        }
        native.copy_from_slice(&bits.to_le_bytes()[..self.native]);
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "native numbers are read as little-endian");

/// The two formats share sign and exponent. The quad's fraction is this many bits longer.
const EXTRA_BITS: u32 = 112 - 63;
const X87_FRACTION: u128 = (1 << 63) - 1;
const EXPONENT: u128 = 0x7fff;

fn x87_to_quad(bits: u128) -> u128 {
    (bits >> 64 & 0xffff) << 112 | (bits & X87_FRACTION) << EXTRA_BITS
}

fn quad_to_x87(bits: u128) -> u128 {
    let (sign, magnitude) = (bits >> 127, bits & (u128::MAX >> 1));
    let is_nan = magnitude > EXPONENT << 112;
    let kept = magnitude >> EXTRA_BITS;
    // Rounds to the nearest, ties to even; a carry moves into the exponent as it should.
    let rounded = if is_nan {
        kept | 1 << 62
    } else {
        (magnitude + (1 << (EXTRA_BITS - 1)) - 1 + (kept & 1)) >> EXTRA_BITS
    };
    let exponent = rounded >> 63;
    sign << 79 | exponent << 64 | u128::from(exponent != 0) << 63 | rounded & X87_FRACTION
}

impl Datatype {
    /// Writes `count` elements to `out` in external32. A value that its type there cannot hold is an error.
    ///
    /// # Safety
    /// The elements at `base` are readable.
    ///
    /// # Panics
    /// If `out` is shorter than `count * external32_size()`.
    pub unsafe fn pack_external32(&self, base: *const u8, count: usize, out: &mut [u8]) -> Result<()> {
        self.for_each_chunk(count, |conversion, offset, native, position| {
            // SAFETY: the chunk lies within the caller's elements.
            unsafe { self.pack(base, offset, native.as_mut_ptr(), native.len()) };
            for (index, number) in native.chunks_exact(conversion.native).enumerate() {
                let external = &mut out[position + index * conversion.external..][..conversion.external];
                conversion.encode(number, external)?;
            }
            Ok(())
        })
    }

    /// Reads `count` elements in external32 from `from`, or as many numbers as it holds. Returns the bytes of
    /// the packed stream that were filled.
    ///
    /// # Safety
    /// The elements at `base` are writable.
    pub unsafe fn unpack_external32(&self, base: *mut u8, count: usize, from: &[u8]) -> Result<usize> {
        let mut filled = 0;
        self.for_each_chunk(count, |conversion, offset, native, position| {
            let numbers = from.get(position..).unwrap_or_default().chunks_exact(conversion.external);
            let len = native.len().min(numbers.len() * conversion.native);
            for (external, number) in numbers.zip(native.chunks_exact_mut(conversion.native)) {
                conversion.decode(external, number);
            }
            // SAFETY: the chunk lies within the caller's elements.
            unsafe { self.unpack(base, offset, native.as_ptr(), len) };
            filled += len;
            Ok(())
        })?;
        Ok(filled)
    }

    /// Passes `convert` each chunk's packed offset, scratch space of its size, and its external position.
    fn for_each_chunk(
        &self,
        count: usize,
        mut convert: impl FnMut(Conversion, usize, &mut [u8], usize) -> Result<()>,
    ) -> Result<()> {
        self.size_of(count)?;
        let mut scratch = [0; CHUNK];
        let (mut offset, mut position) = (0, 0);
        self.for_each_stretch(count, &mut |basic, count| {
            let conversion = Conversion::of(basic);
            let end = offset + count * basic.size();
            while offset < end {
                let length = CHUNK.min(end - offset);
                convert(conversion, offset, &mut scratch[..length], position)?;
                offset += length;
                position += length / conversion.native * conversion.external;
            }
            Ok(())
        })
    }
}
