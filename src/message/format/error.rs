//! What goes wrong in printing or parsing, and in which field.

use std::fmt;

use crate::message::tree::TooDeep;

pub type Result<T> = std::result::Result<T, Box<FormatError>>;

#[derive(Debug)]
pub struct FormatError {
    pub cause: Cause,
    problem: String,
    /// As in `Order.items[2].name`. Each level prepends its part while the error is returned.
    path: String,
    /// In text, the line and the column, both from 1.
    pub position: Option<(usize, usize)>,
}

/// Google's package has its own exception for each of these.
#[derive(Debug)]
pub enum Cause {
    Invalid,
    UnknownEnumName,
    /// The type in an `Any`.
    UnknownType,
    /// The payload of an `Any`.
    Wire,
    /// The binding's own error, which passes through.
    Binding(Box<dyn std::error::Error + Send + Sync>),
}

macro_rules! invalid {
    ($($argument:tt)*) => {
        $crate::message::format::FormatError::new(format!($($argument)*))
    };
}
pub(crate) use invalid;

impl FormatError {
    #[cold]
    pub fn new(problem: String) -> Box<Self> {
        Box::new(Self { cause: Cause::Invalid, problem, path: String::new(), position: None })
    }

    pub fn because(mut self: Box<Self>, cause: Cause) -> Box<Self> {
        self.cause = cause;
        self
    }

    /// Whether the fault is in a field, and not in the outermost message itself.
    pub fn is_in_field(&self) -> bool {
        self.path.contains(['.', '['])
    }

    #[cold]
    pub(super) fn within(mut self: Box<Self>, part: &str) -> Box<Self> {
        self.path.insert_str(0, part);
        self
    }

    #[cold]
    pub(super) fn in_field(self: Box<Self>, name: &str) -> Box<Self> {
        self.within(name).within(".")
    }

    #[cold]
    pub(super) fn at_index(self: Box<Self>, index: impl fmt::Display) -> Box<Self> {
        self.within(&format!("[{index}]"))
    }
}

impl fmt::Display for FormatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        if self.path.is_empty() { Ok(()) } else { write!(f, " at {}", self.path) }
    }
}

impl From<TooDeep> for Box<FormatError> {
    fn from(error: TooDeep) -> Self {
        invalid!("{error}")
    }
}

/// Part of the input, for an error: quoted, cut short, and without control characters.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(120) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
