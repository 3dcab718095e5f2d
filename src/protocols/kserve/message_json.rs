//! Messages as Triton writes them over HTTP: with the schema's names, every default, and 64-bit numbers as numbers.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MapKey, ReflectMessage, Value};
use serde_json::json;

pub fn to_json(full_name: &str, message: &impl prost::Message) -> serde_json::Value {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(crate::schema::kserve::DESCRIPTORS).expect("build.rs compiled it"));
    let mut dynamic = DynamicMessage::new(POOL.get_message_by_name(full_name).expect("the schema has it"));
    dynamic.transcode_from(message).expect("it is of that type");
    object(&dynamic)
}

fn object(message: &DynamicMessage) -> serde_json::Value {
    let descriptor = message.descriptor();
    let shown = descriptor.fields().filter(|field| !field.supports_presence() || message.has_field(field));
    shown.map(|field| (field.name().to_owned(), value(&message.get_field(&field), &field.kind()))).collect()
}

fn value(found: &Value, kind: &Kind) -> serde_json::Value {
    match found {
        Value::Bool(flag) => json!(flag),
        Value::I32(number) => json!(number),
        Value::I64(number) => json!(number),
        Value::U32(number) => json!(number),
        Value::U64(number) => json!(number),
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::String(text) => json!(text),
        Value::EnumNumber(number) => {
            json!(kind.as_enum().and_then(|all| Some(all.get_value(*number)?.name().to_owned())))
        }
        Value::Message(message) => object(message),
        Value::List(items) => items.iter().map(|item| value(item, kind)).collect(),
        Value::Map(entries) => {
            let kind = kind.as_message().expect("a map is a list of entries").map_entry_value_field().kind();
            let key =
                |key: &MapKey| key.as_str().map_or_else(|| value(&key.clone().into(), &kind).to_string(), Into::into);
            entries.iter().map(|(name, item)| (key(name), value(item, &kind))).collect()
        }
        Value::Bytes(_) => unreachable!("no reply has such a field"),
    }
}
