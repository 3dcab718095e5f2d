//! `tensorwire._native.rpc`: the parts from which Python builds its server and clients.

mod arrays;
mod asgi;
mod caller;
mod client;
mod control;
mod diagnostics;
mod headers;
mod literals;
mod model;
mod pipe;
mod process;
mod server;
mod servicer;
mod tls;
mod trace;
mod waking;
mod work;

use pyo3::prelude::*;

pub use model::specs;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<asgi::AsgiRequest>()?;
    module.add_class::<caller::Caller>()?;
    module.add_class::<client::Client>()?;
    module.add_class::<client::GrpcCall>()?;
    module.add_class::<client::GrpcChannel>()?;
    module.add_class::<client::LocalCall>()?;
    module.add_class::<client::LocalClient>()?;
    module.add_class::<client::Pending>()?;
    module.add_class::<control::ControlCalls>()?;
    module.add_class::<control::ControlReply>()?;
    module.add_class::<model::Health>()?;
    module.add_class::<pipe::Pipe>()?;
    module.add_class::<server::Server>()?;
    module.add_class::<servicer::Rpc>()?;
    module.add_class::<trace::EndedCalls>()?;
    module.add_class::<trace::Trace>()?;
    module.add_class::<waking::Waker>()?;
    module.add_class::<waking::Wakeups>()?;
    module.add_class::<work::Batch>()?;
    module.add_class::<work::Queue>()?;
    module.add_function(wrap_pyfunction!(diagnostics::take_log, module)?)?;
    module.add_function(wrap_pyfunction!(literals::as_declared, module)?)?;
    module.add_function(wrap_pyfunction!(model::usable_cores, module)?)?;
    module.add_function(wrap_pyfunction!(model::check_dtype, module)?)
}
