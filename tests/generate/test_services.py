"""Generated stubs and servicers, with each kind of method, on grpcio's channels and servers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import empty_pb2


@pytest.fixture
def shop(project):
    project.generate_samples()
    return project.load("shop.order_pb2"), project.load("shop.order_pb2_grpc")


@pytest.fixture
def start(stack):
    def start(add, servicer):
        server = grpc.server(ThreadPoolExecutor(2))
        add(servicer, server)
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        stack.callback(server.stop, None)
        return address, stack.enter_context(grpc.insecure_channel(address))

    return start


@pytest.mark.filterwarnings("ignore:.*experimental API")
def test_each_kind_of_method(shop, start):
    pb2, pb2_grpc = shop

    class Shop(pb2_grpc.ShopServicer):
        def Place(self, request, context):
            return pb2.Order(items=request.items, id=7)

        def Unpack(self, request, context):
            yield from request.items

        def Collect(self, request_iterator, context):
            return pb2.Order(items=request_iterator)

        def Echo(self, request_iterator, context):
            return request_iterator

    address, channel = start(pb2_grpc.add_ShopServicer_to_server, Shop())
    items = [pb2.Item(name="hat"), pb2.Item(name="pin")]
    stub, order = pb2_grpc.ShopStub(channel), pb2.Order(items=items)
    assert stub.Place(order) == pb2.Order(items=items, id=7)
    assert list(stub.Unpack(order)) == list(stub.Echo(iter(items))) == items
    assert stub.Collect(iter(items)) == order
    assert stub.Close.future(empty_pb2.Empty()).code() == grpc.StatusCode.UNIMPLEMENTED

    direct = pb2_grpc.Shop
    assert direct.Place(order, address, (), None, None, True).id == 7
    assert list(direct().Unpack(order, address, insecure=True)) == items
    assert list(direct.Echo(iter(items), address, insecure=True)) == items
    assert direct.Collect(iter(items), address, insecure=True) == order


def test_streams_on_aio(shop):
    pb2, pb2_grpc = shop

    class Shop(pb2_grpc.ShopServicer):
        async def Collect(self, request_iterator, context):
            return pb2.Order(items=[item async for item in request_iterator])

        async def Echo(self, request_iterator, context):
            async for item in request_iterator:
                yield item

    async def main(items):
        server = grpc.aio.server()
        pb2_grpc.add_ShopServicer_to_server(Shop(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                stub = pb2_grpc.ShopStub(channel)
                return (await stub.Collect(stub.Echo(items))).items
        finally:
            await server.stop(None)

    items = [pb2.Item(name="hat"), pb2.Item(name="pin")]
    assert asyncio.run(main(items)) == items


@pytest.mark.filterwarnings("ignore:.*experimental API")
def test_names_that_are_keywords(project, start):
    project.generate_samples()
    pb2, pb2_grpc = project.load("awkward_pb2"), project.load("awkward_pb2_grpc")
    request, reply = getattr(getattr(project.load("lambda.2d_pb2"), "class"), "def")(), getattr(pb2, "while")()
    servicer = type("Servicer", (pb2_grpc.asyncServicer,), {"import": lambda self, request, context: reply})()
    address, channel = start(pb2_grpc.add_asyncServicer_to_server, servicer)
    stub = pb2_grpc.asyncStub(channel)
    assert getattr(stub, "import")(request) == reply
    assert getattr(getattr(pb2_grpc, "async"), "import")(request, address, insecure=True) == reply
    assert stub._t.future(pb2.Awkward()).code() == grpc.StatusCode.UNIMPLEMENTED
    start(pb2_grpc.add_IdleServicer_to_server, pb2_grpc.IdleServicer())
