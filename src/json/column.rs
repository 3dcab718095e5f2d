//! Reads nested JSON lists straight into an array's bytes.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use half::{bf16, f16};
use jiter::{Jiter, Peek};

use super::number::{Float, float, float_or_exact_integer, integer, or_nan, whole_text};
use super::{Allowance, Value};
use crate::tensor::{
    Array, Class, DType, Data, Error, ErrorKind, MAX_RANK, Result, STRING_OVERHEAD, Shape, Strings, invalid,
};
use crate::transport::{self, Buffer, unblocking};

/// Appending elements one by one takes about this many times as long as one copy of them all.
const COPY_COST: usize = 8;

/// Collects the elements of one array, from one value or from many.
pub struct Column {
    dtype: DType,
    /// Protobuf's JSON may quote any number, and writes strings as base64.
    is_protobuf: bool,
    /// Nobody asked for the dtype, so no integer may be rounded to fit it.
    is_guessed: bool,
    /// pandas and JavaScript write a missing float as `null`.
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
            null_is_nan: true,
            numbers: Vec::new(),
            strings: Strings::default(),
        }
    }

    pub fn guessed(dtype: DType) -> Self {
        Self { is_guessed: true, null_is_nan: false, ..Self::new(dtype) }
    }

    /// A column of the `declared` dtype, or else of what [`guess_dtype`](super::guess_dtype) found.
    pub fn declared_or(declared: Option<DType>, guess: impl FnOnce() -> Option<DType>) -> Self {
        declared.map_or_else(|| Self::guessed(guess().unwrap_or(DType::Float64)), Self::new)
    }

    /// Even if the dtype is a guess.
    pub fn with_null_as_nan(self) -> Self {
        Self { null_is_nan: true, ..self }
    }

    pub fn of_protobuf(dtype: DType) -> Self {
        Self { is_protobuf: true, ..Self::new(dtype) }
    }

    /// Appends the elements of `value`, and returns the shape of its nesting.
    pub fn push(&mut self, name: &str, value: Value, allowance: &mut Allowance) -> transport::Result<Shape> {
        let text = value.json();
        let at_most = memchr::memchr_iter(b',', text).count() + 1;
        if self.dtype == DType::String {
            allowance.spend(at_most.min(text.len() / 3 + 1) * STRING_OVERHEAD + text.len())?;
        } else {
            allowance.spend(at_most * self.dtype.size())?;
            self.numbers.reserve(at_most * self.dtype.size());
        }
        self.read(value).map_err(|error| error.in_tensor("input", name).into())
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Appends all elements of `array`, which has the column's dtype, so many times.
    pub fn push_copies(&mut self, array: &Array, times: usize, allowance: &mut Allowance) -> transport::Result<()> {
        allowance.spend(array.size().saturating_mul(times))?;
        // A body that is small enough to be read on a network thread may still stand for many copies.
        unblocking(allowance.spent().saturating_mul(COPY_COST), || match &array.data {
            Data::Numbers(bytes) => (0..times).for_each(|_| self.numbers.extend_from_slice(bytes)),
            Data::Strings(strings) => (0..times).flat_map(|_| strings.iter()).for_each(|item| self.strings.push(item)),
        });
        Ok(())
    }

    fn read(&mut self, value: Value) -> Result<Shape> {
        match self.dtype {
            DType::Float16 => self.read_floats(value, f16::to_le_bytes),
            DType::BFloat16 => self.read_floats(value, bf16::to_le_bytes),
            DType::Float32 => self.read_floats(value, f32::to_le_bytes),
            DType::Float64 => self.read_floats(value, f64::to_le_bytes),
            DType::Int8 => self.read_numbers(value, integer, i8::to_le_bytes),
            DType::Int16 => self.read_numbers(value, integer, i16::to_le_bytes),
            DType::Int32 => self.read_numbers(value, integer, i32::to_le_bytes),
            DType::Int64 => self.read_numbers(value, integer, i64::to_le_bytes),
            DType::UInt8 => self.read_numbers(value, integer, u8::to_le_bytes),
            DType::UInt16 => self.read_numbers(value, integer, u16::to_le_bytes),
            DType::UInt32 => self.read_numbers(value, integer, u32::to_le_bytes),
            DType::UInt64 => self.read_numbers(value, integer, u64::to_le_bytes),
            DType::Bool => self.read_numbers(value, |parser, peek| parser.known_bool(peek).ok(), |flag| [flag.into()]),
            DType::String => read_nested(value, |parser, peek| self.read_string(value, parser, peek)),
            dtype => Err(Error::new(ErrorKind::UnsupportedType, format_args!("{dtype} has no JSON form"))),
        }
    }

    fn read_floats<T: Float, const N: usize>(
        &mut self,
        value: Value,
        to_bytes: impl Fn(T) -> [u8; N],
    ) -> Result<Shape> {
        match (self.is_guessed, self.null_is_nan) {
            (false, _) => self.read_numbers(value, or_nan(float), to_bytes),
            (true, true) => self.read_numbers(value, or_nan(float_or_exact_integer), to_bytes),
            (true, false) => self.read_numbers(value, float_or_exact_integer, to_bytes),
        }
    }

    fn read_numbers<T, const N: usize>(
        &mut self,
        value: Value,
        read: impl Fn(&mut Jiter, Peek) -> Option<T>,
        to_bytes: impl Fn(T) -> [u8; N],
    ) -> Result<Shape> {
        read_nested(
            value,
            #[inline(always)]
            |parser, peek| {
                let start = parser.current_index();
                let number = match peek {
                    Peek::String if self.is_protobuf => {
                        parser.known_bytes().ok().and_then(|text| whole_text(text, &read))
                    }
                    _ => read(parser, peek),
                };
                let Some(number) = number else { return Err(self.does_not_fit(value.at(start))) };
                self.numbers.extend_from_slice(&to_bytes(number));
                Ok(())
            },
        )
    }

    #[cold]
    fn does_not_fit(&self, element: Value) -> Error {
        let reason = if self.is_guessed { " (a guess, since the model declares no dtype)" } else { "" };
        let mut number = element.json().iter().skip_while(|byte| b"+-.0123456789".contains(byte));
        let has_exponent = element.json().first().is_some_and(|first| b"-0123456789".contains(first))
            && number.next().is_some_and(|byte| b"eE".contains(byte));
        let form = if has_exponent && self.dtype.class() != Class::Float { ", without an exponent" } else { "" };
        element.expected(format_args!("a value that fits {}{form}{reason}", self.dtype))
    }

    /// `parser` is that of `value`.
    fn read_string(&mut self, value: Value, parser: &mut Jiter, peek: Peek) -> Result<()> {
        let (element, is_wrapped) = (value.at(parser.current_index()), peek == Peek::Object);
        let is_string = if is_wrapped { parser.known_object() == Ok(Some("b64")) } else { peek == Peek::String };
        let not_a_string = || element.expected("a string or {\"b64\": \"...\"}");
        if !is_string {
            return Err(not_a_string());
        }
        let text = parser.next_str().map_err(|error| value.syntax_error(error))?;
        if is_wrapped || self.is_protobuf {
            self.strings.push(&decode_base64(text).ok_or_else(|| element.expected("base64"))?);
        } else {
            self.strings.push(text.as_bytes());
        }
        if is_wrapped && parser.next_key() != Ok(None) { Err(not_a_string()) } else { Ok(()) }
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
    pub fn base64(self) -> Result<Vec<u8>> {
        decode_base64(&self.text()?).ok_or_else(|| self.expected("base64"))
    }
}

/// In either alphabet, with or without padding.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const CONFIG: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    const STANDARD: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, CONFIG);
    const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::URL_SAFE, CONFIG);
    let engine = if memchr::memchr2(b'-', b'_', text.as_bytes()).is_some() { &URL_SAFE } else { &STANDARD };
    // The `base64` command and Python's `encodebytes` break lines.
    if text.contains('\n') { engine.decode(text.replace(['\n', '\r'], "")) } else { engine.decode(text) }.ok()
}

