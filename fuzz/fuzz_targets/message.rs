//! The message validator against the opener and the writer. The first byte picks the message type.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tensorwire::message::fuzzing::{audit, sample_files};
use tensorwire::message::{File, MessageType};

/// A schema is never freed, so this keeps all of each in the leak checker's sight.
static FILES: LazyLock<Vec<&File>> = LazyLock::new(sample_files);

static TYPES: LazyLock<Vec<&MessageType>> = LazyLock::new(|| {
    let names = ["All", "Set", "Operation", "ModelInferRequest", "GraphProto", "PredictionLog"];
    FILES.iter().flat_map(|file| &file.messages).copied().filter(|ty| names.contains(&ty.name())).collect()
});

fuzz_target!(|input: &[u8]| {
    if let [choice, data @ ..] = input {
        audit(TYPES[usize::from(*choice) % TYPES.len()], data);
    }
});
