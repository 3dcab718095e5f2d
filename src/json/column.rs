//! Reads nested JSON lists straight into an array's bytes.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use half::{bf16, f16};

use super::cursor::Cursor;
use super::decimal::plain_float32;
use super::{Allowance, Value};
use crate::tensor::{Array, DType, Data, Error, ErrorKind, MAX_RANK, Result, Shape, Strings, invalid};
use crate::transport::{self, Buffer};

/// For an input that is not declared: integers are int64, unless any number is not one.
/// There is no answer for a tensor without elements.
pub fn guess_dtype(value: Value) -> Option<DType> {
    let text = value.0.rest();
    match text.iter().find(|byte| !byte.is_ascii_whitespace() && !b"[],".contains(byte))? {
        b'"' | b'{' => Some(DType::String),
        b't' | b'f' => Some(DType::Bool),
        _ if text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E' | b'N' | b'I')) => Some(DType::Float32),
        _ => Some(DType::Int64),
    }
}

/// Collects the elements of one array, from one value or from many.
pub struct Column {
    dtype: DType,
    /// Protobuf's JSON may quote any number, and writes strings as base64.
    is_protobuf: bool,
    /// Nobody asked for the dtype, so no integer may be rounded to fit it.
    is_guessed: bool,
    null_is_nan: bool,
    numbers: Vec<u8>,
    strings: Strings,
}

impl Column {
    pub fn new(dtype: DType) -> Self {
        Self {
            dtype,
            is_protobuf: false,
            is_guessed: false,
            null_is_nan: false,
            numbers: Vec::new(),
            strings: Strings::default(),
        }
    }

    pub fn guessed(dtype: DType) -> Self {
        Self { is_guessed: true, ..Self::new(dtype) }
    }

    /// pandas and JavaScript write a missing float so.
    pub fn with_null_as_nan(self) -> Self {
        Self { null_is_nan: true, ..self }
    }

    pub fn of_protobuf(dtype: DType) -> Self {
        Self { is_protobuf: true, ..Self::new(dtype) }
    }

    /// Appends the elements of `value`, and returns the shape of its nesting.
    pub fn push(&mut self, name: &str, value: Value, allowance: &mut Allowance) -> transport::Result<Shape> {
        let text = value.0.rest();
        let at_most = memchr::memchr_iter(b',', text).count() + 1;
        if self.dtype == DType::String {
            allowance.spend(at_most.min(text.len() / 3 + 1) * crate::tensor::STRING_OVERHEAD + text.len())?;
        } else {
            allowance.spend(at_most * self.dtype.size())?;
            self.numbers.reserve(at_most * self.dtype.size());
        }
        value.read(|cursor| self.read(cursor)).map_err(|error| error.in_tensor("input", name).into())
    }

    fn read(&mut self, cursor: &mut Cursor) -> Result<Shape> {
        let (dtype, quoted, is_guessed, null_is_nan) =
            (self.dtype, self.is_protobuf, self.is_guessed, self.null_is_nan);
        macro_rules! floats {
            ($type:ty, $read:expr) => {
                numbers!(|cursor: &Cursor| $read(cursor)
                    .or_else(|| (null_is_nan && cursor.word() == b"null").then_some((<$type>::NAN, 4))))
            };
        }
        macro_rules! numbers {
            ($read:expr) => {
                read_nested(
                    cursor,
                    #[inline(always)]
                    |cursor| {
                        let in_quotes = quoted && cursor.eat(b'"');
                        let (number, len) = $read(&*cursor).ok_or_else(|| misfit(cursor, dtype, is_guessed))?;
                        cursor.at += len;
                        self.numbers.extend_from_slice(&number.to_le_bytes());
                        if in_quotes && !cursor.eat(b'"') { Err(cursor.expected("'\"'")) } else { Ok(()) }
                    },
                )
            };
        }
        match dtype {
            DType::Float32 if is_guessed => {
                numbers!(|cursor| float32(cursor).filter(|&(number, _)| !is_rounded_integer(cursor, number)))
            }
            DType::Float32 => floats!(f32, float32),
            DType::Float64 => floats!(f64, |cursor| float(cursor, |number: f64| number, f64::is_infinite)),
            DType::Float16 => floats!(f16, |cursor| float(cursor, f16::from_f64, f16::is_infinite)),
            DType::BFloat16 => floats!(bf16, |cursor| float(cursor, bf16::from_f64, bf16::is_infinite)),
            DType::Int8 => numbers!(integer::<i8>),
            DType::Int16 => numbers!(integer::<i16>),
            DType::Int32 => numbers!(integer::<i32>),
            DType::Int64 => numbers!(integer::<i64>),
            DType::UInt8 => numbers!(integer::<u8>),
            DType::UInt16 => numbers!(integer::<u16>),
            DType::UInt32 => numbers!(integer::<u32>),
            DType::UInt64 => numbers!(integer::<u64>),
            DType::Bool => numbers!(boolean),
            DType::String => read_nested(cursor, |cursor| {
                match cursor.peek() {
                    Some(b'{') => match Value::next(cursor)?.fields(["b64"])? {
                        [Some(encoded)] => self.strings.push(&encoded.base64()?),
                        [None] => {
                            return Err(invalid!("an object in a tensor of strings must be {{\"b64\": \"...\"}}"));
                        }
                    },
                    _ if quoted => self.strings.push(&Value::next(cursor)?.base64()?),
                    _ => self.strings.push(cursor.string()?.as_bytes()),
                }
                Ok(())
            }),
            _ => Err(Error::new(ErrorKind::UnsupportedType, format_args!("{dtype} has no JSON form"))),
        }
    }

