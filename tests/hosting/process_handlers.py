"""Handlers that worker processes import."""

import asyncio
import contextvars
import enum
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorwire as tw


def echo(inputs):
    return inputs


def pid(inputs):
    if "die" in inputs:
        os._exit(3)
    return {"pid": os.getpid(), **inputs}


class Logged:
    """Notes its life in a folder."""

    def __init__(self, folder, worker, fails=False):
        if fails and worker == 1:
            raise OSError("no weights")
        self.file, self.worker = Path(folder, str(worker)), worker
        self.file.write_text("built")
        self.outputs = {"worker": "int8", "pid": "int64"}

    def __call__(self, inputs):
        assert threading.current_thread() is threading.main_thread()
        return {"worker": self.worker, "pid": os.getpid()}

    def close(self):
        self.file.write_text("closed")


class AsyncLogged(Logged):
    def __init__(self, *arguments, worker, **options):
        self.loop = asyncio.get_running_loop()
        super().__init__(*arguments, worker, **options)

    async def __call__(self, inputs):
        assert asyncio.get_running_loop() is self.loop
        return {"worker": self.worker, "pid": os.getpid()}

    async def close(self):
        super().close()


class Keeper:
    """Keeps every input, and reuses one output."""

    def __init__(self):
        self.kept, self.output = [], np.zeros(50_000, np.int32)

    def __call__(self, inputs):
        self.kept.append(inputs["x"][::2])
        inputs["x"] += 1
        self.output[:] = len(self.kept)
        return {"y": self.output, "intact": all((kept == index + 1).all() for index, kept in enumerate(self.kept))}


class Forker:
    """The first call forks a child, which changes its input. The last has it report what its input then holds."""

    def __init__(self):
        self.child, self.pipe = None, multiprocessing.Pipe()

    def __call__(self, inputs):
        x, (ours, theirs) = inputs["x"], self.pipe
        if not self.child:
            self.child = os.fork()
            if not self.child:
                x += 100
                theirs.send("changed")
                theirs.poll(60)
                theirs.send(np.unique(x))
                os._exit(0)
            ours.recv()
        if "last" not in inputs:
            return {"values": np.unique(x)}
        ours.send("report")
        values = ours.recv()
        os.waitpid(self.child, 0)
        return {"values": values}


class ShortLived:
    """Notes when it is built, and ends its process soon after, once the file `go` is there."""

    def __init__(self, file):
        with file.open("a") as starts:
            print(time.monotonic(), file=starts)
        threading.Thread(target=self.die, args=[file.with_name("go")], daemon=True).start()

    def die(self, marker):
        while not time.sleep(0.5) and not marker.exists():
            pass
        os._exit(3)

    def __call__(self, inputs):
        return inputs


user = contextvars.ContextVar("user", default="nobody")


def remembering(inputs):
    if "user" in inputs:
        user.set(inputs["user"].item())
    return {"user": user.get()}


def remembering_stream(inputs):
    yield remembering(inputs)
    yield remembering({})


class Meeting:
    def __init__(self):
        self.barrier, self.output = asyncio.Barrier(5), np.zeros(1, np.int64)

    async def __call__(self, inputs):
        await self.barrier.wait()
        self.output[:] = inputs["x"]
        return {"y": self.output}


def place(inputs):
    """Where the input lies."""
    address = inputs["x"].ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return {"address": address, "mapping": line}


def kinds(inputs):
    return {"kinds": [type(array.flat[0]).__name__ for array in inputs.values()], "scores": [0.5, 1]}


def failing(inputs):
    class Own(Exception):
        pass

    class Mute(Exception):
        def __str__(self):
            return self.missing

    errors = [tw.RpcError("OUT_OF_RANGE", "too far"), Own("our own"), SystemExit(4), KeyError(threading.Lock()), Mute()]
    raise errors[inputs["which"].item()]


def own_strings(inputs):
    class Raw(bytes):
        pass

    word = enum.StrEnum("Word", ["label", "cat"])
    return {word.label: [word.cat], "raw": np.array([[b"a", Raw(b"b")]], object)}


def stuck(inputs, folder):
    Path(folder, "stuck").write_text(str(os.getpid()))
    time.sleep(600)


def relay(inputs, server):
    model = inputs.pop("model").item().decode()
    with ThreadPoolExecutor(1) as pool:
        outputs = pool.submit(server.predict, inputs, model=model).result() if "on_thread" in inputs else None
    outputs = outputs or server.predict(inputs, model=model, metadata=lambda: {"tenant": "a"})
    return {**outputs, "model": outputs.model}


async def relay_async(inputs, server):
    model = inputs.pop("model").item().decode()
    if "blocking" in inputs:
        server.predict(inputs, model=model)
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(server.predict_async(inputs, model=model, metadata={"tenant": "a"}))
    return {**task.result(), "model": task.result().model}


def relay_stream(inputs, server):
    yield from server.stream(inputs, model="inner")


async def relay_stream_async(inputs, server):
    async for outputs in server.stream_async(inputs, model="inner"):
        yield outputs


def dying_stream(inputs):
    yield inputs
    yield pid(inputs)


async def dying_async(inputs):
    return pid(inputs)


async def dying_async_stream(inputs):
    for outputs in dying_stream(inputs):
        yield outputs


def relay_as_table(inputs, server):
    import pyarrow as pa  # The other handlers' processes start faster without it.

    return server.predict(pa.table(inputs), model="m")
