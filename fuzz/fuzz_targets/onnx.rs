//! ONNX's decoders.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::Direction;
use tensorwire::codec::onnx::Onnx;
use tensorwire::schema::onnx::onnx::TensorProto;
use tensorwire::schema::onnx::onnxruntime::server::{PredictRequest, PredictResponse};

fuzz_target!(|bytes: &[u8]| {
    tensorwire_fuzz::check_tensor::<TensorProto>(&Onnx, bytes);
    tensorwire_fuzz::check_envelope::<PredictRequest>(&Onnx, Direction::Request, bytes);
    tensorwire_fuzz::check_envelope::<PredictResponse>(&Onnx, Direction::Response, bytes);
});
