//! Triton's extension for system shared memory, over gRPC.
//!
//! Each call under way has a region of its own, with slots for the inputs and for each
//! output. A slot can hold any tensor, since only the pages that are written take memory. So no
//! call has to run again because its outputs did not fit.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use futures_util::future::{FutureExt, join_all};
use parking_lot::Mutex;
use prost::Message as _;

use super::check;
use super::grpc::{OverGrpc, metadata};
use super::own_region::OwnRegion;
use crate::client::ClientCall;
use crate::codec::kserve::{read_raw, type_of, type_with_code};
use crate::codec::{Direction, Header, Parameter, Parameters};
use crate::protocols::common::client::{
    Answer, Description, MetadataCache, Remote, RemoteFuture, Request, TensorSpec, model_path, unsendable,
};
use crate::protocols::kserve::PREDICT;
use crate::protocols::kserve::extensions::{ALL_OUTPUTS, BYTE_SIZE, OFFSET, REGION, raw_bytes};
use crate::schema::kserve::inference::infer_parameter::ParameterChoice;
use crate::schema::kserve::inference::model_infer_request::InferInputTensor;
use crate::schema::kserve::inference::model_infer_response::InferOutputTensor;
use crate::schema::kserve::inference::{
    InferParameter, ModelInferRequest, ModelInferResponse, SystemSharedMemoryRegisterRequest,
    SystemSharedMemoryUnregisterRequest,
};
use crate::tensor::{Array, Arrays, DType, Dims, element_count};
use crate::transport::grpc::{Framed, RawReply, prefix};
use crate::transport::shared_memory::{Region, Span};
use crate::transport::{Code, Lease, Result, Status, own_arrays, status};

const SLOT_BYTES: u64 = 2 << 30;
const ALIGNMENT: u64 = 64;

#[derive(Default)]
pub struct OverSharedMemory {
    outputs: MetadataCache<Vec<TensorSpec>>,
    idle: Mutex<Vec<OwnRegion>>,
    /// The names that the server may know.
    registered: Mutex<BTreeSet<String>>,
    /// Those of calls that were cut short: the server may yet write to them.
    abandoned: Mutex<Vec<String>>,
}

/// A drop guard that lists its region as abandoned. A call that succeeds forgets it instead.
struct InUse<'a>(&'a OverSharedMemory, &'a str);

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.abandoned.lock().push(self.1.to_owned());
    }
}

impl Remote for OverSharedMemory {
    /// A retry takes another region, since the server may yet write to that of the attempt before.
    fn predict<'a>(&'a self, call: &'a ClientCall, request: Request) -> RemoteFuture<'a, Answer> {
        Box::pin(async move {
            check(&request)?;
            let once = ClientCall { may_retry: false, ..call.clone() };
            call.with_retries(|| async { (self.attempt(&once, &request).await, None) }).await
        })
    }

    fn check_ready<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, ()> {
        OverGrpc.check_ready(call, model)
    }

    fn can_ask_for_dtypes(&self) -> bool {
        true
    }

    fn describe<'a>(&'a self, call: &'a ClientCall, model: &'a Header) -> RemoteFuture<'a, Description> {
        OverGrpc.describe(call, model)
    }

    fn release<'a>(&'a self, call: &'a ClientCall) -> RemoteFuture<'a, ()> {
        self.idle.lock().clear();
        self.unregister(call, self.registered.lock().iter().cloned().collect()).map(Ok).boxed()
    }
}

impl OverSharedMemory {
    async fn attempt(&self, call: &ClientCall, request: &Request) -> Result<Answer> {
        let abandoned = mem::take(&mut *self.abandoned.lock());
        self.unregister(call, abandoned).await;
        let fetch =
            || async { Ok(Description::from(metadata(call, &request.header).await?).signatures.remove(0).outputs) };
        let send = |declared: Arc<Vec<_>>| async move { self.in_a_region(call, request, &declared).await };
        self.outputs.send(&model_path("", &request.header, ""), fetch, send).await
    }

