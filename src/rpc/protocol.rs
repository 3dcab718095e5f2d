//! The one table of protocols.

use super::Status;
use crate::codec::{Format, kserve, mmdeploy, onnx, tfserving};
use crate::tensor::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    TfServing,
    Onnx,
    MmDeploy,
    KServe,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::TfServing, Self::Onnx, Self::MmDeploy, Self::KServe];

    pub fn format(self) -> &'static dyn Format {
        match self {
            Self::TfServing => &tfserving::TfServing,
            Self::Onnx => &onnx::Onnx,
            Self::MmDeploy => &mmdeploy::MmDeploy,
            Self::KServe => &kserve::KServe,
        }
    }

    /// The gRPC method that carries tensors.
    pub const fn path(self) -> &'static str {
        match self {
            Self::TfServing => "/tensorflow.serving.PredictionService/Predict",
            Self::Onnx => "/onnxruntime.server.PredictionService/Predict",
            Self::MmDeploy => "/mmdeploy.Inference/Inference",
            Self::KServe => "/inference.GRPCInferenceService/ModelInfer",
        }
    }

    /// How many length-delimited fields enclose a tensor's raw bytes.
    pub fn payload_depth(self) -> usize {
        match self {
            Self::TfServing | Self::Onnx => 3,
            Self::MmDeploy => 2,
            Self::KServe => 1,
        }
    }

    /// The status for a message that cannot be read.
    pub fn refusal(self, error: Error) -> Status {
        match (self, error.kind()) {
            (Self::Onnx, ErrorKind::UnsupportedType) => Status::unimplemented(error.to_string()),
            _ => Status::from(error),
        }
    }
}