/// The opening brackets give the rank, and the first list at each depth gives that dimension.
fn read_nested(value: Value, mut element: impl FnMut(&mut Jiter, Peek) -> Result<()>) -> Result<Shape> {
    let rank = value.json().iter().filter(|byte| !byte.is_ascii_whitespace()).take_while(|&&byte| byte == b'[').count();
    if rank > MAX_RANK {
        return Err(invalid!("the lists nest deeper than numpy's limit of {MAX_RANK} levels"));
    }
    let (mut parser, mut dims) = (value.parser(), vec![None; rank]);
    let peek = parser.peek().map_err(|error| value.syntax_error(error))?;
    if rank == 0 { element(&mut parser, peek) } else { read_list(value, &mut parser, peek, &mut dims, &mut element) }?;
    parser.finish().map_err(|error| value.syntax_error(error))?;
    Ok(dims.into_iter().flatten().collect())
}

/// Reads the list at which `parser` stands within `value`.
fn read_list(
    value: Value,
    parser: &mut Jiter,
    peek: Peek,
    dims: &mut [Option<usize>],
    element: &mut impl FnMut(&mut Jiter, Peek) -> Result<()>,
) -> Result<()> {
    let start = parser.current_index();
    let (Peek::Array, [dim, inner @ ..]) = (peek, dims) else {
        return Err(value.at(start).expected("a list, since a tensor cannot be ragged,"));
    };
    let (mut len, mut next) = (0, parser.known_array());
    while let Some(peek) = next.map_err(|error| value.syntax_error(error))? {
        if inner.is_empty() { element(parser, peek) } else { read_list(value, parser, peek, inner, element) }?;
        (len, next) = (len + 1, parser.array_step());
    }
    match *dim.get_or_insert(len) {
        wanted if wanted == len => Ok(()),
        wanted => {
            Err(value.at(start).expected(format_args!("{wanted} items, not {len}, since a tensor cannot be ragged,")))
        }
    }
}
