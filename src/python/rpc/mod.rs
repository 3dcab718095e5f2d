//! `tensorwire._native.rpc`: the parts from which Python builds its server and clients.

mod arrays;
mod client;
mod control;
mod diagnostics;
mod headers;
mod model;
mod process;
mod server;
mod servicer;
mod tls;
mod waking;
mod work;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<client::Client>()?;
    module.add_class::<client::GrpcCall>()?;
    module.add_class::<client::GrpcChannel>()?;
    module.add_class::<client::Pending>()?;
    module.add_class::<control::ControlCalls>()?;
    module.add_class::<control::ControlReply>()?;
    module.add_class::<model::Health>()?;
    module.add_class::<server::Server>()?;
    module.add_class::<servicer::Rpc>()?;
    module.add_class::<waking::Waker>()?;
    module.add_class::<waking::Wakeups>()?;
    module.add_class::<work::Batch>()?;
    module.add_class::<work::Caller>()?;
    module.add_class::<work::Queue>()?;
    module.add_function(wrap_pyfunction!(diagnostics::take_log, module)?)?;
    module.add_function(wrap_pyfunction!(model::usable_cores, module)?)?;
    module.add_function(wrap_pyfunction!(model::check_dtype, module)?)
}
