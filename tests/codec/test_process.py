"""What must not take the process down, and what crosses to another one."""

import copy
import pickle
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tensorwire as tw
from tensorwire import kserve, mmdeploy, tfserving


def run(program):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


ENTRIES = [
    "tfserving.encode_request({'x': Slow()})",
    "tfserving.encode_request(Slow())",
    "tfserving.encode_tensor(Slow(), dtype='int4')",
    "tfserving.encode_request({}, version=Slow())",
    "tfserving.encode_request({}, outputs=Slow())",
    "tfserving.decode_tensor(Slow())",
    "tfserving.decode_request(b'', max_bytes=Slow())",
    "tfserving.decode_examples([], max_bytes=Slow())",
    "onnx.decode_tensor(b'', folder=Slow())",
    "onnx.load_weights(Slow())",
    "_native.weights.Records(Slow())",
    "tw.Request({}, parameters={'a': Slow()})",
    "TensorProto(data_type=Slow())",
    "TensorProto().dims.extend(Slow())",
    "TensorProto(dims=[1]).dims[Slow()]",
    "tfserving.encode_tensor(large)",
]

# Pillow jumps so on a damaged JPEG. glibc then forgets the thread's cleanup handlers that lie on the heap.
LONGJMP = """
#include <setjmp.h>
void jump(void) { jmp_buf start; if (!setjmp(start)) longjmp(start, 1); }
"""


def exit_during(calls, jump="lambda: None"):
    """End a program while a daemon thread is inside each of `calls`."""
    run(f"""
        import ctypes, sys, threading, time, numpy as np, tensorwire as tw
        from tensorwire import _native, onnx, tfserving
        from tensorwire.onnx.onnx_ml_pb2 import TensorProto

        large, entered, jump = np.zeros(1 << 20), threading.Semaphore(0), {jump}

        class Slow:
            def stay(self, *arguments, **options):
                jump()
                entered.release()
                while True:
                    time.sleep(0.001)
            __array__ = __index__ = __fspath__ = __iter__ = __getitem__ = items = stay
            DESCRIPTOR = property(stay)

        def work(call):
            eval(call)
            entered.release()
            while True:
                eval(call)

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        sys.modules["slow_exit"] = SlowExit()
        for call in {calls!r}:
            threading.Thread(target=work, args=[call], daemon=True).start()
            assert entered.acquire(timeout=60), call
    """)


def test_daemon_threads_inside_calls_do_not_abort_the_exit():
    exit_during(ENTRIES)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs glibc and a C compiler")
def test_daemon_threads_do_not_abort_the_exit_after_a_longjmp(tmp_path):
    library = str(tmp_path / "jump.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=LONGJMP, text=True, check=True)
    exit_during([f"onnx.encode_tensor(1), jump(), {call}" for call in ENTRIES], f"ctypes.CDLL({library!r}).jump")


@pytest.mark.skipif(sys.platform == "win32", reason="there is no pthread_exit")
def test_a_thread_that_used_the_codec_can_still_end_itself():
    run("""
        import ctypes, tensorwire as tw
        libc, thread = ctypes.CDLL(None), ctypes.c_void_p()

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        def work(_):
            tw.onnx.encode_tensor(1)
            libc.pthread_exit(None)

        assert libc.pthread_create(ctypes.byref(thread), None, work, None) == 0
        assert libc.pthread_join(thread, None) == 0
    """)


@pytest.mark.parametrize("before", ["pass", "import tensorwire"])
def test_a_subinterpreter_is_refused_and_the_main_one_works(before):
    printed = run(f"""
        import importlib, sys
        interpreters = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
        {before}
        other = interpreters.create()
        interpreters.run_string(other, "try: import tensorwire\\nexcept ImportError as error: print(error, flush=True)")
        interpreters.destroy(other)
        from tensorwire import onnx
        print(onnx.decode_tensor(onnx.encode_tensor([7])))
    """)
    assert "subinterpreter" in printed and printed.endswith("\n[7]\n")


def test_a_conversion_that_frees_an_earlier_array_is_not_read_after():
    first = np.full(1 << 20, 1.0)

    class Shrinking:
        def __array__(self, dtype=None, copy=None):
            first.__setstate__(np.array([2.0]).__reduce__()[2])
            return np.zeros(1)

    assert tfserving.decode_request(tfserving.encode_request({"a": first, "b": Shrinking()})).inputs["a"] == [2]


def test_a_parameter_that_changes_its_dict_while_it_is_read():
    class Meddling:
        def __float__(self):
            inner["late"] = outer["late"] = {}
            return 0.5

    inner = {"a": Meddling(), "b": 1}
    outer = {"x": inner}
    data = kserve.encode_request({"x": 1}, input_parameters=outer)
    assert kserve.decode_request(data).input_parameters == {"x": {"a": 0.5, "b": 1}}


ARRAYS = {"x": np.float32([[1, 2]]), "words": np.array([b"a\0"], object)}
PARAMETERS = {"flag": False, "int": -1, "large": 2**64 - 1, "float": 0.5, "text": "", "unset": None}
DECODED = [
    tfserving.decode_request(tfserving.encode_request(ARRAYS, model="m", version=0, outputs=["y"], client_id=b"")),
    tfserving.decode_response(tfserving.encode_response(ARRAYS, label="", signature="s")),
    kserve.decode_request(
        kserve.encode_request(ARRAYS, version="1", id="7", parameters=PARAMETERS, input_parameters={"x": PARAMETERS})
    ),
    mmdeploy.decode_response(mmdeploy.encode_response({}, status=-1, info="no")),
]


def attributes(decoded):
    return {name: repr(getattr(decoded, name)) for name in dir(decoded) if not name.startswith("_")}


@pytest.mark.parametrize("decoded", DECODED)
def test_requests_and_responses_pickle_and_copy(decoded):
    copies = [pickle.loads(pickle.dumps(decoded, protocol)) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    for found in (*copies, copy.copy(decoded), copy.deepcopy(decoded)):
        assert type(found) is type(decoded) and attributes(found) == attributes(decoded)


def test_the_stored_form_of_a_pickle():
    stored = b"\x80\x04\x8c\ntensorwire\x8c\x07Request\x93}\x85}(\x8c\x05model\x8c\x01m\x8c\x07versionK\x02u\x92."
    assert repr(pickle.loads(stored)) == "Request(model='m', version=2)"
    assert pickle.loads(stored).__reduce__()[1] == (tw.Request, ({},), {"model": "m", "version": 2})
