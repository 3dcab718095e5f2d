"""Two stages, each with its own processes. It takes mosec's flags, and `NETWORKS` in the environment."""

import os

import mosec
import numpy as np
from steps import MAX_BATCH_SIZE, as_replies, decode, load_network


class Decode(mosec.Worker):
    def deserialize(self, data):
        return data

    def forward(self, data):
        return decode(data)


class Network(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.network = load_network()

    def forward(self, data):
        return as_replies(*self.network(np.stack(data)))


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Decode, num=2)
    server.append_worker(Network, num=int(os.environ["NETWORKS"]), max_batch_size=MAX_BATCH_SIZE, max_wait_time=1)
    server.run()
