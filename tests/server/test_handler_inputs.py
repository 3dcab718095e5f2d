"""What a handler is given: its inputs' order and types, and its call."""

import functools
import itertools
from typing import Annotated, Optional

import grpc
import numpy as np
import pytest
import tensorwire as tw
from server.support import PROTOCOLS, fails, fetch

ONE = np.float32([1])


@pytest.mark.parametrize("max_batch_size", [None, 4])
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("declared", [None, ["z", "m", "a"]])
def test_tensors_come_in_declared_order_or_else_as_they_were_sent(serve, connect, protocol, declared, max_batch_size):
    seen = []
    server = serve(
        lambda inputs: seen.append([*inputs]) or dict(reversed(inputs.items())),
        inputs=declared,
        outputs=declared,
        max_batch_size=max_batch_size,
    )
    for sent in map(list, itertools.permutations("amz")):
        outputs = connect(server, protocol).predict(dict.fromkeys(sent, ONE))
        assert (seen.pop(), [*outputs]) == (declared or sent, declared or sent[::-1])


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(str, "Zürich"), ("U9", "Zürich"), *((d, "Zürich".encode()) for d in (bytes, "string", None))],
)
def test_strings_arrive_as_they_are_declared(serve, connect, dtype, expected):
    seen = []
    server = serve(lambda inputs: seen.append(inputs["city"].tolist()) or inputs, inputs={"city": (dtype, [None, 1])})
    assert connect(server).predict({"city": [["Zürich"]]})["city"].tolist() == [["Zürich".encode()]]
    assert fetch(server, "/v1/models/m:predict", {"instances": [["Zürich"]]}).status == 200
    assert seen == [[[expected]]] * 2


def test_bytes_that_are_no_text_are_refused_for_a_str_input(serve, connect):
    client = connect(serve(inputs={"city": str}))
    with fails("INVALID_ARGUMENT", 'input "city" is text, but element 1 is not UTF-8'):
        client.predict({"city": np.array([b"Oslo", b"\xff"], object)})
    assert client.predict({"city": np.array("a\0", object)})["city"].item() == b"a\0"


def answer(call):
    return {"y": [call is not None]}


def annotated(inputs, context: tw.Call | None = None):
    return answer(context)


def annotated_in_text(inputs, context: "Annotated[Optional[tw.Call], 1]" = None):  # noqa: UP045
    return answer(context)


async def later(inputs, scale=2, call=None):
    return answer(call if scale == 2 else None)


@pytest.mark.parametrize(
    ("handler", "gets_call"),
    [
        (lambda inputs, call=None: answer(call), True),
        (lambda inputs, *, call=None: answer(call), True),
        (lambda inputs, *, call: answer(call), True),
        (functools.wraps(annotated)(lambda *arguments: annotated(*arguments)), True),
        (annotated, True),
        (annotated_in_text, True),
        (later, True),
        (lambda inputs, scale=None: answer(scale), False),
    ],
)
def test_a_parameter_that_is_named_call_or_annotated_so_gets_the_call(serve, connect, handler, gets_call):
    assert connect(serve(handler)).predict({})["y"].item() is gets_call


class RefuseAll(grpc.ServerInterceptor):
    def intercept_service(self, continuation, details):
        return grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(grpc.StatusCode.ABORTED, "no"))


def test_nothing_but_the_probes_answers_past_an_interceptor(serve):
    server = serve(None, {"interceptors": [RefuseAll()]})
    with pytest.raises(ValueError, match=r"token=.*second Server"):
        server.add_model("m", dict)
    with pytest.raises(ValueError, match="mmdeploy_loader would answer past"):
        tw.Server(interceptors=[RefuseAll()], mmdeploy_loader=dict)
    assert [fetch(server, path).status for path in ("/metrics", "/v2", "/v2/health/live")] == [403, 403, 200]


def test_a_token_guards_the_models_beside_interceptors(serve, connect):
    server = serve(options={"interceptors": [RefuseAll()], "token": "secret"})
    assert connect(server, token="secret").predict({"x": ONE})
    with fails("UNAUTHENTICATED"):
        connect(server).predict({"x": ONE})
