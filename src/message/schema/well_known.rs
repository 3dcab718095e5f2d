//! The types that have a form of their own in JSON.

use super::{Field, FieldType, Shape};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WellKnown {
    Any,
    Duration,
    FieldMask,
    ListValue,
    Struct,
    Timestamp,
    Value,
    Wrapper,
}

impl WellKnown {
    /// Checks the fields too, since any schema may take one of these names.
    pub(super) fn of(full_name: &str, fields: &[Field]) -> Option<Self> {
        use FieldType::*;
        let (which, types, shape): (_, &[_], _) = match full_name.strip_prefix("google.protobuf.")? {
            "Any" => (Self::Any, &[String, Bytes], None),
            "Duration" => (Self::Duration, &[Int64, Int32], None),
            "Timestamp" => (Self::Timestamp, &[Int64, Int32], None),
            "FieldMask" => (Self::FieldMask, &[String], Some(Shape::Repeated)),
            "ListValue" => (Self::ListValue, &[Message], Some(Shape::Repeated)),
            "Struct" => (Self::Struct, &[Message], Some(Shape::Map)),
            "Value" => (Self::Value, &[Enum, Double, String, Bool, Message, Message], None),
            "BoolValue" => (Self::Wrapper, &[Bool], None),
            "BytesValue" => (Self::Wrapper, &[Bytes], None),
            "DoubleValue" => (Self::Wrapper, &[Double], None),
            "FloatValue" => (Self::Wrapper, &[Float], None),
            "Int32Value" => (Self::Wrapper, &[Int32], None),
            "Int64Value" => (Self::Wrapper, &[Int64], None),
            "StringValue" => (Self::Wrapper, &[String], None),
            "UInt32Value" => (Self::Wrapper, &[Uint32], None),
            "UInt64Value" => (Self::Wrapper, &[Uint64], None),
            _ => return None,
        };
        let has_shape = |field: &Field| shape.map_or(field.is_singular(), |shape| field.shape == shape);
        (fields.iter().map(|field| &field.kind).eq(types) && fields.iter().all(has_shape)).then_some(which)
    }
}
