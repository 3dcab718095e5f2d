"""tensorwire's client and server under grpcio's names: `from tensorwire import grpc`."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._grpcio import claim_classes, not_offered
from ._handlers import (
    GenericRpcHandler,
    HandlerCallDetails,
    RpcMethodHandler,
    ServerInterceptor,
    ServiceRpcHandler,
    method_handlers_generic_handler,
    stream_stream_rpc_method_handler,
    stream_unary_rpc_method_handler,
    unary_stream_rpc_method_handler,
    unary_unary_rpc_method_handler,
)
from ._interfaces import (
    Call,
    ClientCallDetails,
    Future,
    RpcContext,
    StreamStreamClientInterceptor,
    StreamUnaryClientInterceptor,
    UnaryStreamClientInterceptor,
    UnaryUnaryClientInterceptor,
)
from ._status import Compression, FutureCancelledError, FutureTimeoutError, RpcError, Status, StatusCode

__all__ = [
    "AuthMetadataContext",
    "AuthMetadataPlugin",
    "AuthMetadataPluginCallback",
    "Call",
    "CallCredentials",
    "Channel",
    "ChannelCredentials",
    "ClientCallDetails",
    "Compression",
    "Future",
    "FutureCancelledError",
    "FutureTimeoutError",
    "GenericRpcHandler",
    "HandlerCallDetails",
    "RpcContext",
    "RpcError",
    "RpcMethodHandler",
    "Server",
    "ServerCredentials",
    "ServerInterceptor",
    "ServiceRpcHandler",
    "ServicerContext",
    "Status",
    "StatusCode",
    "StreamStreamClientInterceptor",
    "StreamStreamMultiCallable",
    "StreamUnaryClientInterceptor",
    "StreamUnaryMultiCallable",
    "UnaryStreamClientInterceptor",
    "UnaryStreamMultiCallable",
    "UnaryUnaryClientInterceptor",
    "UnaryUnaryMultiCallable",
    "access_token_call_credentials",
    "channel_ready_future",
    "composite_call_credentials",
    "composite_channel_credentials",
    "insecure_channel",
    "insecure_server_credentials",
    "intercept_channel",
    "metadata_call_credentials",
    "method_handlers_generic_handler",
    "secure_channel",
    "server",
    "ssl_channel_credentials",
    "ssl_server_credentials",
    "stream_stream_rpc_method_handler",
    "stream_unary_rpc_method_handler",
    "unary_stream_rpc_method_handler",
    "unary_unary_rpc_method_handler",
]

if TYPE_CHECKING:
    from .._server.servicers.threaded import ServicerContext
    from . import aio as aio
    from ._channel import (
        Channel,
        StreamStreamMultiCallable,
        StreamUnaryMultiCallable,
        UnaryStreamMultiCallable,
        UnaryUnaryMultiCallable,
        channel_ready_future,
        insecure_channel,
        secure_channel,
    )
    from ._credentials import (
        AuthMetadataContext,
        AuthMetadataPlugin,
        AuthMetadataPluginCallback,
        CallCredentials,
        ChannelCredentials,
        ServerCredentials,
        access_token_call_credentials,
        composite_call_credentials,
        composite_channel_credentials,
        insecure_server_credentials,
        metadata_call_credentials,
        ssl_channel_credentials,
        ssl_server_credentials,
    )
    from ._interceptors import intercept_channel
    from ._server import Server, server
else:
    # Generated modules import this package, and need neither channels nor servers.
    _LAZY = ("._credentials", "._channel", "._interceptors", "._server", ".._server.servicers.threaded")

    def __getattr__(name):
        if name == "aio":
            return import_module(".aio", __name__)
        if name not in __all__:
            raise not_offered(__name__, name)
        modules = (vars(import_module(home, __name__)) for home in _LAZY)
        return globals().setdefault(name, next(module[name] for module in modules if name in module))


claim_classes(globals())
