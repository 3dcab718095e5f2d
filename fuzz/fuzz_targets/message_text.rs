//! The parser of the text format against its printer. The first byte picks the message type, and the second the options.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::message::fuzzing::{audit_text, fuzzed_type, sample_types};

fuzz_target!(|input: &[u8]| {
    if let [choice, flags, text @ ..] = input {
        audit_text(fuzzed_type(*choice), sample_types(), &String::from_utf8_lossy(text), *flags);
    }
});
