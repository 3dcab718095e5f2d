//! `ModelInfer`, and Triton's `ModelStreamInfer`. Replies are always raw, since tritonclient reads nothing else.

use std::future::ready;
use std::mem;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesOrdered, SelectAll};
use futures_util::{FutureExt, StreamExt};

use super::extensions::IS_FINAL;
use super::extensions::{self, OutputForms, SharedOutput};
use super::grpc_shared;
use crate::codec::kserve::{KServe, read_except};
use crate::codec::{Decoded, Direction, Header, Parameter, Version, check_entries, last_string};
use crate::protocols::common::RequestContext;
use crate::scheduler::Model;
use crate::schema::kserve::fields::{model_infer_request, model_stream_infer_response as wrapper};
use crate::schema::kserve::inference::infer_parameter::ParameterChoice;
use crate::schema::kserve::inference::{InferParameter, ModelStreamInferResponse};
use crate::tensor::Arrays;
use crate::transport::grpc::{self, Framed, Inbound, Message, PREFIX_BYTES};
use crate::transport::{Result, encode_arrays, own_arrays, status, unblocking};
use crate::wire::{Fields, WireType, varint};

const WANTS_EMPTY_FINAL: &str = "triton_enable_empty_final_response";

/// While this many requests of a stream are unanswered, no more are read.
const MAX_OPEN_REQUESTS: usize = 256;

/// A request that has found its model.
struct Request {
    model: Arc<Model>,
    header: Header,
    inputs: Arrays,
    forms: OutputForms,
    reply_header: Header,
}

/// The outputs of one reply.
#[derive(Default)]
struct Outputs {
    sent: Arrays,
    shared: Vec<SharedOutput>,
}

fn read(context: &mut RequestContext, message: Bytes) -> Result<Request> {
    let (mut decoded, mut shared, mut count) = (Decoded::default(), Vec::new(), 0);
    unblocking(message.len(), || {
        read_except(Direction::Request, Fields::new(&message), &mut decoded, |entry| {
            count += 1;
            let Some(input) = grpc_shared::shared_input(entry)? else { return Ok(false) };
            shared.push((count - 1, input));
            check_entries("tensors", shared.len()).map(|()| true)
        })
    })?;
    let (mut header, limit) = (decoded.header, context.host.decoded_limit());
    let mut inputs = own_arrays(&decoded.tensors, &message, Direction::Request, limit, &mut context.lease)?;
    let model = context.address(context.host.models.find(&header.model, header.version.as_ref(), None))?;
    extensions::refuse_sequences(&header)?;
    let forms = OutputForms::read(&context.host, &mut header)?;
    grpc_shared::insert_inputs(context, &model, shared, &mut header, &mut inputs)?;
    let (name, version) = (mem::take(&mut header.model), Some(Version::Number(model.version)));
    let reply_header = Header { model: name, version, id: header.id.clone(), ..Header::default() };
    Ok(Request { model, header, inputs, forms, reply_header })
}

pub async fn infer(context: &mut RequestContext, message: Bytes) -> Result<Framed> {
    let Request { model, header, inputs, mut forms, reply_header } = read(context, message)?;
    let mut sent = context.infer(&model, header, inputs).await?;
    match forms.apply(&context.host, &model, &mut sent)? {
        shared if shared.is_empty() => RequestContext::frame(&KServe, &reply_header, &sent, false),
        shared => Ok(Framed::of(&grpc_shared::reply(&reply_header, &sent, shared)?)),
    }
}

/// Plain models answer in the order of the requests. The replies of streaming ones mix as they come.
pub fn stream_infer(mut context: RequestContext, requests: Inbound) -> BoxStream<'static, Result<Framed>> {
    let (mut requests, mut draining) = (Some(requests), context.host.draining().boxed());
    let (mut plain, mut streams) = (FuturesOrdered::new(), SelectAll::new());
    // Each request is counted by itself.
    let (protocol, mut ending) = (context.counted_as.take(), None);
    let replies = stream::poll_fn(move |task| {
        while let Some(open) = requests.as_mut().filter(|_| plain.len() + streams.len() < MAX_OPEN_REQUESTS) {
            match open.poll_next_unpin(task) {
                Poll::Ready(Some(Ok(message))) => {
                    let mut own = context.fork();
                    own.counted_as = protocol;
                    match answer(own, message) {
                        Answer::One(reply) => plain.push_back(reply),
                        Answer::Many(replies) => streams.push(replies),
                    }
                }
                Poll::Ready(last) => (requests, ending) = (None, last.and_then(Result::err)),
                Poll::Pending => match draining.poll_unpin(task) {
                    Poll::Ready(stopping) => (requests, ending) = (None, Some(stopping)),
                    Poll::Pending => break,
                },
            }
        }
        let was_full = plain.len() + streams.len() >= MAX_OPEN_REQUESTS;
        if let Poll::Ready(Some(reply)) = plain.poll_next_unpin(task) {
            return Poll::Ready(Some(reply));
        }
        if let Poll::Ready(Some(reply)) = streams.poll_next_unpin(task) {
            return Poll::Ready(Some(reply));
        }
        if requests.is_none() && plain.is_empty() && streams.is_empty() {
            return Poll::Ready(ending.take().map(Err));
        }
        if was_full && plain.len() + streams.len() < MAX_OPEN_REQUESTS {
            task.waker().wake_by_ref();
        }
        Poll::Pending
    });
    replies.boxed()
}

