//! A singular message that may occur several times, read as the one message that they merge into.

use super::{Field, Fields, WireError};

#[derive(Clone, Copy, Debug)]
pub struct Merged<'a> {
    root: Fields<'a>,
    /// The field numbers that lead from `root` to the message, a byte each, the first lowest.
    path: u64,
}

impl<'a> From<Fields<'a>> for Merged<'a> {
    fn from(root: Fields<'a>) -> Self {
        Self { root, path: 0 }
    }
}

impl<'a> Merged<'a> {
    /// The message in field `number`, which is under 256.
    #[inline(always)]
    pub fn child(self, number: u32) -> Self {
        debug_assert!(number < 256 && self.path >> 56 == 0);
        let used_bits = (64 - self.path.leading_zeros()).next_multiple_of(8);
        Self { path: self.path | u64::from(number) << used_bits, ..self }
    }

    #[inline(always)]
    pub fn for_each<E: From<WireError>>(self, mut visit: impl FnMut(Field<'a>) -> Result<(), E>) -> Result<(), E> {
        self.for_each_with_rest(|field, _| visit(field))
    }

    /// Like [`Self::for_each`], but `visit` may read on in the fields that follow.
    #[inline(always)]
    pub fn for_each_with_rest<E: From<WireError>>(
        self,
        mut visit: impl FnMut(Field<'a>, &mut Fields<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        walk(self.root, self.path, &mut visit)
    }

    /// The value of a singular string field, empty if it is absent.
    pub fn last_text(self, number: u32) -> Result<&'a str, WireError> {
        let mut last = "";
        self.for_each(|field| if field.number == number { field.text().map(|text| last = text) } else { Ok(()) })?;
        Ok(last)
    }
}

fn walk<'a, E: From<WireError>>(
    mut fields: Fields<'a>,
    path: u64,
    visit: &mut impl FnMut(Field<'a>, &mut Fields<'a>) -> Result<(), E>,
) -> Result<(), E> {
    while let Some(field) = fields.read()? {
        if path == 0 {
            visit(field, &mut fields)?;
        } else if u64::from(field.number) == path & 0xff {
            walk(field.message()?, path >> 8, visit)?;
        }
    }
    Ok(())
}
