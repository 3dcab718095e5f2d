//! Core ML's decoder.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::coreml::CoreMl;
use tensorwire::schema::coreml::core_ml::specification::mil_spec::Value;

fuzz_target!(|bytes: &[u8]| {
    tensorwire_fuzz::check_tensor::<Value>(&CoreMl, bytes);
});
