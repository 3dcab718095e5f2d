//! One folder for each protocol, with its gRPC methods, its HTTP routes, its error bodies and the
//! client's side of it. [`common`] has what they are made of, and [`standard`] what every server offers.

pub mod common;
pub mod kserve;
pub mod local;
pub mod mmdeploy;
pub mod onnx;
pub mod plain;
pub mod standard;
pub mod tfserving;

pub use common::Protocol;

pub static ALL: &[&Protocol] =
    &[&tfserving::PROTOCOL, &onnx::PROTOCOL, &plain::PROTOCOL, &mmdeploy::PROTOCOL, &kserve::PROTOCOL];

pub fn with_clients() -> impl Iterator<Item = (&'static Protocol, common::NewRemote)> {
    ALL.iter().filter_map(|&protocol| Some((protocol, protocol.remote?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{Direction, Header};
    use crate::tensor::{Array, DType, Data};
    use crate::transport::encode_arrays;
    use crate::wire::open_field_offset;

    #[test]
    fn the_first_large_tensor_is_found_in_every_protocol() {
        let array = |fill, len| Array {
            dtype: DType::UInt8,
            shape: [len][..].into(),
            data: Data::Numbers(vec![fill; len].into()),
        };
        let arrays = [("a".to_owned(), array(1, 20)), ("b".to_owned(), array(0xee, 5000))];
        for common::GrpcPredict { format, payload_depth, .. } in ALL.iter().filter_map(|protocol| protocol.predict) {
            let parts = encode_arrays(*format, Direction::Request, &Header::default(), &arrays, false, |_| []);
            let message = parts.unwrap().concat();
            let start = message.windows(8).position(|window| window == [0xee; 8]);
            assert_eq!(open_field_offset(&message[..1024], *payload_depth), start, "{}", format.name());
        }
    }
}
