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
    #[inline]
    pub fn child(self, number: u32) -> Self {
        debug_assert!(number < 256 && self.path >> 56 == 0);
        let used_bits = (64 - self.path.leading_zeros()).next_multiple_of(8);
        Self { path: self.path | u64::from(number) << used_bits, ..self }
    }

    #[inline]
    pub fn for_each<E: From<WireError>>(self, mut visit: impl FnMut(Field<'a>) -> Result<(), E>) -> Result<(), E> {
        self.for_each_with_rest(|field, _| visit(field))
    }

    /// Like [`Self::for_each`], but `visit` may read on in the fields that follow.
    #[inline(always)]
    pub fn for_each_with_rest<E: From<WireError>>(
        self,
        mut visit: impl FnMut(Field<'a>, &mut Fields<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.path != 0 {
            return walk(self.root, self.path, &mut |fields| visit_all(fields, &mut visit));
        }
        visit_all(self.root, &mut visit)
    }

    /// Gives `visit` the bytes of each occurrence. Those in an outline are not wire data, and are left out.
    pub fn for_each_occurrence<E: From<WireError>>(
        self,
        mut visit: impl FnMut(&'a [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        walk(self.root, self.path, &mut |fields| fields.wire_data().map_or(Ok(()), &mut visit))
    }
}

#[inline(always)]
fn visit_all<'a, E: From<WireError>>(
    mut fields: Fields<'a>,
    visit: &mut impl FnMut(Field<'a>, &mut Fields<'a>) -> Result<(), E>,
) -> Result<(), E> {
    while let Some(field) = fields.read()? {
        visit(field, &mut fields)?;
    }
    Ok(())
}

/// Gives `visit` each message at the end of `path`.
fn walk<'a, E: From<WireError>>(
    fields: Fields<'a>,
    path: u64,
    visit: &mut impl FnMut(Fields<'a>) -> Result<(), E>,
) -> Result<(), E> {
    if path == 0 {
        return visit(fields);
    }
    fields.for_each((path & 0xff) as u32, |field| walk(field.message()?, path >> 8, visit))
}
