//! One element of each reduction, worked out with wide integers and an independent float library.

use std::cmp::Ordering;

use fastrand::Rng;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single, X87DoubleExtended};
use weft_datatype::Scalar;
use weft_reduce::Predefined;

/// Evaluates `$float` with `$F` as the scalar's float type, or else `$integer`.
macro_rules! by_scalar {
    ($scalar:expr, $F:ident => $float:expr, $integer:expr) => {
        by_scalar!($scalar, $F, $float, $integer,
            F16 Half, BF16 BFloat, F32 Single, F64 Double, F80 X87DoubleExtended, F128 Quad)
    };
    ($scalar:expr, $F:ident, $float:expr, $integer:expr, $($name:ident $type:ty),+) => {
        match $scalar {
            $(Scalar::$name => { type $F = $type; $float })+
            _ => $integer,
        }
    };
}

/// A scalar's bits.
#[derive(Clone, Copy, Debug)]
pub struct Value(pub Scalar, pub u128);

impl Value {
    pub fn read(scalar: Scalar, bytes: &[u8]) -> Value {
        Value(scalar, bytes[..scalar.size()].iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)))
    }

    pub fn write(self, bytes: &mut [u8]) {
        bytes[..self.0.size()].copy_from_slice(&self.1.to_le_bytes()[..self.0.size()]);
    }

    /// Rich in ties, zeros, extremes and NaNs.
    pub fn random(scalar: Scalar, rng: &mut Rng) -> Value {
        let bits = by_scalar!(scalar, F => {
            let fraction = F::from_u128(rng.u128(..)).value.scalbn(-128);
            let exponent = [rng.i32(-3..3), F::MIN_EXP + rng.i32(-9..3), F::MAX_EXP][rng.usize(..3)];
            let value = match rng.u8(..12) {
                0 => [F::ZERO, F::INFINITY, F::largest(), F::SMALLEST][rng.usize(..4)],
                1 => F::qnan(Some(rng.u128(..32))),
                2 => F::from_u128(rng.u128(..3)).value,
                3..6 => F::from_u128(rng.u128(..) >> rng.u8(100..128)).value,
                _ => if fraction.is_finite() { fraction } else { F::from_u128(rng.u128(..2048)).value.scalbn(-11) }.scalbn(exponent),
            };
            if rng.bool() { value } else { -value }.to_bits()
        }, if rng.bool() { rng.u128(..) } else { rng.i128(-1..2) as u128 });
        Value::read(scalar, &bits.to_le_bytes())
    }

    pub fn is_nan(self) -> bool {
        self.compare(self).is_none()
    }

    /// Which NaN comes out is not the oracle's concern.
    pub fn matches(self, other: Value) -> bool {
        self.1 == other.1 || self.is_nan() && other.is_nan()
    }

    pub fn compare(self, other: Value) -> Option<Ordering> {
        let spare = 128 - 8 * self.0.size();
        let (a, b) = (self.1 << spare, other.1 << spare);
        let is_unsigned = matches!(self.0, Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64);
        by_scalar!(self.0, F => F::from_bits(self.1).partial_cmp(&F::from_bits(other.1)),
            Some(if is_unsigned { a.cmp(&b) } else { (a as i128).cmp(&(b as i128)) }))
    }

    pub fn negated(self) -> Value {
        Value(self.0, by_scalar!(self.0, F => (-F::from_bits(self.1)).to_bits(), self.1.wrapping_neg()))
    }

    pub fn apply(self, operation: Predefined, other: Value) -> Value {
        use Predefined::*;
        let (Value(scalar, a), b) = (self, other.1);
        let bits = match operation {
            Max | Min if self.is_nan() => a,
            Max if self.compare(other) == Some(Ordering::Greater) => a,
            Min if self.compare(other) == Some(Ordering::Less) => a,
            Max | Min | Replace => b,
            NoOp => a,
            Sum => {
                by_scalar!(scalar, F => (F::from_bits(a) + F::from_bits(b)).value.to_bits(), a.wrapping_add(b))
            }
            Prod => {
                by_scalar!(scalar, F => (F::from_bits(a) * F::from_bits(b)).value.to_bits(), a.wrapping_mul(b))
            }
            Land => u128::from(a != 0 && b != 0),
            Lor => u128::from(a != 0 || b != 0),
            Lxor => u128::from((a != 0) != (b != 0)),
            Band => a & b,
            Bor => a | b,
            Bxor => a ^ b,
            Maxloc | Minloc => unreachable!("these take pairs"),
        };
        Value::read(scalar, &bits.to_le_bytes())
    }
}

/// The result for one element, which has one scalar or two.
pub fn reduce(operation: Predefined, left: &[Value], right: &[Value]) -> Vec<Value> {
    use Predefined::*;
    match (operation, left, right) {
        (Prod, &[a, b], &[c, d]) => {
            vec![
                a.apply(Prod, c).apply(Sum, b.apply(Prod, d).negated()),
                a.apply(Prod, d).apply(Sum, b.apply(Prod, c)),
            ]
        }
        (Maxloc | Minloc, &[u, i], &[v, j]) => {
            let order = u.compare(v).map(|order| if operation == Maxloc { order } else { order.reverse() });
            let left_wins = match order.unwrap_or(u.is_nan().cmp(&v.is_nan())) {
                Ordering::Equal => i.compare(j) == Some(Ordering::Less),
                order => order == Ordering::Greater,
            };
            if left_wins { left } else { right }.to_vec()
        }
        _ => left.iter().zip(right).map(|(a, b)| a.apply(operation, *b)).collect(),
    }
}
