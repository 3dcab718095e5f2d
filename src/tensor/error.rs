//! The one error type of tensors and their formats.

use std::fmt;
use std::path::Path;

use crate::wire::{Full, WireError};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    /// A dtype that the format or numpy does not have.
    UnsupportedType,
    /// Past a limit on size.
    TooLarge,
}

/// Boxed, so that a `Result` stays small on the paths that succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

/// An [`ErrorKind::Invalid`] error with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::tensor::Error::new($crate::tensor::ErrorKind::Invalid, format_args!($($message)*))
    };
}
pub(crate) use invalid;

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Says which tensor failed, as in `input "x": ...`.
    #[cold]
    pub fn in_tensor(self, role: &str, name: &str) -> Self {
        self.within(format_args!("{role} {name:?}"))
    }

    pub fn in_file(self, path: &Path) -> Self {
        self.within(path.display())
    }

    #[cold]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<WireError> for Error {
    #[cold]
    fn from(error: WireError) -> Self {
        Self::new(ErrorKind::Invalid, error)
    }
}

/// Outputs are sized from the data that fills them, so only a concurrent write can overrun one.
impl From<Full> for Error {
    fn from(_: Full) -> Self {
        invalid!("the data changed while it was being read")
    }
}
