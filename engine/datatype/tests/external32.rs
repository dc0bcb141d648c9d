//! The portable representation, against known bytes and an independent float library.

use weft_datatype::{Basic, Datatype, Error, Result};

fn encode(datatype: &Datatype, native: &[u8]) -> Result<Vec<u8>> {
    let count = native.len() / datatype.extent() as usize;
    let mut external = vec![0; count * datatype.external32_size()];
    // SAFETY: `native` holds `count` elements.
    unsafe { datatype.pack_external32(native.as_ptr(), count, &mut external) }.map(|()| external)
}

fn decode(datatype: &Datatype, external: &[u8]) -> Vec<u8> {
    let count = external.len() / datatype.external32_size();
    let mut native = vec![0; count * datatype.extent() as usize];
    // SAFETY: `native` holds `count` elements.
    unsafe { datatype.unpack_external32(native.as_mut_ptr(), count, external) }.unwrap();
    native
}

#[test]
fn each_field_is_big_endian_at_its_portable_size() {
    use Basic::*;
    let fields = [(Long, 0), (UnsignedLong, 8), (ShortInt, 16), (Wchar, 24), (CFloatComplex, 32)];
    let datatype = Datatype::structure(&fields.map(|(basic, at)| (1, at, Datatype::basic(basic)))).unwrap();
    let words: [u64; 5] = [-2i64 as u64, 0xfffe_fdfc, 0x0304_0506_0000_0102, 0x20ac, 0xc000_0000_3f80_0000];
    let native = words.map(u64::to_le_bytes).concat().repeat(3);
    let external =
        b"\xff\xff\xff\xfe\xff\xfe\xfd\xfc\x01\x02\x03\x04\x05\x06\x20\xac\x3f\x80\0\0\xc0\0\0\0".repeat(3);
    assert_eq!(encode(&datatype, &native).unwrap(), external);
    assert_eq!(decode(&datatype, &external), native);
}

#[test]
fn a_long_strided_array_crosses_chunks() {
    let every_other = Datatype::basic(Basic::Long).resized(0, 16).unwrap();
    let native: Vec<u8> = (-900..900i64).flat_map(|value| [value, 0]).flat_map(i64::to_le_bytes).collect();
    let external: Vec<u8> = (-900..900).flat_map(i32::to_be_bytes).collect();
    assert_eq!(encode(&every_other, &native).unwrap(), external);
    assert_eq!(decode(&every_other, &external), native);
}

#[test]
fn a_value_that_would_be_cut_is_an_error() {
    let result = encode(Datatype::basic(Basic::Long), &(1i64 << 31).to_le_bytes());
    assert_eq!(result, Err(Error::Conversion { name: "MPI_LONG", value: 1 << 31, bytes: 4 }));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn long_double_converts_to_and_from_binary128() {
    use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
    use rustc_apfloat::{Float, FloatConvert};

    let (long_double, mut rng) = (Datatype::basic(Basic::LongDouble), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        let exponent = [0, 1, 0x3fff, 0x7ffe, 0x7fff, rng.u128(..0x7fff)][rng.usize(..6)];
        let random = rng.u128(..1 << 112);
        let fraction = [0, 1, (1 << 112) - 1, random >> 48 << 48, random][rng.usize(..5)];
        let quad = Quad::from_bits(rng.u128(..2) << 127 | exponent << 112 | fraction);
        let extended: X87DoubleExtended = quad.convert(&mut false).value;
        let widened: Quad = extended.convert(&mut false).value;
        let native = decode(long_double, &quad.to_bits().to_be_bytes());
        assert_eq!(native, extended.to_bits().to_le_bytes(), "{:x}", quad.to_bits());
        assert_eq!(encode(long_double, &native).unwrap(), widened.to_bits().to_be_bytes());
    }
}