    async fn in_a_region(&self, call: &ClientCall, request: &Request, declared: &[TensorSpec]) -> Result<Answer> {
        let size = output_offset(placed_outputs(declared, &request.header).len());
        loop {
            let reused = {
                let mut idle = self.idle.lock();
                idle.iter().rposition(|own| own.region.size >= size).map(|index| idle.remove(index))
            };
            let is_reused = reused.is_some();
            let mut own = if let Some(own) = reused { own } else { self.register(call, size).await? };
            let region = own.region.clone();
            let in_use = InUse(self, &region.name);
            match infer(call, request, declared, &mut own).await {
                // The server has restarted, and refused the call for naming a region that it does not know.
                Err(failure) if is_reused && is_about(&failure, &region) => {}
                Err(failure) => return Err(failure),
                Ok(answer) => {
                    mem::forget(in_use);
                    self.idle.lock().push(own);
                    return Ok(answer);
                }
            }
        }
    }

    /// The region has a name in the file system only until the server has opened it.
    async fn register(&self, call: &ClientCall, size: u64) -> Result<OwnRegion> {
        let (own, _file) = OwnRegion::create(size)?;
        let (name, key) = (own.region.name.clone(), own.region.key.clone());
        self.registered.lock().insert(name.clone());
        let in_use = InUse(self, &name);
        let request = SystemSharedMemoryRegisterRequest { name: name.clone(), key, offset: 0, byte_size: size };
        let registered = call.ask::<()>("/inference.GRPCInferenceService/SystemSharedMemoryRegister", request).await;
        registered.map_err(|refusal| {
            let code = if refusal.code() == Code::Unimplemented { Code::FailedPrecondition } else { refusal.code() };
            let needs = "shared_memory=True needs Triton's extension, on a server that shares this host's /dev/shm";
            Status::new(code, format!("{needs}: {}", refusal.message()))
        })?;
        mem::forget(in_use);
        Ok(own)
    }

    /// A name that cannot be given back now is tried again when the client is closed.
    async fn unregister(&self, call: &ClientCall, names: Vec<String>) {
        let unregister = |name: String| async move {
            let request = SystemSharedMemoryUnregisterRequest { name: name.clone() };
            let outcome = call.ask::<()>("/inference.GRPCInferenceService/SystemSharedMemoryUnregister", request).await;
            if !outcome.is_err_and(|failure| failure.code() == Code::Unavailable) {
                self.registered.lock().remove(&name);
            }
        };
        join_all(names.into_iter().map(unregister)).await;
    }
}

fn is_about(failure: &Status, region: &Region) -> bool {
    failure.code() == Code::NotFound && failure.message().contains(&region.name)
}

fn place(region: &Region, offset: u64, len: u64) -> Parameters {
    let numbers = [(OFFSET, offset), (BYTE_SIZE, len)];
    let numbers = numbers.map(|(key, number)| (key.to_owned(), Parameter::Int(number as i64)));
    numbers.into_iter().chain([(REGION.into(), Parameter::Text(region.name.clone()))]).collect()
}

/// The inputs have two slots, which leaves room for their alignment and the lengths of strings.
fn output_offset(index: usize) -> u64 {
    SLOT_BYTES * (2 + index as u64)
}

/// Those that are wanted, and whose size a reply's shape will tell. A parameter may change an output's form.
fn placed_outputs<'a>(declared: &'a [TensorSpec], header: &Header) -> Vec<&'a String> {
    let sized = declared.iter().filter(|spec| spec.dtype.is_some_and(|dtype| dtype != DType::String));
    let names = sized.map(|spec| &spec.name).filter(|&name| !header.output_parameters.contains_key(name));
    names.filter(|name| header.outputs.is_empty() || header.outputs.contains(name)).collect()
}

