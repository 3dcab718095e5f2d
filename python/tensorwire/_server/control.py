"""Answers the control calls: those that list, load and unload a repository's models, and mmdeploy's upload."""

from collections.abc import Callable, Iterable
from typing import Protocol

from .._native import rpc
from .call import served
from .declarations import Signature, to_specs
from .failures import encodable, fail_control_call
from .handlers import Handler, wants_call, with_call
from .model import Model

_UPLOAD_NAME = "mmdeploy upload"


class Repository(Protocol):
    allows_control: bool
    """Whether clients may load and unload models."""

    def unavailable(self) -> Iterable[tuple[str, int | None, str]]:
        """The name, version and reason of whatever is there and is not served."""

    def load(self, name: str) -> None: ...

    def unload(self, name: str, with_needed: bool) -> None:
        """`with_needed` also unloads the models that were loaded only for its sake."""


class Uploads:
    """Gives `serve` the model that `loader` makes of uploaded weights."""

    def __init__(self, loader: Callable[..., Handler], serve: Callable[[Model], None]) -> None:
        self._load = with_call(loader) if wants_call(loader) else lambda weights, _: loader(weights)
        self._serve = serve

    def upload(self, weights: bytes, caller: rpc.Caller) -> None:
        handler = self._load(weights, served([caller], _UPLOAD_NAME, 1, None))
        signature = Signature(outputs=to_specs("outputs", getattr(handler, "outputs", None)))
        self._serve(Model(name=_UPLOAD_NAME, handler=handler, signatures=[signature]))


def answer(calls: rpc.ControlCalls, owner: Repository | Uploads) -> None:
    """Each call names a method of `owner`."""
    for method, arguments, reply in calls:
        try:
            unserved = getattr(owner, method)(*arguments) or ()
            reply.finish([(encodable(name), version, encodable(reason)) for name, version, reason in unserved])
        except BaseException as error:
            fail_control_call(reply, method, error)
        del arguments
