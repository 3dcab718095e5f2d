//! Writes arrays as JSON lists.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use half::{bf16, f16};

use crate::tensor::{Array, DType, Data, Error, ErrorKind, Result, invalid};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StringForm {
    /// Bytes that are not UTF-8 are an error.
    Text,
    /// Bytes that are not UTF-8 become `{"b64": ...}`.
    TextOrWrapped,
    Wrapped,
}

type WriteElement<'a> = Box<dyn FnMut(&mut Vec<u8>) -> Result<()> + 'a>;

/// Writes an array's elements in order. Floats get the fewest digits that read back exactly.
pub struct ElementWriter<'a>(WriteElement<'a>);

impl<'a> ElementWriter<'a> {
    pub fn new(array: &'a Array, form: StringForm) -> Result<Self> {
        let bytes = match &array.data {
            Data::Numbers(bytes) => &bytes[..],
            Data::Strings(strings) => {
                let mut strings = strings.iter();
                return Ok(Self(Box::new(move |out| write_string(out, strings.next().unwrap_or_default(), form))));
            }
        };
        Ok(Self(match array.dtype {
            DType::Float32 => each(bytes, |out, bytes| write_float(out, f32::from_le_bytes(bytes))),
            DType::Float64 => each(bytes, |out, bytes| write_float(out, f64::from_le_bytes(bytes))),
            DType::Float16 => each(bytes, |out, bytes| write_float(out, f16::from_le_bytes(bytes).to_f32())),
            DType::BFloat16 => each(bytes, |out, bytes| write_float(out, bf16::from_le_bytes(bytes).to_f32())),
            DType::Int8 => each(bytes, |out, bytes| write_integer(out, i8::from_le_bytes(bytes))),
            DType::Int16 => each(bytes, |out, bytes| write_integer(out, i16::from_le_bytes(bytes))),
            DType::Int32 => each(bytes, |out, bytes| write_integer(out, i32::from_le_bytes(bytes))),
            DType::Int64 => each(bytes, |out, bytes| write_integer(out, i64::from_le_bytes(bytes))),
            DType::UInt8 => each(bytes, |out, bytes| write_integer(out, u8::from_le_bytes(bytes))),
            DType::UInt16 => each(bytes, |out, bytes| write_integer(out, u16::from_le_bytes(bytes))),
            DType::UInt32 => each(bytes, |out, bytes| write_integer(out, u32::from_le_bytes(bytes))),
            DType::UInt64 => each(bytes, |out, bytes| write_integer(out, u64::from_le_bytes(bytes))),
            DType::Bool => each(bytes, |out, [byte]| out.extend(if byte == 0 { &b"false"[..] } else { b"true" })),
            dtype => return Err(Error::new(ErrorKind::UnsupportedType, format_args!("{dtype} has no JSON form"))),
        }))
    }

    /// For standard JSON, which has no NaN or infinity: they become `null`.
    pub fn standard(array: &'a Array) -> Result<Self> {
        let Data::Numbers(bytes) = &array.data else { return Self::new(array, StringForm::TextOrWrapped) };
        Ok(Self(match array.dtype {
            DType::Float32 => each(bytes, |out, bytes| write_finite(out, f32::from_le_bytes(bytes))),
            DType::Float64 => each(bytes, |out, bytes| write_finite(out, f64::from_le_bytes(bytes))),
            DType::Float16 => each(bytes, |out, bytes| write_finite(out, f16::from_le_bytes(bytes).to_f32())),
            DType::BFloat16 => each(bytes, |out, bytes| write_finite(out, bf16::from_le_bytes(bytes).to_f32())),
            _ => return Self::new(array, StringForm::TextOrWrapped),
        }))
    }

    /// Writes the next elements, nested as `shape`.
    pub fn write(&mut self, out: &mut Vec<u8>, shape: &[usize]) -> Result<()> {
        let [len, inner @ ..] = shape else { return (self.0)(out) };
        out.push(b'[');
        for index in 0..*len {
            if index > 0 {
                out.push(b',');
            }
            if inner.is_empty() { (self.0)(out) } else { self.write(out, inner) }?;
        }
        out.push(b']');
        Ok(())
    }
}

fn each<'a, const N: usize>(bytes: &'a [u8], write: impl Fn(&mut Vec<u8>, [u8; N]) + 'a) -> WriteElement<'a> {
    let mut elements = bytes.as_chunks().0.iter();
    Box::new(move |out| {
        elements.next().into_iter().for_each(|&element| write(out, element));
        Ok(())
    })
}

pub fn write_float(out: &mut Vec<u8>, number: impl zmij::Float) {
    out.extend_from_slice(match zmij::Buffer::new().format(number) {
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        text => text.as_bytes(),
    });
}

fn write_finite(out: &mut Vec<u8>, number: impl zmij::Float + Into<f64>) {
    if number.into().is_finite() { write_float(out, number) } else { out.extend_from_slice(b"null") }
}

fn write_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub fn write_text(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a Vec takes any bytes");
}

pub fn write_string(out: &mut Vec<u8>, string: &[u8], form: StringForm) -> Result<()> {
    match (form, str::from_utf8(string)) {
        (StringForm::Text | StringForm::TextOrWrapped, Ok(text)) => write_text(out, text),
        (StringForm::Text, Err(_)) => return Err(invalid!("a string is not UTF-8, so ask for it with binary_data")),
        _ => out.extend([&b"{\"b64\":\""[..], STANDARD.encode(string).as_bytes(), b"\"}"].concat()),
    }
    Ok(())
}
