//! One request on its way to a reply: the steps that all protocols share.

use std::mem;
use std::sync::Arc;
use std::task::ready;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::header::RETRY_AFTER;
use tokio::time::Instant;

use super::access_log::Entry;
use super::host::Host;
use super::table::Protocol;
use crate::codec::{Direction, Format, Header};
use crate::json::Allowance;
use crate::scheduler::{Call, Method, Model, Origin};
use crate::tensor::Arrays;
use crate::transport::grpc::{self, Framed};
use crate::transport::{self, Code, Lease, Received, Result, Status, status};

/// The headers that may hold a request's id, where its message has none.
const ID_HEADERS: [&str; 2] = ["x-request-id", "x-ms-client-request-id"];

/// Dropping it counts and logs an inference call, so that no way of ending skips that.
pub struct RequestContext {
    pub host: Arc<Host>,
    pub origin: Arc<Origin>,
    /// Pays for the request and its arrays.
    pub lease: Lease,
    /// Whether the call got as far as its model.
    pub was_queued: bool,
    /// The protocol, if the request asks for inference.
    pub counted_as: Option<&'static Protocol>,
    transport: &'static str,
    model: Option<Arc<Model>>,
    /// Kept only for the access log.
    id: String,
    started: Instant,
    code: Option<Code>,
    was_overloaded: bool,
}

impl RequestContext {
    pub fn new(host: Arc<Host>, origin: Arc<Origin>, transport: &'static str) -> Self {
        let (lease, started) = (Lease::default(), Instant::now());
        let (counted_as, model, code) = (None, None, None);
        Self {
            host,
            origin,
            lease,
            was_queued: false,
            counted_as,
            transport,
            model,
            id: String::new(),
            started,
            code,
            was_overloaded: false,
        }
    }

    /// A context for one message of a stream. It is counted only if `counted_as` is set.
    pub fn fork(&self) -> Self {
        let mut fork = Self::new(self.host.clone(), self.origin.clone(), self.transport);
        fork.lease = self.lease.sibling();
        fork
    }

    /// Moves the context out, for a stream of replies that outlives the route's function.
    pub fn hand_over(&mut self) -> Self {
        let mut rest = self.fork();
        rest.was_queued = true;
        mem::replace(self, rest)
    }

    /// Keeps the first outcome, since some protocols wrap a failure in a successful reply.
    pub fn note<T>(&mut self, outcome: &Result<T>) {
        self.was_overloaded |=
            outcome.as_ref().is_err_and(|failure| failure.metadata().contains_key(RETRY_AFTER.as_str()));
        self.code.get_or_insert(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
    }

    pub fn allowance(&mut self) -> Allowance<'_> {
        Allowance::new(self.host.decoded_limit(), &mut self.lease)
    }

    pub fn decode(&mut self, format: &dyn Format, message: Bytes) -> Result<Received> {
        transport::decode_arrays(format, Direction::Request, &message, self.host.decoded_limit(), &mut self.lease)
    }

    /// Labels the call's metrics, before anything else can fail.
    pub fn address(&mut self, model: Result<Arc<Model>>) -> Result<Arc<Model>> {
        model.inspect(|model| self.model = Some(model.clone()))
    }

    /// The call, and the lease that goes with its inputs.
    fn prepare(&mut self, model: &Model, header: Header) -> Result<(Call, Lease)> {
        if self.host.access_log.is_some() {
            self.id.clone_from(&header.id);
        }
        let signature = model.signature(&header.signature)?.clone();
        self.was_queued = true;
        self.lease.charge_to(&model.share)?;
        let rest = self.lease.sibling();
        let (protocol, format) =
            self.counted_as.map_or(("", None), |own| (own.name, own.predict.map(|own| own.format)));
        Ok((Call::new(self.origin.clone(), protocol, format, signature, header), mem::replace(&mut self.lease, rest)))
    }

    /// Runs a model's handler. Dropping the future withdraws the call.
    pub fn infer<'a>(
        &'a mut self,
        model: &'a Model,
        header: Header,
        inputs: Arrays,
    ) -> impl Future<Output = Result<Arrays>> + 'a {
        self.infer_by(Method::Predict, model, header, inputs)
    }

    pub async fn infer_by(&mut self, method: Method, model: &Model, header: Header, inputs: Arrays) -> Result<Arrays> {
        if model.is_streaming {
            return Err(Status::failed_precondition(format!(
                "model {:?} streams its replies: call it with Client.stream over the protocol \"kserve\", with \
                 ModelStreamInfer, or by a POST to /v2/models/{}/generate_stream",
                model.name, model.name
            )));
        }
        let (call, lease) = self.prepare(model, header)?;
        model.run(call.by(method), inputs, lease).await
    }

    /// All replies of a streaming model, or the one reply of another. A failure is the last item.
    pub fn into_replies(
        mut self,
        model: Arc<Model>,
        header: Header,
        inputs: Arrays,
    ) -> BoxStream<'static, Result<Arrays>> {
        if !model.is_streaming {
            let reply = async move {
                let reply = self.infer(&model, header, inputs).await;
                self.note(&reply);
                reply
            };
            return reply.into_stream().boxed();
        }
        let replies = self.prepare(&model, header).and_then(|(call, lease)| model.stream(call, inputs, lease));
        let mut replies = match replies {
            Ok(replies) => replies,
            Err(refusal) => {
                let refusal = Err(refusal);
                self.note(&refusal);
                return stream::iter([refusal]).boxed();
            }
        };
        let noted = stream::poll_fn(move |context| {
            let reply = ready!(replies.poll_next_unpin(context));
            match &reply {
                Some(Ok(_)) => {}
                Some(failure) => self.note(failure),
                None => self.note(&Ok(())),
            }
            reply.into()
        });
        noted.boxed()
    }

    /// A unary gRPC reply with tensors.
    pub fn frame(format: &'static dyn Format, header: &Header, outputs: &Arrays, typed: bool) -> Result<Framed> {
        let parts = transport::encode_arrays(format, Direction::Response, header, outputs, typed, grpc::prefix);
        parts.map(Framed).map_err(status::unwritable)
    }
}

impl Drop for RequestContext {
    fn drop(&mut self) {
        let Some(protocol) = self.counted_as else { return };
        let (now, model) = (Instant::now(), self.model.as_deref());
        let has_expired = self.origin.deadline.is_some_and(|deadline| deadline <= now);
        let code = self.code.unwrap_or(if has_expired { Code::DeadlineExceeded } else { Code::Cancelled });
        self.host.models.count_call(model, code, self.was_overloaded, now - self.started);
        let Some(log) = &self.host.access_log else { return };
        let header = |name: &str| Some(String::from_utf8_lossy(self.origin.headers.get(name)?.as_bytes()).into_owned());
        let id = Some(mem::take(&mut self.id)).filter(|id| !id.is_empty());
        log.add(Entry {
            model: model.map(|model| model.name.clone()).unwrap_or_default(),
            version: model.map(|model| model.version),
            protocol: protocol.name,
            transport: self.transport,
            code,
            duration: now - self.started,
            id: id.or_else(|| ID_HEADERS.into_iter().find_map(header)).unwrap_or_default(),
            traceparent: header("traceparent").unwrap_or_default(),
            peer: self.origin.peer.address,
        });
    }
}
