//! JSON text as an [`Input`], through jiter.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

use super::{Input, Kind, Scalar};
use crate::message::format::{FormatError, Result, invalid};

#[derive(Clone)]
pub struct Reader<'a> {
    text: &'a str,
    jiter: Jiter<'a>,
}

#[cold]
fn syntax_error(text: &str, error: JiterError) -> Box<FormatError> {
    invalid!("Failed to load JSON: {}", error.description(&Jiter::new(text.as_bytes())))
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, jiter: Jiter::new(text.as_bytes()) }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.step(Jiter::finish)
    }

    fn step<R>(&mut self, read: impl FnOnce(&mut Jiter<'a>) -> std::result::Result<R, JiterError>) -> Result<R> {
        read(&mut self.jiter).map_err(|error| syntax_error(self.text, error))
    }

    /// A key that outlives the next read. One without escapes is a slice of the text.
    fn key(&mut self, is_first: bool) -> Result<Option<Cow<'a, str>>> {
        let text = self.text;
        let key = if is_first { self.jiter.next_object() } else { self.jiter.next_key() };
        Ok(key.map_err(|error| syntax_error(text, error))?.map(|key| {
            let start = key.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
            text.get(start..).and_then(|rest| rest.get(..key.len())).map_or_else(|| key.to_owned().into(), Cow::from)
        }))
    }
}

impl Input for Reader<'_> {
    fn kind(&mut self) -> Result<Kind> {
        Ok(match self.step(Jiter::peek)? {
            Peek::Null => Kind::Null,
            Peek::Array => Kind::Array,
            Peek::Object => Kind::Object,
            _ => Kind::Scalar,
        })
    }

    fn scalar<R>(&mut self, read: impl FnOnce(Scalar) -> Result<R>) -> Result<R> {
        let (peek, text) = (self.step(Jiter::peek)?, self.text);
        read(match peek {
            Peek::Null => self.step(Jiter::known_null).map(|()| Scalar::Null)?,
            Peek::True | Peek::False => Scalar::Bool(self.step(|jiter| jiter.known_bool(peek))?),
            Peek::String => Scalar::Str(self.jiter.known_str().map_err(|error| syntax_error(text, error))?),
            Peek::NaN | Peek::Infinity => return Err(invalid!("JSON has \"NaN\" and \"Infinity\" only in quotes")),
            _ => {
                // jiter's own integers stop short of uint64.
                let start = self.jiter.current_index();
                self.step(|jiter| jiter.known_number_bytes(peek).map(drop))?;
                let digits = &text[start..self.jiter.current_index()];
                match digits.parse() {
                    Ok(integer) => Scalar::Int(integer),
                    Err(_) => Scalar::Float(digits.parse().expect("jiter has checked the number")),
                }
            }
        })
    }

    fn elements(&mut self, mut each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut next = self.step(Jiter::next_array)?;
        while next.is_some() {
            each(self)?;
            next = self.step(Jiter::array_step)?;
        }
        Ok(())
    }

    fn members(&mut self, mut each: impl FnMut(Scalar, &mut Self) -> Result<()>) -> Result<()> {
        let mut is_first = true;
        while let Some(key) = self.key(std::mem::take(&mut is_first))? {
            each(Scalar::Str(&key), self)?;
        }
        Ok(())
    }

    fn type_url(&mut self) -> Result<Option<String>> {
        let (mut ahead, mut is_first) = (self.clone(), true);
        while let Some(key) = ahead.key(std::mem::take(&mut is_first))? {
            if key == "@type" && ahead.step(Jiter::peek)? == Peek::String {
                return ahead.step(|jiter| jiter.known_str().map(|url| Some(url.into())));
            }
            ahead.skip()?;
        }
        Ok(None)
    }

    fn skip(&mut self) -> Result<()> {
        self.step(Jiter::next_skip)
    }
}
