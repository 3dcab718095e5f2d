"""One unchanged repository of Python models and an ensemble, on Triton and on `tensorwire serve`."""

import argparse
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from harness import Table, duration, figure, ratio, save
from kserve_load import over_socket, peers
from load import Load, rates_and_costs

SERVERS = {"tensorwire": peers.tensorwire_repository, "Triton": peers.triton_repository}
MODEL = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("y", x.reshape(len(x), -1)[:, :1000] * 2)]))
        return responses
"""
TINY, IMAGE = (1, 4), (1, 3, 224, 224)


def write_model(repository: Path, name: str, rank: int, config: str, source: str = "") -> None:
    (version := repository / name / "1").mkdir(parents=True)
    if source:
        (version / "model.py").write_text(source)
    tensors = f'input {{ name: "x" data_type: TYPE_FP32 dims: {[-1] * (rank - 1)} }}'
    tensors += ' output { name: "y" data_type: TYPE_FP32 dims: [-1] }'
    (version.parent / "config.pbtxt").write_text(f"max_batch_size: 32 {tensors} {config}")


def write_repository(repository: Path) -> None:
    plain = 'backend: "python"'
    write_model(repository, "tiny", len(TINY), plain, MODEL)
    write_model(repository, "image", len(IMAGE), plain, MODEL)
    steps = []
    for step, (before, after) in enumerate([("x", "a"), ("a", "b"), ("b", "y")]):
        write_model(repository, f"step{step}", len(TINY), f"{plain} dynamic_batching {{}}", MODEL)
        maps = f'input_map {{ key: "x" value: "{before}" }} output_map {{ key: "y" value: "{after}" }}'
        steps.append(f'step {{ model_name: "step{step}" model_version: -1 {maps} }}')
    write_model(repository, "ensemble", len(TINY), f'platform: "ensemble" ensemble_scheduling {{ {" ".join(steps)} }}')


def race(table: Table, label: str, servers: dict[str, peers.Peer], loads: dict[str, Load], seconds: float) -> None:
    for load in loads.values():
        load.rate(seconds)
    measured = rates_and_costs({name: (loads[name], servers[name].cpu_seconds) for name in servers}, rounds=5)
    (ours, theirs), cpu = (list(medians.values()) for medians in measured)
    table.add(label, figure(ours), figure(theirs), ratio(ours / theirs))
    table.add("CPU for each call", *map(duration, cpu), ratio(cpu[1] / cpu[0]))


def megabytes(server: peers.Peer) -> float:
    """The proportional set size, which counts a page that several processes share once."""
    rollups = "".join((process / "smaps_rollup").read_text() for process in server.processes())
    return sum(map(int, re.findall(r"^Pss:\s*(\d+)", rollups, re.MULTILINE))) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn")
    seconds = parser.parse_args().seconds
    table = Table(
        "A Triton repository",
        "Calls per second of KServe's ModelInfer under h2load, which shares the cores; the median of five turns. Both "
        "servers load the same folder: five Python models with one instance each, which compute "
        "`x.reshape(len(x), -1)[:, :1000] * 2`, and an ensemble of the three with `dynamic_batching`. CPU time and "
        f"memory are those of all a server's processes. Triton {peers.VERSIONS['Triton']}.",
        ["Model; connections x streams", *SERVERS, "Over Triton"],
    )
    rows = [
        ("float32[1,4]; 4 x 8", "tiny", TINY, 2, (4, 8)),
        ("the same, with dynamic batching", "step0", TINY, 2, (4, 8)),
        ("float32[1,3,224,224]; 4 x 2", "image", IMAGE, 2, (4, 2)),
        ("three-step ensemble, float32[1,4]; 4 x 8", "ensemble", TINY, 8, (4, 8)),
    ]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        write_repository(Path(folder))
        servers = {name: stack.enter_context(start(Path(folder))) for name, start in SERVERS.items()}
        for label, model, shape, factor, callers in rows:
            x = np.random.default_rng(0).random(shape, np.float32)
            expected = {"y": x.reshape(1, -1)[:, :1000] * factor}
            loads = {
                name: over_socket(server.grpc, model, {"x": x}, expected, callers) for name, server in servers.items()
            }
            race(table, label, servers, loads, seconds)
        sizes, starts = zip(*[(megabytes(server), server.seconds_to_ready) for server in servers.values()], strict=True)
        table.add("MiB after all that (PSS)", *map(figure, sizes), ratio(sizes[1] / sizes[0]))
        table.add("Time to ready", *map(duration, starts), ratio(starts[1] / starts[0]))
    save("triton_repository", [table], peers=[])


if __name__ == "__main__":
    main()
