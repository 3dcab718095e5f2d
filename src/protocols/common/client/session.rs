//! A client's methods, over whichever protocol it was given.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::literals::DeclaredInputs;
use super::{Answer, DEFAULT_SIGNATURE, Description, Remote, RemoteFuture, RemoteOptions, Request, Signature};
use crate::client::ClientCall;
use crate::codec::Header;
use crate::protocols::{self, kserve};
use crate::scheduler::Method;
use crate::transport::{Code, Result, Status};

const LONGEST_POLL_PAUSE: Duration = Duration::from_millis(500);

/// Each method holds its call to the deadline.
pub struct Session {
    protocol: &'static str,
    remote: Box<dyn Remote>,
    declared: DeclaredInputs,
    /// Streams are KServe's, whatever `remote` is.
    declared_for_streams: DeclaredInputs,
}

impl Session {
    pub fn new(protocol: &str, options: RemoteOptions) -> std::result::Result<Self, String> {
        let (protocol, new_remote) =
            protocols::with_clients().find(|(known, _)| known.name == protocol).ok_or_else(|| {
                format!("protocol must be one of {:?}, not {protocol:?}", protocol_names().collect::<Vec<_>>())
            })?;
        let (declared, declared_for_streams) = Default::default();
        Ok(Self { protocol: protocol.name, remote: new_remote(options)?, declared, declared_for_streams })
    }

    /// `literals` are the indices of the inputs that are to take their declared dtypes.
    pub async fn predict(&self, call: &ClientCall, request: Request, literals: &[usize]) -> Result<Answer> {
        let predict = |request| self.remote.predict(call, request);
        if literals.is_empty() || !self.remote.can_ask_for_dtypes() {
            return self.run(call, predict(request)).await;
        }
        self.run(call, Box::pin(self.declared.send(&*self.remote, call, request, literals, predict))).await
    }

    /// No other protocol has a stream, so this is always Triton's, over gRPC.
    pub fn stream(
        self: Arc<Self>,
        call: ClientCall,
        request: Request,
        literals: Vec<usize>,
    ) -> impl Stream<Item = Result<Answer>> {
        let advice = || "stream needs Triton's ModelStreamInfer, which Triton and tensorwire have".into();
        let opened = async move {
            // A refusal is the first item.
            let open = |request| async {
                let mut replies = kserve::client::stream(call.clone(), request).fuse().boxed();
                Ok(stream::iter(replies.try_next().await?.map(Ok)).chain(replies))
            };
            if literals.is_empty() {
                return open(request).await;
            }
            call.within(self.declared_for_streams.send(&kserve::client::OverGrpc, &call, request, &literals, open))
                .await
        };
        opened.try_flatten_stream().map_err(move |failure| advised(failure, advice))
    }

    pub async fn classify_or_regress(&self, call: &ClientCall, method: Method, request: Request) -> Result<Answer> {
        self.run(call, self.remote.classify_or_regress(call, method, request)).await
    }

    pub async fn describe(&self, call: &ClientCall, model: &Header) -> Result<Description> {
        let mut description = self.run(call, self.remote.describe(call, model)).await?;
        for Signature { name, method, .. } in &mut description.signatures {
            name.push_str(if name.is_empty() { DEFAULT_SIGNATURE } else { "" });
            method.push_str(if method.is_empty() { Method::Predict.name() } else { "" });
        }
        Ok(description)
    }

    pub async fn is_ready(&self, call: &ClientCall, model: &Header) -> Result<bool> {
        match self.run(call, self.remote.check_ready(call, model)).await {
            Err(failure) if !means_not_ready(&failure) => Err(failure),
            checked => Ok(checked.is_ok()),
        }
    }

    pub async fn wait_until_ready(&self, call: &ClientCall, model: &Header) -> Result<()> {
        let (mut pause, mut reason) = (Duration::from_millis(10), None);
        loop {
            match self.run(call, self.remote.check_ready(call, model)).await {
                Err(failure) if !means_not_ready(&failure) => return Err(failure),
                Err(failure) if call.deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
                    let reason = reason.unwrap_or(failure);
                    return Err(Status::deadline_exceeded(format!("not ready in time: {}", reason.message())));
                }
                Err(failure) => reason = Some(failure),
                Ok(()) => return Ok(()),
            }
            sleep(call.deadline.map_or(pause, |deadline| pause.min(deadline - Instant::now()))).await;
            pause = LONGEST_POLL_PAUSE.min(pause * 2);
        }
    }

    /// Gives back what the client holds on the server.
    pub async fn release(&self, call: &ClientCall) -> Result<()> {
        call.within(self.remote.release(call)).await
    }

    async fn run<T>(&self, call: &ClientCall, work: RemoteFuture<'_, T>) -> Result<T> {
        call.within(work).await.map_err(|failure| advised(failure, || self.other_protocols()))
    }

    fn other_protocols(&self) -> String {
        let own = self.protocol;
        let others: Vec<_> =
            protocol_names().filter(|&name| name != own).map(|name| format!("protocol={name:?}")).collect();
        let others = others.join(", ");
        format!("this client speaks {own}, so check the address or try {others} (Triton and MLServer speak kserve)")
    }
}

fn protocol_names() -> impl Iterator<Item = &'static str> {
    protocols::with_clients().map(|(protocol, _)| protocol.name)
}

/// Whether waiting might mend this failure of [`Remote::check_ready`].
fn means_not_ready(failure: &Status) -> bool {
    matches!(failure.code(), Code::Unavailable | Code::NotFound | Code::DeadlineExceeded)
}

/// Adds advice if the server lacks the method or the route, which each kind of server words its own way.
fn advised(failure: Status, advice: impl FnOnce() -> String) -> Status {
    let text = failure.message().to_lowercase();
    let is_unknown_to_server = match failure.code() {
        Code::Unimplemented => text.is_empty() || text.contains("method") || text.contains("service"),
        Code::NotFound => text.starts_with("http 404") || text == "not found",
        _ => false,
    };
    if !is_unknown_to_server {
        return failure;
    }
    let said = if text.is_empty() { "the server lacks the method" } else { failure.message() };
    Status::with_metadata(failure.code(), format!("{said}; {}", advice()), failure.metadata().clone())
}

/// The text of an HTTP failure, under the key of KServe and TensorFlow Serving, of ONNX Runtime Server, or of FastAPI.
pub fn error_text(body: &[u8]) -> Option<String> {
    let body: serde_json::Value = serde_json::from_slice(body).ok()?;
    let text = ["error", "error_message", "detail"].iter().find_map(|key| body.get(key))?;
    Some(text.as_str().map_or_else(|| text.to_string(), str::to_owned))
}
