//! The predefined types, and how each is stored.

/// How one number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    /// The x87 format: ten bytes of value in sixteen of storage.
    F80,
    F128,
}

impl Scalar {
    pub const LONG_DOUBLE: Scalar = if cfg!(target_arch = "x86_64") { F80 } else { F128 };
    const CHAR: Scalar = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };

    /// Bytes of storage, which is also the alignment.
    pub const fn size(self) -> usize {
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
            I128 | F80 | F128 => 16,
        }
    }
}

/// The groups by which MPI says which reductions a type allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Integer,
    Float,
    /// Two scalars: the real part, then the imaginary.
    Complex,
    Logical,
    Byte,
    /// Wide characters and packed data, which have no arithmetic.
    Opaque,
    /// A value and its index, laid out as a C struct.
    Pair {
        value: Basic,
        index: Basic,
    },
    /// `MPI_LB` and `MPI_UB`, which hold no data.
    Marker,
}

use Family::{Complex as Parts, Float as Floating, Integer as Whole, Logical as Truth, Marker, Opaque};
use Scalar::*;

const fn pair(value: Basic, index: Basic) -> Family {
    Family::Pair { value, index }
}

macro_rules! predefined {
    ($($variant:ident $name:literal $scalar:expr, $family:expr;)+) => {
        /// A predefined datatype.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Basic { $($variant),+ }

        impl Basic {
            /// Every predefined type, indexed by `basic as usize`.
            pub const ALL: [Basic; [$($name),+].len()] = [$(Basic::$variant),+];

            pub const fn name(self) -> &'static str {
                match self { $(Basic::$variant => $name),+ }
            }

            /// The storage of the type itself, of each part of a complex number, or of a pair's value.
            pub const fn scalar(self) -> Scalar {
                match self { $(Basic::$variant => $scalar),+ }
            }

            pub const fn family(self) -> Family {
                match self { $(Basic::$variant => $family),+ }
            }
        }
    };
}

