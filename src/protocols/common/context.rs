//! One request on its way to a reply: the steps that all protocols share.

use std::mem;
use std::sync::Arc;
use std::task::ready;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::header::RETRY_AFTER;
use tokio::time::Instant;

use super::access_log::{Entry, MountedRequest};
use super::host::Host;
use super::table::Protocol;
use super::traces::EndedCall;
use crate::codec::{Direction, Format, Header};
use crate::json::Allowance;
use crate::scheduler::{Call, Method, Model, Origin, Trace};
use crate::tensor::Arrays;
use crate::transport::grpc::{self, Framed};
use crate::transport::{self, Code, Lease, Received, Result, Status, status};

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
    /// Kept only for the access log.
    pub mounted: Option<Box<MountedRequest>>,
    transport: &'static str,
    model: Option<Arc<Model>>,
    /// Kept only for the access log and the trace.
    id: String,
    trace: Option<Arc<Trace>>,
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
            mounted: None,
            transport,
            model,
            id: String::new(),
            trace: None,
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
        if self.host.access_log.is_some() || self.host.traces.get().is_some() {
            self.id.clone_from(&header.id);
        }
        let signature = model.signature(&header.signature)?.clone();
        self.was_queued = true;
        self.lease.charge_to(&model.share)?;
        let rest = self.lease.sibling();
        let (protocol, format) =
            self.counted_as.map_or(("", None), |own| (own.name, own.predict.map(|own| own.format)));
        let mut call = Call::new(self.origin.clone(), protocol, format, signature, header);
        call.trace = self.trace();
        Ok((call, mem::replace(&mut self.lease, rest)))
    }

    /// None unless the server traces, and the call is to a model: servicers have their own instrumentation.
    fn trace(&mut self) -> Option<Arc<Trace>> {
        self.host.traces.get()?;
        let protocol = self.counted_as.filter(|_| !self.model.as_ref().is_some_and(|model| model.is_service()))?.name;
        let model = self.model.as_ref().map(|model| (model.name.clone(), model.version));
        let (origin, transport, started, span) =
            (self.origin.clone(), self.transport, self.started, Default::default());
        Some(
            self.trace
                .get_or_insert_with(|| Arc::new(Trace { origin, protocol, transport, model, started, span }))
                .clone(),
        )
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
            let reason = format!(
                "model {0:?} streams its replies: call it with Client.stream over the protocol \"kserve\", with \
                 ModelStreamInfer, with `tensorwire predict --stream`, or by a POST to /models/{0} or \
                 /v2/models/{0}/generate_stream",
                model.name
            );
            // The clients of a model with a Triton config know Triton's code.
            let code = if model.config.is_some() { Code::Unimplemented } else { Code::FailedPrecondition };
            return Err(Status::new(code, reason));
        }
        let (call, lease) = self.prepare(model, header)?;
        model.run(call.by(method), inputs, lease).await
    }

    /// All replies of a streaming model, or the one reply of another. Each comes with whether more may follow.
    pub fn into_replies(
        mut self,
        model: Arc<Model>,
        header: Header,
        inputs: Arrays,
    ) -> BoxStream<'static, (Result<Arrays>, bool)> {
        if !model.is_streaming {
            let reply = async move {
                let reply = self.infer(&model, header, inputs).await;
                self.note(&reply);
                (reply, false)
            };
            return reply.into_stream().boxed();
        }
        let replies = self.prepare(&model, header).and_then(|(call, lease)| model.stream(call, inputs, lease));
        let mut replies = match replies {
            Ok(replies) => replies,
            Err(refusal) => return self.into_refusal(refusal),
        };
        let noted = stream::poll_fn(move |context| {
            let reply = ready!(replies.poll_next_unpin(context));
            match &reply {
                Some(Ok(_)) if replies.goes_on() => {}
                Some(outcome) => self.note(outcome),
                None => self.note(&Ok(())),
            }
            reply.map(|reply| (reply, replies.goes_on())).into()
        });
        noted.boxed()
    }

    /// As [`Self::into_replies`], for a call that reaches no model.
    pub fn into_refusal(mut self, refusal: Status) -> BoxStream<'static, (Result<Arrays>, bool)> {
        let refusal = Err(refusal);
        self.note(&refusal);
        stream::iter([(refusal, false)]).boxed()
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
        let (now, trace, model) = (Instant::now(), self.trace(), self.model.as_deref());
        let has_expired = self.origin.deadline.is_some_and(|deadline| deadline <= now);
        let code = self.code.unwrap_or(if has_expired { Code::DeadlineExceeded } else { Code::Cancelled });
        self.host.models.count_call(model, code, self.was_overloaded, now - self.started);
        if let Some((traces, trace)) = self.host.traces.get().zip(trace) {
            traces.add(EndedCall { trace, code, ended: now, id: self.origin.request_id(&self.id, false) });
        }
        let Some(log) = &self.host.access_log else { return };
        let header = |name: &str| Some(String::from_utf8_lossy(self.origin.headers.get(name)?.as_bytes()).into_owned());
        log.add(Entry {
            model: model.map(|model| model.name.clone()).unwrap_or_default(),
            version: model.map(|model| model.version),
            protocol: protocol.name,
            transport: self.transport,
            code,
            duration: now - self.started,
            id: self.origin.request_id(&self.id, false),
            traceparent: header("traceparent").unwrap_or_default(),
            peer: self.origin.peer.address,
            mounted: self.mounted.take(),
        });
    }
}
