"""schemathesis makes requests from /openapi.json, and checks the replies against it."""

import subprocess
import sys

import numpy as np
import tensorwire as tw


def run_schemathesis(server, folder, *options):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"http://{server.address}/openapi.json", *options]
    command += ["--seed=1", "--max-examples=25", "--phases=coverage,fuzzing", "--suppress-health-check=all"]
    result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_server_takes_what_the_schemas_allow_and_nothing_else(serve, tmp_path):
    seen = set()

    def echo(inputs):
        seen.update(inputs)
        return inputs

    server = serve(None, {"token": "secret"})
    for name, declared in {"rows": ("float32", [None, 3]), "ids": ("int16", [None]), "text": (str, [None])}.items():
        server.add_model(name, echo, inputs={name: declared}, outputs={name: declared})
    run_schemathesis(server, tmp_path, "--checks=all", "--header=Authorization: Bearer secret")
    assert seen == {"rows", "ids", "text"}


def test_replies_fit_the_document_where_a_schema_cannot_say_all(serve, tmp_path):
    """JSON Schema cannot forbid ragged lists or unequal rows, and a form or a file has no types."""

    def sizes(inputs):
        return {"size": np.array([len(image) for image in inputs["image"]], np.int64)}

    def stream(inputs):
        yield inputs

    inputs = {
        "image": (bytes, [None]),
        "top_k": tw.TensorSpec("uint8", [None], default=5),
        "mask": tw.TensorSpec("bool", [None, None], optional=True),
    }
    server = serve(sizes, inputs=inputs, outputs={"size": ("int64", [None])}, max_batch_size=4, labels=["stable"])
    server.add_model("any {name}", lambda inputs: inputs)
    server.add_model("stream", stream, inputs={"x": ("float16", [None, 1])})
    run_schemathesis(
        server, tmp_path, "--checks=all", "--exclude-checks=positive_data_acceptance,negative_data_rejection"
    )
