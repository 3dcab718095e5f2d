"""A program on `tensorwire.grpc` under strict mypy, with grpcio's stubs installed and without them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import tensorwire
from tensorwire._cli import main

LIBRARY = Path(__file__).parents[1] / "servicers" / "library"
PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
from typing import assert_type

from library_pb2 import Book, BookId, Count
from library_pb2_grpc import LibraryServicer, LibraryStub, add_LibraryServicer_to_server
from tensorwire import grpc


class Library(LibraryServicer):
    def Get(self, request: BookId, context: grpc.ServicerContext) -> Book:
        context.abort(grpc.StatusCode.NOT_FOUND, "")


def blocking() -> None:
    add_LibraryServicer_to_server(Library(), grpc.server(ThreadPoolExecutor()))
    stub = LibraryStub(grpc.insecure_channel("host"))
    assert_type(stub.Get(BookId(), timeout=1, compression=grpc.Compression.Gzip), Book)
    future: grpc.Future[Count] = stub.Import.future(iter([Book()]))
    assert_type(next(stub.Search(iter([Book()]))), Book)
    stub.Get(BookId(), timeout="1")  # wrong


async def awaiting() -> None:
    stub = LibraryStub(grpc.aio.insecure_channel("host"))
    assert_type(await stub.Get(BookId()), Book)
    async for book in stub.Search([Book()]):
        assert_type(book, Book)
"""
WRONG = {str(number) for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}


@pytest.mark.parametrize("hidden", ["nothing", "grpc.*"])
def test_mypy(tmp_path, monkeypatch, hidden):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(Path(tensorwire.__file__).parents[1]))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert main(["generate", "-I", str(LIBRARY), str(LIBRARY / "library.proto")]) == 0
    Path("program.py").write_text(PROGRAM)
    Path("mypy.ini").write_text(f"[mypy]\n[mypy-{hidden}]\nfollow_imports = skip\nfollow_imports_for_stubs = true\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert set(re.findall(r"\.pyi?:(\d+): error:", said)) == WRONG, said
