"""The tensors that pass between the steps of an ensemble, some of whose models batch and some not."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ...._server.declarations import Spec
from ..fields import Shape, shapes_agree, signed

Array = NDArray[Any]


class Port(NamedTuple):
    """An input or output of one model, to which a tensor is mapped."""

    model: str
    spec: Spec
    has_rows: bool
    """Whether its shape begins with the batch's dimension."""

    @property
    def dims(self) -> Shape | None:
        """As in a config."""
        return self.spec.shape[1:] if self.has_rows and self.spec.shape else self.spec.shape

    def __str__(self) -> str:
        shape = "" if self.spec.shape is None else signed(self.spec.shape)
        return f"{self.spec.dtype or 'any type'}{shape} in {self.spec.name!r} of model {self.model!r}"


class Link(NamedTuple):
    """How a tensor reaches a port."""

    tensor: str
    port: str
    adapt: Callable[[Array], Array] | None


def mismatch(writer: Port, reader: Port) -> str | None:
    """What two ports disagree on. Shapes may agree with the batch's dimension, or without it."""
    if writer.spec.dtype and reader.spec.dtype and writer.spec.dtype != reader.spec.dtype:
        return "type"
    agree = shapes_agree(writer.dims, reader.dims) or shapes_agree(writer.spec.shape, reader.spec.shape)
    return None if agree else "shape"


def link(tensor: str, writer: Port, reader: Port) -> Link:
    """Between a model that batches and one that does not, a batch of one is made or undone where that helps."""
    dims = reader.dims

    def add_rows(array: Array) -> Array:
        return array[None] if shapes_agree(dims, array.shape) else array

    def drop_rows(array: Array) -> Array:
        return array[0, ...] if array.shape[:1] == (1,) and not shapes_agree(dims, array.shape) else array

    is_alike = writer.has_rows == reader.has_rows or dims is None
    return Link(tensor, reader.spec.name, None if is_alike else add_rows if reader.has_rows else drop_rows)


def gather(links: Sequence[Link], tensors: dict[str, Array]) -> dict[str, Array]:
    """A tensor that was left out, by the caller or by a step, stays left out."""
    return {
        port: adapt(tensors[tensor]) if adapt else tensors[tensor] for tensor, port, adapt in links if tensor in tensors
    }
