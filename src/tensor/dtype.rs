//! The one table of element types.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
    String,
}

/// Where a type's numpy dtype comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DTypeOrigin {
    Numpy,
    MlDtypes,
    /// No dtype exists, so the array is uint8.
    Uint8,
    /// A record of one integer field that bears the type's name, as in TensorFlow.
    Record,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $class:ident $bits:literal $origin:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $($variant,)*
        }

        impl DType {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        static TABLE: [(&str, Class, u8, DTypeOrigin); DType::ALL.len()] = [$(($name, Class::$class, $bits, DTypeOrigin::$origin),)*];
    };
}

dtypes! {
    Float32 "float32" Float 32 Numpy,
    Float16 "float16" Float 16 Numpy,
    Float64 "float64" Float 64 Numpy,
    Bool "bool" Bool 8 Numpy,
    Int8 "int8" Signed 8 Numpy,
    Int16 "int16" Signed 16 Numpy,
    Int32 "int32" Signed 32 Numpy,
    Int64 "int64" Signed 64 Numpy,
    UInt8 "uint8" Unsigned 8 Numpy,
    UInt16 "uint16" Unsigned 16 Numpy,
    UInt32 "uint32" Unsigned 32 Numpy,
    UInt64 "uint64" Unsigned 64 Numpy,
    Complex64 "complex64" Complex 64 Numpy,
    Complex128 "complex128" Complex 128 Numpy,
    String "string" String 64 Numpy,
    BFloat16 "bfloat16" Float 16 MlDtypes,
    Float8E4M3Fn "float8_e4m3fn" Float 8 MlDtypes,
    Float8E4M3Fnuz "float8_e4m3fnuz" Float 8 MlDtypes,
    Float8E4M3B11Fnuz "float8_e4m3b11fnuz" Float 8 MlDtypes,
    Float8E5M2 "float8_e5m2" Float 8 MlDtypes,
    Float8E5M2Fnuz "float8_e5m2fnuz" Float 8 MlDtypes,
    Float8E8M0Fnu "float8_e8m0fnu" Float 8 MlDtypes,
    Float6E2M3Fn "float6_e2m3fn" Float 6 MlDtypes,
    Float6E3M2Fn "float6_e3m2fn" Float 6 MlDtypes,
    Float4E2M1Fn "float4_e2m1fn" Float 4 MlDtypes,
    Int4 "int4" Signed 4 MlDtypes,
    UInt4 "uint4" Unsigned 4 MlDtypes,
    Int2 "int2" Signed 2 MlDtypes,
    UInt2 "uint2" Unsigned 2 MlDtypes,
    UInt1 "uint1" Unsigned 1 MlDtypes,
    UInt3 "uint3" Unsigned 3 Uint8,
    UInt6 "uint6" Unsigned 6 Uint8,
    QInt8 "qint8" Signed 8 Record,
    QUInt8 "quint8" Unsigned 8 Record,
    QInt16 "qint16" Signed 16 Record,
    QUInt16 "quint16" Unsigned 16 Record,
    QInt32 "qint32" Signed 32 Record,
}

impl DType {
    #[inline]
    pub fn from_name(name: impl AsRef<[u8]>) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name().as_bytes() == name.as_ref())
    }

    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    pub fn class(self) -> Class {
        TABLE[self as usize].1
    }

    /// The bits that carry a value. A string counts as the pointer that an object array holds.
    pub fn bits(self) -> u32 {
        TABLE[self as usize].2.into()
    }

    pub fn origin(self) -> DTypeOrigin {
        TABLE[self as usize].3
    }

    /// The bytes that an element takes in an array.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// The size of the numbers that make up an element: the unit of alignment and of byte order.
    pub fn part_size(self) -> usize {
        if self.class() == Class::Complex { self.size() / 2 } else { self.size() }
    }

    pub fn is_sub_byte(self) -> bool {
        self.bits() < 8
    }

    /// Whether an element's byte has bits that its value does not need.
    pub fn has_spare_bits(self) -> bool {
        self == Self::Bool || self.is_sub_byte()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
