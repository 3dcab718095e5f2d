"""How PyTorch runs a model: its device, its threads and its mode."""

import contextlib
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from numpy.typing import NDArray

from ..._errors import RpcError, StatusCode
from ..._torch import array_as_tensor, is_tensor, tensor_as_array
from ..backend import RuntimeOptions, import_extra
from ..cores import threads_for

torch = import_extra("torch")

_OUT_OF_MEMORY = re.compile("can't allocate memory|not enough memory|bad_alloc|out of memory")
_DEVICE_FAILURE = re.compile(r"\b(CU[A-Z]+|cu[A-Z]+|HIP|MPS)[ _](error|STATUS|backend)")
# TorchScript puts its own traceback, with the model's source, before the reason.
_TRACEBACK = re.compile(r".*<--- HERE.*?^[\w.]+(?:Error|Exception): (?:AssertionError: )?", re.DOTALL | re.MULTILINE)
_setting_threads = threading.Lock()


class Runtime:
    def __init__(self, device: Any, options: RuntimeOptions) -> None:
        self.device = device
        self._options = options
        self._max_threads = threads_for(options, options.intra_op_threads, "OMP_NUM_THREADS")

    def tensor(self, name: str, array: NDArray[Any]) -> Any:
        """An input as the model takes it. Strings become a list."""
        if array.dtype == object:
            return array.tolist()
        try:
            return array_as_tensor(array).to(self.device)
        except TypeError as error:
            raise RpcError(StatusCode.INVALID_ARGUMENT, f"input {name!r}: {error}") from None

    def run(self, forward: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """torch keeps the thread count, the grad mode and the current device for each thread, so a call sets them."""
        count = torch.get_num_threads()
        if 0 < self._max_threads < count or self._options.intra_op_threads not in (0, count):
            _set_own_threads(self._max_threads)
        with (
            torch.inference_mode() if self._options.inference_mode else torch.no_grad(),
            torch.cuda.device(self.device) if self.device.type == "cuda" else contextlib.nullcontext(),
        ):
            return forward(*arguments, **keywords)

    def run_file(self, forward: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """A file has no code of the user's that could be at fault, so what it refuses is the caller's to know."""
        try:
            return self.run(forward, *arguments, **keywords)
        except (RuntimeError, AssertionError, IndexError, ValueError, torch.jit.Error) as error:
            reason = _TRACEBACK.sub("", str(error), 1).strip() if "<--- HERE" in str(error) else str(error)
            if _OUT_OF_MEMORY.search(reason):
                raise RpcError(StatusCode.RESOURCE_EXHAUSTED, reason) from None
            if _DEVICE_FAILURE.search(reason):
                raise
            raise RpcError(StatusCode.INVALID_ARGUMENT, reason) from None


def as_arrays(outputs: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor_as_array(value) if is_tensor(value) else value for name, value in outputs.items()}


def usable_device(name: Any) -> Any:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"PyTorch cannot use the device {str(name)!r}: {str(error).splitlines()[0]}") from None


def file_runtime(options: RuntimeOptions) -> Runtime:
    """A file runs on the first provider that is named, or else on a GPU if there is one."""
    name = options.providers[0] if options.providers else "cuda" if torch.cuda.is_available() else "cpu"
    return Runtime(usable_device(name.lower().removesuffix("executionprovider")), options)


def _set_own_threads(count: int) -> None:
    """torch also makes `count` the default for new threads. Another thread puts that back, which leaves ours alone."""
    with _setting_threads, ThreadPoolExecutor(1) as other:
        default = other.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        other.submit(torch.set_num_threads, default).result()