    /// `shape` must hold as many elements as were pushed.
    pub fn into_array(self, shape: Shape) -> Result<Array> {
        let data = match self.dtype {
            DType::String => Data::Strings(self.strings),
            dtype if self.numbers.as_ptr().addr().is_multiple_of(dtype.size()) => {
                Data::Numbers(Bytes::from(self.numbers))
            }
            _ => Data::Numbers(Buffer::filled(self.numbers.len(), |out| Ok(out.put(&self.numbers)?))?),
        };
        Ok(Array { dtype: self.dtype, shape, data })
    }
}

impl Value<'_> {
    pub fn integer<T: TryFrom<i128>>(self) -> Result<T> {
        integer(&self.0).map(|(number, _)| number).ok_or_else(|| self.expected("an integer"))
    }

    /// In either alphabet, with or without padding.
    pub fn base64(self) -> Result<Vec<u8>> {
        const CONFIG: GeneralPurposeConfig =
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        const STANDARD: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, CONFIG);
        const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::URL_SAFE, CONFIG);
        let mut text = self.text()?;
        // The `base64` command and Python's `encodebytes` break lines.
        if text.contains('\n') {
            text.to_mut().retain(|character| !matches!(character, '\n' | '\r'));
        }
        let engine = if memchr::memchr2(b'-', b'_', text.as_bytes()).is_some() { &URL_SAFE } else { &STANDARD };
        engine.decode(&*text).map_err(|_| self.expected("base64"))
    }
}

#[cold]
fn misfit(cursor: &Cursor, dtype: DType, is_guessed: bool) -> Error {
    let reason = if is_guessed { " (a guess, since the model declares no dtype)" } else { "" };
    cursor.expected(format_args!("a value that fits {dtype}{reason}"))
}

#[inline(always)]
fn is_rounded_integer(cursor: &Cursor, number: f32) -> bool {
    const ALL_EXACT_BELOW: f32 = (1 << f32::MANTISSA_DIGITS) as f32;
    number.abs() >= ALL_EXACT_BELOW
        && cursor.word().iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'))
        && cursor.word() != format!("{number:.0}").as_bytes()
}

/// Refuses a finite number that would become infinite.
#[inline(always)]
fn float<Parsed: fast_float2::FastFloat, Narrowed: Copy>(
    cursor: &Cursor,
    narrow: impl Fn(Parsed) -> Narrowed,
    is_infinite: impl Fn(Narrowed) -> bool,
) -> Option<(Narrowed, usize)> {
    let (parsed, len) = fast_float2::parse_partial(cursor.rest()).ok().filter(|_| cursor.is_at_number())?;
    let number = narrow(parsed);
    (!is_infinite(number) || cursor.rest()[len - 1].is_ascii_alphabetic()).then_some((number, len))
}

#[inline(always)]
fn float32(cursor: &Cursor) -> Option<(f32, usize)> {
    plain_float32(cursor.rest()).or_else(|| float(cursor, |number: f32| number, f32::is_infinite))
}

/// Writers that have only floats put ".0" after a whole number.
#[inline(always)]
fn integer<T: TryFrom<i128>>(cursor: &Cursor) -> Option<(T, usize)> {
    let word = cursor.word();
    let whole = word.strip_suffix(b".0").unwrap_or(word);
    let digits = whole.strip_prefix(b"-").unwrap_or(whole);
    let magnitude = digits.iter().try_fold(0_u64, |sum, digit| {
        sum.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| digit - b'0')?.into())
    });
    let magnitude = i128::from(magnitude.filter(|_| !matches!(digits, [] | [b'0', _, ..]))?);
    Some((T::try_from(if digits.len() < whole.len() { -magnitude } else { magnitude }).ok()?, word.len()))
}

fn boolean(cursor: &Cursor) -> Option<(u8, usize)> {
    match cursor.word() {
        b"false" => Some((0, 5)),
        b"true" => Some((1, 4)),
        _ => None,
    }
}

/// The opening brackets give the rank, and the first list at each depth gives that dimension.
fn read_nested(cursor: &mut Cursor, mut element: impl FnMut(&mut Cursor) -> Result<()>) -> Result<Shape> {
    let (mut scout, mut dims) = (*cursor, Vec::new());
    while scout.eat(b'[') {
        dims.push(None);
        if dims.len() > MAX_RANK {
            return Err(invalid!("the lists nest deeper than numpy's limit of {MAX_RANK} levels"));
        }
    }
    if dims.is_empty() { element(cursor) } else { read_list(cursor, &mut dims, &mut element) }?;
    Ok(dims.into_iter().flatten().collect())
}

fn read_list(
    cursor: &mut Cursor,
    dims: &mut [Option<usize>],
    element: &mut impl FnMut(&mut Cursor) -> Result<()>,
) -> Result<()> {
    let start = cursor.at;
    let (true, [dim, inner @ ..]) = (cursor.eat(b'['), dims) else {
        return Err(cursor.expected("a list, since a tensor cannot be ragged,"));
    };
    let (mut len, mut has_next) = (0, !cursor.eat(b']'));
    while has_next {
        cursor.peek();
        if inner.is_empty() { element(cursor) } else { read_list(cursor, inner, element) }?;
        has_next = match cursor.rest() {
            // What Python's `json` writes between items.
            [b',', b' ', ..] => {
                cursor.at += 2;
                true
            }
            _ => cursor.has_next(b']')?,
        };
        len += 1;
    }
    match *dim.get_or_insert(len) {
        wanted if wanted == len => Ok(()),
        wanted => Err(invalid!("a tensor cannot be ragged: the list at byte {start} has {len} items, not {wanted}")),
    }
}
