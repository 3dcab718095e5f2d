//! The message validator against the opener and the writer. The first byte picks the message type.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use prost_types::field_descriptor_proto::Label;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto, FieldOptions,
    FileDescriptorProto, MessageOptions, OneofDescriptorProto,
};
use tensorwire::message::{File, Kind, MessageType, audit};

fn field(number: i32, kind: Kind, label: Label, type_name: &str) -> FieldDescriptorProto {
    FieldDescriptorProto {
        name: Some(format!("field{number}")),
        number: Some(number),
        r#type: Some(kind.into()),
        label: Some(label.into()),
        type_name: Some(if kind == Kind::Enum { "Sparse" } else { type_name }.into()),
        ..Default::default()
    }
}

/// A recursive message with each kind of field in each shape. No bundled schema has groups, or maps of closed enums.
fn every_kind(syntax: &str) -> &'static MessageType {
    let (mut fields, mut messages) = (Vec::new(), Vec::new());
    for kind in (1..=18).filter_map(|kind| Kind::try_from(kind).ok()) {
        let (number, entry) = (kind as i32, format!("{kind:?}Entry"));
        let key = [Kind::String, Kind::Bool, Kind::Sint32, Kind::Fixed64][kind as usize % 4];
        let value = if kind == Kind::Group { Kind::Message } else { kind };
        let packed = Some(FieldOptions { packed: Some(true), ..Default::default() });
        fields.extend([
            field(number, kind, Label::Optional, "All"),
            FieldDescriptorProto { oneof_index: Some(0), ..field(20 + number, kind, Label::Optional, "All") },
            field(40 + number, kind, Label::Repeated, "All"),
            FieldDescriptorProto { options: packed, ..field(60 + number, kind, Label::Repeated, "All") },
            field(80 + number, Kind::Message, Label::Repeated, &entry),
        ]);
        messages.push(DescriptorProto {
            name: Some(entry),
            field: vec![field(1, key, Label::Optional, ""), field(2, value, Label::Optional, "All")],
            options: Some(MessageOptions { map_entry: Some(true), ..Default::default() }),
            ..Default::default()
        });
    }
    let oneof_decl = vec![OneofDescriptorProto::default()];
    messages.insert(0, DescriptorProto { name: Some("All".into()), field: fields, oneof_decl, ..Default::default() });
    let value =
        |number| EnumValueDescriptorProto { name: Some(format!("V{number}")), number: Some(number), options: None };
    let sparse = EnumDescriptorProto {
        name: Some("Sparse".into()),
        value: [0, 1, 300, -2].map(value).into(),
        ..Default::default()
    };
    let file = FileDescriptorProto {
        syntax: Some(syntax.into()),
        message_type: messages,
        enum_type: vec![sparse],
        ..Default::default()
    };
    File::build(&file, Vec::new()).unwrap().messages[0]
}

fn bundled(format: &str, name: &str) -> &'static MessageType {
    let files = File::build_set(tensorwire::schema::descriptors(format).unwrap()).unwrap();
    files.iter().flat_map(|(file, _)| &file.messages).find(|ty| ty.name() == name).unwrap()
}

static TYPES: LazyLock<[&MessageType; 6]> = LazyLock::new(|| {
    [
        every_kind("proto2"),
        every_kind("proto3"),
        bundled("coreml", "Operation"),
        bundled("kserve", "ModelInferRequest"),
        bundled("onnx", "GraphProto"),
        bundled("tfserving", "PredictRequest"),
    ]
});

fuzz_target!(|input: &[u8]| {
    if let [choice, data @ ..] = input {
        audit(TYPES[usize::from(*choice) % TYPES.len()], data);
    }
});
