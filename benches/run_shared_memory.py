"""System shared memory, beside the socket."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from harness import Table, figure, ratio, save
from kserve_load import FUNCTION, over_socket, serving, through_shared_memory
from load import take_turns
from servers import model

SHAPES = [(1, 3, 224, 224), (32, 3, 224, 224)]


def main() -> None:
    table = Table(
        "Shared memory",
        "Calls per second of KServe's ModelInfer under h2load, which shares the cores; the median of five turns. The "
        "handler is that of the gRPC benchmark. The input is in its region already, as with `perf_analyzer`.",
        ["Request", "Callers", "Over the socket", "Through shared memory", "Ratio"],
    )
    with ExitStack() as stack:
        source = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "function.py"
        source.write_text(FUNCTION)
        server = stack.enter_context(serving(f"m={source}:predict", "--shared-memory"))
        address = server.grpc
        for shape in SHAPES:
            x = np.random.default_rng(0).random(shape, np.float32)
            for callers in (1, 2):
                loads = {
                    "socket": over_socket(address, "m", {"x": x}, {"y": model(x)}, (callers, 1)),
                    "shared": through_shared_memory(stack, address, "m", x, model(x), (callers, 1)),
                }
                rates = take_turns({name: load.rate for name, load in loads.items()})
                request = f"float32[{','.join(map(str, shape))}]"
                table.add(request, str(callers), *map(figure, rates.values()), ratio(rates["shared"] / rates["socket"]))
    save("shared_memory", [table], peers=[])


if __name__ == "__main__":
    main()
