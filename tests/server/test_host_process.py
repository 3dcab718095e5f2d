"""We are a guest in the user's process."""

import json
import sys

import pytest
from server.support import run_python

PROGRAM = """
import asyncio, ctypes, gc, json, locale, logging, os, resource, signal, socket, sys, threading, warnings
import numpy as np

libc = ctypes.CDLL(None)
PR_GET = {"dumpable": 3, "keepcaps": 7, "timerslack": 30, "no_new_privs": 39, "thp_disable": 42}
libc.prctl(41, 0, 0, 0, 0)  # Huge pages are on, whatever the parent had.
hooks = []
sys.addaudithook(lambda event, _: hooks.append(event) if event == "sys.addaudithook" else None)

def state():
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    # glibc takes two signals for itself when the first thread starts.
    signals = {name: int(status[name], 16) & ~(3 << 31) for name in ("SigBlk", "SigIgn", "SigCgt")}
    return repr({
        "prctl": {name: libc.prctl(number, 0, 0, 0, 0) for name, number in PR_GET.items()},
        "kernel": [status[name] for name in ("Name", "Umask", "Cpus_allowed_list")] + [os.getcwd(), os.nice(0)],
        "signals": (signals, [signal.getsignal(number) for number in range(1, 32)], signal.set_wakeup_fd(-1)),
        "limits": [resource.getrlimit(number) for number in range(16)],
        "environment": (dict(os.environ), locale.setlocale(locale.LC_ALL), socket.getdefaulttimeout()),
        "interpreter": (sys.getswitchinterval(), sys.getrecursionlimit(), sys.getdlopenflags(), threading.stack_size()),
        "hooks": (hooks, sys.path, sys.excepthook, threading.excepthook, sys.gettrace()),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), gc.callbacks),
        "libraries": (np.geterr(), warnings.filters, logging.root.handlers, logging.root.level),
        "threads": threading.active_count(),
    })

def native_threads():
    return len(os.listdir("/proc/self/task"))

before, threads = state(), native_threads()
import tensorwire as tw
from tensorwire.onnx import onnx_ml_pb2
imported = state()
assert native_threads() == threads

x = np.arange(1 << 20, dtype=np.float32)
assert tw.kserve.decode_request(tw.kserve.encode_request({"x": x}, model="m")).inputs["x"][5] == 5
graph = onnx_ml_pb2.GraphProto(node=[{"name": str(number)} for number in range(50_000)])
graph.initializer.add(raw_data=bytes(64 << 20))
assert len([node.name for node in onnx_ml_pb2.GraphProto.FromString(graph.SerializeToString()).node]) == 50_000
del graph
with tw.Server(port=0) as server:
    server.add_model("m", lambda inputs: inputs)
    for transport in ("grpc", "http"):
        with tw.Client(server.address, "kserve", transport=transport) as client:
            assert client.predict({"x": x}, model="m")["x"][5] == 5
print(json.dumps([before, imported, state()]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_importing_and_using_us_changes_nothing_for_the_process():
    done = run_python("-c", PROGRAM)
    assert done.returncode == 0, done.stderr
    before, imported, used = json.loads(done.stdout)
    assert before == imported == used


@pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF file's symbols")
def test_the_extension_has_no_means_to_tune_the_c_heap():
    """glibc has no call that reads those settings back."""
    from tensorwire import _native

    with open(_native.__file__, "rb") as file:
        # The names that it imports come before its code.
        start = file.read(1 << 18)
    assert b"\0malloc\0" in start
    assert b"\0mallopt\0" not in start and b"\0malloc_trim\0" not in start
