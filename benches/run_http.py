"""A JSON image request, beside FastAPI."""

import json
from contextlib import ExitStack
from urllib.request import Request, urlopen

import numpy as np
from harness import Table, figure, ratio, save
from load import Load, running, server_command, take_turns
from servers import model


def main() -> None:
    table = Table(
        "JSON over HTTP/1.1",
        "Calls per second under h2load with 4 connections; the median of five turns. The body is TensorFlow Serving's "
        "row format, as `json.dumps` writes `x.tolist()`. FastAPI runs on uvicorn with uvloop and httptools, reads "
        "the body with orjson and numpy, and validates nothing.",
        ["Request", "Body, MB", "tensorwire", "FastAPI", "Ratio"],
    )
    for shape in [(1, 3, 224, 224), (1, 224, 224, 3)]:
        x = np.random.default_rng(0).random(shape, np.float32)
        body, loads = json.dumps({"instances": x.tolist()}).encode(), {}
        with ExitStack() as stack:
            for name in ("tensorwire", "FastAPI"):
                url = f"http://127.0.0.1:{stack.enter_context(running(*server_command(name))).port}/v1/models/m:predict"
                with urlopen(Request(url, body, {"content-type": "application/json"})) as response:
                    reply = response.read()
                np.testing.assert_array_equal(np.array(json.loads(reply)["predictions"], np.float32), model(x))
                loads[name] = Load(url, body, len(reply), ["--h1", "-c4", "-H", "content-type: application/json"]).rate
            rates = take_turns(loads)
        lead, label = rates["tensorwire"] / rates["FastAPI"], f"float32[{','.join(map(str, shape))}]"
        table.add(label, figure(len(body) / 1e6), *map(figure, rates.values()), ratio(lead))
    save("http", [table], peers=["fastapi", "uvicorn", "orjson"])


if __name__ == "__main__":
    main()
