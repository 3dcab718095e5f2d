"""Time and memory of the plain dialect's parsers, at the usual size and at ten times that."""

import json
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import tensorwire as tw
from harness import Table, duration, figure, ratio, save
from load import running

ROWS = 10_000
CALLS = 5
TABLE = {"id": ("int64", [None]), "score": ("float32", [None]), "city": (str, [None])}
JSON = "application/json"


def serve(port: int) -> None:
    server = tw.Server(port=port, busy_poll=False)
    server.add_model("table", lambda inputs: inputs, inputs=TABLE)
    server.add_model("undeclared", lambda inputs: inputs)
    server.add_model("files", lambda inputs: {"size": list(map(len, inputs["file"]))}, inputs={"file": (bytes, [None])})
    server.run()


def records(rows: int) -> list[dict[str, Any]]:
    return [{"id": 10**6 + row, "score": row % 8 / 8 if row % 5 else None, "city": "Zürich"} for row in range(rows)]


def columns(rows: int) -> dict[str, list[Any]]:
    table = records(rows)
    return {name: [record[name] for record in table] for name in TABLE}


def echoed(value: Any) -> tuple[bytes, str, Any]:
    return json.dumps(value).encode(), JSON, value


def multipart(parts: int) -> tuple[bytes, str, Any]:
    part = b'--boundary\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n' + bytes(1000) + b"\r\n"
    return part * parts + b"--boundary--\r\n", "multipart/form-data; boundary=boundary", {"size": [1000] * parts}


def form(fields: int) -> tuple[bytes, str, Any]:
    body = urlencode({"file": ["a b/" * 25] * fields}, doseq=True).encode()
    return body, "application/x-www-form-urlencoded", {"size": [100] * fields}


# Each has its model, and gives a body of a size, with its content type and the right reply.
CASES: dict[str, tuple[str, Callable[[int], tuple[bytes, str, Any]]]] = {
    "Rows, as records": ("table", lambda rows: echoed(records(rows))),
    "Rows, as undeclared records": ("undeclared", lambda rows: echoed(records(rows))),
    "Rows, as columns": ("table", lambda rows: echoed(columns(rows))),
    "Files of 1 kB, as multipart": ("files", multipart),
    "Fields of 100 bytes, URL-encoded": ("files", form),
}


def measure(model: str, make: Callable[[int], tuple[bytes, str, Any]], size: int) -> tuple[float, float, float]:
    """The body's MiB, the server's CPU seconds for a call, and the MiB by which one call raises its peak."""
    with running(sys.executable, __file__) as server:

        def call(body: bytes, content_type: str, expected: Any) -> None:
            url = f"http://127.0.0.1:{server.port}/models/{model}"
            with urlopen(Request(url, body, {"content-type": content_type})) as reply:
                assert json.load(reply) == expected

        call(*make(1))
        case, idle = make(size), server.megabytes("VmHWM")
        call(*case)
        peak, start = server.megabytes("VmHWM") - idle, server.cpu_seconds()
        for _ in range(CALLS):
            call(*case)
        return len(case[0]) / 2**20, (server.cpu_seconds() - start) / CALLS, peak


def main(rows: int = ROWS) -> None:
    table = Table(
        "Growth with rows and parts",
        f"One call to `/models/NAME` with {rows:,} rows or parts, and one with {10 * rows:,}, each on a fresh server. "
        "A row has an integer, a float and a string, and is sent back. Time is the server's CPU time, and memory is "
        "what the call adds to its peak.",
        ["Body", "MiB at 10x", "Time", "At 10x", "Growth", "Memory, MiB", "At 10x"],
    )
    for name, (model, make) in CASES.items():
        (_, time, memory), (size, more_time, more_memory) = (measure(model, make, n) for n in (rows, 10 * rows))
        times = duration(time), duration(more_time), ratio(more_time / time)
        table.add(name, figure(size), *times, figure(memory), figure(more_memory))
    save("bodies", [table], peers=[])


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(int(sys.argv[1]))
    else:
        main()
