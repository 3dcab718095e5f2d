//! What a protocol offers to a client, and what the protocols share in doing so.

mod literals;
mod load;
mod metadata_cache;
mod model_headers;
mod session;

use std::error::Error;
use std::fmt;
use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

pub use self::load::{Load, Report};
pub use self::metadata_cache::MetadataCache;
pub use self::model_headers::{named_model, naming_model};
pub use self::session::{Session, error_text};
use crate::client::{ClientCall, Transport};
use crate::codec::{Direction, Format, Header, Parameter, Parameters};
use crate::scheduler::Method;
use crate::tensor::{self, Arrays, DType, invalid};
use crate::transport::grpc::RawReply;
use crate::transport::{Lease, Parts, Result, Status, decode_arrays, encode_arrays, status};

pub const DEFAULT_SIGNATURE: &str = "serving_default";
pub const NO_SHARED_MEMORY: &str = "shared_memory needs protocol=\"kserve\" and transport=\"grpc\"";
const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct RemoteOptions {
    pub transport: Transport,
    pub shared_memory: bool,
}

#[derive(Clone)]
pub struct Request {
    pub header: Header,
    pub inputs: Arrays,
    pub typed: bool,
}

pub struct Answer {
    pub header: Header,
    pub outputs: Arrays,
    pub metadata: HeaderMap,
}

/// What a server tells of a model.
#[derive(Default)]
pub struct Description {
    pub name: String,
    pub versions: Vec<String>,
    pub platform: String,
    pub signatures: Vec<Signature>,
}

impl Description {
    /// The one that a call gets if it names none.
    pub fn default_signature(&self) -> Option<&Signature> {
        self.signatures.iter().find(|each| each.name == DEFAULT_SIGNATURE || self.signatures.len() == 1)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Signature {
    /// Empty where a protocol has one for each model.
    pub name: String,
    pub method: String,
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
}

#[derive(Clone, Default, PartialEq)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: Option<DType>,
    /// -1 is any size.
    pub shape: Option<Vec<i64>>,
}

pub type RemoteFuture<'a, T> = BoxFuture<'a, Result<T>>;

/// A server as one client sees it, over one protocol and one transport. A `Header` names the model.
pub trait Remote: Send + Sync {
    fn predict<'a>(&'a self, call: &'a ClientCall, request: Request) -> RemoteFuture<'a, Answer>;

    /// Fails with the reason if the model is not ready. Without a name, it is about the server.
    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()>;

    fn describe<'a>(&'a self, _: &'a ClientCall, _model: &'a Header) -> RemoteFuture<'a, Description> {
        ready(Err(Status::unimplemented("this protocol cannot describe a model; kserve and tfserving can"))).boxed()
    }

    /// Whether a request states its inputs' dtypes, and `describe` tells which they should be.
    fn can_ask_for_dtypes(&self) -> bool {
        false
    }

    /// Classifies or regresses the one input, which holds serialized `tf.Example`s.
    fn classify_or_regress<'a>(&'a self, _: &'a ClientCall, _: Method, _: Request) -> RemoteFuture<'a, Answer> {
        ready(Err(Status::unimplemented("only protocol=\"tfserving\" has classify and regress"))).boxed()
    }

    /// Gives back what the client holds on the server.
    fn release<'a>(&'a self, _: &'a ClientCall) -> RemoteFuture<'a, ()> {
        ready(Ok(())).boxed()
    }
}

pub fn ready_if(is_ready: bool, model: &Header) -> Result<()> {
    match &*model.model {
        _ if is_ready => Ok(()),
        "" => Err(Status::unavailable("the server says that it is not ready")),
        name => Err(Status::unavailable(format!("the server says that model {name:?} is not ready"))),
    }
}

/// The source of a status for a request that could not be written, and so was never sent.
#[derive(Debug)]
pub struct Unsendable(pub tensor::Error);

impl fmt::Display for Unsendable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for Unsendable {}

pub fn unsendable(error: tensor::Error) -> Status {
    let mut failure = Status::invalid_argument(error.to_string());
    failure.set_source(Arc::new(Unsendable(error)));
    failure
}

impl Request {
    pub fn check(&self, format: &'static dyn Format) -> Result<()> {
        format.check_header(Direction::Request, &self.header).map_err(unsendable)
    }

    pub fn encode<P: AsRef<[u8]>>(
        &self,
        format: &'static dyn Format,
        prefix: impl FnOnce(usize) -> P,
    ) -> Result<Parts> {
        self.check(format)?;
        encode_arrays(format, Direction::Request, &self.header, &self.inputs, self.typed, prefix).map_err(unsendable)
    }
}

impl Answer {
    pub fn decode(format: &dyn Format, RawReply { headers, body }: RawReply, call: &ClientCall) -> Result<Self> {
        let reply = decode_arrays(format, Direction::Response, &body, call.limit(), &mut Lease::default());
        let reply = reply.map_err(status::unreadable)?;
        Ok(Self { header: reply.header, outputs: reply.arrays, metadata: headers })
    }

    /// For a protocol that cannot ask for only some outputs. No names means all.
    pub fn pick(mut self, names: &[String]) -> Result<Self> {
        let find = |name: &String| {
            self.outputs.iter().find(|(found, _)| found == name).cloned().ok_or_else(|| {
                let all: Vec<_> = self.outputs.iter().map(|(name, _)| name).collect();
                Status::invalid_argument(format!("the model has no output {name:?}; it has {all:?}"))
            })
        };
        if !names.is_empty() {
            self.outputs = names.iter().map(find).collect::<Result<_>>()?;
        }
        Ok(self)
    }
}

pub fn parameters_json(parameters: &Parameters) -> tensor::Result<serde_json::Value> {
    let member = |(key, parameter): (&String, &Parameter)| {
        let value = match parameter {
            Parameter::Unset => json!(null),
            Parameter::Bool(value) => json!(value),
            Parameter::Int(value) => json!(value),
            Parameter::UInt(value) => json!(value),
            Parameter::Float(value) if value.is_finite() => json!(value),
            Parameter::Float(value) => return Err(invalid!("parameter {key:?} is {value}, which JSON cannot carry")),
            Parameter::Text(value) => json!(value),
        };
        Ok((key.clone(), value))
    };
    parameters.iter().map(member).collect()
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED_IN_SEGMENT).to_string()
}

/// `{root}/NAME`, any version or label, and `tail`.
pub fn model_path(root: &str, model: &Header, tail: &str) -> String {
    let version = model.version.as_ref().map(|version| format!("/versions/{}", escaped(&version.to_string())));
    let label = model.label.as_ref().map(|label| format!("/labels/{}", escaped(label)));
    format!("{root}/{}{}{}{tail}", escaped(&model.model), version.unwrap_or_default(), label.unwrap_or_default())
}
