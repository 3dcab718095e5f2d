//! Reads a message from a file, and passes over the field that makes it large.

use std::io::{self, BufReader, Read, Seek};

use super::{Reader, WireType, delimited_key};

/// Room for a key and a varint.
const HEAD: u64 = 15;

/// Appends the contents of the next `len` bytes' fields to `out`, but for those at the end of `path`, whose numbers
/// are under 16. The result is for searching, not for parsing. What is unusual or damaged is kept whole.
pub fn skim(file: &mut BufReader<impl Read + Seek>, mut len: u64, path: &[u32], out: &mut Vec<u8>) -> io::Result<()> {
    let Some((&next, rest)) = path.split_first() else { return file.seek_relative(len as i64) };
    while len > 0 {
        let head = &mut [0; HEAD as usize][..len.min(HEAD) as usize];
        file.read_exact(head)?;
        let (key, used, size) = read_head(head, len).unwrap_or((0, 0, len));
        file.seek_relative(used as i64 - head.len() as i64)?;
        if key == u32::from(delimited_key(next)) {
            skim(file, size, rest, out)?;
        } else {
            file.take(size).read_to_end(out)?;
        }
        len -= used + size;
    }
    Ok(())
}

/// A field's key, the bytes before its contents, and the size of those. It has at most `room` bytes.
fn read_head(head: &[u8], room: u64) -> Option<(u32, u64, u64)> {
    let mut reader = Reader::new(head);
    let (key, value) = (reader.key().ok()?, reader.varint().ok()?);
    let used = reader.since(head).len() as u64;
    match WireType::of(key).ok()? {
        WireType::Varint => Some((key, used, 0)),
        WireType::Len if value <= room - used => Some((key, used, value)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_the_path_is_left_out() {
        let skimmed = |message: &[u8]| {
            let mut out = Vec::new();
            skim(&mut BufReader::new(io::Cursor::new(message)), message.len() as u64, &[1, 2], &mut out).unwrap();
            out
        };
        assert_eq!(skimmed(b"\x18\x01\x0a\x0a\x12\x03big\x0a\x03one\x12\x03two"), b"onetwo");
        assert_eq!(skimmed(b"\x0a\x0a\x0dfour\x12\x03big\x12\x7fcut"), b"\x0dfour\x12\x03big\x12\x7fcut");
    }
}
