//! ProtoJSON. The printer and the parser know the mapping, and reach the JSON itself through [`Output`]
//! and [`Input`], so that text and a binding's own dicts and lists share them.

mod parse;
mod print;
mod reader;
mod scalars;
mod strings;
mod writer;

use std::fmt;

pub use self::parse::{ParseOptions, parse, parse_text};
pub use self::print::{PrintOptions, print};
pub use self::writer::{Layout, Writer};
use super::{Quoted, Result};

#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Scalar,
    Array,
    Object,
}

/// A position at a JSON value. Each method but `kind` and `type_url` consumes that value.
pub trait Input {
    fn kind(&mut self) -> Result<Kind>;

    /// The value is `Kind::Null` or `Kind::Scalar`.
    fn scalar<R>(&mut self, read: impl FnOnce(Scalar) -> Result<R>) -> Result<R>;

    /// The value is an array.
    fn elements(&mut self, each: impl FnMut(&mut Self) -> Result<()>) -> Result<()>;

    /// The value is an object. Only a binding has keys that are not strings.
    fn members(&mut self, each: impl FnMut(Scalar, &mut Self) -> Result<()>) -> Result<()>;

    /// The `@type` of an object, wherever it is among the members.
    fn type_url(&mut self) -> Result<Option<String>>;

    fn skip(&mut self) -> Result<()>;
}

/// Receives a JSON value piece by piece.
pub trait Output {
    fn scalar(&mut self, value: Scalar) -> Result<()>;

    fn key(&mut self, key: &str) -> Result<()>;

    /// A key from the schema that needs no escapes. It is worth caching by its address.
    fn field_key(&mut self, key: &'static str) -> Result<()>;

    /// Starts an array or an object.
    fn open(&mut self, kind: Kind) -> Result<()>;

    fn close(&mut self, kind: Kind);
}

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Str(text) => Quoted(text).fmt(f),
        }
    }
}
