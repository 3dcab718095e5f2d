//! Checks of the engine against itself, for its tests and the fuzz targets.

mod audit;
mod samples;

pub use audit::audit;
pub use samples::sample_files;
