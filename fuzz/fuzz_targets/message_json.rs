//! The parser of protobuf's JSON against its printer. The first byte picks the message type, and the second the options.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::message::fuzzing::{audit_json, fuzzed_type, sample_types};

fuzz_target!(|input: &[u8]| {
    if let [choice, flags, text @ ..] = input {
        audit_json(fuzzed_type(*choice), sample_types(), &String::from_utf8_lossy(text), *flags);
    }
});
