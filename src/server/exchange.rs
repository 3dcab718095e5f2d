//! One request on its way to a reply: the steps that all protocols share.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;
use hyper::body::Incoming;
use subtle::ConstantTimeEq;

use super::json::Allowance;
use super::models::Model;
use super::{Call, State};
use crate::codec::{Direction, Header};
use crate::rpc::{self, Arrays, Code, Lease, Limit, Protocol, Reader, Received, Result, Status};

pub struct Exchange {
    pub state: Arc<State>,
    pub head: Parts,
    pub reader: Reader,
    /// Pays for the request and its arrays.
    pub lease: Lease,
    pub deadline: Option<Instant>,
    /// Whether the call got as far as its model's queue.
    pub was_queued: bool,
    pub tally: Tally,
}

/// Counts an inference call when it ends, however it ends.
pub struct Tally {
    /// Set once the request is known to ask for inference.
    state: Option<Arc<State>>,
    model: Option<Arc<Model>>,
    started: Instant,
    /// None if the call was dropped before it had an outcome.
    code: Option<Code>,
}

impl Tally {
    /// Keeps the first outcome, since some protocols wrap a failure in a successful reply.
    pub fn note<T>(&mut self, outcome: &Result<T>) {
        self.code.get_or_insert(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if let Some(state) = &self.state {
            let metrics = self.model.as_ref().map_or(state.models.unresolved(), |model| &model.metrics);
            metrics.count_call(self.code.unwrap_or(Code::Cancelled), self.started.elapsed());
        }
    }
}

impl Exchange {
    pub fn new(request: http::Request<Incoming>, state: Arc<State>) -> Self {
        let (head, body) = request.into_parts();
        Self {
            head,
            reader: Reader::new(body, Some(state.config.stall_timeout)),
            lease: state.budget.lease(),
            deadline: None,
            was_queued: false,
            tally: Tally { state: None, model: None, started: Instant::now(), code: None },
            state,
        }
    }

    pub fn count_as_inference(&mut self) {
        self.tally.state = Some(self.state.clone());
    }

    pub fn request_limit(&self) -> Limit {
        Limit { bytes: self.state.config.max_request_bytes, option: "max_request_bytes" }
    }

    pub fn decoded_limit(&self) -> Limit {
        Limit { bytes: self.state.config.max_decoded_bytes, option: "max_decoded_bytes" }
    }

    pub fn allowance(&mut self) -> Allowance<'_> {
        Allowance::new(self.decoded_limit(), &mut self.lease)
    }

    pub fn authorize(&self) -> Result<()> {
        authorize(&self.state, &self.head.headers)
    }

    pub fn decode(&mut self, protocol: Protocol, message: Bytes) -> Result<Received> {
        rpc::decode_arrays(protocol, Direction::Request, &message, self.decoded_limit(), &mut self.lease)
    }

    /// Labels the call's metrics, before anything else can fail.
    pub fn address(&mut self, model: Result<Arc<Model>>) -> Result<Arc<Model>> {
        model.inspect(|model| self.tally.model = Some(model.clone()))
    }

    /// Runs a model's handler. Dropping the future withdraws the call.
    pub async fn infer(&mut self, model: &Model, protocol: Protocol, header: Header, inputs: Arrays) -> Result<Arrays> {
        let signature = model.signature(&header.signature)?;
        signature.check_request(&inputs, &header.outputs)?;
        let is_filtered = !header.outputs.is_empty();
        let metadata = model.wants_call.then(|| self.head.headers.clone());
        let call = Call { protocol, signature: signature.clone(), header, metadata, deadline: self.deadline };
        self.was_queued = true;
        let outputs = model.queue.run(call, inputs, mem::take(&mut self.lease)).await?;
        if !is_filtered {
            model.seen_outputs.get_or_init(|| outputs.iter().map(|(name, _)| name.clone()).collect());
        }
        Ok(outputs)
    }
}

pub fn authorize(state: &State, headers: &HeaderMap) -> Result<()> {
    let tokens = &state.config.tokens;
    if tokens.is_empty() {
        return Ok(());
    }
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, given)| given.trim()) {
        Some(given) if tokens.iter().any(|token| token.as_bytes().ct_eq(given.as_bytes()).into()) => Ok(()),
        Some(_) => Err(Status::unauthenticated("the token is not valid")),
        None => Err(Status::unauthenticated("the server needs the header \"authorization: Bearer TOKEN\"")),
    }
}

/// The status for outputs that cannot be written: the server's fault, whatever the cause.
pub fn unwritable(error: crate::tensor::Error) -> Status {
    Status::internal(error.to_string())
}
