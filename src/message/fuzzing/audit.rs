//! Compares the validator with the opener. The opener trusts the validator, and the writer trusts
//! its verdict on what may be copied, so this is the function to fuzz.

use crate::message::memory::Rc;
use crate::message::parse::message_set::{self, Item};
use crate::message::parse::{Canonicity, Storage, Valid};
use crate::message::schema::{Check, Field, Generation, MessageType, Shape, wire_type};
use crate::message::tree::{LockId, Node};
use crate::message::write::Order;
use crate::wire::{MAX_DEPTH, Reader, WireType, varint};

/// Returns whether `data` is a valid message of this type.
///
/// # Panics
///
/// If the validator, the opener and the writer disagree about it in any way.
pub fn audit(ty: &'static MessageType, data: &[u8]) -> bool {
    let verdict = Valid::new(ty, Storage::copy_of(data)).map(|valid| valid.canonicity);
    assert_eq!(verdict.is_ok(), is_readable(ty, data, MAX_DEPTH), "the validator says {verdict:?}");
    let Ok(canonicity) = verdict else { return false };

    let valid = |data: &[u8]| Valid::new(ty, Storage::copy_of(data)).expect("the data is valid");
    let parse = |data: &[u8]| Node::parsed(valid(data), LockId::default());
    let message = parse(data);
    let rewritten = message.rewrite();
    assert_eq!(message.serialize(Order::Stored).to_vec(), rewritten, "copying differs from writing");
    assert!(canonicity == Canonicity::NonCanonical || rewritten == data, "canonical data changes when it is written");

    let again = parse(&rewritten);
    assert!(message.equals(&again), "a round trip changes the message");
    assert_eq!(message.text(), again.text());
    assert_eq!(message.serialize(Order::Sorted).to_vec(), again.serialize(Order::Sorted).to_vec());

    let sorted = parse(&message.serialize(Order::Sorted).to_vec());
    assert!(again.equals(&sorted) && sorted.equals(&again), "the order of entries matters");

    let read = parse(data);
    visit_all(&read, |_| {});
    assert_eq!(read.serialize(Order::Stored).to_vec(), rewritten, "reading changes the message");
    read.merge_parsed(valid(data));

    let twice = parse(data);
    twice.merge_parsed(valid(data));
    assert!(twice.equals(&parse(&data.repeat(2))), "merging differs from concatenating");
    for merged in [&twice, &read] {
        assert_eq!(merged.serialize(Order::Stored).to_vec(), twice.rewrite(), "a change was not written");
    }

    // Wire data must compare as open messages do.
    let (written, touched) = (parse(&twice.rewrite()), parse(&rewritten));
    visit_all(&touched, Node::touch);
    visit_all(&twice, Node::touch);
    assert!(written.equals(&twice), "a message differs from its wire form");
    assert_eq!([again.equals(&twice), again.equals(&written), touched.equals(&written)], [touched.equals(&twice); 3]);
    true
}

fn visit_all(node: &Rc<Node>, visit: fn(&Node)) {
    let open = |child: Result<Rc<Node>, _>| visit_all(&child.expect("parsed data is not too deep"), visit);
    for field in node.present_fields() {
        match field.shape {
            Shape::Map => {
                let (map, holds_messages) = (node.map(field), field.entry_fields().1.message.is_some());
                (0..map.len()).filter(|_| holds_messages).for_each(|index| open(map.child(index)));
            }
            Shape::Repeated => {
                let list = node.list(field);
                (0..list.len()).filter(|_| field.message.is_some()).for_each(|index| open(list.child(index)));
            }
            _ if field.message.is_some() => open(node.child(field)),
            _ => {}
        }
    }
    visit(node);
}

/// Validation done the plain way, token by token as the opener reads.
fn is_readable(ty: &MessageType, data: &[u8], depth: usize) -> bool {
    let mut reader = Reader::new(data);
    let is_readable_below = |child, contents| depth > 0 && is_readable(child, contents, depth - 1);
    loop {
        let token = match reader.token(depth) {
            Ok(Some(token)) => token,
            end => return end.is_ok(),
        };
        let readable = match ty.for_key(Generation::now(), token.key) {
            Some(&Field { message: Some(child), .. }) => is_readable_below(child, token.raw),
            Some(field) if field.check == Check::Text => str::from_utf8(token.raw).is_ok(),
            Some(field) if field.width() != 0 && token.is(WireType::Len) => is_whole_run(field, token.raw),
            None if ty.is_message_set && token.key == message_set::START_KEY => Item::of(&token).is_none_or(|item| {
                ty.extension(item.number).is_none_or(|field| is_readable_below(field.message_type(), item.message))
            }),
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
    use crate::message::fuzzing::sample_types;

    /// Mostly in order and well formed, so that many samples are canonical and many only nearly so.
    fn sample(ty: &MessageType, rng: &mut Rng, depth: usize) -> Vec<u8> {
        let mut data = Vec::new();
        let extensions =
            (0..200).chain([1 << 30]).filter(|_| ty.is_extendable()).filter_map(|number| ty.extension(number));
        for field in ty.fields().iter().chain(extensions) {
            let rarity = ty.fields().len().max(10);
            let count = if ty.is_map_entry {
                usize::from(rng.u8(..20) != 0)
            } else {
                rng.usize(..rarity + 2).saturating_sub(rarity - 1)
            };
            for _ in 0..count {
                let contents = match field.message {
                    Some(_) if depth == 0 => Vec::new(),
                    Some(child) => sample(child, rng, depth - 1),
                    None if field.width() == 0 => vec![rng.alphabetic() as u8; rng.usize(..20)],
                    None => numbers(field, if field.packed { rng.usize(..300) } else { 1 }, rng),
                };
                if field.is_item {
                    Item { number: field.number, message: &contents }.write(&mut data);
                    continue;
                }
                varint::write(field.key.into(), &mut data);
                if field.key & 7 == WireType::Len as u32 {
                    varint::write(contents.len() as u64, &mut data);
                }
                data.extend(contents);
                if field.key & 7 == WireType::StartGroup as u32 {
                    varint::write((field.key + 1).into(), &mut data);
                }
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
    fn validator_and_opener_agree_on_every_sample_type() {
        let mut rng = Rng::with_seed(1);
        let (mut canonical, mut non_canonical, mut invalid) = (0, 0, 0);
        for &ty in sample_types() {
            for _ in 0..if ty.is_extendable() { 1000 } else { 60 } {
                let mut data = sample(ty, &mut rng, 4);
                if rng.bool() && !data.is_empty() {
                    let index = rng.usize(..data.len());
                    data[index] = [0, 0x80, rng.u8(..)][rng.usize(..3)];
                }
                match (audit(ty, &data), Valid::new(ty, Storage::copy_of(&data)).map(|valid| valid.canonicity)) {
                    (false, _) => invalid += 1,
                    (true, Ok(Canonicity::NonCanonical)) => non_canonical += 1,
                    (true, _) => canonical += 1,
                }
            }
        }
        assert!(canonical.min(non_canonical).min(invalid) > 500, "{canonical} {non_canonical} {invalid}");
    }
}
