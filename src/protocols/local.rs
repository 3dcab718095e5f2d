//! Calls from within the process. They have no socket and no encoding, and otherwise take the path of any call.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, pending};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use tokio::time::Instant;
use tonic::metadata::MetadataMap;

use super::common::client::Answer;
use super::common::{Endpoints, Host, LocalCalls, Protocol, RequestContext};
use super::kserve::IS_FINAL;
use crate::codec::{Header, Parameter, Version};
use crate::scheduler::{Model, Origin, Waiter};
use crate::tensor::{Arrays, total_size};
use crate::transport::{Result, Status, status};

static PROTOCOL: Protocol = Protocol::new("local", Endpoints::default);

/// The headers of its parent that a call takes on, unless it has its own trace context.
const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

pub struct LocalRequest {
    pub header: Header,
    pub inputs: Arrays,
    pub headers: HeaderMap,
    pub deadline: Option<Instant>,
    pub waiter: Waiter,
    /// Whether the caller takes any number of replies.
    pub is_stream: bool,
}

/// Its caller polls it, on any thread. Dropping it withdraws the call.
pub struct LocalCall {
    origin: Arc<Origin>,
    model: Option<Arc<Model>>,
    id: String,
    is_stream: bool,
    replies: BoxStream<'static, (Result<Arrays>, bool)>,
    /// Ends when the parent is cancelled or the server closes.
    interruption: BoxFuture<'static, Status>,
}

impl LocalCall {
    pub fn start(host: Arc<Host>, request: LocalRequest) -> Self {
        let LocalRequest { header, inputs, mut headers, deadline, waiter, is_stream } = request;
        let parent = waiter.parent.clone();
        if let Some(call) = parent.as_ref().and_then(|parent| parent.only_call())
            && !headers.contains_key(TRACE_HEADERS[0])
        {
            for name in TRACE_HEADERS {
                call.origin.headers.get_all(name).iter().for_each(|value| _ = headers.append(name, value.clone()));
            }
        }
        let ends_with = parent.clone().filter(|_| !waiter.outlives_parent);
        let deadline = deadline.into_iter().chain(ends_with.as_ref().and_then(|parent| parent.deadline())).min();
        let origin = Arc::new(Origin { headers, deadline, waiter: Some(waiter), ..Origin::default() });
        let mut context = RequestContext::new(host.clone(), origin.clone(), "local");
        context.counted_as = Some(&PROTOCOL);
        let mut state = host.local_calls.subscribe();
        let admitted = match *state.borrow() {
            LocalCalls::Open => admit(&mut context, &header, &inputs, is_stream),
            LocalCalls::Finishing if parent.is_some() => admit(&mut context, &header, &inputs, is_stream),
            _ => Err(Status::unavailable("the server is stopping")),
        };
        let (id, model) = (header.id.clone(), admitted.as_ref().ok().cloned());
        let replies = match admitted {
            Ok(model) => context.into_replies(model, header, inputs),
            Err(refusal) => context.into_refusal(refusal),
        };
        let interruption = async move {
            let cancelled = async {
                match &ends_with {
                    Some(parent) => parent.cancelled().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = cancelled => Status::cancelled("the call that made this one was cancelled"),
                _ = state.wait_for(|&state| state == LocalCalls::Closed) => Status::unavailable("the server has stopped"),
            }
        };
        Self { origin, model, id, is_stream, replies, interruption: interruption.boxed() }
    }

    /// Nothing wakes the caller at this time, unless it is inherited.
    pub fn deadline(&self) -> Option<Instant> {
        self.origin.deadline
    }

    /// It must not be polled again after a failure.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Answer>>> {
        if self.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            return Poll::Ready(Some(Err(status::expired())));
        }
        if let Poll::Ready(interruption) = self.interruption.poll_unpin(context) {
            return Poll::Ready(Some(Err(interruption)));
        }
        self.replies.poll_next_unpin(context).map(|reply| reply.map(|(reply, goes_on)| self.answer(reply, goes_on)))
    }

    fn answer(&self, reply: Result<Arrays>, goes_on: bool) -> Result<Answer> {
        let mut metadata = mem::take(&mut *self.origin.reply_headers.lock());
        let outputs = reply.map_err(|mut failure| {
            metadata.extend(mem::take(failure.metadata_mut()).into_headers());
            *failure.metadata_mut() = MetadataMap::from_headers(mem::take(&mut metadata));
            failure
        })?;
        let (model, version) = self.model.as_ref().map(|model| (model.name.clone(), model.version)).unwrap_or_default();
        let mut header =
            Header { model, version: Some(Version::Number(version)), id: self.id.clone(), ..Header::default() };
        if self.is_stream && !goes_on {
            header.parameters.insert(IS_FINAL.into(), Parameter::Bool(true));
        }
        Ok(Answer { header, outputs, metadata })
    }
}

/// Finds the model, and pays for the inputs. It does not wait for the server's start, which may be what is calling.
fn admit(context: &mut RequestContext, header: &Header, inputs: &Arrays, is_stream: bool) -> Result<Arc<Model>> {
    let model = context.host.models.find(&header.model, header.version.as_ref(), header.label.as_deref());
    let model = context.address(model)?;
    if model.is_streaming && !is_stream {
        let (name, remedy) = (&model.name, "use server.stream, or exec(decoupled=True) in a model.py");
        return Err(Status::failed_precondition(format!("model {name:?} streams its replies: {remedy}")));
    }
    context.lease = context.host.budget.lease();
    context.lease.charge_to(&model.share)?;
    context.lease.grow(total_size(inputs)).map(|()| model)
}
