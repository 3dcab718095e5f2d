//! mmdeploy's methods. Failures travel in `Reply.status`, with the gRPC status OK.

use super::{parse, reply};
use crate::codec::{Header, Parameter};
use crate::rpc::{Array, Code, Data, Parts, Protocol, Received, Result, Status, grpc, status};
use crate::schema::mmdeploy::mmdeploy::{Empty, Model, Names, Reply};
use crate::server::State;
use crate::server::exchange::Exchange;
use crate::tensor::DType;

pub const SERVICE: &str = "mmdeploy.Inference";

pub async fn inference(exchange: &mut Exchange, request: Result<Received>) -> Result<Parts> {
    let outcome = async {
        let Received { header, arrays, .. } = request?;
        let model = exchange.address(exchange.state.models.uploaded_or_default())?;
        let outputs = exchange.infer(&model, Protocol::MmDeploy, header, arrays).await?;
        let header = Header { info: "Stage Inference: success".into(), ..Header::default() };
        reply(Protocol::MmDeploy, &header, &outputs, false)
    };
    let outcome = outcome.await;
    exchange.tally.note(&outcome);
    outcome.or_else(failure_reply)
}

pub async fn init(exchange: &mut Exchange) -> Result<Parts> {
    let message = exchange.read_message(1).await?;
    let outcome = async {
        let uploads_are_off =
            || Status::unimplemented("uploads are off: the server was started without mmdeploy_loader");
        let loader = exchange.state.models.loader().ok_or_else(uploads_are_off)?;
        let model: Model = parse(message)?;
        let parameters = [("name", model.name()), ("device", model.device().as_str_name())];
        let parameters = parameters.map(|(key, text)| (key.to_owned(), Parameter::Text(text.to_owned()))).into();
        let shape = [model.weights.len()][..].into();
        let inputs = vec![("weights".into(), Array { dtype: DType::UInt8, shape, data: Data::Numbers(model.weights) })];
        exchange.state.models.drop_uploaded();
        exchange.infer(&loader, Protocol::MmDeploy, Header { parameters, ..Header::default() }, inputs).await?;
        Ok(grpc::frame(&Reply { info: "Stage Init: success".into(), ..Reply::default() }))
    };
    outcome.await.or_else(failure_reply)
}

/// Overload and expiry stay gRPC statuses, because the stock client retries on those.
fn failure_reply(failure: Status) -> Result<Parts> {
    match failure.code() {
        Code::Unavailable | Code::DeadlineExceeded => Err(failure),
        _ => Ok(grpc::frame(&Reply { status: -1, info: status::to_info(&failure), ..Reply::default() })),
    }
}

pub fn echo(_: &State, _: Empty) -> Result<Reply> {
    Ok(Reply { info: "echo".into(), ..Reply::default() })
}

pub fn output_names(state: &State, _: Empty) -> Result<Names> {
    let model = state.models.uploaded_or_default()?;
    let declared = model.signature("")?.outputs.as_ref();
    let declared = declared.map(|specs| specs.iter().map(|spec| spec.name.clone()).collect());
    Ok(Names { names: declared.or_else(|| model.seen_outputs.get().cloned()).unwrap_or_default() })
}

/// Frees what was uploaded. No client can remove a model that the server's owner added.
pub fn destroy(state: &State, _: Empty) -> Result<Reply> {
    state.models.drop_uploaded();
    Ok(Reply::default())
}
