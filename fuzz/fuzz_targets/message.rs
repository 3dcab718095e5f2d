//! The message validator against the opener and the writer. The first byte picks the message type.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::message::fuzzing::{audit, fuzzed_type};

fuzz_target!(|input: &[u8]| {
    if let [choice, data @ ..] = input {
        audit(fuzzed_type(*choice), data);
    }
});
