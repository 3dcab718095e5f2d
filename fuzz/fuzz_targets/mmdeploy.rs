//! mmdeploy's decoders.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tensorwire::codec::Direction;
use tensorwire::codec::mmdeploy::MmDeploy;
use tensorwire::schema::mmdeploy::mmdeploy::{Reply, Tensor, TensorList};

fuzz_target!(|bytes: &[u8]| {
    tensorwire_fuzz::check_tensor::<Tensor>(&MmDeploy, bytes);
    tensorwire_fuzz::check_envelope::<TensorList>(&MmDeploy, Direction::Request, bytes);
    tensorwire_fuzz::check_envelope::<Reply>(&MmDeploy, Direction::Response, bytes);
});
