"""Spreads one layer's weights over Ray actors, behind an async handler.

    pip install ray
    python examples/ray_actors.py 8500

It joins the cluster that RAY_ADDRESS names, or starts a local one. Each actor holds a block of the
columns of a matrix, so together they can serve a model that no one machine could hold.
"""

import asyncio
import sys
from typing import Any

import numpy as np
import ray
import tensorwire as tw
from numpy.typing import NDArray

SHARDS, FEATURES, COLUMNS_PER_SHARD = 2, 64, 500


@ray.remote(max_restarts=-1, max_task_retries=1)
class Shard:
    def __init__(self, index: int) -> None:
        # A real model would read its block from a file here.
        self.weights = np.random.default_rng(index).standard_normal((FEATURES, COLUMNS_PER_SHARD), np.float32)

    def apply(self, x: NDArray[Any]) -> NDArray[Any]:
        return x @ self.weights


def main(port: int) -> None:
    ray.init(include_dashboard=False, log_to_driver=False)
    shards = [Shard.remote(index) for index in range(SHARDS)]

    async def predict(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        x = ray.put(inputs["x"])
        blocks = await asyncio.gather(*(shard.apply.remote(x) for shard in shards))
        return {"y": np.concatenate(blocks, axis=1)}

    server = tw.Server(port=port)
    server.add_model("wide", predict, inputs={"x": ("float32", [None, FEATURES])}, max_batch_size=256, workers=4)
    server.start()
    print(f"serving wide on {server.address}", flush=True)
    server.run()
    ray.shutdown()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8500)
