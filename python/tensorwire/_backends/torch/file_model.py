"""What the handlers of PyTorch's files have in common."""

import inspect

from ..loaded_model import LoadedModel


class TorchFileModel(LoadedModel):
    is_thread_safe = False  # Each thread that calls it would bring a pool of its own.
    __signature__ = inspect.signature(lambda inputs: None)
