//! Plain HTTP: routes a request to its dialect, and gives a failure that dialect's error body.

pub mod kserve;
pub mod onnx;
pub mod tfserving;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::exchange::Exchange;
use super::json::Value;
use super::models::DEFAULT_NAME;
use super::{State, metrics};
use crate::codec::Version;
use crate::rpc::{Array, Body, Code, Compression, Result, Status, status, unblocking};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Whose error body a failure gets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// TensorFlow Serving's and KServe's.
    Plain,
    Onnx,
    /// On the path that two dialects share, until the body has told them apart: it has the keys of both.
    Either,
}

/// The model that a path names.
struct Target<'a> {
    name: Cow<'a, str>,
    version: Option<Version>,
    label: Option<Cow<'a, str>>,
}

struct HttpCall {
    exchange: Exchange,
    dialect: Dialect,
    /// For a failure that HTTP has a better status for than its gRPC code.
    refusal_status: Option<StatusCode>,
}

pub(super) async fn answer(request: Request<Incoming>, state: Arc<State>) -> Response<Body> {
    let mut call = HttpCall { exchange: Exchange::new(request, state), dialect: Dialect::Plain, refusal_status: None };
    let reply = call.route().await;
    call.exchange.tally.note(&reply);
    let mut response = reply.unwrap_or_else(|failure| call.failure(failure));
    let Exchange { head, reader, state, .. } = call.exchange;
    if call.dialect != Dialect::Plain {
        super::grpc::onnx::add_request_ids(&head.headers, response.headers_mut());
    }
    // A client that is still sending would see a reset instead of this answer.
    if !reader.has_ended() && (reader.has_begun() || !head.headers.contains_key(EXPECT)) {
        tokio::spawn(tokio::time::timeout(state.config.stall_timeout, reader.discard()));
    }
    response
}

impl HttpCall {
    async fn route(&mut self) -> Result<Response<Body>> {
        let (uri, state) = (self.exchange.head.uri.clone(), self.exchange.state.clone());
        let (path, verb) = match uri.path().rsplit_once(':') {
            Some((path, verb @ ("predict" | "classify" | "regress"))) => (path, verb),
            _ => (uri.path(), ""),
        };
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        match (&segments[..], verb) {
            ([""], "") => {
                self.allow(Method::GET).map(|()| with_type("Healthy", HeaderValue::from_static("text/plain")))
            }
            (["v2", "health", "live"], "") => self.allow(Method::GET).map(|()| json_reply(json!({ "live": true }))),
            (["v2", "health", "ready"], "") => self.allow(Method::GET).and_then(|()| kserve::server_ready(&state)),
            (["metrics"] | ["monitoring", "prometheus", "metrics"], "") => {
                self.admit(Method::GET)?;
                let text = state.models.metrics.render(state.budget.used());
                Ok(with_type(text, HeaderValue::from_static(metrics::CONTENT_TYPE)))
            }
            (["score"], "") => {
                self.dialect = Dialect::Onnx;
                self.predict(Target { name: DEFAULT_NAME.into(), version: None, label: None }, "predict").await
            }
            (["v1", "models", name, rest @ ..], _) => match (target(name, rest)?, verb) {
                ((target, []), "") => self.admit(Method::GET).and_then(|()| tfserving::status(&state, &target)),
                ((target, ["metadata"]), "") => {
                    self.admit(Method::GET).and_then(|()| tfserving::metadata(&state, &target))
                }
                ((target, []), _) => {
                    self.dialect = Dialect::Either;
                    self.predict(target, verb).await
                }
                _ => Err(Status::invalid_argument(format!("there is no route {}", uri.path()))),
            },
            (["v1", ..], _) => Err(Status::invalid_argument(format!("there is no route {}", uri.path()))),
            (["v2"], "") => self.admit(Method::GET).and_then(|()| kserve::server_metadata(&state)),
            (["v2", "models", name, rest @ ..], "") => match target(name, rest)? {
                (target @ Target { label: None, .. }, []) => {
                    self.admit(Method::GET).and_then(|()| kserve::model_metadata(&state, &target))
                }
                (target, ["ready"]) => self.admit(Method::GET).and_then(|()| kserve::model_ready(&state, &target)),
                (target, ["infer"]) => kserve::infer(self, &target).await,
                _ => Err(Status::not_found(format!("there is no route {}", uri.path()))),
            },
            _ => {
                self.dialect = Dialect::Either;
                Err(Status::not_found(format!("there is no route {}", uri.path())))
            }
        }
    }

