"""The example as it is, but for the number of its network's workers: `NETWORKS` in the environment."""

import os
import runpy
from pathlib import Path

import tensorwire as tw
from steps import MAX_BATCH_SIZE

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/image_classifier.py"))
server, network = example["server"], tw.torch_model(example["network"], outputs=["score", "index"])
server.add_model("resnet", network, max_batch_size=MAX_BATCH_SIZE, workers=int(os.environ["NETWORKS"]), replace=True)
