//! Inputs that were written as plain numbers have no dtype of their own. They take the one that the model declares.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{MetadataCache, Remote, Request, TensorSpec, model_path};
use crate::client::ClientCall;
use crate::codec::Header;
use crate::transport::{Code, Result, Status};

/// A call waits no longer for an answer that it may not need. If it is then refused, it asks again.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct DeclaredInputs(MetadataCache<Vec<TensorSpec>>);

impl DeclaredInputs {
    /// `literals` are indices of inputs. One that does not fit is sent as it is, so only the server ever refuses.
    pub async fn send<R, F: Future<Output = Result<R>>>(
        &self,
        remote: &dyn Remote,
        call: &ClientCall,
        request: Request,
        literals: &[usize],
        send: impl Fn(Request) -> F,
    ) -> Result<R> {
        let (request, send) = (&request, &send);
        let send_as_declared = |specs: Arc<Vec<TensorSpec>>| async move {
            let (mut request, mut misfit) = (request.clone(), None);
            for &index in literals {
                let (name, array) = &mut request.inputs[index];
                let Some(dtype) = specs.iter().find(|spec| spec.name == *name).and_then(|spec| spec.dtype) else {
                    continue;
                };
                match array.as_declared(dtype) {
                    Ok(converted) => *array = converted,
                    Err(error) => misfit = misfit.or(Some(error.in_tensor("input", name))),
                }
            }
            send(request).await.map_err(|failure| match misfit {
                Some(misfit) if failure.code() == Code::InvalidArgument => {
                    let text = format!("{} ({misfit})", failure.message());
                    Status::with_metadata(failure.code(), text, failure.metadata().clone())
                }
                _ => failure,
            })
        };
        let key = model_path("", &request.header, &format!(":{}", request.header.signature));
        let patience = call.deadline.map_or(PATIENCE, |deadline| PATIENCE.min((deadline - Instant::now()) / 2));
        let ask_briefly = async { Ok(timeout(patience, ask(remote, call, &request.header)).await.unwrap_or_default()) };
        self.0.get(&key, ask_briefly).await?;
        self.0.send(&key, || async { Ok(ask(remote, call, &request.header).await) }, send_as_declared).await
    }
}

/// Nothing if the server does not tell: a gateway may let only predictions through.
async fn ask(remote: &dyn Remote, call: &ClientCall, model: &Header) -> Vec<TensorSpec> {
    let once = ClientCall { may_retry: false, loans: None, ..call.clone() };
    let description = remote.describe(&once, model).await.unwrap_or_default();
    let signature = match &*model.signature {
        "" => description.default_signature(),
        name => description.signatures.iter().find(|signature| signature.name == name),
    };
    signature.map(|signature| signature.inputs.clone()).unwrap_or_default()
}
