"""Tensors between numpy and the protobuf formats of model serving."""

from typing import TYPE_CHECKING

from ._errors import DecodeError, EncodeError, RpcError, StatusCode
from ._lazy import lazy_attributes
from ._native import Request, Response, __version__

__all__ = [
    "AsyncClient",
    "Call",
    "Client",
    "DecodeError",
    "EncodeError",
    "ModelInfo",
    "Outputs",
    "Request",
    "Response",
    "RpcError",
    "Server",
    "StatusCode",
    "TensorSpec",
    "Tls",
    "__version__",
    "load_model",
    "to_torch",
    "torch_model",
]

if TYPE_CHECKING:
    from . import coreml as coreml
    from . import grpc as grpc
    from . import kserve as kserve
    from . import mmdeploy as mmdeploy
    from . import onnx as onnx
    from . import pb2 as pb2
    from . import tfserving as tfserving
    from ._backends.loading import load_model
    from ._backends.torch.module import torch_model
    from ._client.client import AsyncClient, Client
    from ._client.results import ModelInfo, Outputs
    from ._rpc.tls import Tls
    from ._server.call import Call
    from ._server.declarations import TensorSpec
    from ._server.server import Server
    from ._torch import to_torch
else:
    __getattr__ = lazy_attributes(
        __name__,
        {
            "AsyncClient": "._client.client",
            "Call": "._server.call",
            "Client": "._client.client",
            "ModelInfo": "._client.results",
            "Outputs": "._client.results",
            "Server": "._server.server",
            "TensorSpec": "._server.declarations",
            "Tls": "._rpc.tls",
            "load_model": "._backends.loading",
            "to_torch": "._torch",
            "torch_model": "._backends.torch.module",
        },
    )
