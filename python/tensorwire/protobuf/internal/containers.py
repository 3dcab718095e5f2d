"""The classes of repeated and map fields."""

from ...pb2._containers import MessageMapContainer as MessageMap
from ...pb2._containers import RepeatedCompositeContainer as RepeatedCompositeFieldContainer
from ...pb2._containers import RepeatedScalarContainer as RepeatedScalarFieldContainer
from ...pb2._containers import ScalarMapContainer as ScalarMap

__all__ = ["MessageMap", "RepeatedCompositeFieldContainer", "RepeatedScalarFieldContainer", "ScalarMap"]
