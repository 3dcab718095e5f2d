//! KServe's decoders.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::Direction;
use tensorwire::codec::kserve::KServe;
use tensorwire::schema::kserve::inference::{ModelInferRequest, ModelInferResponse};

fuzz_target!(|bytes: &[u8]| {
    tensorwire_fuzz::check_envelope::<ModelInferRequest>(&KServe, Direction::Request, bytes);
    tensorwire_fuzz::check_envelope::<ModelInferResponse>(&KServe, Direction::Response, bytes);
});
