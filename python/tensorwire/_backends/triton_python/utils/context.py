"""What this process knows of the model that it runs."""

import _thread
import contextlib
from collections.abc import Callable

model_name = ""
model_dir = ""
server_id = 0
"""How the parent knows the server that has the other models."""


def get_model_dir() -> str:
    """The folder that holds model.py."""
    return model_dir


def later(send: Callable[..., object], *arguments: object) -> None:
    """For `__del__`, which may run while its thread writes to the server, or while the process exits."""
    with contextlib.suppress(RuntimeError):
        _thread.start_new_thread(send, arguments)
