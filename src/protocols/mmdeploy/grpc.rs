//! mmdeploy's methods. Failures travel in `Reply.status`, with the gRPC status OK.

use std::sync::Arc;

use bytes::Bytes;

use super::stock_client;
use crate::codec::mmdeploy::MmDeploy;
use crate::codec::{Header, Parameter};
use crate::protocols::common::{Host, RequestContext};
use crate::scheduler::{Model, Models};
use crate::schema::mmdeploy::mmdeploy::{Empty, Model as Upload, Names, Reply};
use crate::tensor::{Array, DType, Data};
use crate::transport::grpc::{Framed, Message};
use crate::transport::{Code, Received, Result, Status, status};

/// The key of the hidden model that takes the weights of `Init`.
const LOADER: &str = "mmdeploy loader";
/// The key of what the loader made of them.
const UPLOADED: &str = "mmdeploy upload";

pub fn served_model(models: &Models) -> Result<Arc<Model>> {
    models.hidden(UPLOADED).map_or_else(|| models.default(), Ok)
}

pub async fn inference(context: &mut RequestContext, request: Bytes) -> Result<Framed> {
    let outcome = async {
        let Received { header, mut arrays, .. } = context.decode(&MmDeploy, request)?;
        let model = context.address(served_model(&context.host.models))?;
        // An uploaded model was made for the stock client's layout.
        let converts = context.host.config.mmdeploy_compat && context.host.models.hidden(UPLOADED).is_none();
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
    let outcome = match context.host.models.hidden(LOADER) {
        Some(loader) => load(context, &loader, request).await,
        None if context.host.config.mmdeploy_compat => context.host.models.default().map(drop),
        None => Err(Status::unimplemented(
            "uploads are off: the server was started with neither mmdeploy_loader nor mmdeploy_compat",
        )),
    };
    outcome
        .map(|()| Framed::of(&Reply { info: "Stage Init: success".into(), ..Reply::default() }))
        .or_else(failure_reply)
}

async fn load(context: &mut RequestContext, loader: &Model, request: Bytes) -> Result<()> {
    let upload: Upload = Message::parse(request)?;
    let parameters = [("name", upload.name()), ("device", upload.device().as_str_name())];
    let parameters = parameters.map(|(key, text)| (key.to_owned(), Parameter::Text(text.to_owned()))).into();
    let shape = [upload.weights.len()][..].into();
    let inputs = vec![("weights".into(), Array { dtype: DType::UInt8, shape, data: Data::Numbers(upload.weights) })];
    context.host.models.remove_hidden(UPLOADED);
    context.infer(loader, Header { parameters, ..Header::default() }, inputs).await.map(drop)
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

pub fn output_names(host: &Host, _: Empty) -> Result<Names> {
    let model = served_model(&host.models)?;
    let declared = model.signature("")?.outputs.as_ref().map(|specs| specs.keys().cloned().collect());
    Ok(Names { names: declared.or_else(|| model.seen_outputs.get().cloned()).unwrap_or_default() })
}

/// Frees what was uploaded. No client can remove a model that the server's owner added.
pub fn destroy(host: &Host, _: Empty) -> Result<Reply> {
    host.models.remove_hidden(UPLOADED);
    Ok(Reply::default())
}
