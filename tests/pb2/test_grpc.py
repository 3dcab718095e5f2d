"""Stubs and servicers on real grpcio channels and servers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from pb2_support import googles
from tensorwire.kserve import grpc_service_pb2 as pb2
from tensorwire.kserve import grpc_service_pb2_grpc as pb2_grpc
from tritonclient.grpc import InferenceServerClient


class Servicer(pb2_grpc.GRPCInferenceServiceServicer):
    def ModelReady(self, request, context):
        return pb2.ModelReadyResponse(ready=request.name == "m")

    def ServerMetadata(self, request, context):
        return googles(pb2.ServerMetadataResponse)(name="from upb")


@pytest.fixture(scope="module")
def address():
    server = grpc.server(ThreadPoolExecutor(2))
    pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(None).wait()


@pytest.mark.parametrize("cls", [pb2.ModelReadyRequest, googles(pb2.ModelReadyRequest)])
def test_each_way_to_call(address, cls):
    request, ready = cls(name="m"), pb2.ModelReadyResponse(ready=True)
    with grpc.insecure_channel(address) as channel:
        call = pb2_grpc.GRPCInferenceServiceStub(channel).ModelReady
        assert call(request, 10) == call.future(request).result() == call.with_call(request)[0] == ready
    assert pb2_grpc.GRPCInferenceService.ModelReady(request, address, insecure=True, timeout=10) == ready


def test_upstreams_client_reaches_the_servicer(address):
    with InferenceServerClient(address) as client:
        assert client.is_model_ready("m") and not client.is_model_ready("other")
        assert client.get_server_metadata().name == "from upb"


def test_a_method_that_is_not_overridden(address):
    with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as caught:
        pb2_grpc.GRPCInferenceServiceStub(channel).ServerLive(pb2.ServerLiveRequest())
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_a_servicer_needs_only_some_of_the_methods(stack):
    class Plain:
        def ServerLive(self, request, context):
            return pb2.ServerLiveResponse(live=True)

    server = grpc.server(ThreadPoolExecutor(1))
    with pytest.raises(AttributeError, match="has none of the methods"):
        pb2_grpc.add_GRPCInferenceServiceServicer_to_server(object(), server)
    pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Plain(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stack.callback(server.stop, None)
    stub = pb2_grpc.GRPCInferenceServiceStub(stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}")))
    assert stub.ServerLive(pb2.ServerLiveRequest()).live
    assert stub.ServerReady.future(pb2.ServerReadyRequest()).code() == grpc.StatusCode.UNIMPLEMENTED


def test_aio():
    class Async(pb2_grpc.GRPCInferenceServiceServicer):
        async def ServerLive(self, request, context):
            return pb2.ServerLiveResponse(live=True)

    async def main():
        server = grpc.aio.server()
        pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Async(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                return await pb2_grpc.GRPCInferenceServiceStub(channel).ServerLive(pb2.ServerLiveRequest())
        finally:
            await server.stop(None)

    assert asyncio.run(main()).live
