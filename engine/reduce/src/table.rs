//! Which operations each type allows.

use weft_datatype::{Basic, Family, InstructionSet, Scalar};

use crate::half::{Brain, Half};
use crate::loops::{in_parts, whole};
use crate::number::{Float, Number};
use crate::operation::*;
use crate::quad::Quad;
use crate::{Kernel, Predefined};

#[cfg(target_arch = "x86_64")]
type LongDouble = crate::x87::Extended;
#[cfg(not(target_arch = "x86_64"))]
type LongDouble = Quad;

pub(crate) fn look_up(operation: Predefined, basic: Basic, set: InstructionSet) -> Option<Kernel> {
    use Predefined as P;
    use Scalar::*;
    let is_logical = matches!(operation, P::Land | P::Lor | P::Lxor);
    let is_bitwise = matches!(operation, P::Band | P::Bor | P::Bxor);
    let choose = match (basic.family(), basic.scalar()) {
        (Family::Marker, _) => return None,
        (Family::Pair { index, .. }, value) => match (value, index.scalar()) {
            (I16, I32) => pair::<i16, i32>,
            (I32, I32) => pair::<i32, i32>,
            (I64, I32) => pair::<i64, i32>,
            (F32, I32) => pair::<f32, i32>,
            (F64, I32) => pair::<f64, i32>,
            (Scalar::LONG_DOUBLE, I32) => pair::<LongDouble, i32>,
            (F32, F32) => pair::<f32, f32>,
            (F64, F64) => pair::<f64, f64>,
            _ => return None,
        },
        _ if operation == P::Replace => return copy::<Right>(basic.size(), set),
        _ if operation == P::NoOp => return copy::<Left>(basic.size(), set),
        (Family::Opaque, _) => return None,
        (Family::Logical, _) if !is_logical => return None,
        (Family::Byte, _) if !is_bitwise => return None,
        (Family::Complex, F16) => complex::<Half>,
        (Family::Complex, F32) => complex::<f32>,
        (Family::Complex, F64) => complex::<f64>,
        (Family::Complex, F80) => complex::<LongDouble>,
        (Family::Complex, _) => complex::<Quad>,
        (_, I8) => integer::<i8, u8>,
        (_, I16) => integer::<i16, u16>,
        (_, I32) => integer::<i32, u32>,
        (_, I64) => integer::<i64, u64>,
        (_, I128) => integer::<i128, i128>,
        (_, U8) => integer::<u8, u8>,
        (_, U16) => integer::<u16, u16>,
        (_, U32) => integer::<u32, u32>,
        (_, U64) => integer::<u64, u64>,
        (_, F16) => real::<Half>,
        (_, BF16) => real::<Brain>,
        (_, F32) => real::<f32>,
        (_, F64) => real::<f64>,
        (_, F80) => real::<LongDouble>,
        (_, F128) => real::<Quad>,
    };
    choose(operation, set)
}

/// Only order depends on the sign, so the other kernels are shared with `Bits`, the unsigned twin.
fn integer<T: Integer, Bits: Integer>(operation: Predefined, set: InstructionSet) -> Option<Kernel> {
    Some(match operation {
        Predefined::Max => whole::<T, Max>(set),
        Predefined::Min => whole::<T, Min>(set),
        Predefined::Sum => whole::<Bits, Sum>(set),
        Predefined::Prod => whole::<Bits, Prod>(set),
        Predefined::Land => whole::<Bits, Land>(set),
        Predefined::Lor => whole::<Bits, Lor>(set),
        Predefined::Lxor => whole::<Bits, Lxor>(set),
        Predefined::Band => whole::<Bits, Band>(set),
        Predefined::Bor => whole::<Bits, Bor>(set),
        Predefined::Bxor => whole::<Bits, Bxor>(set),
        _ => return None,
    })
}

fn real<T: Number>(operation: Predefined, set: InstructionSet) -> Option<Kernel> {
    Some(match operation {
        Predefined::Max => whole::<T, Max>(set),
        Predefined::Min => whole::<T, Min>(set),
        Predefined::Sum => whole::<T, Sum>(set),
        Predefined::Prod => whole::<T, Prod>(set),
        _ => return None,
    })
}

fn complex<T: Float>(operation: Predefined, set: InstructionSet) -> Option<Kernel> {
    Some(match operation {
        Predefined::Sum => in_parts::<T, Sum, 2>(set),
        Predefined::Prod => whole::<Complex<T>, ComplexProd>(set),
        _ => return None,
    })
}

fn pair<V: Number, I: Number>(operation: Predefined, set: InstructionSet) -> Option<Kernel> {
    Some(match operation {
        Predefined::Maxloc => whole::<Pair<V, I>, Maxloc>(set),
        Predefined::Minloc => whole::<Pair<V, I>, Minloc>(set),
        Predefined::Replace => whole::<Pair<V, I>, Right>(set),
        Predefined::NoOp => whole::<Pair<V, I>, Left>(set),
        _ => return None,
    })
}

fn copy<O: Operation<u8>>(size: usize, set: InstructionSet) -> Option<Kernel> {
    Some(match size {
        1 => in_parts::<u8, O, 1>(set),
        2 => in_parts::<u8, O, 2>(set),
        4 => in_parts::<u8, O, 4>(set),
        8 => in_parts::<u8, O, 8>(set),
        16 => in_parts::<u8, O, 16>(set),
        32 => in_parts::<u8, O, 32>(set),
        _ => return None,
    })
}
