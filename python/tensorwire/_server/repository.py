"""The hidden models behind Triton's repository calls."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from .call import Call
from .model import Model, Outputs


class Repository(Protocol):
    allows_control: bool
    """Whether clients may load and unload models."""

    def unavailable(self) -> Iterable[tuple[str, int | None, str]]:
        """The name, version and reason of whatever is there and is not served."""

    def load(self, name: str) -> None: ...

    def unload(self, name: str) -> None: ...


def repository_models(repository: Repository | None) -> list[Model]:
    """Each has its own worker, so that the index answers while a model loads."""
    if repository is None:
        return []

    def index(inputs: object) -> Outputs:
        rows = [(name, "" if version is None else version, why) for name, version, why in repository.unavailable()]
        return {
            "table": np.array([str(cell).encode(errors="backslashreplace") for row in rows for cell in row], object)
        }

    def control(inputs: object, call: Call) -> Outputs:
        ((action, name),) = call.parameters.items()
        (repository.load if action == "load" else repository.unload)(str(name))
        return {}

    handlers = {"repository index": index} | ({"repository control": control} if repository.allows_control else {})
    return [Model(name=key, handler=handler, hidden_as=key) for key, handler in handlers.items()]