predefined! {
    Char "MPI_CHAR" Scalar::CHAR, Whole;
    SignedChar "MPI_SIGNED_CHAR" I8, Whole;
    UnsignedChar "MPI_UNSIGNED_CHAR" U8, Whole;
    Short "MPI_SHORT" I16, Whole;
    UnsignedShort "MPI_UNSIGNED_SHORT" U16, Whole;
    Int "MPI_INT" I32, Whole;
    Unsigned "MPI_UNSIGNED" U32, Whole;
    Long "MPI_LONG" I64, Whole;
    UnsignedLong "MPI_UNSIGNED_LONG" U64, Whole;
    LongLong "MPI_LONG_LONG_INT" I64, Whole;
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" U64, Whole;
    Int8 "MPI_INT8_T" I8, Whole;
    Int16 "MPI_INT16_T" I16, Whole;
    Int32 "MPI_INT32_T" I32, Whole;
    Int64 "MPI_INT64_T" I64, Whole;
    Uint8 "MPI_UINT8_T" U8, Whole;
    Uint16 "MPI_UINT16_T" U16, Whole;
    Uint32 "MPI_UINT32_T" U32, Whole;
    Uint64 "MPI_UINT64_T" U64, Whole;
    Aint "MPI_AINT" I64, Whole;
    Offset "MPI_OFFSET" I64, Whole;
    Count "MPI_COUNT" I64, Whole;
    Float16 "MPIX_C_FLOAT16" F16, Floating;
    Bfloat16 "MPIX_BFLOAT16" BF16, Floating;
    Float "MPI_FLOAT" F32, Floating;
    Double "MPI_DOUBLE" F64, Floating;
    LongDouble "MPI_LONG_DOUBLE" Scalar::LONG_DOUBLE, Floating;
    CBool "MPI_C_BOOL" U8, Truth;
    CFloatComplex "MPI_C_COMPLEX" F32, Parts;
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" F64, Parts;
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" Scalar::LONG_DOUBLE, Parts;
    CxxBool "MPI_CXX_BOOL" U8, Truth;
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" F32, Parts;
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" F64, Parts;
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Scalar::LONG_DOUBLE, Parts;
    Wchar "MPI_WCHAR" U32, Opaque;
    Byte "MPI_BYTE" U8, Family::Byte;
    Packed "MPI_PACKED" U8, Opaque;
    Character "MPI_CHARACTER" Scalar::CHAR, Whole;
    Integer "MPI_INTEGER" I32, Whole;
    Integer1 "MPI_INTEGER1" I8, Whole;
    Integer2 "MPI_INTEGER2" I16, Whole;
    Integer4 "MPI_INTEGER4" I32, Whole;
    Integer8 "MPI_INTEGER8" I64, Whole;
    Integer16 "MPI_INTEGER16" I128, Whole;
    Real "MPI_REAL" F32, Floating;
    DoublePrecision "MPI_DOUBLE_PRECISION" F64, Floating;
    Real2 "MPI_REAL2" F16, Floating;
    Real4 "MPI_REAL4" F32, Floating;
    Real8 "MPI_REAL8" F64, Floating;
    Real16 "MPI_REAL16" F128, Floating;
    Complex "MPI_COMPLEX" F32, Parts;
    DoubleComplex "MPI_DOUBLE_COMPLEX" F64, Parts;
    Complex4 "MPI_COMPLEX4" F16, Parts;
    Complex8 "MPI_COMPLEX8" F32, Parts;
    Complex16 "MPI_COMPLEX16" F64, Parts;
    Complex32 "MPI_COMPLEX32" F128, Parts;
    Logical "MPI_LOGICAL" I32, Truth;
    Logical1 "MPI_LOGICAL1" I8, Truth;
    Logical2 "MPI_LOGICAL2" I16, Truth;
    Logical4 "MPI_LOGICAL4" I32, Truth;
    Logical8 "MPI_LOGICAL8" I64, Truth;
    Logical16 "MPI_LOGICAL16" I128, Truth;
    FloatInt "MPI_FLOAT_INT" F32, pair(Basic::Float, Basic::Int);
    DoubleInt "MPI_DOUBLE_INT" F64, pair(Basic::Double, Basic::Int);
    LongInt "MPI_LONG_INT" I64, pair(Basic::Long, Basic::Int);
    ShortInt "MPI_SHORT_INT" I16, pair(Basic::Short, Basic::Int);
    TwoInt "MPI_2INT" I32, pair(Basic::Int, Basic::Int);
    LongDoubleInt "MPI_LONG_DOUBLE_INT" Scalar::LONG_DOUBLE, pair(Basic::LongDouble, Basic::Int);
    TwoInteger "MPI_2INTEGER" I32, pair(Basic::Integer, Basic::Integer);
    TwoReal "MPI_2REAL" F32, pair(Basic::Real, Basic::Real);
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" F64, pair(Basic::DoublePrecision, Basic::DoublePrecision);
    Lb "MPI_LB" U8, Marker;
    Ub "MPI_UB" U8, Marker;
}

impl Basic {
    /// Bytes of data, without a pair's padding.
    pub const fn size(self) -> usize {
        match self.family() {
            Marker => 0,
            Parts => 2 * self.scalar().size(),
            Family::Pair { value, index } => value.size() + index.size(),
            _ => self.scalar().size(),
        }
    }

    /// Bytes from one element of an array to the next.
    pub const fn extent(self) -> usize {
        self.true_extent().next_multiple_of(self.alignment())
    }

    pub const fn alignment(self) -> usize {
        match self.family() {
            Family::Pair { value, index } if index.size() > value.size() => index.size(),
            _ => self.scalar().size(),
        }
    }

    pub(crate) const fn true_extent(self) -> usize {
        match self.family() {
            Family::Pair { value, index } => value.size().next_multiple_of(index.size()) + index.size(),
            _ => self.size(),
        }
    }

    pub const fn external32_size(self) -> usize {
        match (self, self.family()) {
            (Basic::Long | Basic::UnsignedLong, _) => 4,
            (Basic::Wchar, _) => 2,
            (_, Family::Pair { value, index }) => value.external32_size() + index.external32_size(),
            _ => self.size(),
        }
    }

    /// The predefined pair of these two types, as `MPI_Type_get_value_index` finds it.
    pub fn value_index(value: Basic, index: Basic) -> Option<Basic> {
        Basic::ALL.into_iter().find(|basic| basic.family() == pair(value, index))
    }
}
