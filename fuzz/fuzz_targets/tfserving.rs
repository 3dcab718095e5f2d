//! TensorFlow Serving's decoders.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::Direction;
use tensorwire::codec::tfserving::TfServing;
use tensorwire::schema::tfserving::tensorflow::{
    TensorProto,
    serving::{PredictRequest, PredictResponse},
};

fuzz_target!(|bytes: &[u8]| {
    tensorwire_fuzz::check_tensor::<TensorProto>(&TfServing, bytes);
    tensorwire_fuzz::check_envelope::<PredictRequest>(&TfServing, Direction::Request, bytes);
    tensorwire_fuzz::check_envelope::<PredictResponse>(&TfServing, Direction::Response, bytes);
});
