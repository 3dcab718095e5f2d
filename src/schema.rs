//! What `build.rs` makes of `protos/`, one module per format.

macro_rules! formats {
    ($($format:ident),*) => {
        $(
            #[allow(clippy::all)]
            pub mod $format {
                include!(concat!(env!("OUT_DIR"), "/", stringify!($format), "/types.rs"));

                /// Field numbers, as `fields::message_name::FIELD_NAME`.
                pub mod fields {
                    include!(concat!(env!("OUT_DIR"), "/", stringify!($format), "/fields.rs"));
                }

                /// A serialized `FileDescriptorSet`, imports first.
                pub const DESCRIPTORS: &[u8] =
                    include_bytes!(concat!(env!("OUT_DIR"), "/", stringify!($format), "/descriptors.binpb"));
            }
        )*

        /// The serialized `FileDescriptorSet` of the format with this name.
        pub fn descriptors(format: &str) -> Option<&'static [u8]> {
            match format {
                $(stringify!($format) => Some($format::DESCRIPTORS),)*
                _ => None,
            }
        }
    };
}

formats!(coreml, kserve, mmdeploy, onnx, tfserving);
