//! mmdeploy's methods. Failures travel in `Reply.status`, with the gRPC status OK.

use std::sync::Arc;

use bytes::Bytes;

use super::{PROTOCOL, stock_client};
use crate::codec::mmdeploy::MmDeploy;
use crate::codec::{Header, Parameter};
use crate::protocols::common::client::named_model;
use crate::protocols::common::control::Command;
use crate::protocols::common::{Host, RequestContext};
use crate::scheduler::{Call, Model};
use crate::schema::mmdeploy::mmdeploy::{Empty, Model as Upload, Names, Reply};
use crate::transport::grpc::{Framed, Message};
use crate::transport::{Code, Received, Result, Status, status};

pub fn served_model(host: &Host) -> Result<Arc<Model>> {
    host.control.uploaded.read().clone().map_or_else(|| host.models.default(), Ok)
}

fn wanted_model(context: &RequestContext) -> Result<Arc<Model>> {
    named_model(&context.origin.headers, &context.host.models).unwrap_or_else(|| served_model(&context.host))
}

pub async fn inference(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let outcome = async {
        let Received { header, mut arrays, .. } = context.decode(&MmDeploy, request)?;
        let model = context.address(wanted_model(context))?;
        // An uploaded model was made for the stock client's layout.
        let converts = context.host.config.mmdeploy_compat && context.host.control.uploaded.read().is_none();
        if converts {
            arrays = stock_client::to_model(arrays, model.signature("")?, &mut context.allowance())?;
        }
        let mut outputs = context.infer(&model, header, arrays).await?;
        if converts {
            outputs = stock_client::from_model(outputs)?;
        }
        let header = Header { info: "Stage Inference: success".into(), ..Header::default() };
        RequestContext::frame(&MmDeploy, &header, &outputs, false)
    };
    let outcome = outcome.await;
    context.note(&outcome);
    outcome.or_else(failure_reply)
}

pub async fn init(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let outcome = match context.host.control.uploads.is_open() {
        true => load(context, request).await,
        false if context.host.config.mmdeploy_compat => context.host.models.default().map(drop),
        false => Err(Status::unimplemented(
            "uploads are off: the server was started with neither mmdeploy_loader nor mmdeploy_compat",
        )),
    };
    outcome
        .map(|()| Framed::of(&Reply { info: "Stage Init: success".into(), ..Reply::default() }))
        .or_else(failure_reply)
}

async fn load(context: &mut RequestContext, request: Bytes) -> Result<()> {
    let upload: Upload = Message::parse(request)?;
    let parameters = [("name", upload.name()), ("device", upload.device().as_str_name())];
    let parameters = parameters.map(|(key, text)| (key.to_owned(), Parameter::Text(text.to_owned()))).into();
    let header = Header { parameters, ..Header::default() };
    let call = Arc::new(Call::new(context.origin.clone(), PROTOCOL.name, None, Arc::default(), header));
    context.host.control.uploaded.write().take();
    let outcome = context.host.control.uploads.ask(Command::Upload(upload.weights, call.clone())).await;
    call.end();
    outcome.transpose().map(drop)
}

/// Overload and expiry stay gRPC statuses, because the stock client retries on those.
fn failure_reply(failure: Status) -> Result<Framed> {
    if matches!(failure.code(), Code::Unavailable | Code::DeadlineExceeded) {
        return Err(failure);
    }
    Ok(Framed::of(&Reply { status: -1, info: status::with_code_name(&failure), ..Reply::default() }))
}

pub fn echo(_: &Host, _: Empty) -> Result<Reply> {
    Ok(Reply { info: "echo".into(), ..Reply::default() })
}

pub async fn output_names(context: &RequestContext) -> Result<Framed> {
    let model = wanted_model(context)?;
    let declared = model.signature("")?.outputs.as_ref().map(|specs| specs.keys().cloned().collect());
    Ok(Framed::of(&Names { names: declared.or_else(|| model.seen_outputs.get().cloned()).unwrap_or_default() }))
}

/// Frees what was uploaded. No client can remove a model that the server's owner added.
pub fn destroy(host: &Host, _: Empty) -> Result<Reply> {
    host.control.uploaded.write().take();
    Ok(Reply::default())
}
