"""In a module of its own, which a worker process can import."""

import tensorwire as tw
import torch


class Scaler(torch.nn.Module):
    def __init__(self, worker):
        super().__init__()
        self.factor = torch.nn.Parameter(torch.tensor(worker + 2.0))

    def forward(self, inputs, call):
        y = (tw.to_torch(inputs["x"]) * self.factor).bfloat16()
        return {"y": y, "model": call.model, "threads": torch.get_num_threads()}
