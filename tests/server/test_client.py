"""Our clients against grpcio servers on upb."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorwire as tw
import tritonclient.grpc.service_pb2 as triton_pb2
from server.support import (
    METHODS,
    SERVICES,
    Gate,
    X,
    assert_arrays,
    double,
    eventually,
    every_protocol,
    fails,
    free_port,
    method_classes,
    metric,
)


def doubled(raw):
    return np.frombuffer(raw, np.float32) * 2


def answer(protocol, request, reply):
    if protocol == "tfserving":
        x = request.inputs["x"]
        reply.outputs["y"].MergeFrom(type(x)(dtype=1, tensor_shape=x.tensor_shape, float_val=doubled(x.tensor_content)))
    elif protocol == "onnx":
        x = request.inputs["x"]
        reply.outputs["y"].MergeFrom(type(x)(data_type=1, dims=x.dims, raw_data=doubled(x.raw_data).tobytes()))
    elif protocol == "mmdeploy":
        (x,) = request.data
        reply.data.add(name="y", dtype="float32", shape=x.shape, data=doubled(x.data).tobytes())
    else:
        reply.outputs.add(name="y", datatype="FP32", shape=request.inputs[0].shape)
        reply.raw_output_contents.append(doubled(request.raw_input_contents[0]).tobytes())
    return reply


@pytest.fixture
def peer(stack):
    """Start a grpcio server. `before` sees each request and its context first, and may give the reply."""

    def start(protocol, before=lambda request, context: None, port=0, **options):
        request_class, reply_class = method_classes(protocol, METHODS[protocol])
        if protocol == "kserve":
            request_class, reply_class = triton_pb2.ModelInferRequest, triton_pb2.ModelInferResponse

        def predict(request, context):
            return before(request, context) or answer(protocol, request, reply_class()).SerializeToString()

        method = {METHODS[protocol]: grpc.unary_unary_rpc_method_handler(predict, request_class.FromString)}
        handlers = [grpc.method_handlers_generic_handler(SERVICES[protocol], method)]
        server = grpc.server(ThreadPoolExecutor(8), handlers, **options)
        server.address = f"127.0.0.1:{server.add_insecure_port(f'127.0.0.1:{port}')}"
        server.start()
        stack.callback(server.stop, 0)
        return server

    return start


@pytest.fixture(params=["Client", "AsyncClient"])
def predictor(request, stack):
    """Make either client, as a plain function."""

    def make(address, protocol="tfserving", **options):
        if request.param == "Client":
            return stack.enter_context(tw.Client(address, protocol, **options)).predict
        client = tw.AsyncClient(address, protocol, **options)
        stack.callback(lambda: asyncio.run(client.close()))
        return lambda inputs, **options: asyncio.run(client.predict(inputs, **options))

    return make


@every_protocol
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_same_arguments_work_on_every_protocol(peer, predictor, protocol, compression):
    seen = []

    def note(request, context):
        seen.append((dict(context.invocation_metadata()), context.time_remaining()))

    server = peer(protocol, note, compression=grpc.Compression.Gzip if compression else None)
    predict = predictor(server.address, protocol, metadata={"a": "1", "b": "1"}, compression=compression)
    for x in (X, np.arange(300_000, dtype=np.float32).reshape(3, -1), X.T):
        outputs = predict(
            {"x": x}, model="m", version=1, outputs=["y"], timeout=50, metadata={"b": "2", "c-bin": b"\0"}
        )
        assert_arrays(outputs, {"y": x * 2})
    metadata, time_left = seen[0]
    assert metadata.items() >= {"a": "1", "b": "2", "c-bin": b"\0"}.items()
    assert 0 < time_left < 51


def test_header_fields_reach_the_server(peer, connect):
    seen = []
    connect(peer("tfserving", lambda request, _: seen.append(request))).predict(
        {"x": X}, model="m", label="stable", signature="s", outputs="y"
    )
    connect(peer("kserve", lambda request, _: seen.append(request)), "kserve").predict(
        {"x": X}, model="m", version=2, id="i", parameters={"p": -1}
    )
    tf, kserve = seen
    assert (tf.model_spec.version_label, tf.model_spec.signature_name, tf.output_filter) == ("stable", "s", ["y"])
    assert (kserve.model_name, kserve.model_version, kserve.id) == ("m", "2", "i")
    assert kserve.parameters["p"].int64_param == -1
    with pytest.raises(tw.EncodeError, match="no field for parameters"):
        connect(peer("onnx"), "onnx").predict({"x": X}, parameters={"p": 1})


@every_protocol
def test_failures_become_rpc_errors(peer, predictor, protocol):
    refusing = peer(protocol, lambda _, context: context.abort(grpc.StatusCode.NOT_FOUND, "100% é\ngone"))
    with fails("NOT_FOUND", "^100% é\ngone$"):
        predictor(refusing.address, protocol)({"x": X})
    with fails("INTERNAL", "cannot read the reply"):
        predictor(peer(protocol, lambda *_: b"\x0a\x7f").address, protocol)({"x": X})
    with fails("UNAVAILABLE", "127.0.0.1:.*refused"):
        predictor(f"127.0.0.1:{free_port()}", protocol)({"x": X})


def test_a_failure_in_mmdeploys_reply_raises(peer, connect):
    failure = method_classes("mmdeploy", "Inference")[1](status=-1, info="no model").SerializeToString()
    with fails("UNKNOWN", "^no model$"):
        connect(peer("mmdeploy", lambda *_: failure), "mmdeploy").predict({"x": X})


def test_a_deadline_ends_the_call_on_both_sides(peer, predictor):
    ended = threading.Event()

    def wait(request, context):
        context.add_callback(ended.set) and ended.wait(60)
        ended.set()

    predict = predictor(peer("tfserving", wait).address, timeout=0.5)
    for timeout in (None, 0, -1):
        with fails("DEADLINE_EXCEEDED"):
            predict({"x": X}, timeout=timeout)
    assert ended.wait(30)


@pytest.mark.parametrize("grace", [0, 5])
def test_the_client_reconnects(peer, predictor, grace):
    port = free_port()
    predict = predictor(f"127.0.0.1:{port}")
    for _ in range(3):
        with fails("UNAVAILABLE"):
            predict({"x": X})
        server = peer("tfserving", port=port)
        assert_arrays(predict({"x": X}), {"y": X * 2})
        server.stop(grace).wait()


def test_many_threads_share_a_client(peer, connect):
    client = connect(peer("kserve", options=[("grpc.max_concurrent_streams", 4)]), "kserve")
    with ThreadPoolExecutor(16) as pool:
        for index, outputs in enumerate(pool.map(lambda index: client.predict({"x": X + index}), range(400))):
            assert_arrays(outputs, {"y": (X + index) * 2})


def test_many_tasks_share_an_async_client(serve):
    async def main():
        async with tw.AsyncClient(serve(double).address) as client:
            return await asyncio.gather(*(client.predict({"x": X + index}) for index in range(3000)))

    for index, outputs in enumerate(asyncio.run(main())):
        assert_arrays(outputs, {"y": (X + index) * 2})


def test_cancelling_a_task_cancels_its_call(serve):
    gate = Gate()
    server = serve(gate)

    async def main():
        async with tw.AsyncClient(server.address) as client:
            first = asyncio.create_task(client.predict({"x": X}))
            await asyncio.to_thread(eventually, lambda: gate.seen)
            second = asyncio.create_task(client.predict({"x": X}))
            await asyncio.to_thread(eventually, lambda: metric(server, "queue_depth") == 1)
            second.cancel()
            await asyncio.to_thread(eventually, lambda: metric(server, "queue_depth") == 0)
            gate.opened.set()
            assert_arrays(await first, {"y": X * 2})
        await asyncio.sleep(0)
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())
    assert len(gate.seen) == 1


@pytest.mark.parametrize("form", ["{}", " {}\n", "http://{}/", "grpc://{}", "dns:///{}"])
def test_addresses_as_people_write_them(serve, connect, form):
    assert connect(form.format(serve().address.replace("127.0.0.1", "localhost"))).predict({"x": X})


@pytest.mark.parametrize("address", ["", "localhost", "localhost:port", "localhost:99999", "http://localhost:1/v2"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ValueError, match="HOST:PORT"):
        tw.Client(address)


@pytest.mark.parametrize("metadata", [{"a": "x\r\nb: y"}, {"a b": "x"}, {"a": "é"}, {"te": "x"}, {"a": 1}])
def test_bad_metadata_is_refused_before_it_is_sent(serve, connect, metadata):
    with pytest.raises((TypeError, ValueError), match="metadata"):
        connect(serve()).predict({}, metadata=metadata)


def test_a_closed_client_and_an_unknown_protocol_say_so(serve):
    with tw.Client(address := serve().address) as client:
        pass
    with pytest.raises(RuntimeError, match="closed"):
        client.predict({})
    with pytest.raises(ValueError, match="kserve"):
        tw.Client(address, "triton")


def test_an_rpc_error_pickles():
    error = pickle.loads(pickle.dumps(tw.RpcError("NOT_FOUND", "gone")))
    assert (error.code, error.message, str(error)) == (tw.StatusCode.NOT_FOUND, "gone", "NOT_FOUND: gone")
