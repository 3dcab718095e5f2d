//! The core of the `tensorwire` Python package. `docs/architecture.md` is the map.

#[cfg(target_endian = "big")]
compile_error!("tensorwire reads little-endian wire bytes in place, so it needs a little-endian CPU");

pub mod message;
pub mod schema;
pub mod tensor;
pub mod wire;

#[cfg(feature = "python")]
mod python;
