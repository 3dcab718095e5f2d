"""What every server of run_plain.py runs, and the quickest JSON that a peer can put around it."""

import os

import numpy as np
import orjson

WORKERS, MAX_BATCH_SIZE, PORT = (int(os.environ.get(name, 1)) for name in ("WORKERS", "MAX_BATCH_SIZE", "PORT"))


def model(x):
    return x * 2


def run(x):
    """Takes a list of calls if the server batches."""
    return list(model(np.stack(x))) if MAX_BATCH_SIZE > 1 else model(x)


def decode(request):
    return np.array(request["x"], np.float32)


def encode(y):
    return orjson.dumps({"y": y}, option=orjson.OPT_SERIALIZE_NUMPY)
