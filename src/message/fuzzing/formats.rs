//! Round trips through JSON and text, for any input.

use crate::message::format::{json, text};
use crate::message::{LockId, MessageType, Node, Rc};

/// Returns whether `input` is the JSON of a `ty`. An `Any` may hold one of `types`.
///
/// # Panics
///
/// If what was parsed cannot be printed and parsed again to the same JSON, or a failure changes the message.
pub fn audit_json(ty: &'static MessageType, types: &[&'static MessageType], input: &str, flags: u8) -> bool {
    let flag = |bit: u8| flags >> bit & 1 != 0;
    let parse = |node: &Rc<Node>, input: &str| {
        json::parse_text(
            node,
            input,
            &json::ParseOptions { resolver: &types, ignore_unknown_fields: flag(0), max_depth: 100 },
        )
    };
    let print = |node: &Node| {
        let options = json::PrintOptions {
            resolver: &types,
            proto_names: flag(1),
            enums_as_numbers: flag(2),
            with_defaults: flag(3),
            unquote_int64: flag(4),
        };
        let layout = json::Layout { indent: flag(5).then(|| " ".into()), sort_keys: flag(6), ensure_ascii: flag(7) };
        let mut out = json::Writer::new(layout);
        json::print(node, &options, &mut out).map(|()| out.finish())
    };
    // An Any's payload is wire data, in which maps count as levels too, so a deep one may not print.
    let is_deep = input.bytes().filter(|byte| b"{[".contains(byte)).count() > 30 && input.contains("@type");
    if is_deep { parse(&Node::new(ty, LockId::default()), input).is_ok() } else { round_trip(ty, input, parse, print) }
}

/// Like [`audit_json`], for the text format.
pub fn audit_text(ty: &'static MessageType, types: &[&'static MessageType], input: &str, flags: u8) -> bool {
    let flag = |bit: u8| flags >> bit & 1 != 0;
    let options = text::ParseOptions {
        resolver: &types,
        overwrites: flag(0),
        allow_unknown_extension: flag(1),
        allow_unknown_field: flag(1),
        allow_field_number: flag(2),
        max_depth: 100,
    };
    let layout = text::PrintOptions {
        as_utf8: flag(3),
        as_one_line: flag(4),
        use_short_repeated_primitives: flag(5),
        pointy_brackets: flag(6),
        use_field_number: flag(2) && flag(7),
        ..Default::default()
    };
    let print = |node: &Node| {
        // An Any that was given as two fields may have a URL or a payload that does not parse when it is expanded.
        let _ = text::print(node, &text::PrintOptions { resolver: Some(&types), ..layout });
        text::print(node, &layout)
    };
    round_trip(ty, input, |node, input| text::parse(node, input, &options), print)
}

fn round_trip(
    ty: &'static MessageType,
    input: &str,
    parse: impl Fn(&Rc<Node>, &str) -> crate::message::format::Result<()>,
    print: impl Fn(&Node) -> crate::message::format::Result<String>,
) -> bool {
    let [first, second] = [(); 2].map(|()| Node::new(ty, LockId::default()));
    if parse(&first, input).is_err() {
        assert!(first.equals(&second), "a failure has changed the message");
        return false;
    }
    let printed = print(&first).expect("what was parsed can be printed");
    parse(&second, &printed).expect("what was printed can be parsed");
    assert_eq!(print(&second).ok(), Some(printed), "a round trip changes the message");
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::fuzzing::sample_types;

    #[test]
    fn damaged_json_and_text_are_refused_or_make_the_round_trip() {
        let types = sample_types();
        let ty = *types.iter().find(|ty| ty.name() == "Known").expect("it is a sample");
        let json = r#"{"any": {"value": "1.5s", "@type": "x/google.protobuf.Duration"}, "time": "2001-02-03T04:05:06.7Z",
            "value": {"a": [1e3, null, "\u00e9"]}, "mask": "aB,c", "wrapped": "12", "more": [{"wrapped": 1}]}"#;
        let text = r#"any { [x/google.protobuf.Duration] { seconds: 0x1 } } mask < paths: ["a\x41" 'b', "\u00e9"] >
            value { struct_value { fields { key: "a" value { number_value: -1.5f } } } } more: [{}, {}] # comment"#;
        let mut rng = fastrand::Rng::with_seed(1);
        for (sample, audit) in [(json, audit_json as fn(_, &[_], &str, _) -> _), (text, audit_text)] {
            assert!(audit(ty, types, sample, 0));
            let accepted = (0..2000).filter(|_| {
                let mut damaged = sample.as_bytes().to_vec();
                damaged[rng.usize(..sample.len())] = sample.as_bytes()[rng.usize(..sample.len())];
                audit(ty, types, str::from_utf8(&damaged).expect("it is ASCII"), rng.u8(..))
            });
            assert!((100..1900).contains(&accepted.count()));
        }
    }
}
