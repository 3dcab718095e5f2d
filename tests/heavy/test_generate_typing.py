"""Generated code, and a program that uses it, under mypy and pyright at their strictest."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorwire
from tensorwire._cli import main

SAMPLES = Path(__file__).parents[1] / "generate" / "protos"
PACKAGES = Path(tensorwire.__file__).parents[1]
PROGRAM = """
from collections.abc import AsyncIterator, Iterator
from datetime import datetime, timedelta
from typing import Any, assert_type

import awkward_pb2
import grpc
import grpc.aio
from shop import order_pb2_grpc
from shop.order_pb2 import LARGE, Item, Order, note
from tensorwire.tfserving.tensor_pb2 import TensorProto

order = Order(items=[Item(name="hat", size=LARGE), {"name": "pin"}], placed=datetime.now(), extras={"a": 1})
order.items[0].Extensions[note] = "red"
order.wait = timedelta(seconds=1)
order.extras["b"] = "a" in order.extras
assert_type(order.placed.ToDatetime(), datetime)
assert_type(order.photos["a"], TensorProto)
assert_type(order.items[0].part[0].count, int)
awkward = awkward_pb2.Awkward(self=b"", list=[1])
assert_type(awkward.inner, awkward_pb2.int.Inner)
assert_type(awkward.nested, awkward_pb2.Awkward.int)
assert_type(awkward.Awkward, awkward_pb2.Awkward)
order.id = "1"  # wrong
order.missing = 1  # wrong
Order(id="1")  # wrong


class Shop(order_pb2_grpc.ShopServicer):
    def Unpack(self, request: Order, context: grpc.ServicerContext) -> Iterator[Item]:
        yield from request.items

    async def Echo(self, request_iterator: AsyncIterator[Item], context: Any) -> AsyncIterator[Item]:
        async for item in request_iterator:
            yield item


def blocking(channel: grpc.Channel, server: grpc.Server) -> None:
    order_pb2_grpc.add_ShopServicer_to_server(Shop(), server)
    stub = order_pb2_grpc.ShopStub(channel)
    assert_type(stub.Place(order, timeout=1), Order)
    assert_type(next(stub.Unpack(order)), Item)
    assert_type(stub.Collect.future(iter(order.items)).result(), Order)
    stub.Echo(iter(order.items)).cancel()
    stub.Collect(order)  # wrong


async def awaiting(channel: grpc.aio.Channel, server: grpc.aio.Server) -> None:
    order_pb2_grpc.add_ShopServicer_to_server(Shop(), server)
    stub = order_pb2_grpc.ShopStub(channel)
    assert_type(await stub.Place(order), Order)
    assert_type(await stub.Collect(order.items), Order)
    async for item in stub.Echo(stub.Unpack(order)):
        assert_type(item, Item)
"""
WRONG = {f"program.py:{number}" for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}


@pytest.fixture(autouse=True)
def generated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["generate", "-I", str(SAMPLES), str(SAMPLES)]) == 0
    Path("program.py").write_text(PROGRAM)


def check(*command):
    said = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True).stdout
    assert set(re.findall(r"(\w+\.pyi?:\d+)[:\d]*(?: -)? (?:error|warning):", said)) == WRONG, said


@pytest.mark.parametrize("stored", [False, True])
def test_mypy(monkeypatch, stored):
    if stored:
        shutil.copytree(SAMPLES.with_name("stored_v1"), ".", dirs_exist_ok=True)
    monkeypatch.setenv("MYPYPATH", str(PACKAGES))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    check("mypy", "--strict", "--explicit-package-bases", "--follow-imports=silent", ".")


def test_pyright():
    settings = {"typeCheckingMode": "strict", "extraPaths": [str(PACKAGES)]}
    Path("pyrightconfig.json").write_text(json.dumps(settings))
    check("basedpyright", "--pythonpath", sys.executable)
