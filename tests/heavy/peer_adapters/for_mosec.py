"""`python for_mosec.py FUNCTION.py WORKERS [mosec's flags]` serves `predict`, with a JSON object of nested lists."""

import runpy
import sys

import mosec
import numpy as np


class Function(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.predict = runpy.run_path(sys.argv[1])["predict"]

    def forward(self, data):
        outputs = self.predict({name: np.array(values) for name, values in data.items()})
        return {name: array.tolist() for name, array in outputs.items()}


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Function, num=int(sys.argv[2]))
    server.run()
