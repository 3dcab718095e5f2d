//! Holds the validator against the opener. The opener trusts the validator, and the writer trusts
//! its verdict on what may be copied, so this is the function to fuzz.

use std::rc::Rc;

use super::blob::{Form, Storage};
use super::node::Node;
use super::schema::{Field, MessageType, Shape, wire_type};
use super::tokens::Tokens;
use super::validate::{Check, validate};
use super::write::Order;
use crate::wire::{MAX_DEPTH, WireType, varint};

/// Returns whether `data` is a valid message of this type.
///
/// # Panics
///
/// If the validator, the opener and the writer disagree about it in any way.
pub fn audit(ty: &'static MessageType, data: &[u8]) -> bool {
    let verdict = validate(ty, data);
    assert_eq!(verdict.is_ok(), is_readable(ty, data, MAX_DEPTH), "the validator says {verdict:?}");
    let Ok(form) = verdict else { return false };

    let parse = |data: &[u8]| Node::parse(ty, Storage::copy_of(data)).expect("the data is valid");
    let message = parse(data);
    let rewritten = message.rewrite();
    assert_eq!(message.serialize(Order::Stored).to_vec(), rewritten, "copying differs from writing");
    assert!(form == Form::Irregular || rewritten == data, "regular data changes when it is written");

    let again = parse(&rewritten);
    assert!(message.equals(&again), "a round trip changes the message");
    assert_eq!(message.text(), again.text());
    assert_eq!(message.serialize(Order::Sorted).to_vec(), again.serialize(Order::Sorted).to_vec());

    let read = parse(data);
    open_all(&read);
    assert_eq!(read.serialize(Order::Stored).to_vec(), rewritten, "reading changes the message");
    read.merge_from_wire(Storage::copy_of(data)).expect("the data is valid");

    let twice = parse(data);
    twice.merge_from_wire(Storage::copy_of(data)).expect("the data is valid");
    assert!(twice.equals(&parse(&data.repeat(2))), "merging differs from concatenating");
    for merged in [&twice, &read] {
        assert_eq!(merged.serialize(Order::Stored).to_vec(), twice.rewrite(), "a change was not written");
    }
    true
}

fn open_all(node: &Rc<Node>) {
    let open = |child: Result<Rc<Node>, _>| open_all(&child.expect("parsed data is not too deep"));
    for field in node.present_fields() {
        match field.shape {
            Shape::Map => {
                let (map, holds_messages) = (node.map(field), field.entry_fields().1.message.is_some());
                (0..map.len()).filter(|_| holds_messages).for_each(|index| open(map.child(index)));
            }
            Shape::Repeated => {
                let list = node.list(field);
                for index in (0..list.len()).filter(|_| field.message.is_some()) {
                    open(list.child(index));
                    if index % 2 == 1 {
                        list.close(index);
                    }
                }
            }
            _ if field.message.is_some() => open(node.child(field)),
            _ => {}
        }
    }
}

/// Validation done the plain way, with the opener's own tokens.
fn is_readable(ty: &MessageType, data: &[u8], depth: usize) -> bool {
    let mut tokens = Tokens::new(data);
    loop {
        let token = match tokens.read(depth) {
            Ok(Some(token)) => token,
            end => return end.is_ok(),
        };
        let contents = &data[token.contents.clone()];
        let readable = match ty.table().for_key(token.key) {
            Some(Field { message: Some(child), .. }) => depth > 0 && is_readable(child, contents, depth - 1),
            Some(field) if field.check == Check::Text => str::from_utf8(contents).is_ok(),
            Some(field) if field.width() != 0 && token.is(WireType::Len) => is_whole_run(field, contents),
            _ => true,
        };
        if !readable {
            return false;
        }
    }
}

fn is_whole_run(field: &Field, mut run: &[u8]) -> bool {
    if wire_type(field.kind) != WireType::Varint {
        return run.len().is_multiple_of(field.width());
    }
    while !run.is_empty() {
        if varint::read(&mut run).is_err() {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::message::File;

    /// Mostly in order and well formed, so that many samples are regular and many only nearly so.
    fn sample(ty: &MessageType, rng: &mut Rng, depth: usize) -> Vec<u8> {
        let mut data = Vec::new();
        for field in ty.fields() {
            let count =
                if ty.is_map_entry { usize::from(rng.u8(..20) != 0) } else { rng.usize(..12).saturating_sub(9) };
            for _ in 0..count {
                varint::write(field.key.into(), &mut data);
                let contents = match field.message {
                    Some(_) if depth == 0 => Vec::new(),
                    Some(child) => sample(child, rng, depth - 1),
                    None if field.width() == 0 => vec![rng.alphabetic() as u8; rng.usize(..20)],
                    None => numbers(field, if field.packed { rng.usize(..300) } else { 1 }, rng),
                };
                if field.key & 7 == WireType::Len as u32 {
                    varint::write(contents.len() as u64, &mut data);
                }
                data.extend(contents);
            }
        }
        data
    }

    fn numbers(field: &Field, count: usize, rng: &mut Rng) -> Vec<u8> {
        let (mut data, shift) = (Vec::new(), rng.u32(..64));
        for _ in 0..count {
            match wire_type(field.kind) {
                WireType::Varint => varint::write(field.narrow(rng.u64(..) >> shift), &mut data),
                _ => data.extend((0..field.width()).map(|_| rng.u8(..))),
            }
        }
        data
    }

    #[test]
    fn validator_and_opener_agree_on_every_bundled_type() {
        let mut rng = Rng::with_seed(1);
        let (mut regular, mut irregular, mut invalid) = (0, 0, 0);
        for format in ["coreml", "kserve", "mmdeploy", "onnx", "tfserving"] {
            let files = File::build_set(crate::schema::descriptors(format).unwrap()).unwrap();
            for &ty in files.iter().flat_map(|(file, _)| &file.messages).flat_map(|ty| [ty; 60]) {
                let mut data = sample(ty, &mut rng, 4);
                if rng.bool() && !data.is_empty() {
                    let index = rng.usize(..data.len());
                    data[index] = [0, 0x80, rng.u8(..)][rng.usize(..3)];
                }
                match (audit(ty, &data), validate(ty, &data)) {
                    (false, _) => invalid += 1,
                    (true, Ok(Form::Irregular)) => irregular += 1,
                    (true, _) => regular += 1,
                }
            }
        }
        assert!(regular.min(irregular).min(invalid) > 500, "{regular} {irregular} {invalid}");
    }
}
