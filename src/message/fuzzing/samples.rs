//! Schemas for the audit. No bundled one has groups, maps of closed enums, editions or extensions.

use std::sync::LazyLock;

use prost::Message as _;

use crate::compiler::{SchemaInput, compile};
use crate::message::schema::descriptor::{
    CLOSED, DELIMITED, EXPANDED, EnumDescriptor, EnumValue, ExtensionRange, Features, FieldDescriptor, FieldType,
    FileDescriptor, IMPLICIT, Label, MessageDescriptor, NONE, OneofDescriptor,
};
use crate::message::schema::{File, MessageType, SchemaError};

const KNOWN: &str = r#"syntax = "proto3";
    import "google/protobuf/any.proto";
    import "google/protobuf/duration.proto";
    import "google/protobuf/field_mask.proto";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    message Known {
        google.protobuf.Any any = 1;
        google.protobuf.Duration span = 2;
        google.protobuf.FieldMask mask = 3;
        google.protobuf.Value value = 4;
        google.protobuf.Timestamp time = 5;
        google.protobuf.UInt64Value wrapped = 6;
        repeated Known more = 7;
    }"#;

/// The messages of every bundled format, for each syntax `All` and `Set`, and `Known` with the well-known types.
pub fn sample_types() -> &'static [&'static MessageType] {
    // A schema is never freed, so this keeps all of each in the leak checker's sight.
    static FILES: LazyLock<Vec<&File>> = LazyLock::new(sample_files);
    static TYPES: LazyLock<Vec<&MessageType>> =
        LazyLock::new(|| FILES.iter().flat_map(|file| &file.messages).copied().collect());
    &TYPES
}

/// One of the few types that between them have every kind of field.
pub fn fuzzed_type(choice: u8) -> &'static MessageType {
    static TYPES: LazyLock<Vec<&MessageType>> = LazyLock::new(|| {
        let names = ["All", "Set", "Known", "Operation", "ModelInferRequest", "GraphProto", "PredictionLog"];
        sample_types().iter().copied().filter(|ty| names.contains(&ty.name())).collect()
    });
    TYPES[usize::from(choice) % TYPES.len()]
}

fn sample_files() -> Vec<&'static File> {
    let known =
        compile(&["known.proto".into()], |_| Some(SchemaInput::Text(KNOWN.into()))).expect("the schema is valid");
    let known = File::build_set(&known).expect("it was compiled");
    let bundled = ["coreml", "kserve", "mmdeploy", "onnx", "tfserving"].map(|format| {
        File::build_set(crate::schema::descriptors(format).expect("it is bundled")).expect("it was compiled")
    });
    let made = ["proto2", "proto3", "editions"].map(|syntax| every_kind(syntax).expect("the schema is valid"));
    made.into_iter().chain(known).chain(bundled.into_iter().flatten()).collect()
}

fn field(number: u32, kind: FieldType, label: Label, type_name: &str) -> FieldDescriptor {
    FieldDescriptor {
        name: format!("field{number}"),
        number,
        kind: kind.into(),
        label: label.into(),
        type_name: if kind == FieldType::Enum { "Sparse" } else { type_name }.into(),
        ..Default::default()
    }
}

fn message(name: &str, fields: Vec<FieldDescriptor>) -> MessageDescriptor {
    MessageDescriptor { name: name.into(), fields, ..Default::default() }
}

/// A recursive message with each kind of field in each shape, and a MessageSet.
fn every_kind(syntax: &str) -> Result<&'static File, SchemaError> {
    let (mut all, mut set) = (message("All", Vec::new()), message("Set", Vec::new()));
    let mut file = FileDescriptor { syntax: syntax.into(), edition: 1000, ..Default::default() };
    let extending = |name: &str, field| FieldDescriptor { extendee: name.into(), ..field };
    for kind in (1..=18).filter_map(|kind| FieldType::try_from(kind).ok()) {
        let number = kind as u32;
        let key = [FieldType::String, FieldType::Bool, FieldType::Sint32, FieldType::Fixed64][kind as usize % 4];
        let value = if kind == FieldType::Group { FieldType::Message } else { kind };
        let parts = vec![field(1, key, Label::Optional, ""), field(2, value, Label::Optional, "All")];
        let mut entry = message(&format!("{kind:?}Entry"), parts);
        entry.options.map_entry = true;
        let mut one = field(number, kind, Label::Optional, "All");
        let mut other_packing = field(60 + number, kind, Label::Repeated, "All");
        if syntax == "editions" {
            let features = Features { utf8: NONE, message_encoding: DELIMITED, ..Features::default() };
            one.options.features = Features { presence: IMPLICIT, ..Features::default() };
            other_packing.options.features = Features { repeated_encoding: EXPANDED, ..features };
        } else {
            other_packing.options.packed = Some(syntax == "proto2");
        }
        all.fields.extend([
            one,
            FieldDescriptor { oneof: Some(0), ..field(20 + number, kind, Label::Optional, "All") },
            field(40 + number, kind, Label::Repeated, "All"),
            other_packing,
            field(200 + number, FieldType::Message, Label::Repeated, &entry.name),
        ]);
        file.extensions.push(extending("All", field(100 + number, kind, Label::Optional, "Set")));
        file.extensions.push(extending("All", field(120 + number, kind, Label::Repeated, "All")));
        file.messages.push(entry);
    }
    all.oneofs.push(OneofDescriptor::default());
    all.extension_ranges.push(ExtensionRange { start: 100, end: 200 });
    set.extension_ranges.push(ExtensionRange { start: 4, end: 1 << 31 });
    set.options.message_set = true;
    for (number, name) in [(4, "All"), (5, "Set"), (1 << 30, "All")] {
        file.extensions.push(extending("Set", field(number, FieldType::Message, Label::Optional, name)));
    }
    file.messages.extend([all, set]);
    let values = [0i32, 1, 300, -2].map(|number| EnumValue {
        name: format!("V{}", number as u32),
        number,
        ..Default::default()
    });
    let mut sparse = EnumDescriptor { name: "Sparse".into(), values: values.into(), ..Default::default() };
    sparse.options.features.enum_type = if syntax == "editions" { CLOSED } else { 0 };
    file.enums.push(sparse);
    let file = File::build(&file.encode_to_vec(), Vec::new())?;
    file.link_extensions(&[], |_, _| Ok(())).map(|()| file)
}