    /// TensorFlow Serving ignores the content type, so JSON is told by its first byte, which no
    /// request in protobuf can start with.
    async fn predict(&mut self, target: Target<'_>, verb: &str) -> Result<Response<Body>> {
        let content_type = self.exchange.head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_protobuf = content_type.and_then(onnx::protobuf_type).is_some();
        if is_protobuf {
            self.dialect = Dialect::Onnx;
        }
        let body = self.read_inference_body(0).await?;
        if is_protobuf && !body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).starts_with(b"{") {
            return onnx::predict(self, &target, body).await;
        }
        let fields = unblocking(body.len(), || V1Fields::read(&body))?;
        if self.dialect == Dialect::Onnx && !is_protobuf || onnx::is_request(&fields) {
            self.dialect = Dialect::Onnx;
            let message = unblocking(body.len(), || onnx::to_protobuf(&fields, &mut self.exchange.allowance()))?;
            drop(body);
            return onnx::predict(self, &target, message).await;
        }
        if fields.instances.is_some() || fields.inputs.is_some() || fields.examples.is_some() {
            self.dialect = Dialect::Plain;
        }
        if verb != "predict" {
            return Err(Status::unimplemented(format!("tensorwire does not offer TensorFlow Serving's {verb}")));
        }
        tfserving::predict(&mut self.exchange, &target, &fields, body.len()).await
    }

    fn allow(&mut self, method: Method) -> Result<()> {
        let used = &self.exchange.head.method;
        if used == method || method == Method::GET && used == Method::HEAD {
            return Ok(());
        }
        self.refusal_status = Some(StatusCode::METHOD_NOT_ALLOWED);
        Err(Status::invalid_argument(format!("this route takes {method}, not {used}")))
    }

    /// Like [`Self::allow`], for all routes but the probes, which bear no token.
    fn admit(&mut self, method: Method) -> Result<()> {
        self.allow(method)?;
        self.exchange.authorize()
    }

    async fn read_inference_body(&mut self, aligned_at: usize) -> Result<Bytes> {
        self.exchange.count_as_inference();
        self.admit(Method::POST)?;
        let (limit, exchange) = (self.exchange.request_limit(), &mut self.exchange);
        let compression = Compression::named(exchange.head.headers.get(CONTENT_ENCODING))
            .inspect_err(|_| self.refusal_status = Some(StatusCode::UNSUPPORTED_MEDIA_TYPE))?;
        let body = exchange.reader.whole(aligned_at, limit, &mut exchange.lease).await.inspect_err(|failure| {
            self.refusal_status = (failure.code() == Code::DeadlineExceeded).then_some(StatusCode::REQUEST_TIMEOUT);
        })?;
        compression.map_or(Ok(body.clone()), |compression| compression.expand(&body, limit, &mut exchange.lease))
    }

    fn failure(&self, mut failure: Status) -> Response<Body> {
        let code = match failure.code() {
            // Until the handler runs, this code means a limit on size, which no retry would help.
            Code::ResourceExhausted if !self.exchange.was_queued => StatusCode::PAYLOAD_TOO_LARGE,
            code => self.refusal_status.unwrap_or(status::http_status(code)),
        };
        if self.dialect == Dialect::Onnx {
            failure = super::grpc::onnx::with_runtime_code(failure);
        }
        let text = status::text(&failure);
        let mut response = json_reply(match self.dialect {
            Dialect::Plain => json!({ "error": text }),
            Dialect::Onnx => json!({ "error_code": code.as_u16(), "error_message": text }),
            Dialect::Either => json!({ "error": text, "error_code": code.as_u16(), "error_message": text }),
        });
        *response.status_mut() = code;
        if code == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// The top level of a JSON body on the shared path.
pub struct V1Fields<'a> {
    instances: Option<Value<'a>>,
    inputs: Option<Value<'a>>,
    signature_name: Option<Value<'a>>,
    examples: Option<Value<'a>>,
    output_filter: Option<Value<'a>>,
}

impl<'a> V1Fields<'a> {
    pub fn read(body: &'a [u8]) -> crate::tensor::Result<Self> {
        let [instances, inputs, signature_name, examples, output_filter] =
            Value::document(body)?.fields(["instances", "inputs", "signature_name", "examples", "output_filter"])?;
        Ok(Self { instances, inputs, signature_name, examples, output_filter })
    }
}

/// Reads `name[/versions/N | /labels/L]`, and returns the segments after it.
fn target<'a, 's>(name: &'a str, rest: &'s [&'a str]) -> Result<(Target<'a>, &'s [&'a str])> {
    let decode = |segment: &'a str| {
        let not_text = |_| Status::invalid_argument(format!("{segment} in the path is not UTF-8"));
        percent_decode_str(segment).decode_utf8().map_err(not_text)
    };
    let (version, label, rest) = match rest {
        ["versions", version, rest @ ..] => (Some(Version::Text(decode(version)?.into())), None, rest),
        ["labels", label, rest @ ..] => (None, Some(decode(label)?), rest),
        _ => (None, None, rest),
    };
    Ok((Target { name: decode(name)?, version, label }, rest))
}

impl Target<'_> {
    fn find(&self, state: &State) -> Result<Arc<super::models::Model>> {
        state.models.find(&self.name, self.version.as_ref(), self.label.as_deref())
    }
}

/// About the size of the arrays as JSON.
fn writing_cost<'a>(arrays: impl IntoIterator<Item = &'a (String, Array)>) -> usize {
    arrays.into_iter().map(|(_, array)| array.size() * 4).sum()
}

fn with_type(body: impl Into<Bytes>, content_type: HeaderValue) -> Response<Body> {
    with_headers(Body::new([body.into()]), HeaderMap::from_iter([(CONTENT_TYPE, content_type)]))
}

fn with_headers(body: Body, headers: HeaderMap) -> Response<Body> {
    let mut response = Response::new(body);
    *response.headers_mut() = headers;
    response
}

fn json_reply(body: serde_json::Value) -> Response<Body> {
    with_type(format!("{body}\n"), JSON)
}