enum Answer {
    One(BoxFuture<'static, Result<Framed>>),
    Many(BoxStream<'static, Result<Framed>>),
}

fn answer(mut context: RequestContext, Message { bytes, lease }: Message) -> Answer {
    context.lease = lease;
    let request = read(&mut context, bytes.clone());
    let Request { model, mut header, inputs, mut forms, mut reply_header } = match request {
        Ok(request) => request,
        Err(refusal) => {
            let id = last_string(Fields::new(&bytes), model_infer_request::ID).unwrap_or_default();
            let refusal = Err(refusal);
            context.note(&refusal);
            return Answer::One(ready(wrap(&mut Header { id, ..Header::default() }, refusal, true)).boxed());
        }
    };
    let wants_empty_final = header.parameters.remove(WANTS_EMPTY_FINAL) == Some(Parameter::Bool(true));
    if !model.is_streaming {
        let reply = async move {
            let sent = context.infer(&model, header, inputs).await;
            let reply =
                sent.and_then(|mut sent| Ok(Outputs { shared: forms.apply(&context.host, &model, &mut sent)?, sent }));
            context.note(&reply);
            wrap(&mut reply_header, reply, true)
        };
        return Answer::One(reply.boxed());
    }
    let host = context.host.clone();
    let mut replies = context.into_replies(model.clone(), header, inputs).map(move |(sent, goes_on)| match sent {
        Ok(mut sent) => match forms.apply(&host, &model, &mut sent) {
            Ok(shared) => (Ok(Outputs { shared, sent }), goes_on),
            Err(failure) => (Err(failure), false),
        },
        Err(failure) => (Err(failure), goes_on),
    });
    let mut has_ended = false;
    let wrapped = stream::poll_fn(move |task| {
        if has_ended {
            return Poll::Ready(None);
        }
        replies.poll_next_unpin(task).map(|reply| {
            has_ended = !matches!(reply, Some((_, true)));
            let reply = reply.map(|(reply, _)| reply).or_else(|| wants_empty_final.then(|| Ok(Outputs::default())))?;
            Some(wrap(&mut reply_header, reply, has_ended))
        })
    });
    Answer::Many(wrapped.boxed())
}

/// A `ModelStreamInferResponse`.
fn wrap(header: &mut Header, reply: Result<Outputs>, is_final: bool) -> Result<Framed> {
    let (error, Outputs { sent, shared }) = match reply {
        Ok(outputs) => (None, outputs),
        Err(failure) => (Some(status::with_code_name(&super::as_unknown_model(failure))), Outputs::default()),
    };
    if !shared.is_empty() {
        let mut reply = grpc_shared::reply(header, &sent, shared)?;
        let parameter_choice = Some(ParameterChoice::BoolParam(is_final));
        reply.parameters.insert(IS_FINAL.into(), InferParameter { parameter_choice });
        return Ok(Framed::of(&ModelStreamInferResponse { infer_response: Some(reply), ..Default::default() }));
    }
    match header.parameters.get_mut(IS_FINAL) {
        Some(parameter) => *parameter = Parameter::Bool(is_final),
        None => _ = header.parameters.insert(IS_FINAL.into(), Parameter::Bool(is_final)),
    }
    let opening = |len: usize| {
        let mut opening = Vec::with_capacity(16);
        opening.resize(PREFIX_BYTES, 0);
        let mut begin_field = |number: u32, len: usize, contents: &[u8]| {
            varint::write(u64::from(number) << 3 | WireType::Len as u64, &mut opening);
            varint::write(len as u64, &mut opening);
            opening.extend_from_slice(contents);
        };
        error.iter().for_each(|error| begin_field(wrapper::ERROR_MESSAGE, error.len(), error.as_bytes()));
        begin_field(wrapper::INFER_RESPONSE, len, &[]);
        let prefix = grpc::prefix(opening.len() - PREFIX_BYTES + len);
        opening[..PREFIX_BYTES].copy_from_slice(&prefix);
        opening
    };
    let parts = encode_arrays(&KServe, Direction::Response, header, &sent, false, opening);
    parts.map(Framed).map_err(status::unwritable)
}
