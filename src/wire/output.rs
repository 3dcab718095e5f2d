//! A cursor that fills uninitialized memory from the front.

use std::mem::MaybeUninit;

use super::varint;

/// More was written than the output has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// Every write is checked, because the data may change between being measured and being written.
pub struct Output<'a> {
    memory: &'a mut [MaybeUninit<u8>],
    /// `memory[..filled]` is initialized.
    filled: usize,
}

impl<'a> Output<'a> {
    pub fn new(memory: &'a mut [MaybeUninit<u8>]) -> Self {
        Self { memory, filled: 0 }
    }

    /// Appends to `vec` whatever `fill` writes, up to `len` bytes.
    #[allow(unsafe_code)]
    pub fn append_to<T>(vec: &mut Vec<u8>, len: usize, fill: impl FnOnce(&mut Output) -> T) -> T {
        vec.reserve(len);
        let spare = &mut vec.spare_capacity_mut()[..len];
        let range = spare.as_ptr_range();
        let mut output = Output::new(spare);
        let result = fill(&mut output);
        assert_eq!(output.memory.as_ptr_range(), range);
        let filled = output.filled;
        // SAFETY: `output` still covers the spare capacity, and has initialized `filled` bytes of it.
        unsafe { vec.set_len(vec.len() + filled) };
        result
    }

    pub fn filled(&self) -> usize {
        self.filled
    }

    pub fn remaining(&self) -> usize {
        self.memory.len() - self.filled
    }

    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) -> Result<(), Full> {
        let end = self.filled + bytes.len();
        self.memory.get_mut(self.filled..end).ok_or(Full)?.write_copy_of_slice(bytes);
        self.filled = end;
        Ok(())
    }

    #[inline(always)]
    pub fn put_varint(&mut self, value: u64) -> Result<(), Full> {
        let mut result = Ok(());
        varint::encode(value, |byte| result = self.put(&[byte]));
        result
    }

    /// Writes each string as a field with this one-byte key.
    pub fn put_fields(&mut self, key: u8, strings: &[&[u8]]) -> Result<(), Full> {
        // A local cursor stays in registers.
        let mut out = Output::new(&mut self.memory[self.filled..]);
        for string in strings {
            match (string.len(), out.memory[out.filled..].first_chunk_mut::<18>()) {
                // Two moves that overlap cost less than a call to memcpy.
                (len @ 4..=16, Some(field)) => {
                    field[..2].write_copy_of_slice(&[key, len as u8]);
                    let mut copy_ends = |size: usize| {
                        field[2..][..size].write_copy_of_slice(&string[..size]);
                        field[2 + len - size..][..size].write_copy_of_slice(&string[len - size..]);
                    };
                    if len >= 8 {
                        copy_ends(8)
                    } else {
                        copy_ends(4)
                    }
                    out.filled += 2 + len;
                }
                (len, _) => {
                    out.put(&[key])?;
                    out.put_varint(len as u64)?;
                    out.put(string)?;
                }
            }
        }
        self.filled += out.filled;
        Ok(())
    }

    /// Writes `convert` of each item. The loop has no branch, so that it vectorizes.
    #[inline(always)]
    pub fn put_each<T: Copy, const N: usize>(
        &mut self,
        items: &[T],
        mut convert: impl FnMut(T) -> [u8; N],
    ) -> Result<(), Full> {
        let end = self.filled + items.len() * N;
        let (slots, _) = self.memory.get_mut(self.filled..end).ok_or(Full)?.as_chunks_mut::<N>();
        for (slot, &item) in slots.iter_mut().zip(items) {
            slot.write_copy_of_slice(&convert(item));
        }
        self.filled = end;
        Ok(())
    }

    /// Fills the rest by repeating the last `size` bytes, or with zeros if there are none.
    pub fn repeat_last(&mut self, size: usize) {
        let Some(start) = self.filled.checked_sub(size) else {
            self.memory[self.filled..].fill(MaybeUninit::new(0));
            self.filled = self.memory.len();
            return;
        };
        while self.remaining() > 0 {
            let len = self.remaining().min(self.filled - start);
            self.memory.copy_within(start..start + len, self.filled);
            self.filled += len;
        }
    }
}
