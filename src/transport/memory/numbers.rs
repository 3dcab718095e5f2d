//! The elements of an array as numbers, whatever its dtype.

use bytes::Bytes;
use half::{bf16, f16};

use super::buffer::Buffer;
use crate::tensor::{self, Array, DType, Data, Strings, invalid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    fn as_integer(self) -> Option<i128> {
        match self {
            Self::Integer(integer) => Some(integer),
            Self::Float(float) => (float.fract() == 0.0).then_some(float as i128),
        }
    }

    fn as_float(self) -> Option<f64> {
        match self {
            Self::Integer(integer) => Some(integer as f64).filter(|&float| float as i128 == integer),
            Self::Float(float) => Some(float),
        }
    }

    /// Only for numbers of one array. NaN is below all others.
    pub fn compare(self, other: Self) -> std::cmp::Ordering {
        match (self, other) {
            (Self::Float(own), Self::Float(other)) => {
                own.partial_cmp(&other).unwrap_or(other.is_nan().cmp(&own.is_nan()))
            }
            _ => self.as_integer().cmp(&other.as_integer()),
        }
    }
}

impl Array {
    /// Nothing for strings, complex numbers and the types of a byte or less that numpy lacks.
    pub fn numbers(&self) -> Option<Box<dyn Iterator<Item = Number> + '_>> {
        let Data::Numbers(bytes) = &self.data else { return None };
        macro_rules! each {
            ($type:ty, $variant:ident) => {
                Box::new(
                    bytes.as_chunks().0.iter().map(|&element| Number::$variant(<$type>::from_le_bytes(element).into())),
                )
            };
        }
        Some(match self.dtype {
            DType::Float32 => each!(f32, Float),
            DType::Float64 => each!(f64, Float),
            DType::Float16 => each!(f16, Float),
            DType::BFloat16 => each!(bf16, Float),
            DType::Int8 => each!(i8, Integer),
            DType::Int16 => each!(i16, Integer),
            DType::Int32 => each!(i32, Integer),
            DType::Int64 => each!(i64, Integer),
            DType::Bool | DType::UInt8 => each!(u8, Integer),
            DType::UInt16 => each!(u16, Integer),
            DType::UInt32 => each!(u32, Integer),
            DType::UInt64 => each!(u64, Integer),
            _ => return None,
        })
    }

    /// As [`Self::cast`], but an array without elements takes any dtype, and a failure names the value.
    pub fn as_declared(&self, dtype: DType) -> tensor::Result<Self> {
        if self.count() == 0 && dtype == DType::String {
            return Ok(Self { dtype, shape: self.shape.clone(), data: Data::Strings(Strings::default()) });
        }
        self.cast(dtype).ok_or_else(|| {
            let can_cast = |data| {
                let shape = [Bytes::len(&data) / self.dtype.size()][..].into();
                Self { dtype: self.dtype, shape, data: Data::Numbers(data) }.cast(dtype).is_some()
            };
            let misfit = match &self.data {
                Data::Numbers(bytes) if can_cast(Bytes::from_static(&[0; 16]).slice(..self.dtype.size())) => {
                    bytes.chunks(self.dtype.size()).position(|element| !can_cast(bytes.slice_ref(element)))
                }
                _ => None,
            };
            match misfit.and_then(|at| self.numbers()?.nth(at)) {
                Some(Number::Integer(value)) => invalid!("{value} does not fit {dtype}"),
                Some(Number::Float(value)) => invalid!("{value:?} does not fit {dtype}"),
                None => invalid!("expected {dtype}, got {}", self.described()),
            }
        })
    }

    /// A float becomes the nearest of a narrower float type, unless that is infinite. Nothing if any other value would change.
    pub fn cast(&self, dtype: DType) -> Option<Self> {
        if dtype == self.dtype {
            return Some(self.clone());
        }
        let mut buffer = Buffer::new(self.count() * dtype.size()).ok()?;
        for number in self.numbers()? {
            macro_rules! integer {
                ($type:ty) => {
                    buffer.extend(&<$type>::try_from(number.as_integer()?).ok()?.to_le_bytes())
                };
            }
            macro_rules! float {
                ($narrow:expr) => {{
                    let (wide, narrow) = number.as_float().map(|wide| (wide, $narrow(wide)))?;
                    let fits = match number {
                        Number::Integer(_) => f64::from(narrow) == wide,
                        Number::Float(_) => narrow.is_finite() == wide.is_finite(),
                    };
                    fits.then(|| buffer.extend(&narrow.to_le_bytes()))?
                }};
            }
            match dtype {
                DType::Float32 => float!(|wide| wide as f32),
                DType::Float64 => float!(std::convert::identity::<f64>),
                DType::Float16 => float!(f16::from_f64),
                DType::BFloat16 => float!(bf16::from_f64),
                DType::Int8 => integer!(i8),
                DType::Int16 => integer!(i16),
                DType::Int32 => integer!(i32),
                DType::Int64 => integer!(i64),
                DType::Bool if !matches!(number.as_integer(), Some(0 | 1)) => return None,
                DType::Bool | DType::UInt8 => integer!(u8),
                DType::UInt16 => integer!(u16),
                DType::UInt32 => integer!(u32),
                DType::UInt64 => integer!(u64),
                _ => return None,
            }
        }
        Some(Self { dtype, shape: self.shape.clone(), data: Data::Numbers(buffer.freeze()) })
    }
}
