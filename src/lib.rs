//! The core of the `tensorwire` Python package. `docs/architecture.md` is the map.

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("tensorwire reads wire bytes in place, so it needs a little-endian 64-bit CPU");

pub mod codec;
pub mod compiler;
pub mod message;
pub mod schema;
pub mod tensor;
pub mod weights;
pub mod wire;

#[cfg(feature = "server")]
pub mod client;
#[cfg(feature = "server")]
pub mod json;
#[cfg(feature = "server")]
pub mod protocols;
#[cfg(feature = "server")]
pub mod scheduler;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
pub mod transport;

#[cfg(feature = "python")]
mod allocator;
#[cfg(feature = "python")]
mod python;
