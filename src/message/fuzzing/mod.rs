//! Checks of the engine against itself, for its tests and the fuzz targets.

mod audit;
mod formats;
mod samples;

pub use audit::audit;
pub use formats::{audit_json, audit_text};
pub use samples::{fuzzed_type, sample_types};
