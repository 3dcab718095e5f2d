//! Triton's calls that register shared memory. Clients ask about CUDA's too, of which there never is any.

use serde_json::json;

use crate::json::Value;
use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, json_reply};
use crate::schema::kserve::inference::system_shared_memory_status_response::RegionStatus;
use crate::schema::kserve::inference::{
    CudaSharedMemoryRegisterRequest, CudaSharedMemoryStatusRequest, CudaSharedMemoryUnregisterRequest,
    SystemSharedMemoryRegisterRequest, SystemSharedMemoryStatusRequest, SystemSharedMemoryStatusResponse,
    SystemSharedMemoryUnregisterRequest,
};
use crate::transport::shared_memory::Regions;
use crate::transport::{Result, Status};

pub fn switched_on(host: &Host) -> Result<&Regions> {
    let off =
        || Status::unimplemented("shared memory is off; start the server with --shared-memory or shared_memory=True");
    host.config.shared_memory.then_some(&host.regions).ok_or_else(off)
}

pub fn register(host: &Host, request: SystemSharedMemoryRegisterRequest) -> Result<()> {
    switched_on(host)?.register(request.name, request.key, request.offset, request.byte_size)
}

/// As in Triton, an unknown name is no failure.
pub fn unregister(host: &Host, request: SystemSharedMemoryUnregisterRequest) -> Result<()> {
    match &*request.name {
        "" => host.regions.clear(),
        name => host.regions.unregister(name),
    }
    Ok(())
}

pub fn status(host: &Host, request: SystemSharedMemoryStatusRequest) -> Result<SystemSharedMemoryStatusResponse> {
    let regions = if request.name.is_empty() { host.regions.all() } else { vec![host.regions.find(&request.name)?] };
    let regions = regions.iter().map(|region| {
        let (name, key) = (region.name.clone(), region.key.clone());
        (name.clone(), RegionStatus { name, key, offset: region.offset, byte_size: region.size })
    });
    Ok(SystemSharedMemoryStatusResponse { regions: regions.collect() })
}

pub fn register_cuda(_: &Host, _: CudaSharedMemoryRegisterRequest) -> Result<()> {
    Err(Status::unimplemented("CUDA shared memory is not supported; system shared memory is"))
}

pub fn unregister_cuda(_: &Host, _: CudaSharedMemoryUnregisterRequest) -> Result<()> {
    Ok(())
}

pub fn cuda_status(_: &Host, request: CudaSharedMemoryStatusRequest) -> Result<()> {
    match &*request.name {
        "" => Ok(()),
        name => Err(Status::not_found(format!("no CUDA shared memory region {name:?} is registered"))),
    }
}

pub fn register_from_json(host: &Host, Target { name, .. }: Target, body: &[u8]) -> Result<()> {
    let [Some(key), offset, Some(byte_size)] = Value::document(body)?.fields(["key", "offset", "byte_size"])? else {
        return Err(Status::invalid_argument("a region needs \"key\" and \"byte_size\""));
    };
    let (key, offset, byte_size) = (key.text()?.into(), offset.map_or(Ok(0), Value::integer)?, byte_size.integer()?);
    register(host, SystemSharedMemoryRegisterRequest { name, key, offset, byte_size })
}

pub fn unregister_from_json(host: &Host, Target { name, .. }: Target, _: &[u8]) -> Result<()> {
    unregister(host, SystemSharedMemoryUnregisterRequest { name })
}

pub fn status_as_json(host: &Host, target: &Target) -> Result<Response> {
    let regions = status(host, SystemSharedMemoryStatusRequest { name: target.name.clone() })?.regions.into_values();
    let describe = |region: RegionStatus| json!({ "name": region.name, "key": region.key, "offset": region.offset, "byte_size": region.byte_size });
    Ok(json_reply(regions.map(describe).collect()))
}

pub fn cuda_status_as_json(host: &Host, target: &Target) -> Result<Response> {
    cuda_status(host, CudaSharedMemoryStatusRequest { name: target.name.clone() }).map(|()| json_reply(json!([])))
}
