"""The model behind mmdeploy's Init."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from .call import Call
from .model import Handler, Model, Signature, to_specs, wants_call

_NAME = "mmdeploy upload"


def loader_model(loader: Callable[..., Handler], serve: Callable[[Model], None]) -> Model:
    """It takes the weights, and gives `serve` what `loader` makes of them."""
    loader_wants_call = wants_call(loader)

    def load(inputs: dict[str, NDArray[Any]], call: Call) -> dict[str, Any]:
        weights = inputs["weights"].tobytes()
        handler = loader(weights, call) if loader_wants_call else loader(weights)
        signature = Signature(outputs=to_specs("outputs", getattr(handler, "outputs", None)))
        serve(Model(name=_NAME, handler=handler, hidden_as="mmdeploy upload", signatures=[signature]))
        return {}

    return Model(name=_NAME, handler=load, hidden_as="mmdeploy loader")
