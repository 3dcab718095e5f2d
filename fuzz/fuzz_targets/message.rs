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
fn every_kind(syntax: &str) -> &'static File {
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
    File::build(&file, Vec::new()).unwrap()
}

/// A schema is never freed, so this keeps all of each in the leak checker's sight.
static FILES: LazyLock<Vec<&File>> = LazyLock::new(|| {
    let bundled = ["coreml", "kserve", "onnx", "tfserving"]
        .into_iter()
        .flat_map(|format| File::build_set(tensorwire::schema::descriptors(format).unwrap()).unwrap());
    [every_kind("proto2"), every_kind("proto3")].into_iter().chain(bundled.map(|(file, _)| file)).collect()
});

static TYPES: LazyLock<Vec<&MessageType>> = LazyLock::new(|| {
    let names = ["All", "Operation", "ModelInferRequest", "GraphProto", "PredictionLog"];
    FILES.iter().flat_map(|file| &file.messages).copied().filter(|ty| names.contains(&ty.name())).collect()
});

fuzz_target!(|input: &[u8]| {
    if let [choice, data @ ..] = input {
        audit(TYPES[usize::from(*choice) % TYPES.len()], data);
    }
});