async fn infer(call: &ClientCall, request: &Request, declared: &[TensorSpec], own: &mut OwnRegion) -> Result<Answer> {
    let region = &own.region.clone();
    let (mut header, placed) = (request.header.clone(), placed_outputs(declared, &request.header));
    let slot = |(index, &name): (usize, &&String)| (name.clone(), place(region, output_offset(index), SLOT_BYTES - 1));
    header.output_parameters.extend(placed.iter().enumerate().map(slot));
    if let (true, Some(parameters)) = (header.outputs.is_empty(), header.output_parameters.values_mut().next()) {
        parameters.insert(ALL_OUTPUTS.into(), Parameter::Bool(true));
        header.outputs = declared.iter().map(|spec| spec.name.clone()).collect();
    }
    let inputs = write_inputs(&request.inputs, mem::take(&mut header.input_parameters), own)?;
    let request = Request { header, inputs: Arrays::new(), typed: request.typed };
    // Two messages, one after the other, read as one.
    let tensors = ModelInferRequest { inputs, ..Default::default() }.encode_to_vec();
    let mut message = request.encode(PREDICT.format, |len| prefix(len + tensors.len()))?;
    message.push(tensors.into());
    let RawReply { headers, body } = call.exchange(PREDICT.path, Framed(message), PREDICT.payload_depth).await?;

    let mut reply =
        ModelInferResponse::decode(body).map_err(|error| status::unreadable(Status::internal(error.to_string())))?;
    let slot_of = |tensor: &InferOutputTensor| placed.iter().position(|&name| *name == tensor.name);
    let tensors = mem::take(&mut reply.outputs);
    if reply.raw_output_contents.len() == tensors.len() {
        let mut slots = tensors.iter().map(slot_of);
        reply.raw_output_contents.retain(|_| slots.next() == Some(None));
    }
    reply.outputs = tensors.iter().filter(|tensor| slot_of(tensor).is_none()).cloned().collect();
    let mut answer = Answer::decode(PREDICT.format, RawReply { headers, body: reply.encode_to_vec().into() }, call)?;
    for (index, tensor) in tensors.iter().enumerate() {
        if let Some(slot) = slot_of(tensor) {
            let output = read_output(call, tensor, region, output_offset(slot)).map_err(status::unreadable)?;
            answer.outputs.insert(index, output);
        }
    }
    Ok(answer)
}

fn write_inputs(
    inputs: &Arrays,
    mut parameters: BTreeMap<String, Parameters>,
    own: &mut OwnRegion,
) -> Result<Vec<InferInputTensor>> {
    let mut end: u64 = 0;
    let write = |(name, array): &(String, Array)| {
        let datatype = type_of(array.dtype).map_err(|error| unsendable(error.in_tensor("input", name)))?.code.into();
        let (raw, offset) = (raw_bytes(array), end.next_multiple_of(ALIGNMENT));
        end = offset + raw.len() as u64;
        own.write(offset, &raw)?;
        let given = parameters.remove(name).unwrap_or_default().into_iter();
        let parameters = given.chain(place(&own.region, offset, raw.len() as u64)).map(|(key, parameter)| {
            let parameter_choice = match parameter {
                Parameter::Text(text) => Some(ParameterChoice::StringParam(text)),
                Parameter::Int(number) => Some(ParameterChoice::Int64Param(number)),
                Parameter::UInt(number) => Some(ParameterChoice::Uint64Param(number)),
                Parameter::Float(number) => Some(ParameterChoice::DoubleParam(number)),
                Parameter::Bool(flag) => Some(ParameterChoice::BoolParam(flag)),
                Parameter::Unset => None,
            };
            (key, InferParameter { parameter_choice })
        });
        let shape = array.shape.iter().map(|&dim| dim as i64).collect();
        Ok(InferInputTensor { name: name.clone(), datatype, shape, parameters: parameters.collect(), contents: None })
    };
    inputs.iter().map(write).collect()
}

fn read_output(
    call: &ClientCall,
    tensor: &InferOutputTensor,
    region: &Arc<Region>,
    offset: u64,
) -> Result<(String, Array)> {
    let dtype = type_with_code(&tensor.datatype)?.dtype;
    let dims = || {
        let mut dims = Dims::default();
        tensor.shape.iter().try_for_each(|&dim| dims.push(dim)).map(|()| dims)
    };
    let len = element_count(dtype, &dims()?.into_shape()?)?.saturating_mul(dtype.size());
    call.limit().check("the output", len)?;
    let bytes = Span::new(region.clone(), offset, len as u64)?.read()?;
    let stored = [(&tensor.name, read_raw(dtype, dims()?, "shared memory", &bytes)?)];
    Ok(own_arrays(&stored, &bytes, Direction::Response, call.limit(), &mut Lease::default())?.remove(0))
}
